"""The recipes, in the order in which they are trained."""

import math
from typing import NamedTuple

from xpnn.estimators.tabular.recipes import LinearRecipe, Recipe

# The first recipes get five members each. Then each gets more, which hold out less, before further recipes join in.
FEWEST_MEMBERS, MOST_MEMBERS, FIRST_RECIPES = 5, 10, 10

# The first nine were picked from about a hundred, each as the best addition to the blend of those before it, by the
# errors on held-out training rows of thirty tables. The others came close.
RECIPES = {
    "stepped": Recipe(
        bins=32, activation="relu", input_dropout=0.35, muon=True, lr=0.07, decay=0.012, fewest_steps=300
    ),
    "smooth": Recipe(
        "numbers", waves=3, frequency=0.1, depth=3, activation="mish", dropout=0.15, input_dropout=0.03,
        label_smoothing=0.1, muon=True, decay=0.01, epochs=32, fewest_steps=450,
    ),
    "shallow waves": Recipe(
        waves=8, frequency=1.6, embedding=0, width=128, depth=1, dropout=0.3, label_smoothing=0.1, lr=0.22,
        scale_lr=0.2, wave_lr=0.006, decay=0.01,
    ),
    "deep bins": Recipe("numbers", bins=16, width=128, depth=3, muon=True, epochs=20, fewest_steps=250),
    "sparse": Recipe(
        waves=4, embedding=0, width=64, activation="relu", input_dropout=0.1, muon=True, lr=0.04, scale_lr=1.5,
        decay=0.025, fewest_steps=300,
    ),
    "noisy": Recipe(
        "numbers", embedding=0, width=128, depth=3, noise=0.4, label_smoothing=0.1, lr=0.05, scale_lr=0.6, decay=0.001,
        epochs=64, fewest_steps=800,
    ),
    "wide bins": Recipe(
        "numbers", bins=16, width=128, depth=3, dropout=0.15, input_dropout=0.05, lr=0.15, epochs=32, fewest_steps=700
    ),
    "waves": Recipe(
        waves=8, frequency=0.5, activation="gelu", input_dropout=0.2, muon=True, scale_lr=0.7, decay=0.015, epochs=28,
        fewest_steps=350,
    ),
    "additive": Recipe(
        bins=16, width=64, depth=0, input_dropout=0.1, scale_lr=0.06, decay=0.003, epochs=16, fewest_steps=400
    ),
    "wide waves": Recipe(
        "numbers", waves=16, frequency=0.6, embedding=0, width=192, activation="gelu", dropout=0.2, input_dropout=0.3,
        scale_lr=0.7, wave_lr=0.007, decay=0.026, epochs=48, fewest_steps=800,
    ),
    "cautious waves": Recipe(
        waves=8, frequency=0.6, generated=False, embedding=0, depth=3, activation="gelu", input_dropout=0.2, muon=True,
        lr=0.05, scale_lr=0.15, decay=0.015, epochs=20, fewest_steps=250,
    ),
    "quick bins": Recipe(
        "numbers", bins=16, embedding=0, depth=3, dropout=0.2, input_dropout=0.05, lr=0.22, scale_lr=0.4, decay=0.0025
    ),
    "fine waves": Recipe(
        "numbers", waves=12, frequency=4.0, dropout=0.2, input_dropout=0.3, muon=True, scale_lr=0.8, decay=0.015,
        epochs=28, fewest_steps=350,
    ),
    "cautious bins": Recipe(
        bins=8, width=64, depth=1, activation="mish", dropout=0.3, input_dropout=0.3, lr=0.03, scale_lr=0.05,
        decay=0.0004,
    ),
    "deep waves": Recipe(
        waves=8, frequency=0.14, depth=3, dropout=0.2, lr=0.29, scale_lr=0.26, wave_lr=0.007, decay=0.006, epochs=48,
        fewest_steps=800,
    ),
    "quantile bins": Recipe(
        bins=24, embedding=0, dropout=0.2, input_dropout=0.15, muon=True, scale_lr=0.2, epochs=20, fewest_steps=250
    ),
    "fine bins": Recipe(
        bins=48, width=128, activation="gelu", input_dropout=0.2, lr=0.08, scale_lr=0.2, epochs=32, fewest_steps=700
    ),
    "small waves": Recipe(
        waves=4, frequency=0.08, embedding=0, width=64, depth=1, label_smoothing=0.1, lr=0.16, scale_lr=0.44,
        wave_lr=0.002, decay=0.0024, epochs=12, fewest_steps=300,
    ),
    "long waves": Recipe(
        waves=4, frequency=0.07, depth=3, activation="gelu", dropout=0.0, input_dropout=0.05, label_smoothing=0.1,
        lr=0.03, epochs=96, fewest_steps=1300,
    ),
    "small bins": Recipe(
        bins=12, width=64, depth=3, input_dropout=0.1, muon=True, lr=0.04, scale_lr=0.15, epochs=16, fewest_steps=200
    ),
}  # fmt: skip

# Linear models cost so little that they come on top, beside this many recipes or more.
LINEAR = LinearRecipe("numbers", generated=False, embedding=0, lr=0.4, epochs=8, fewest_steps=400)
RECIPES_BESIDE_LINEAR = 4


class Entry(NamedTuple):
    """A recipe, and how many members follow it."""

    name: str
    recipe: Recipe
    members: int


def portfolio(members: int) -> list[Entry]:
    """So many networks, dealt evenly to the first recipes. After the last recipe come the same again."""
    count = max(min(members, 2), min(math.ceil(members / FEWEST_MEMBERS), FIRST_RECIPES))
    count, names, entries = max(count, math.ceil(members / MOST_MEMBERS)), list(RECIPES), []
    for index in range(count):
        lap, name = index // len(names), names[index % len(names)]
        entries.append(Entry(f"{name} {lap + 1}" if lap else name, RECIPES[name], len(range(index, members, count))))
    return [*entries, Entry("linear", LINEAR, entries[0].members)] if count >= RECIPES_BESIDE_LINEAR else entries

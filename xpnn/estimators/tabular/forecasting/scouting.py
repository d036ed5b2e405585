"""From the errors of a small network under each use of time, to the use that each recipe gets."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from xpnn.estimators.tabular.forecasting.uses import TimeUse
from xpnn.estimators.tabular.recipes import Recipe

SCOUT = Recipe(
    bins=12, width=64, activation="relu", input_dropout=0.05, muon=True, lr=0.09, decay=0.01, epochs=12,
    fewest_steps=300,
)  # fmt: skip
# The rank of the choice that each recipe gets in turn. Three cuts are too few to stake everything on the best.
RANKS = (0, 1, 0, 2, 1, 3, 0, 2)
CALENDAR_RANKS = (0, 0, 1, 0, 0, 1, 0, 2)
HOPELESS = 0.2  # in log loss above the best, which for a quantity is a fifth of its error

Errors = Mapping[TimeUse, float]


def dealt(of_uses: Errors, of_calendars: Errors, recipes: int) -> list[TimeUse]:
    """A use for each recipe, with one of the calendars."""
    uses, calendars = _in_turn(of_uses, RANKS, recipes), _in_turn(of_calendars, CALENDAR_RANKS, recipes)
    return [replace(use, calendar=own.calendar) for use, own in zip(uses, calendars, strict=True)]


def _in_turn(errors: Errors, ranks: Sequence[int], count: int) -> list[TimeUse]:
    ranked = sorted(errors, key=errors.__getitem__)
    hopeful = [use for use in ranked if not errors[use] > errors[ranked[0]] + HOPELESS]
    return [hopeful[rank % len(hopeful)] for rank in itertools.islice(itertools.cycle(ranks), count)]

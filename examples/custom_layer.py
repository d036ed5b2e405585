"""Write a layer of learned waves, whose backward pass is derived, and train it compiled beside a built-in layer."""

from dataclasses import dataclass

import command_line
import matplotlib.pyplot as plt
import numpy as np

import xpnn

args = command_line.parse(__doc__)


@dataclass(frozen=True)
class Waves(xpnn.Layer):
    """A = sin(F X + phase), where the frequencies F start out with the standard deviation `spread`."""

    inputs: int
    outputs: int
    spread: float

    def input_width(self):
        return self.inputs

    def initialize(self, rng):
        return {
            "F": rng.normal(0, self.spread, (self.outputs, self.inputs)),
            "phase": rng.uniform(0, 2 * np.pi, (self.outputs, 1)),
        }

    def forward(self, xp, params, X, context):
        return xp.sin(params["F"] @ X + params["phase"])


def chirp(X):
    return np.sin(10 * (X + 1) ** 2)


X = np.random.default_rng(0).uniform(-1, 1, (1000, 1))
grid = np.linspace(-1, 1, 1000)[:, None]

figure, rows = plt.subplots(2, figsize=(8, 5), sharex=True, sharey=True, layout="constrained")
first_layers = {"64 ReLUs": xpnn.Dense(1, 64, "relu"), "64 waves": Waves(1, 64, spread=25.0)}
errors = {}
for (name, layer), ax in zip(first_layers.items(), rows, strict=True):
    net = xpnn.Network([layer, xpnn.Dense(64, 1)], backend=args.backend, compile=True, seed=0)
    optimizer = xpnn.Adam(xpnn.schedules.Cosine(0.03, steps=100 * 20))
    xpnn.Trainer(net, "squared_error", optimizer, batch_size=50).fit(X, chirp(X), epochs=100)
    errors[name] = np.sqrt(np.mean((net.predict(grid) - chirp(grid)) ** 2))
    print(f"Root mean square error of {name}: {errors[name]:.4f}")
    ax.plot(grid, chirp(grid), color="0.8", linewidth=4, label="target")
    ax.plot(grid, net.predict(grid), label="network")
    ax.set(title=name, xlim=(-1, 1))
rows[0].legend(loc="lower left")
command_line.show(figure, args)

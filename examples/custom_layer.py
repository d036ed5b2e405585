"""
A layer of your own
===================

This example writes a layer of learned waves, and trains it compiled beside a built-in layer. It needs ``xpnn[plot]``.
"""

from dataclasses import dataclass

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"


# %%
# A layer says how many inputs it takes, draws its starting weights, and computes its output from a column for each
# example. xpnn derives the backward pass.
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


# %%
# The target is a wave whose frequency rises.
def chirp(X):
    return np.sin(10 * (X + 1) ** 2)


X = np.random.default_rng(0).uniform(-1, 1, (1000, 1))
grid = np.linspace(-1, 1, 1000)[:, None]

# %%
# Both networks have 64 hidden units and train alike. They differ only in the first layer.
figure, rows = plt.subplots(2, figsize=(8, 5), sharex=True, sharey=True, layout="constrained")
first_layers = {"64 ReLUs": xpnn.Dense(1, 64, "relu"), "64 waves": Waves(1, 64, spread=25.0)}
errors = {}
for (name, layer), ax in zip(first_layers.items(), rows, strict=True):
    net = xpnn.Network([layer, xpnn.Dense(64, 1)], backend=BACKEND, compile=True, seed=0)
    optimizer = xpnn.Adam(xpnn.schedules.Cosine(0.03, steps=100 * 20))
    xpnn.Trainer(net, "squared_error", optimizer, batch_size=50).fit(X, chirp(X), epochs=100)
    errors[name] = np.sqrt(np.mean((net.predict(grid) - chirp(grid)) ** 2))
    print(f"Root mean square error of {name}: {errors[name]:.4f}")
    ax.plot(grid, chirp(grid), color="0.8", linewidth=4, label="target")
    ax.plot(grid, net.predict(grid), label="network")
    ax.set(title=name, xlim=(-1, 1))
rows[0].legend(loc="lower left")
plt.show()

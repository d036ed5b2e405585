"""
Activations and their derivatives
=================================

This example draws ten activation functions, and lets xpnn find the derivative of each. It needs ``xpnn[plot]``.
"""

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"

# %%
# Each activation has a name, which a layer takes as its third argument.
names = ["sigmoid", "tanh", "relu", "leaky_relu", "softplus", "elu", "selu", "gelu", "silu", "mish"]
z = np.linspace(-4, 4, 801)

# %%
# One unit with a weight of 1 and no bias computes f(z), so its Jacobian is f′(z). Where the dashed line is near 0,
# little gradient passes through the unit.
figure, grid = plt.subplots(2, 5, figsize=(11, 4.8), sharex=True, sharey=True, layout="constrained")
for name, ax in zip(names, grid.flat, strict=True):
    net = xpnn.Network([xpnn.Dense(1, 1, name, bias=False)], backend=BACKEND)
    net.set_weights({"0.W": [[1]]})
    ax.plot(z, net.predict(z[:, None]).ravel(), label="f(z)")
    ax.plot(z, net.jacobian(z[:, None]).ravel(), "--", label="f′(z)")
    ax.set(title=name, xlim=(-4, 4), ylim=(-2, 3))
    ax.grid(alpha=0.3)
grid[0, 0].legend(loc="upper left")
figure.supxlabel("z")
plt.show()

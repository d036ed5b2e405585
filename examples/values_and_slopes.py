"""
Training on slopes too
======================

This example fits a function from ten samples, with and without the slopes that a simulator may give with its values.
It needs ``xpnn[plot]``.
"""

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"
EPOCHS = 5000


# %%
# This objective compares both the network's value and its derivative with the sample.
@xpnn.pure
def with_slope(xp, net, X, y, slope):
    u = net(X)
    return (u - y) ** 2 + 0.1 * (xpnn.derivative(u, X, 0) - slope) ** 2


# %%
# The objective's further arrays are passed by name, in a dict that takes the place of y.
def simulator(x):
    return np.sin(x**2), 2 * x * np.cos(x**2)


X, grid = np.linspace(0, 4, 10)[:, None], np.linspace(0, 4, 400)[:, None]
(y, slope), (exact, _) = simulator(X), simulator(grid)
jobs = {"Values": ("squared_error", y), "Values and slopes": (xpnn.Objective(with_slope), {"y": y, "slope": slope})}

# %%
# The same network trains once on each loss.
figure, axes = plt.subplots(1, 2, figsize=(10, 3.3), sharey=True, layout="constrained")
errors = {}
for ax, (name, (loss, arrays)) in zip(axes, jobs.items(), strict=True):
    net = xpnn.MLP([1, 32, 32, 1], "tanh", backend=BACKEND, seed=0).standardize(X, y)
    optimizer = xpnn.Adam(xpnn.schedules.Cosine(1e-2, steps=EPOCHS))
    xpnn.Trainer(net, loss, optimizer, batch_size=None).fit(X, arrays, epochs=EPOCHS)
    errors[name] = np.sqrt(np.mean((net.predict(grid) - exact) ** 2))
    print(f"{name}: the root mean squared error is {errors[name]:.3f}.")
    ax.plot(grid, net.predict(grid), linewidth=2.5, label="network")
    ax.plot(grid, exact, "k--", linewidth=0.8, label="exact")
    ax.plot(X, y, "o", color="tab:red", label="samples")
    ax.set(xlabel="x", title=f"{name}: error {errors[name]:.3f}")
axes[0].legend()
plt.show()

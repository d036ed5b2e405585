"""
Burgers' equation
=================

This example solves u_t + u u_x = ν u_xx from u(x, 0) = −sin πx, without any data. A steep front forms at x = 0. It
needs ``xpnn[plot]``. Lower ``EPOCHS`` for a quicker and rougher solution.
"""

# sphinx_gallery_thumbnail_path = "images/burgers.png"

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"
EPOCHS = 12_000
NU = 0.01 / np.pi
FRONT = 0.02  # about its width
STRETCH = np.arcsinh(1 / FRONT)
POINTS, ITERATIONS_PER_DRAW = 3000, 500


# %%
# What is known beforehand is built into the network, so that only the equation is left to learn.
@xpnn.pure
def constrained(xp, net, X):
    """Whatever the weights, this starts as −sin πx, is 0 at x = ±1, and is odd in x as the solution is."""
    x, t = X[:1, :], X[1:, :]
    s = xp.asinh(x / FRONT) / STRETCH  # it too runs from −1 to 1, but the front is wide in it
    return t * (1 - x**2) * s * net(xp.concat([4 * s**2 - 2, 2 * t - 1])) - xp.sin(np.pi * x)


# %%
# The loss is the square of the equation's residual. ``xpnn.derivative`` nests, which gives u_xx.
@xpnn.pure
def burgers(xp, net, X):
    u = net(X)
    u_x, u_t = xpnn.derivative(u, X, 0), xpnn.derivative(u, X, 1)
    return (u_t + u * u_x - NU * xpnn.derivative(u_x, X, 0)) ** 2


def exact(x, t):
    """The Cole-Hopf solution, whose two integrals Gauss-Hermite quadrature gives."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    y = x[..., None] - np.sqrt(4 * NU * t[..., None]) * nodes
    density = weights * np.exp(-np.cos(np.pi * y) / (2 * np.pi * NU))
    return -np.sum(np.sin(np.pi * y) * density, axis=-1) / np.sum(density, axis=-1)


# %%
# BFGS trains on a fixed set of points, which is drawn anew after every 500 iterations.
def draw_points(net):
    """Points with x ≥ 0, which by symmetry are enough. Most lie near the front, or where the residual is large."""
    candidates = rng.uniform(0, 1, (4 * POINTS, 2))
    candidates[::2, 0] = FRONT * np.sinh(STRETCH * candidates[::2, 0])
    residual = np.sqrt(xpnn.compose(burgers, net).predict(candidates)[:, 0])
    odds = residual + residual.mean()
    return rng.choice(candidates, POINTS, replace=False, p=odds / odds.sum())


rng, losses = np.random.default_rng(0), []
net = xpnn.compose(constrained, xpnn.MLP([2, 16, 16, 16, 1], "tanh", dtype="float64", backend=BACKEND, seed=0))
trainer = xpnn.Trainer(net, xpnn.Objective(burgers), xpnn.BFGS())
for done in range(0, EPOCHS, ITERATIONS_PER_DRAW):
    losses += trainer.fit(draw_points(net), epochs=min(ITERATIONS_PER_DRAW, EPOCHS - done), progress=False)["loss"]

# %%
# Last, we compare the network with the exact solution on a grid.
x, t = np.meshgrid(np.linspace(-1, 1, 257), np.linspace(0, 1, 101), indexing="ij")
u, solution = net.predict(np.c_[x.ravel(), t.ravel()]).reshape(x.shape), exact(x, t)
error = np.linalg.norm(u - solution) / np.linalg.norm(solution)
print(f"Relative L2 error against the exact solution: {error:.1e}")

figure, (field, cuts, curves) = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
figure.colorbar(field.imshow(u, "RdBu_r", origin="lower", extent=(0, 1, -1, 1), aspect="auto"))
field.set(xlabel="t", ylabel="x", title="The network's u(x, t)")
for column in (0, 25, 50, 100):
    cuts.plot(x[:, 0], u[:, column], linewidth=2.5, label=f"t = {t[0, column]:g}")
cuts.plot(x[:, 0], solution[:, [0, 25, 50, 100]], "k--", linewidth=0.8, label=["exact", *[None] * 3])
cuts.set(xlabel="x", ylabel="u", title=f"Relative error {error:.1e}")
cuts.legend()
curves.semilogy(losses, linewidth=0.8)
curves.set(xlabel="iteration of BFGS", title="The mean squared residual")
curves.locator_params("x", nbins=4)
plt.show()

# %%
# .. image:: /images/burgers.png
#    :alt: The solution, its cuts beside the exact one, and the loss

"""Solve Burgers' equation, u_t + u u_x = ν u_xx, from u(x, 0) = −sin πx. A steep front forms at x = 0."""

import command_line
import matplotlib.pyplot as plt
import numpy as np

import xpnn

args = command_line.parse(__doc__, epochs=2000)
NU = 0.01 / np.pi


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


rng = np.random.default_rng(0)
points = rng.uniform([-1, 0], [1, 1], (4000, 2))
points[::4, 0] *= 0.1  # a quarter of them lie near the front
s = np.linspace(0, 1, 200)
start, walls = np.c_[2 * s - 1, 0 * s], np.c_[np.resize([-1, 1], len(s)), s]
data = {"equation": points, "start": (start, -np.sin(np.pi * start[:, 0])), "walls": (walls, 0 * s)}

net = xpnn.MLP([2, 20, 20, 20, 1], "tanh", dtype="float64", backend=args.backend, seed=0)
losses = {"equation": xpnn.Objective(burgers), "start": "squared_error", "walls": "squared_error"}
trainer = xpnn.Trainer(net, losses, xpnn.BFGS(), loss_weights={"start": 20.0, "walls": 20.0})
history = trainer.fit(data, epochs=args.epochs)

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
for term in losses:
    curves.semilogy(history[term], linewidth=0.8, label=term)
curves.set(xlabel="iteration of BFGS", title="The loss by term")
curves.legend()
command_line.show(figure, args)

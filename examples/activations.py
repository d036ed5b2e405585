"""Draw the activation functions with their derivatives."""

import command_line
import matplotlib.pyplot as plt
import numpy as np

import xpnn

args = command_line.parse(__doc__)

names = ["sigmoid", "tanh", "relu", "leaky_relu", "softplus", "elu", "selu", "gelu", "silu", "mish"]
z = np.linspace(-4, 4, 801)

figure, grid = plt.subplots(2, 5, figsize=(11, 4.8), sharex=True, sharey=True, layout="constrained")
for name, ax in zip(names, grid.flat, strict=True):
    # One unit with a weight of 1 and no bias computes f(z), so its Jacobian is f′(z).
    net = xpnn.Network([xpnn.Dense(1, 1, name, bias=False)], backend=args.backend)
    net.set_weights({"0.W": [[1]]})
    ax.plot(z, net.predict(z[:, None]).ravel(), label="f(z)")
    ax.plot(z, net.jacobian(z[:, None]).ravel(), "--", label="f′(z)")
    ax.set(title=name, xlim=(-4, 4), ylim=(-2, 3))
    ax.grid(alpha=0.3)
grid[0, 0].legend(loc="upper left")
figure.supxlabel("z")
command_line.show(figure, args)

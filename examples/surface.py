"""Set the nine weights of a 2-2-1 network by hand, and draw the surface that they make."""

import command_line
import matplotlib.pyplot as plt

import xpnn

args = command_line.parse(__doc__)

net = xpnn.MLP([2, 2, 1], activation="sigmoid", backend=args.backend, dtype="float64")
net.set_weights({"0.W": [[3, 2], [2, 3]], "0.b": [2, -2], "1.W": [[1, 1]], "1.b": [0.1]})

for point in [(0, 0), (1.5, -2)]:
    print(f"The output at {point} is {net.predict([point]).item():.10g}")

figure = plt.figure(figsize=(10, 4.5), layout="constrained")
left, right = figure.add_gridspec(1, 2, width_ratios=[2, 3])
xpnn.plot.diagram(net, ax=figure.add_subplot(left)).set_title("Two hidden units")
ax = xpnn.plot.surface(net, (-8, 8), resolution=33, ax=figure.add_subplot(right, projection="3d"))
ax.set_title("Each adds a soft step")
ax.view_init(elev=25, azim=-65)
command_line.show(figure, args)

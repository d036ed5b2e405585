"""
Nine weights set by hand
========================

This example sets every weight of a 2-2-1 network, and draws the surface that they make. Nothing is trained. It needs
``xpnn[plot]``.
"""

import matplotlib.pyplot as plt

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"

# %%
# ``"0.W"`` is the matrix of layer 0, with a row for each unit, and ``"0.b"`` holds its biases.
net = xpnn.MLP([2, 2, 1], activation="sigmoid", backend=BACKEND, dtype="float64")
net.set_weights({"0.W": [[3, 2], [2, 3]], "0.b": [2, -2], "1.W": [[1, 1]], "1.b": [0.1]})

for point in [(0, 0), (1.5, -2)]:
    print(f"The output at {point} is {net.predict([point]).item():.10g}")

# %%
# Each hidden unit makes a soft step across the plane, and the output adds the two. Change a weight above to see its
# step turn or move.
figure = plt.figure(figsize=(10, 4.5), layout="constrained")
left, right = figure.add_gridspec(1, 2, width_ratios=[2, 3])
xpnn.plot.diagram(net, ax=figure.add_subplot(left)).set_title("Two hidden units")
ax = xpnn.plot.surface(net, (-8, 8), resolution=33, ax=figure.add_subplot(right, projection="3d"))
ax.set_title("Each adds a soft step")
ax.view_init(elev=25, azim=-65)
plt.show()

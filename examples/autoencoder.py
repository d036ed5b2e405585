"""
An autoencoder
==============

This network squeezes the 784 pixels of a digit through 16 numbers and restores them. Its two halves are then used
apart. It needs ``xpnn[plot]``, and downloads MNIST (11 MB) the first time.
"""

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"

# %%
# Each half is a ``Sequential``, so the network has two layers. The images are both its inputs and its targets.
(X, _), (X_test, y_test) = xpnn.datasets.mnist()
encoding = xpnn.Sequential([xpnn.Dense(784, 128, "relu"), xpnn.Dense(128, 16)])
decoding = xpnn.Sequential([xpnn.Dense(16, 128, "relu"), xpnn.Dense(128, 784, "sigmoid")])
net = xpnn.Network([encoding, decoding], backend=BACKEND, seed=0)
optimizer = xpnn.Adam(xpnn.schedules.OneCycle(1e-2, steps=4 * 500, warmup=0.1))
xpnn.Trainer(net, "binary_cross_entropy", optimizer, batch_size=120).fit(X, X, epochs=4)

# %%
# ``activations`` gives the output of every layer: here the codes, and the images that are restored from them.
codes, restored = net.activations(X_test)
explained = 1 - np.mean((restored - X_test) ** 2) / np.mean(X_test.var(axis=0))
print(f"16 numbers keep {explained:.1%} of the variance of unseen digits.")

# %%
# The second half, as a network of its own, draws a digit for any code. We give it the codes on the way from a 3 to a
# 9.
decoder = xpnn.Network(decoding.layers, backend=BACKEND)
decoder.set_weights({name[2:]: W for name, W in net.weights().items() if name.startswith("1.")})
between = np.linspace(codes[y_test == 3][1], codes[y_test == 9][2], 14)

figure, rows = plt.subplots(3, figsize=(10, 3.6), layout="constrained")
pictures = {
    "Unseen digits": X_test[:14],
    "Restored from 16 numbers each": restored[:14],
    "A straight line between two codes": decoder.predict(between),
}
for (title, images), ax in zip(pictures.items(), rows, strict=True):
    xpnn.plot.images(images, columns=14, ax=ax).set_title(title)
plt.show()

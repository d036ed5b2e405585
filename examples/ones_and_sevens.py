"""
Learning from one example at a time
===================================

A small network learns to tell MNIST's ones from its sevens after 200 examples, which it sees once each. It needs
``xpnn[plot]``, and downloads MNIST (11 MB) the first time.
"""

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"

# %%
# We keep the ones and the sevens, and set a thousand of them aside for testing.
(images, digits), _ = xpnn.datasets.mnist()
chosen = np.isin(digits, (1, 7))
X, y = images[chosen], (digits[chosen] == 7).astype(int)
X_test, y_test = X[2000:3000], y[2000:3000]

# %%
# The network has ten hidden units and an output for each class. We choose its starting weights ourselves.
net = xpnn.MLP([784, 10, 2], "sigmoid", "sigmoid", backend=BACKEND, dtype="float64")
rng = np.random.RandomState(7)
net.set_weights({"0.W": rng.standard_normal((10, 784)), "0.b": np.ones(10)})
net.set_weights({"1.W": rng.standard_normal((2, 10)), "1.b": np.ones(2)})

# %%
# ``step`` makes one update, here from a single image. We measure the accuracy after each.
trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(0.5))
accuracies = []
for image, target in zip(X[:200], np.eye(2)[y[:200]], strict=True):
    trainer.step([image], [target])
    accuracies.append(np.mean(net.predict(X_test).argmax(axis=1) == y_test))
print(f"Accuracy on {len(X_test):,} unseen digits: {accuracies[-1]:.1%}")

# %%
# Wrong predictions are drawn in red.
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
left.plot(range(1, 201), accuracies)
left.set(xlabel="examples seen", ylabel="test accuracy", title=f"{accuracies[-1]:.1%} after 200 steps")
left.grid(alpha=0.3)
xpnn.plot.images(X_test, net.predict(X_test), y_test, class_names=["1", "7"], columns=10, limit=70, ax=right)
right.set_title("Test digits and their predictions")
plt.show()

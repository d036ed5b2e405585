"""
Untangling a spiral
===================

One hidden layer separates three spiral arms, which a network without an activation cannot do. It needs
``xpnn[plot]``.
"""

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"


# %%
# Each point has two coordinates, and its class is the arm on which it lies.
def spiral(points, rng):
    arm, radius = rng.integers(3, size=points), np.sqrt(rng.uniform(0.003, 1, points))
    angle = 2 * np.pi * (arm / 3 + radius) + rng.normal(0, 0.3, points)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), arm


rng = np.random.default_rng(0)
(X, y), (X_test, y_test) = spiral(600, rng), spiral(3000, rng)

# %%
# We train the same network twice. With the identity as its activation, it can only draw straight borders. With tanh,
# the borders bend.
figure, (*planes, curves) = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
accuracy = {}
for activation, ax in zip(["identity", "tanh"], planes, strict=True):
    net = xpnn.MLP([2, 32, 3], activation, "softmax", backend=BACKEND, seed=0).standardize(X)
    optimizer = xpnn.Adam(xpnn.schedules.Cosine(0.05, steps=300 * 12))
    trainer = xpnn.Trainer(net, "cross_entropy", optimizer, batch_size=50, metrics=["accuracy"])
    history = trainer.fit(X, y, epochs=300, validation=(X_test, y_test))
    accuracy[activation] = history["val_accuracy"][-1]
    print(f"Accuracy on unseen points with {activation} units: {accuracy[activation]:.1%}")
    xpnn.plot.decision_boundary(net, X, y, ax=ax)
    ax.set(title=f"32 {activation} units: {accuracy[activation]:.1%}", xticks=[-1, 0, 1], yticks=[-1, 0, 1])

xpnn.plot.learning_curves(history, ax=curves).set_title("How the tanh units learned")
plt.show()

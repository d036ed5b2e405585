"""
MNIST with a tuned recipe
=========================

This example trains a 784-512-256-10 network on MNIST, compiled, with AdamW, a schedule, label smoothing and shifted
images. It needs ``xpnn[plot]``, and downloads MNIST (11 MB) the first time.
"""

import math
import time

import matplotlib.pyplot as plt
import numpy as np

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"
EPOCHS, BATCH_SIZE, SEED = 8, 256, 0
VALIDATE = False  # True judges on the last 10,000 training images, to tune on


# %%
# Every epoch sees the images moved a little.
def shifted(X, rng):
    """Each image moved by up to a pixel each way. A dense layer has to be taught that this changes nothing."""
    padded = np.pad(X.reshape(-1, 28, 28), [(0, 0), (1, 1), (1, 1)])
    crops = np.lib.stride_tricks.sliding_window_view(padded, (28, 28), axis=(1, 2))
    top, left = rng.integers(3, size=(2, len(X)))
    return crops[np.arange(len(X)), top, left].reshape(X.shape)


(X, y), (X_test, y_test) = xpnn.datasets.mnist()
if VALIDATE:
    (X, X_test), (y, y_test) = np.split(X, [50_000]), np.split(y, [50_000])

# %%
# The learning rate rises and falls once over all the epochs. Each call of ``fit`` goes on from the last, and so does
# the schedule.
start = time.perf_counter()
net = xpnn.MLP([784, 512, 256, 10], "relu", "softmax", backend=BACKEND, compile=True, seed=SEED)
schedule = xpnn.schedules.OneCycle(3e-3, steps=EPOCHS * math.ceil(len(X) / BATCH_SIZE))
loss = xpnn.losses.CrossEntropy(label_smoothing=0.1)
trainer = xpnn.Trainer(net, loss, xpnn.AdamW(schedule, weight_decay=0.05), BATCH_SIZE)
rng = np.random.default_rng(SEED)
for _ in range(EPOCHS):
    trainer.fit(shifted(X, rng), y)
predictions = net.predict(X_test).argmax(axis=1)
seconds = time.perf_counter() - start

accuracy = np.mean(predictions == y_test)
print(f"{'Validation' if VALIDATE else 'Test'} accuracy: {accuracy:.2%}")
print(f"That took {seconds:.1f} s on {net.backend}, compiling included.")

# %%
# The pictures show which digits are confused, and what the first layer looks for.
figure, (left, middle, right) = plt.subplots(
    1, 3, figsize=(13, 4.6), layout="constrained", gridspec_kw={"wspace": 0.06}
)
wrong = predictions != y_test
xpnn.plot.confusion_matrix(y_test, predictions, ax=left).set_title(f"{accuracy:.2%} of unseen digits are right")
xpnn.plot.images(X_test[wrong], predictions[wrong], y_test[wrong], limit=48, columns=8, ax=middle)
middle.set_title("Mistakes, with the label in brackets")
xpnn.plot.weights(net, (28, 28), limit=36, ax=right).set_title("Weights of the first layer")
plt.show()

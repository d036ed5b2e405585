"""
A first classifier
==================

A small network learns to read the 8 × 8 handwritten digits that come with scikit-learn. It needs ``xpnn[sklearn]``.
"""

# sphinx_gallery_thumbnail_path = "images/digits.png"

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import xpnn

BACKEND = "numpy"  # or "cupy", "torch" or "auto"
DEVICE = None  # or one of PyTorch's, such as "mps"

# sphinx_gallery_start_ignore
if __name__ == "__main__":  # the script takes both as options. The notebook is made without these lines
    import argparse

    parser = argparse.ArgumentParser(description="Learn to read handwritten digits.")
    parser.add_argument("--backend", choices=["numpy", "cupy", "torch", "auto"], default=BACKEND)
    parser.add_argument("--device", default=DEVICE, help="one of PyTorch's, such as mps or cuda")
    args = parser.parse_args()
    BACKEND, DEVICE = args.backend, args.device
# sphinx_gallery_end_ignore

# %%
# Each image is a row of 64 pixels, which we scale to lie between 0 and 1. A quarter of the rows are kept for testing.
images, labels = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images / 16, labels, stratify=labels, random_state=0)

# %%
# The network has 128 hidden units, and gives a probability for each of the ten digits. A trainer joins it with a loss
# and an optimizer.

# On a GPU, "auto" would find so short a job not worth compiling.
options = {"backend": BACKEND, "device": DEVICE, "compile": True if BACKEND == "cupy" else "auto"}
net = xpnn.MLP([64, 128, 10], activation="relu", output_activation="softmax", seed=0, **options)
trainer = xpnn.Trainer(net, loss="cross_entropy", optimizer=xpnn.Adam(3e-3), batch_size=32, seed=0)
history = trainer.fit(X, y, epochs=30)

# %%
# The prediction is the digit with the highest probability.
accuracy = (net.predict(X_test).argmax(axis=1) == y_test).mean()
print(f"Trained {'compiled' if trainer.compiled else 'eagerly'} on {net.backend}.")
print(f"The loss on {len(X):,} digits fell from {history['loss'][0]:.3f} to {history['loss'][-1]:.3f}.")
print(f"Accuracy on {len(X_test):,} unseen digits: {accuracy:.1%}")

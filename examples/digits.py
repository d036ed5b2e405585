"""Learn to read the 8 × 8 handwritten digits that come with scikit-learn."""

import argparse

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import xpnn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", choices=["numpy", "cupy", "torch", "auto"], default="numpy")
parser.add_argument("--device", help="one of PyTorch's, such as mps or cuda")
args = parser.parse_args()

images, labels = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images / 16, labels, stratify=labels, random_state=0)

# On a GPU, "auto" would find so short a job not worth compiling.
options = {"backend": args.backend, "device": args.device, "compile": True if args.backend == "cupy" else "auto"}
net = xpnn.MLP([64, 128, 10], activation="relu", output_activation="softmax", seed=0, **options)
trainer = xpnn.Trainer(net, loss="cross_entropy", optimizer=xpnn.Adam(3e-3), batch_size=32, seed=0)
history = trainer.fit(X, y, epochs=30)

accuracy = (net.predict(X_test).argmax(axis=1) == y_test).mean()
print(f"Trained {'compiled' if trainer.compiled else 'eagerly'} on {net.backend}.")
print(f"The loss on {len(X):,} digits fell from {history['loss'][0]:.3f} to {history['loss'][-1]:.3f}.")
print(f"Accuracy on {len(X_test):,} unseen digits: {accuracy:.1%}")

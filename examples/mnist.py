"""Train a 784-512-10 network on MNIST, compiled, and print its test accuracy and the time that it took."""

import argparse
import dataclasses
import time

import xpnn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", choices=["numpy", "cupy", "auto"], default="numpy")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

(X, y), (X_test, y_test) = xpnn.datasets.mnist()

start = time.perf_counter()
net = xpnn.MLP([784, 512, 10], output_activation="softmax", backend=args.backend, compile=True, seed=args.seed)
trainer = xpnn.Trainer(net, loss="cross_entropy", optimizer=xpnn.Adam(2e-3), batch_size=128, seed=args.seed)
trainer.fit(X, y, epochs=6)
# Smaller steps settle into the minimum that the larger ones were circling.
trainer.optimizer = dataclasses.replace(trainer.optimizer, lr=2e-4)
trainer.fit(X, y, epochs=2)
seconds = time.perf_counter() - start

accuracy = (net.predict(X_test).argmax(axis=1) == y_test).mean()
print(f"Test accuracy: {accuracy:.2%}")
print(f"Training took {seconds:.1f} s on {args.backend}, compiling included.")

"""
Training on several MPI ranks
=============================

Each rank trains on its own rows, and all of them keep the same weights. This program needs ``xpnn[sklearn,mpi]`` and
an MPI library. Start it with ``mpiexec -n 2 python -m mpi4py examples/data_parallel.py``.
"""

import argparse

from mpi4py import MPI
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import xpnn

parser = argparse.ArgumentParser(description="Train one network on several MPI ranks.")
parser.add_argument("--backend", default="numpy", choices=["numpy", "cupy", "auto"])
parser.add_argument("--checkpoint", help="a file from which the same command resumes after a crash")
args = parser.parse_args()

# %%
# Every rank runs the whole script, and picks its share of the rows.
comm = MPI.COMM_WORLD
images, labels = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(images / 16, labels, stratify=labels, random_state=0)
mine = slice(comm.rank, None, comm.size)  # with large data, each rank would read only these rows

# %%
# ``comm`` makes the trainer combine the gradients of all ranks in every step.
net = xpnn.MLP([64, 128, 10], output_activation="softmax", backend=args.backend, seed=0)
trainer = xpnn.Trainer(net, "cross_entropy", xpnn.Adam(3e-3), batch_size=32, metrics=["accuracy"], comm=comm)
trainer.fit(X[mine], y[mine], epochs=30, checkpoint=args.checkpoint)
figures = trainer.evaluate(X_test[mine], y_test[mine])  # of all ranks' rows

if comm.rank == 0:
    print(f"{comm.size} ranks. Accuracy on {len(X_test):,} unseen digits: {figures['accuracy']:.1%}")

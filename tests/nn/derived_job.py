"""An MPI job: a derived backward through `context.batch_mean` gives the gradients of a lone process."""

import numpy as np
from mpi4py import MPI

import xpnn
from xpnn.nn.sequential import Container


class Standardize(xpnn.Layer):
    def initialize(self, rng):
        return {"gain": rng.normal(size=(6, 1))}

    def forward(self, xp, params, X, context):
        X = params["gain"] * X
        if not context.training:
            return X
        centered = X - context.batch_mean(xp, X)
        n = context.batch_size(X)
        return centered / xp.sqrt(context.batch_mean(xp, centered * centered) * n / (n - 1) + 0.1)


class Holder(Container):
    def __init__(self):
        self.written, self.derived = xpnn.BatchNorm(6), Standardize()

    def forward(self, xp, params, X, context):
        inner = self.bind(xp, params, context)
        return inner["written"](X) * inner["derived"](xp.tanh(X))


def gradients(X, y, **options):
    layers = [xpnn.Dense(3, 6, "tanh"), Standardize(), xpnn.Dense(6, 6, "tanh"), Holder(), xpnn.Dense(6, 1)]
    net = xpnn.Network(layers, dtype="float64", seed=0, compile=options.pop("compile"))
    return xpnn.Trainer(net, "squared_error", **options).gradients(X, y)


if __name__ == "__main__":
    comm, rng = MPI.COMM_WORLD, np.random.default_rng(0)
    X, y = rng.normal(size=(10, 3)), rng.normal(size=10)
    own, expected = [slice(0, 7), slice(7, 10), slice(0, 0)][comm.rank], gradients(X, y, compile=False)
    for compiles in (False, True):
        for name, dW in gradients(X[own], y[own], compile=compiles, comm=comm).items():
            np.testing.assert_allclose(dW, expected[name], atol=1e-12, err_msg=f"{name}, {compiles=}")
    comm.Barrier()
    if comm.rank == 0:
        print(f"{comm.size} ranks finished")  # noqa: T201

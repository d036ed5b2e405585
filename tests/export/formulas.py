"""Layers of a user's own that between them use every operation."""

import numpy as np

import xpnn


class Formula(xpnn.Layer):
    def __init__(self, formula):
        self.formula = formula

    def input_width(self):
        return 6

    def forward(self, xp, params, X, context):
        return xp.astype(self.formula(xp, X), X.dtype), None


def whole(xp, X):
    return xp.astype(xp.floor(X * 4), xp.int32)


def unsigned(xp, X):
    return xp.astype(xp.abs(whole(xp, X)), xp.uint32)


FORMULAS = {
    "functions": lambda xp, X: xp.sin(X) + xp.cos(X) * xp.sqrt(xp.abs(X)) - xp.log(X * X + 1),
    "small values": lambda xp, X: xp.concat([xp.expm1(X * 1e-9), xp.log1p(X * 1e-9)]) * 1e9,
    "powers": lambda xp, X: xp.abs(X) ** 1.7 + X**3 + xp.logaddexp(X, -X),
    "logic": lambda xp, X: ((X > 0) & (X <= 2)) | ~(X[:1, :] != X) ^ xp.where(X > 1, X < 3, X < -3),
    "remainders": lambda xp, X: xp.concat([X % 1.5, X % -1.5, xp.astype(whole(xp, X) % -3, X.dtype)]),
    "signed bits": lambda xp, X: ((whole(xp, X) >> 1) ^ (whole(xp, X) << 2)) & ~whole(xp, X) | 1,
    "unsigned bits": lambda xp, X: ((unsigned(xp, X) * 0x85EBCA6B + 7) >> 20) << 1,
    "reductions": lambda xp, X: X / xp.std(X, axis=0, keepdims=True) - xp.min(X, axis=0, keepdims=True),
    "the batch": lambda xp, X: X - xp.mean(X, axis=1, keepdims=True) + xp.arange(X.shape[1], dtype=X.dtype)[None, :],
    "rows": lambda xp, X: xp.concat([X[::-2, :], xp.ones_like(X[1:3, :]), xp.arange(6, dtype=X.dtype)[:, None] * X]),
    "a row by value": lambda xp, X: xp.take_along_axis(X, xp.argmax(X, axis=0, keepdims=True), axis=0),
    "transposes": lambda xp, X: xp.astype(xp.asarray(np.arange(12.0).reshape(6, 2)), X.dtype).mT @ X / 10,
    "group sums": lambda xp, X: xp.take(
        xpnn.scatter_add(xp, X, whole(xp, X)[0, :] % 3, 3), whole(xp, X)[1, :] % 3, axis=1
    ),
}


def every_layer(outputs, dtype, *, standardized=True):
    """A network of most built-in layers, with weights that are not those of a start, and some rows for it."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(9, 6)) * 3 + 1
    X[:, 0], X[:, 3] = np.arange(9) % 5, np.arange(9) % 2
    embedding = xpnn.Embedding(6, {0: 5, 3: 2}, size={0: 3, 3: 1})
    bins = xpnn.PiecewiseLinear(8, {3: [-1.1, 0.1, 2.1]})
    branches = xpnn.Parallel([xpnn.Dense(4, 3, "sine"), xpnn.Dense(10, 5)], inputs=[[7, 1, 3, 4], list(range(10))])
    block = xpnn.Residual([xpnn.LayerNorm(8), xpnn.Dense(8, 8, "gelu", bias=False), xpnn.Dropout(0.3)])
    layers = [embedding, xpnn.Scale(8, 2.0), bins, branches, xpnn.BatchNorm(8), xpnn.Activation("relu"), block]
    net = xpnn.Network([*layers, xpnn.Dense(8, outputs)], dtype=dtype, seed=0, compile=False)
    if standardized:
        net.standardize(X.astype(dtype), (rng.normal(size=(9, outputs)) * 5 + 20).astype(dtype))
    net.set_weights({name: W + rng.uniform(0, 0.1, W.shape) for name, W in net.weights().items()})
    return net, X.astype(dtype)

"""Seeded random programs on small whole numbers, in every dtype. Nothing is rounded, so all engines must be equal."""

import random
from dataclasses import dataclass

import numpy as np
import scipy.sparse

import xpnn
from xpnn.backend import Backend
from xpnn.engines.options import Options
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables

B = "batch"
WIDTHS = (1, 1, 1, 2, 3, 7, 8, 16, 17, 33, 48, 65)
DTYPES = ("bool", "int32", "uint32", "int64", "uint64", "float32", "float32", "float32", "float64", "float64")
MODULUS = 7  # every value stays below it


def _small(xp, x):
    return x if x.dtype == bool else x % MODULUS


def _floats(xp, x):
    return x if x.dtype.kind == "f" else xp.astype(x, xp.float32)


BINARY = (
    lambda xp, a, b: _small(xp, a + b),
    lambda xp, a, b: _small(xp, a * b + 1),
    lambda xp, a, b: xp.maximum(a, b),
    lambda xp, a, b: a < b,
    lambda xp, a, b: xp.where(a > 2, a, b),
    lambda xp, a, b: xp.logical_xor(a, b),
)


@dataclass(frozen=True)
class ExactFunction:
    """A pure function that does the same random operations whichever namespace it is given."""

    seed: int
    operations: int

    def __call__(self, xp, state, batch):
        rng = random.Random(self.seed)
        variables, count, S = state["weights"], batch["X"].shape[1], batch["S"]
        pool = [(W, W.shape) for W in variables.values()] + [(batch[name], (batch[name].shape[0], B)) for name in "XYZ"]
        widths = [*(width for W in variables.values() for width in W.shape), 1]

        def pick(fits=lambda shape: True):
            """Often a recent value, since one that has a single user is computed in that user's loop."""
            found = [entry for entry in pool if fits(entry[1])]
            return rng.choice(found[-2:] if rng.random() < 0.6 else found) if found else (None, None)

        def indices(x, size):
            return xp.astype(x, xp.int64) * 5 % size - rng.choice((0, size))

        def new_array():
            """What has no memory of its own, or lives outside the state."""
            rows, columns, dtype = rng.choice(widths), rng.choice(widths), np.dtype(rng.choice(DTYPES[1:]))
            match rng.randrange(6):
                case 0:
                    return xp.arange(rows, dtype=dtype)[:, None], (rows, 1)
                case 1:
                    return xp.arange(columns, dtype=dtype)[None, :], (1, columns)
                case 2:
                    return xp.arange(count, dtype=dtype)[None, :], (1, B)
                case 3:
                    return xp.full((rows, columns), 3, dtype=dtype), (rows, columns)
                case 4:
                    return xp.full((1, 1), count, dtype=dtype), (1, 1)
            return xp.asarray(np.arange(rows * columns, dtype=dtype).reshape(rows, columns) % 5), (rows, columns)

        def operate():
            x, (rows, columns) = pick()
            match rng.choice("abbbmmggrrttsscckkKKwnnSG"):
                case "a":
                    return xp.astype(x, np.dtype(rng.choice(DTYPES))), (rows, columns)
                case "b":
                    y, shape = pick(lambda s: s[0] in (1, rows) and s[1] in (1, columns))
                    return rng.choice(BINARY)(xp, x, y), (rows, columns)
                case "m":
                    flip = rng.random() < 0.4
                    W, shape = pick(lambda s: B not in s and s[not flip] == rows)
                    if W is not None:
                        return _small(xp, (W.mT if flip else W) @ _floats(xp, x)), (shape[flip], columns)
                case "g":
                    y, shape = pick(lambda s: s[1] == columns)
                    return _small(xp, _floats(xp, x) @ _small(xp, y).mT), (rows, shape[0])
                case "r":
                    axis, reduce = rng.choice((0, 1)), rng.choice((xp.sum, xp.sum, xp.max, xp.min, xp.argmax))
                    return _small(xp, reduce(x, axis=axis, keepdims=True)), (rows, 1) if axis else (1, columns)
                case "t" if columns != B:
                    return x.mT, (columns, rows)
                case "s":
                    start = rng.randrange(rows)
                    stop = rng.choice((start + 1, rows, min(rows, start + rng.choice(widths))))
                    return x[start:stop, :], (stop - start, columns)
                case "c":
                    y, shape = pick(lambda s: s[1] == columns)
                    return xp.concat([x, y], axis=0), (rows + shape[0], columns)
                case "k" if columns != B:
                    index, shape = pick()
                    return xp.take(x, indices(index[0, :], columns), axis=1), (rows, shape[1])
                case "K":
                    index, shape = pick(lambda s: s[1] == columns or 1 in (s[1], columns))
                    taken = xp.take_along_axis(x, indices(index, rows), axis=0)
                    return taken, (shape[0], shape[1] if columns == 1 else columns)
                case "w":
                    size, index = rng.choice(widths), pick(lambda s: s[1] == columns)[0]
                    return _small(xp, xpnn.scatter_add(xp, x, indices(index[0, :], size), size)), (rows, size)
                case "n":
                    return new_array()
                case "S":
                    W, shape = pick(lambda s: s[1] == S.shape[0])
                    if W is not None:
                        return _small(xp, xp.astype(W, S.dtype) @ S), (shape[0], B)
                case "G" if columns == B:
                    return _small(xp, xp.astype(x, S.dtype) @ S.mT), (rows, S.shape[0])
            return None

        for _ in range(self.operations):
            if (made := operate()) is not None:
                pool.append(made)
        updates = {
            name: xp.astype(pick(lambda s, W=W: s == W.shape)[0], W.dtype)
            for name, W in variables.items()
            if rng.random() < 0.8
        }
        # Most values would be unused, and never compiled, if these did not lead to the outputs.
        total = sum(xp.astype(xp.sum(x, keepdims=True), xp.int64) for x, _ in rng.sample(pool, 4) + pool[-3:])
        outputs = {f"output{n}": pick(lambda s: s[1] == B)[0] for n in range(rng.randint(1, 3))}
        return {"weights": updates} if self.seed % 5 else {}, outputs | {"total": batch["Z"][:1, :] + total}


def run_exact_function(seed, **options):
    """The outputs and final state of program number `seed`. `options` are those of a network."""
    rng = np.random.default_rng(seed)

    def matrix(rows, columns):
        return rng.integers(0, MODULUS, (rows, columns)).astype(rng.choice(DTYPES))

    widths = rng.choice(WIDTHS, 3).tolist()
    shapes = [(rng.choice(widths), rng.choice([*widths, 1])) for _ in range(4)]
    state = {"weights": Variables(Backend(), {f"W{n}": matrix(*s) for n, s in enumerate(shapes + shapes[:2])})}
    batch_size = int(rng.choice([1, 2, 7, 16, 37, 64]))
    examples = int(rng.integers(1, 5 * batch_size + 1))
    data = {name: matrix(examples, width) for name, width in zip("XYZ", widths, strict=True)}
    is_present = rng.random((examples, widths[0])) < rng.choice([0, 0.1, 0.5])
    data["S"] = scipy.sparse.csr_array(matrix(examples, widths[0]) * is_present, dtype=rng.choice(DTYPES[-4:]))
    order = rng.integers(0, examples, examples) if rng.random() < 0.5 else None
    function = ExactFunction(seed, int(rng.integers(1, 50)))
    outputs, _ = Runner(function, state, Options(Backend(), **options)).run(data, batch_size, order)
    return outputs | state["weights"].to_numpy()

"""Seeded random programs, for comparing a compiled engine with the eager one."""

import math
import random
from dataclasses import dataclass

import numpy as np
import scipy.sparse

import xpnn
from xpnn.backend import Backend, to_numpy
from xpnn.compiler.derivatives import jvp, vjp
from xpnn.compiler.interpreted import Interpreted
from xpnn.engines.options import Options
from xpnn.engines.running import Runner
from xpnn.engines.variables import Variables

B = "batch"
WIDTHS = (1, 1, 2, 3, 5, 8, 15, 16, 17, 24, 33, 64, 70)

# Each keeps values near 1, so that rounding is not magnified.
UNARY = (
    lambda xp, x: xp.tanh(x),
    lambda xp, x: xp.exp(-x * x),
    lambda xp, x: xp.log(1.0 + xp.abs(x)),
    lambda xp, x: xp.log1p(x**2),
    lambda xp, x: xp.expm1(xp.clip(x, -2.0, 0.5)),
    lambda xp, x: xp.sqrt(x * x + 0.5),
    lambda xp, x: xp.maximum(x, 0.1),
    lambda xp, x: xp.sin(x) + xp.cos(2 * x),
    lambda xp, x: (1.0 + xp.abs(x)) ** -0.7,
    lambda xp, x: -x,
    lambda xp, x: x / x.shape[1] + 0.25,
    lambda xp, x: xp.astype(xp.astype(x, xp.float64) * 0.5, x.dtype),
    lambda xp, x: xp.ones_like(x) - 0.5 * x,
)
BINARY = (
    lambda xp, a, b: 0.5 * (a + b),
    lambda xp, a, b: 0.5 * (a - b),
    lambda xp, a, b: xp.tanh(a * b),
    lambda xp, a, b: a / (1.0 + b * b),
    lambda xp, a, b: xp.maximum(a, b),
    lambda xp, a, b: xp.minimum(a, b),
    lambda xp, a, b: xp.where((a > 0.0) & ~(b < 0.0), xp.minimum(a, b), 0.0 * a),
    lambda xp, a, b: xp.logaddexp(a, b) - 0.7,
)


@dataclass(frozen=True)
class RandomFunction:
    """A pure function that does the same random operations whichever namespace it is given."""

    seed: int
    operations: int
    writes_state: bool

    def __call__(self, xp, state, batch):
        rng = random.Random(self.seed)
        variables, dtype, index = state["weights"], batch["X"].dtype, batch["index"]
        pool = [(W, W.shape) for W in variables.values()] + [(batch[name], (batch[name].shape[0], B)) for name in "XY"]

        def pick(fits=lambda shape: True):
            found = [entry for entry in pool if fits(entry[1])]
            return rng.choice(found[-6:] if rng.random() < 0.6 else found) if found else (None, None)

        def operate():
            x, (rows, columns) = pick()
            match rng.choice("uubbbmmmgrrtsckwi"):
                case "u":
                    return rng.choice(UNARY)(xp, x), (rows, columns)
                case "b":
                    y, shape = pick(
                        lambda s: all(1 in (a, b) or a == b for a, b in zip(s, (rows, columns), strict=True))
                    )
                    shape = tuple(b if a == 1 else a for a, b in zip(shape, (rows, columns), strict=True))
                    return rng.choice(BINARY)(xp, x, y), shape
                case "m":
                    flip = rng.random() < 0.4
                    W, shape = pick(lambda s: B not in s and s[not flip] == rows)
                    if W is not None:
                        return (W.mT if flip else W) @ x / math.sqrt(rows), (shape[flip], columns)
                case "g":
                    y, shape = pick(lambda s: s[1] == columns)
                    return x @ y.mT / x.shape[1], (rows, shape[0])
                case "r":
                    axis, reduce = rng.choice((0, 1, None)), rng.choice((xp.mean, xp.mean, xp.max, xp.min))
                    return reduce(x, axis=axis, keepdims=True), (rows if axis == 1 else 1, columns if axis == 0 else 1)
                case "t" if columns != B:
                    return x.mT, (columns, rows)
                case "s":
                    start = rng.randrange(rows)
                    chosen = slice(start, rng.randint(start + 1, rows), rng.choice((1, 1, 2)))
                    return x[chosen, :], (len(range(rows)[chosen]), columns)
                case "c":
                    y, shape = pick(lambda s: s[1] == columns)
                    return xp.concat([x, y], axis=0), (rows + shape[0], columns)
                case "k" if columns != B:
                    return xp.take(x, index[0, :] % columns, axis=1), (rows, B)
                case "k":
                    return xp.take_along_axis(x, index % rows, axis=0), (1, B)
                case "w" if columns == B:
                    size = rng.choice(WIDTHS)
                    return xpnn.scatter_add(xp, x, index[0, :] % size, size) / x.shape[1], (rows, size)
                case "i":
                    word = xp.int64 if getattr(xp, "lacks_unsigned", False) else xp.uint32
                    down = xp.arange(rows, dtype=word, device=x.device)[:, None]
                    along = xp.arange(x.shape[1], dtype=word, device=x.device)[None, :]
                    bits = ((down * 0x9E3779B9) ^ (along << 29)) >> 30
                    return x * xp.astype(bits & 3 if word == xp.int64 else bits, dtype) / 3, (rows, columns)
            return None

        for _ in range(self.operations):
            if (made := operate()) is not None:
                pool.append(made)
        updates = {name: pick(lambda s, W=W: s == W.shape)[0] for name, W in variables.items() if rng.random() < 0.8}
        outputs = {f"output{n}": pick(lambda s: s[1] == B)[0] for n in range(rng.randint(1, 3))}
        return {"weights": updates} if self.writes_state else {}, outputs


def random_problem(seed):
    """Program number `seed`, with its weights, its data, a batch size and an order."""
    rng = np.random.default_rng(seed)
    dtype = ("float32", "float64")[seed % 2]
    widths = rng.choice(WIDTHS, 3).tolist()
    shapes = [(int(rng.choice(widths)), int(rng.choice([*widths, 1]))) for _ in range(6)]
    weights = {f"W{n}": rng.normal(size=s).astype(dtype) for n, s in enumerate(shapes)}
    batch_size = int(rng.choice([1, 2, 7, 16, 37, 100]))
    examples = int(rng.integers(1, 5 * batch_size + 1))
    data = {name: rng.normal(size=(examples, width)).astype(dtype) for name, width in zip("XY", widths, strict=False)}
    data["index"] = rng.integers(-50, 100, (examples, 1), dtype=np.int32)
    order = rng.permutation(examples) if rng.random() < 0.5 else None
    function = RandomFunction(seed, int(rng.integers(1, 60)), writes_state=rng.random() < 0.8)
    return function, weights, data, batch_size, order


def run_function(function, groups, data, batch_size, order=None, backend=None, **options):
    """The outputs and the final state, on the host. `options` are those of a network."""
    backend = backend or Backend()
    state = {group: Variables(backend, arrays) for group, arrays in groups.items()}
    data = {name: backend.place(array) for name, array in data.items()}
    outputs, finite = Runner(function, state, Options(backend, **options)).run(data, batch_size, order)
    if not finite:
        raise FloatingPointError("The program overflowed.")
    final = {name: array for variables in state.values() for name, array in variables.to_numpy().items()}
    return {name: to_numpy(array) for name, array in outputs.items()} | final


def run_random_function(seed, backend=None, *, interpreted=False, **options):
    function, weights, *rest = random_problem(seed)
    return run_function(
        Interpreted(function) if interpreted else function, {"weights": weights}, *rest, backend, **options
    )


@dataclass(frozen=True)
class DerivedFunction:
    """The derivatives of one number, which depends on all that a random function computes, in every way to get them.

    Each array A is moved along cos A. "slope" and "bend" are the first and second derivatives in that direction.
    """

    function: RandomFunction

    def total(self, xp, arrays, index):
        weights = {name: A for name, A in arrays.items() if name not in "XY"}
        updates, outputs = self.function(xp, {"weights": weights}, {"X": arrays["X"], "Y": arrays["Y"], "index": index})
        return sum(xp.mean(xp.sin(A), keepdims=True) for A in (*outputs.values(), *updates.get("weights", {}).values()))

    def gradient(self, xp, arrays, index):
        return vjp(xp, self.total, arrays, 1, index)[1]

    def slope(self, xp, arrays, index, direction):
        return jvp(xp, self.total, arrays, direction, index)[1]

    def __call__(self, xp, state, batch):
        arrays, index = state["weights"] | {name: batch[name] for name in "XY"}, batch["index"]
        direction = {name: xp.cos(A) for name, A in arrays.items()}
        slope, bend = jvp(xp, self.slope, arrays, direction, index, direction)
        ways = {
            "gradient": self.gradient(xp, arrays, index),
            "forward over reverse": jvp(xp, self.gradient, arrays, direction, index)[1],
            "reverse over reverse": vjp(xp, self.gradient, arrays, direction, index)[1],
            "reverse over forward": vjp(xp, self.slope, arrays, 1, index, direction)[1],
        }
        results = {f"{way} {name}": A for way, each in ways.items() for name, A in each.items()}
        outputs = {name: results.pop(name) for name in list(results) if name[-1] in "XY"}
        return {"derived": results | {"slope": slope, "bend": bend}}, outputs

    def blanks(self, weights):
        ways = ("gradient", "forward over reverse", "reverse over reverse", "reverse over forward")
        zeros = {f"{way} {name}": np.zeros_like(W) for way in ways for name, W in weights.items()}
        return zeros | {name: np.zeros((1, 1), weights["W0"].dtype) for name in ("slope", "bend")}


def run_derived_function(seed, backend=None, **options):
    function, weights, *rest = random_problem(seed)
    derived = DerivedFunction(function)
    return run_function(derived, {"weights": weights, "derived": derived.blanks(weights)}, *rest, backend, **options)


def random_layers(rng):
    """Dense layers of odd widths, with any of the others between them."""
    activations = list(xpnn.activations.ACTIVATIONS.keys() - {"exp", "sine", "gaussian"})
    inputs = width = int(rng.choice(WIDTHS))
    layers = []
    if rng.random() < 0.2:
        layers.append(xpnn.Embedding(inputs, {0: 5}, size=int(rng.choice([1, 3, 8]))))
        width = layers[0].outputs
    for _ in range(rng.integers(0, 4)):
        outputs = int(rng.choice(WIDTHS))
        layers.append(xpnn.Dense(width, outputs, str(rng.choice(sorted(activations))), bias=rng.random() < 0.8))
        width = outputs
        extras = [xpnn.Dropout(0.2), xpnn.Residual([xpnn.Dense(width, width, "tanh")])]
        extras += [xpnn.LayerNorm(width), xpnn.BatchNorm(width)] if width > 3 else []
        if rng.random() < 0.5:
            layers.append(extras[rng.integers(len(extras))])
    return inputs, [*layers, xpnn.Dense(width, int(rng.choice(WIDTHS[:8])))]


def run_random_network(seed, **options):
    """The losses, predictions and weights of network number `seed` after a short fit, on the host."""
    rng = np.random.default_rng(seed)
    inputs, layers = random_layers(rng)
    net = xpnn.Network(layers, dtype=("float32", "float64")[seed % 2], seed=seed, **options)
    outputs, batch_size = net.widths[-1], int(rng.choice([1, 3, 16, 37, 100]))
    examples = int(rng.integers(1, 3 * batch_size + 1))
    X = rng.normal(size=(examples, inputs))
    X[:, 0] = rng.integers(0, 5, examples)
    loss = str(rng.choice(["squared_error", "binary_cross_entropy", "cross_entropy"][: 2 + (outputs > 1)]))
    y = rng.integers(0, outputs, examples) if loss == "cross_entropy" else rng.random((examples, outputs))
    # Adam magnifies the rounding of a gradient that is truly zero, unless ε is large.
    optimizers = [xpnn.SGD(0.01), xpnn.SGD(0.01, 0.9, True), xpnn.Adam(eps=1e-2), xpnn.AdamW(eps=1e-2, clip_norm=0.5)]
    trainer = xpnn.Trainer(net, loss, optimizers[rng.integers(4)], batch_size)
    weights = rng.random(examples) if rng.random() < 0.3 else None
    if isinstance(layers[0], xpnn.Dense) and rng.random() < 0.25:
        X = scipy.sparse.csr_array(X * (rng.random(X.shape) < 0.3))
    results = {"loss": np.array(trainer.fit(X, y, epochs=2, sample_weight=weights)["loss"], net.dtype)}
    results["predictions"] = net.predict(X)
    return results | {name: to_numpy(W) for name, W in net.weights().items()}


def run_large_network(seed, **options):
    """`run_random_network` for a perceptron whose products are large enough to be done in blocks, and shared."""
    rng = np.random.default_rng(seed)
    widths = [
        int(rng.choice([rng.integers(1, 40), rng.integers(40, 1200), 256, 1024])) for _ in range(rng.integers(2, 5))
    ]
    batch_size = int(rng.choice([rng.integers(1, 20), rng.integers(20, 700), 256]))
    net = xpnn.MLP(widths, "tanh", dtype=("float32", "float64")[seed % 2], seed=seed, **options)
    examples = int(rng.integers(batch_size, 3 * batch_size))
    X, y = rng.normal(size=(examples, widths[0])), rng.normal(size=(examples, widths[-1]))
    trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(0.3 / max(widths), 0.5), batch_size)
    results = {"loss": np.array(trainer.fit(X, y)["loss"], net.dtype), "predictions": net.predict(X)}
    # A step is small beside a weight, so the gradients are compared too.
    results |= {f"d{name}": to_numpy(dW) for name, dW in trainer.gradients(X[:batch_size], y[:batch_size]).items()}
    return results | {name: to_numpy(W) for name, W in net.weights().items()}


def assert_agree(actual, expected):
    """Equal up to rounding."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        tolerance = 3e-4 if wanted.dtype == np.float32 else 1e-10
        np.testing.assert_allclose(actual[name], wanted, rtol=tolerance, atol=tolerance, err_msg=name, strict=True)

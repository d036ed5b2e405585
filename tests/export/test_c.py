"""The C code builds without a warning, and gives the answers of `predict` and `jacobian`."""

import contextlib
import errno
import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import xpnn
from tests.engines.exact_programs import DTYPES, ExactFunction
from tests.export.formulas import FORMULAS, Formula, every_layer, unsigned, whole
from xpnn.compiler.operations import OPERATIONS, Kind
from xpnn.export.traced import traced
from xpnn.nn.activations import ACTIVATIONS
from xpnn.nn.encodings import Clip, Interpolation, SoftClip

EXAMPLE = Path(__file__).parents[2] / "examples/call_from_c"
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")
# Stop at an index outside an array, and at whatever else C leaves undefined. These need no library.
TRAPS = ("-fsanitize=undefined,float-cast-overflow", "-fsanitize-undefined-trap-on-error")
X = np.random.default_rng(0).normal(size=(9, 6)) * 3
EXTREMES = np.array([[-80, -20, -1e-7, 1e-3, 20, 80]])


class Case(NamedTuple):
    net: xpnn.Network
    rows: np.ndarray
    jacobian: bool = True


def run(command, folder, **options):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    result = subprocess.run(command, cwd=folder, capture_output=True, check=False, **options)
    assert result.returncode == 0, result.stderr.decode()[:3000]
    return result.stdout


def answers(cases, folder, compiler="gcc", flags=("-O2",)):
    """Each case's outputs, from both functions, and Jacobians. One program reads all rows and writes all answers."""
    includes, calls, sizes = [], [], []
    for n, (net, rows, jacobian) in enumerate(cases):
        xpnn.to_c(net, folder / f"case{n}.c", jacobian=jacobian, dtype=rows.dtype)
        T, inputs, outputs = {4: "float", 8: "double"}[rows.itemsize], net.widths[0], net.widths[-1]
        sizes.append(len(rows) * outputs * (2 + inputs) * rows.itemsize)
        includes.append(f'#include "case{n}.c"')
        both = f"case{n}_jacobian(x, y + {outputs}, y + {2 * outputs});" * jacobian
        calls.append(
            f"for (int n = 0; n < {len(rows)}; n++) {{ static {T} x[case{n}_inputs], y[{outputs * (2 + inputs)}];\n"
            f"if (!fread(x, sizeof x, 1, stdin)) return 1;\ncase{n}(x, y); {both} fwrite(y, sizeof y, 1, stdout); }}"
        )
    (folder / "main.c").write_text("\n".join(["#include <stdio.h>", *includes, "int main(void) {", *calls, "}\n"]))
    run([compiler, "-std=c99", *STRICT, *flags, "main.c", "-o", "main", "-lm"], folder)
    written = run([str(folder / "main")], folder, input=b"".join(case.rows.tobytes() for case in cases))
    for (net, rows, _), end, size in zip(cases, np.cumsum(sizes), sizes, strict=True):
        table, outputs = np.frombuffer(written[end - size : end], rows.dtype).reshape(len(rows), -1), net.widths[-1]
        y, again, J = np.split(table, [outputs, 2 * outputs], axis=1)
        yield y, again, J.reshape(len(rows), outputs, -1)


def assert_agree(cases, folder, **options):
    for (name, (net, rows, jacobian)), (y, again, J) in zip(
        cases.items(), answers(list(cases.values()), folder, **options), strict=True
    ):
        tolerance = {"float32": 2e-5, "float64": 1e-12}[net.dtype]
        close = {"rtol": tolerance, "atol": tolerance, "err_msg": str(name)}
        np.testing.assert_allclose(y, np.concatenate([net.predict(row[None]) for row in rows]), **close)
        if jacobian:
            np.testing.assert_allclose(again, y, **close)
            np.testing.assert_allclose(J, net.jacobian(rows), **close)


def alone(formula, dtype="float32"):
    return xpnn.Network([Formula(formula)], dtype=dtype, compile=False)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_activation_agrees(tmp_path, dtype):
    cases = {}
    for name in ACTIVATIONS:
        layers = [Formula(lambda xp, X: X), xpnn.Activation(name)]
        cases[name] = Case(xpnn.Network(layers, dtype=dtype, compile=False), np.vstack([X, EXTREMES]).astype(dtype))
        net = xpnn.MLP([6, 8], output_activation=name, dtype=dtype, compile=False, seed=0)
        cases[name, "in forward mode"] = Case(net, X.astype(dtype) / 100)
    assert_agree(cases, tmp_path, flags=())


def test_every_layer_agrees_in_both_modes(tmp_path):
    kinds = [(1, "float32", True), (8, "float64", True), (3, "float64", False), (7, "float32", False)]
    cases = {kind: Case(*every_layer(*kind[:2], standardized=kind[2])) for kind in kinds}
    layers = [xpnn.Dense(6, 4), xpnn.Ratio(2), SoftClip(0.5), Interpolation([7, 3], 2), Clip(4), xpnn.Periodic(4, 2)]
    curve = xpnn.Network(layers, seed=0, compile=False)
    curve.set_weights({"3.y0": 2 * np.sin(np.arange(10)), "3.y1": 2 * np.cos(np.arange(10))})
    cases["encodings"] = Case(curve, X.astype("float32"))
    table = xpnn.Network([xpnn.Lookup([3, 2], 2)], compile=False)
    table.set_weights({"0.x": [0, 2, 5, 1, 3], "0.y0": np.arange(5) + 1.0, "0.y1": -np.arange(5.0)})
    cases["lookup"] = Case(table, np.array([[0, 1], [2, 2], [4, 3], [5, 1]], "float32"))
    for targets in (1, 4):
        net = xpnn.MLP([6, 8, 2 * targets], "tanh", "gaussian", seed=0, compile=False)
        cases["gaussian", targets] = Case(net.standardize(X + 1e9, X[:, :targets] * 7 + 1000), X + 1e9)
    assert_agree(cases, tmp_path)


def wrapping(xp, X):
    """What C would leave undefined."""
    n, u = whole(xp, X), unsigned(xp, X)
    large = n * 2_000_000_011
    results = [
        large + large,
        large - 2**30,
        -large,
        xp.abs(n << 31),
        n << n * 9,
        n >> n * 9,
        u >> u * 9,
        -u,
        n % (n & 1),
    ]
    return xp.concat([xp.astype(each % 1009, X.dtype) for each in (*results, (n | 1 << 30) << 1, (n << 31) % (n | -1))])


def exact_program(seed):
    """A layer of random operations on small whole numbers of every dtype, and some rows for it."""
    rng = np.random.default_rng(seed)
    shapes = rng.choice([1, 2, 3], (6, 2))
    weights = {f"W{n}": rng.integers(0, 7, shape).astype(rng.choice(DTYPES)) for n, shape in enumerate(shapes)}
    dtypes, function = rng.choice(DTYPES, 3), ExactFunction(seed, int(rng.integers(10, 50)))

    def formula(xp, X):
        parts = zip("XYZ", (X[:1, :], X[1:3, :], X[3:, :]), dtypes, strict=True)
        batch = {name: xp.astype(rows, np.dtype(dtype)) for name, rows, dtype in parts} | {"S": X[:3, :]}
        state = {
            name: xp.astype(xp.asarray(W) + xp.max(X) * (n % 2), W.dtype) for n, (name, W) in enumerate(weights.items())
        }
        _, outputs = function(xp, {"weights": state}, batch)
        return xp.concat([xp.astype(A, X.dtype) for A in outputs.values()])

    return Case(alone(formula, "float64"), rng.integers(0, 7, (4, 6)).astype("float64"), jacobian=False)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_every_operation_agrees(tmp_path, compiler):
    formulas = FORMULAS | {
        "wrapping": wrapping,
        "constant": lambda xp, X: xp.ones_like(X),
        "a row for all": lambda xp, X: xp.tanh(X * X[2:3, :]),
    }
    has_jacobian = formulas.keys() - {"the batch", "group sums"}
    cases = {name: Case(alone(each), X.astype("float32"), name in has_jacobian) for name, each in formulas.items()}
    cases |= {seed: exact_program(seed) for seed in range(10)} | {"layers": Case(*every_layer(2, "float32"))}
    assert_agree(cases, tmp_path, compiler=compiler, flags=TRAPS)

    used = {node.op for net, rows, _ in cases.values() for node in traced(net, rows.dtype, jacobian=False).graph.nodes}
    unused = {name for name, operation in OPERATIONS.items() if operation.kind is not Kind.MARK} - used
    assert unused == {"sparse", "sum_of_parts", "callback"}  # which no exported graph can hold


def test_what_is_no_category_gives_nan_and_reads_nothing_outside_the_weights(tmp_path):
    rows = np.float32([2, 0, 3, -1, -4, 1.5, 2**31, 1e30, -1e30, np.inf, np.nan])[:, None]
    own = Formula(lambda xp, X: xp.take_along_axis(X, xp.astype(X[:1, :] * 2, xp.int64), axis=0))
    nets = [xpnn.Network([xpnn.Embedding(1, {0: 3}, size=size)], seed=0) for size in (1, 2)]
    cases = [*(Case(net, rows) for net in nets), Case(xpnn.Network([own]), np.tile(np.delete(rows, [3, 5], 0), 6))]
    for results in answers(cases, tmp_path, flags=TRAPS):
        for result in results:
            assert np.isfinite(result[:2]).all()
            assert np.isnan(result[2:]).all()


def test_an_input_that_is_not_finite_gives_nan(tmp_path):
    rows = np.float32([[3e38, -3e38], [np.nan, 0], [0, np.inf], [-np.inf, 0]])
    nets = [xpnn.Network([xpnn.Activation(name), xpnn.Dense(2, 1)], seed=0) for name in ("relu", "tanh")]
    nets[0].set_weights({"1.W": [[0.5, 0.5]]})
    for results in answers([Case(net, rows) for net in nets], tmp_path):
        for result in results:
            assert np.isfinite(result[0]).all()
            assert np.isnan(result[1:]).all()


def test_a_written_backward_gives_the_derivatives(tmp_path):
    class Round(xpnn.Layer):
        def forward(self, xp, params, X, context):
            return xp.floor(X + 0.5), None

        def backward(self, xp, params, saved, dY, context):
            return dY, {}

    net = xpnn.Network([xpnn.Dense(6, 7), Round()], seed=0)
    ((_, _, J),) = answers([Case(net, X.astype("float32"))], tmp_path)
    np.testing.assert_array_equal(J[0], net.weights()["0.W"])


def test_users_names_stay_in_comments_and_the_header_serves_cpp(tmp_path):
    class Named(xpnn.Layer):
        def initialize(self, rng):
            return {name: rng.normal(size=(6, 1)) for name in ("a */ b", "a_b", "größe", "gr__e")}

        def forward(self, xp, params, X, context):
            return X + sum(W * X for W in params.values())

    names = ["*/ #error", "/*/*", "what??/", "größe\n\\", "", "depth"]
    table = pd.DataFrame(X, columns=names)
    net = xpnn.Network([xpnn.Dense(6, 6), Named()], dtype="float64", seed=0).standardize(table, table)
    xpnn.to_c(net, tmp_path / "wing-lift v2.c", jacobian=True)
    for file in tmp_path.iterdir():
        assert re.search(r"x\[5\] +'depth'.*y\[5\] +'depth'", file.read_text("ascii"), re.DOTALL)
    main = "double x[wing_lift_v2_inputs] = {1}, y[6], J[36]; wing_lift_v2_jacobian(x, y, J); std::cout << y[0];"
    (tmp_path / "main.cpp").write_text(f'#include <iostream>\n#include "wing-lift v2.h"\nint main() {{ {main} }}\n')
    run(["gcc", "-std=c99", *STRICT, "-c", "wing-lift v2.c"], tmp_path)
    run(["g++", *STRICT, "main.cpp", "wing-lift v2.o", "-o", "main"], tmp_path)
    assert float(run([str(tmp_path / "main")], tmp_path)) == pytest.approx(net.predict(np.eye(6))[0, 0], rel=1e-5)


RESERVED = ["int.c", "class.c", "expf.c", "gamma.c", "y0.c", "time.c", "main.c", "NAN.c", "math.c", "Features.c"]
MALFORMED = ["2d.c", "größe.c", "_model.c", "a'b.c", "a+b.c", "m" * 55 + ".c", "model.h", "model"]


@pytest.mark.parametrize("name", RESERVED + MALFORMED)
def test_a_name_that_c_cannot_take_is_refused(tmp_path, name):
    with pytest.raises(ValueError, match=r"model\.c"):
        xpnn.to_c(xpnn.MLP([1, 1]), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_the_type_is_that_of_predict_unless_an_input_would_lose_its_signal(tmp_path):
    def prototype(net, **options):
        xpnn.to_c(net, tmp_path / "model.c", **options)
        return re.search(r"void model\(const (\w+) \*x, \1 \*y\);", (tmp_path / "model.h").read_text())[1]

    assert prototype(xpnn.MLP([6, 1]).standardize(X * [1, 1, 1, 1, 1, 0] + [0, 0, 0, 0, 2000, 2.1e11])) == "float"
    assert prototype(xpnn.MLP([6, 1]).standardize(X, X[:, 0])) == "double"
    with pytest.raises(ValueError, match=r'too coarse for input 2.*dtype="float64"'):
        prototype(net := xpnn.MLP([6, 1]).standardize(X + np.eye(6)[2] * 1e9))
    assert prototype(net, dtype="float64") == "double"


def test_the_stack_does_not_grow_with_depth_and_has_a_limit(tmp_path):
    def stack(widths):
        xpnn.to_c(xpnn.MLP(widths), tmp_path / "model.c")
        return re.search(r"([\d,]+) bytes of stack", (tmp_path / "model.h").read_text())[1]

    assert stack([8] * 3) == stack([8] * 30) == "68"
    with pytest.raises(ValueError, match="only 512 are safe"):
        stack([2, 140_000, 2])
    with pytest.raises(ValueError, match="Use to_onnx"):
        stack([4000, 2500])


def test_a_failed_export_leaves_both_old_files(tmp_path, monkeypatch):
    def fsync(file):
        if os.fstat(file).st_size > 5000:
            raise OSError(errno.ENOSPC, "No space left on device")

    xpnn.to_c(xpnn.MLP([1, 1]), tmp_path / "model.c")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", fsync)
    for name in ("model.c", "other.c"):
        with pytest.raises(OSError, match="No space"):
            xpnn.to_c(xpnn.MLP([50, 50]), tmp_path / name)
    with pytest.raises(xpnn.CompileError, match="branches"):
        xpnn.to_c(alone(lambda xp, X: X if xp.max(X) > 0 else -X), tmp_path / "model.c")
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("names", [["solver.h"], ["solver.c"], ["solver.h", "solver.c"]])
def test_other_code_is_not_overwritten(tmp_path, names):
    for name in names:
        (tmp_path / name).write_text("int solve(void);")
    with pytest.raises(FileExistsError, match="other code"):
        xpnn.to_c(xpnn.MLP([1, 1]), tmp_path / "solver.c")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == dict.fromkeys(names, "int solve(void);")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The folder in which the example has exported its network, and its function for the true period."""
    folder = tmp_path_factory.mktemp("example")
    with contextlib.chdir(folder):
        return folder, runpy.run_path(EXAMPLE / "export.py")["period"]


@pytest.mark.parametrize(("compiler", "program"), [("gcc", "solve.c"), ("gfortran", "solve.f90")])
def test_the_example_finds_the_pendulum_from_c_and_from_fortran(example, compiler, program):
    folder, period = example
    run(["gcc", "-O2", "-c", "period.c"], folder)
    run([compiler, *STRICT, "-I.", EXAMPLE / program, "period.o", "-o", "solve", "-lm"], folder)
    length, seconds = map(float, re.findall(rb"\d\.\d+", run([str(folder / "solve")], folder)))
    assert seconds == 2
    assert period(length, 1.0) == pytest.approx(2, abs=0.02)

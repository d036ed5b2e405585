"""Time the C code of `to_c` on one point, built with `cc -O2`, beside `predict` and `jacobian` on one row."""

import ctypes
import itertools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import report
from timing import in_turns

import xpnn

WIDTHS = [8, 32, 32, 1]
POINTS = 1000  # They differ, as a solver's do, so that the processor cannot learn which way each branch goes.
LOOPS = """
#include "model.h"
void predict(const T *X, T *Y)
{{
    for (int n = 0; n < {points}; n++) model(X + n * model_inputs, Y + n * model_outputs);
}}
void jacobian(const T *X, T *J)
{{
    T y[model_outputs];
    for (int n = 0; n < {points}; n++) model_jacobian(X + n * model_inputs, y, J + n * model_inputs * model_outputs);
}}
"""


def build(net: xpnn.MLP, folder: Path) -> ctypes.CDLL:
    """The loops are a file of their own, so each point is a call, as it would be from a solver."""
    xpnn.to_c(net, folder / "model.c", jacobian=True)
    (folder / "loops.c").write_text(LOOPS.format(points=POINTS))
    T = {"float32": "float", "float64": "double"}[net.dtype]
    command = ["cc", "-std=c99", "-O2", "-shared", "-fPIC", f"-DT={T}", "model.c", "loops.c", "-o", "model.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "model.so"))


def measure(net: xpnn.MLP, library: ctypes.CDLL, task: str, rounds: int):
    X = np.random.default_rng(0).normal(size=(POINTS, WIDTHS[0])).astype(net.dtype)
    method, rows = getattr(net, task), list(X[:, None, :])
    result = np.empty_like(method(X))
    ways = {
        "xpnn": {task: lambda: [method(row) for row in rows]},
        "C": {task: lambda: getattr(library, task)(X.ctypes, result.ctypes)},
    }
    timings = in_turns(ways, rounds, units=POINTS)
    np.testing.assert_allclose(result, np.concatenate(timings["xpnn"].result), atol=1e-5)
    return timings["xpnn"].microseconds, timings["C"].microseconds


def main() -> None:
    parser = report.command_line(__doc__)
    parser.add_argument("--activations", nargs="+", default=["relu", "tanh", "silu"], help="default: relu tanh silu")
    args = parser.parse_args()

    print(
        *report.machine([]).values(), subprocess.check_output(["cc", "--version"], text=True).split("\n")[0], sep="\n"
    )
    print(f"µs per point of 8-32-32-1, the median of {args.rounds} rounds. Ratio: the time from Python over C's.\n")
    print(report.heading("Call", "Network", "Python", "C", "Ratio"), flush=True)
    for activation, dtype in itertools.product(args.activations, ("float32", "float64")):
        net = xpnn.MLP(WIDTHS, activation, dtype=dtype, compile=True, seed=0)
        with tempfile.TemporaryDirectory() as folder:
            library = build(net, Path(folder))
            for task in ("predict", "jacobian"):
                python, c = measure(net, library, task, args.rounds)
                print(report.line(task, f"{activation}, {dtype}", *(f"{n:.2f}" for n in (python, c, python / c))))


if __name__ == "__main__":
    main()

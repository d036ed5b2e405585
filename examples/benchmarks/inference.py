"""Time what a trained network is asked: `predict` beside ONNX Runtime, and `evaluate` beside the training peers."""

from dataclasses import replace

import numpy as np
import report
from cases import CASES, Case, synthetic_data
from contenders import PEERS, contender
from timing import in_turns

ROWS = 20_000
TOLERANCE = 1e-4  # of probabilities and losses, which all are about 1


def measure(task: str, case: Case, rows: int, libraries: list[str], rounds: int) -> float:
    """Print a row of the table, and give its ratio."""
    X, y = synthetic_data(replace(case, rows=ROWS))
    if task == "predict":
        ways = {library: contender(library).predictors(case, X[:rows]) for library in libraries}
    else:
        ways = {library: contender(library).evaluators(case, X, y) for library in libraries}
    timings = in_turns(ways, rounds)
    for library, timing in timings.items():
        np.testing.assert_allclose(timing.result, timings["xpnn"].result, atol=TOLERANCE, err_msg=library)
    ratio = report.speedup(timings)
    figures = f"{rows:,}", *report.times(libraries, timings), f"{ratio:.2f}"
    print(report.line(case.name, report.shape(case), *figures), flush=True)
    return ratio


def main() -> None:
    parser = report.command_line(__doc__)
    parser.add_argument("task", choices=["predict", "evaluate"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), help="default: all")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="for evaluate (default: all)")
    args = parser.parse_args()
    libraries = ["onnxruntime", "xpnn"] if args.task == "predict" else [*args.peers, "xpnn"]
    sizes = [1, ROWS] if args.task == "predict" else [ROWS]

    print(*report.machine(libraries).values(), sep="\n")
    print(f"µs per {args.task}, the median of {args.rounds} rounds. Ratio: the best peer's time over xpnn's.\n")
    print(report.heading("Case", "Widths", "Rows", *libraries, "Ratio"), flush=True)
    ratios = {
        rows: [measure(args.task, CASES[name], rows, libraries, args.rounds) for name in args.cases] for rows in sizes
    }
    print(f"\n{report.summary([ratio for some in ratios.values() for ratio in some])} All gave the same answers.")
    if args.task == "predict":
        print(f"One row: {report.summary(ratios[1])} {ROWS:,} rows: {report.summary(ratios[ROWS])}")


if __name__ == "__main__":
    main()

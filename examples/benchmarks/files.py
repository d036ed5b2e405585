"""Time saving and loading a network beside scikit-learn with pickle and PyTorch with `torch.save`.

Each save waits until the file is on the disk. Only xpnn also replaces the file atomically and verifies a checksum.
"""

import tempfile
from pathlib import Path

import report
from cases import CASES, synthetic_data
from contenders import contender
from timing import in_turns

PEERS = ["scikit-learn", "torch"]


def main() -> None:
    parser = report.command_line(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["tiny", "mnist", "wide"], help="default: three")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: all")
    args = parser.parse_args()
    libraries = [*args.peers, "xpnn"]

    print(*report.machine(libraries).values(), sep="\n")
    print(f"µs per call, the median of {args.rounds} rounds. Ratio: the best peer's time over xpnn's.\n")
    print(report.heading("Call", "Widths", "File, kB", *libraries, "Ratio"), flush=True)
    for case in map(CASES.get, args.cases):
        X, y = synthetic_data(case)
        with tempfile.TemporaryDirectory() as folder:
            calls = {library: contender(library).files(case, X, y, Path(folder, library)) for library in libraries}
            for index, task in enumerate(["save", "load"]):
                timings = in_turns({library: {task: calls[library][index]} for library in libraries}, args.rounds)
                size = Path(folder, "xpnn").stat().st_size / 1e3
                figures = f"{size:,.0f}", *report.times(libraries, timings), f"{report.speedup(timings):.2f}"
                print(report.line(f"{task} {case.name}", report.shape(case), *figures), flush=True)


if __name__ == "__main__":
    main()

"""Time training on the CPU beside scikit-learn, PyTorch and JAX, all from the same weights on the same data."""

import argparse
import json
import statistics
import tempfile
from dataclasses import asdict, replace
from itertools import cycle, islice
from pathlib import Path

import new_process
import report
from cases import CASES, SMOOTH, VARIANTS, Case, random_cases
from contenders import PEERS, contender
from timing import race

VARIED_CASES = ("tabular", "deep")


def parse_arguments() -> argparse.Namespace:
    parser = report.command_line(__doc__)
    shapes = parser.add_mutually_exclusive_group()
    shapes.add_argument("--cases", nargs="+", choices=CASES, help="default: all, or tabular and deep for a variant")
    shapes.add_argument("--random", type=report.count, metavar="N", help="time N shapes drawn at random")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes (default: 0)")
    pieces = parser.add_mutually_exclusive_group()
    pieces.add_argument("--variant", nargs="+", choices=VARIANTS, default=["plain"], help="default: plain")
    pieces.add_argument("--smooth", action="store_true", help=f"the cases take turns with {', '.join(SMOOTH)}")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32", help="of all (default: float32)")
    parser.add_argument("--step", action="store_true", help="make a call for each batch, as with Trainer.step")
    parser.add_argument("--eager", action="store_true", help="run xpnn on plain NumPy, with compile=False")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--epochs", type=report.count, help="in each timed call (default: 1 to 5, by the case's size)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement there")
    args = parser.parse_args()
    if set(args.peers) == {"scikit-learn"} and (args.smooth or set(args.variant) != {"plain"}):
        parser.error("scikit-learn has only the plain variant: add torch or jax to --peers")
    return args


def chosen_cases(args: argparse.Namespace, variant: str) -> list[Case]:
    if args.random:
        # A batch of one has no variance to normalise by.
        cases = islice((c for c in random_cases(args.seed) if c.batch > 1 or variant != "batchnorm"), args.random)
    else:
        cases = (CASES[name] for name in args.cases or (CASES if variant == "plain" else VARIED_CASES))
    variants = cycle(SMOOTH if args.smooth else [variant])
    return [replace(c, variant=next(variants), dtype=args.dtype, epochs=args.epochs or c.epochs) for c in cases]


def cold_compile_seconds(case: Case) -> float:
    with tempfile.TemporaryDirectory() as empty:
        problem = new_process.write_problem(case, empty)
        return new_process.call("xpnn", "compile_seconds", problem, {"XPNN_CACHE": empty})[1]


def main() -> None:
    args = parse_arguments()

    def prepare(library, case, X, y):
        ways = contender(library).prepare_steps if args.step else contender(library).prepare
        return ways(case, X, y, compile=not args.eager) if library == "xpnn" else ways(case, X, y)

    libraries = [*args.peers, "xpnn"]
    machine = report.machine(libraries)
    work = ", ".join([args.dtype, *["a call for each batch"] * args.step, *["xpnn not compiled"] * args.eager])
    print(*machine.values(), sep="\n")
    print(f"µs per step ({work}), the median of {args.rounds} rounds. Ratio: the best peer's time over xpnn's.")
    print("Compile: xpnn's, in a new process with an empty cache, loading the compiler included.\n")
    print(report.header(libraries), flush=True)

    results = []
    for case in (case for variant in args.variant for case in chosen_cases(args, variant)):
        compiling = None if args.eager else cold_compile_seconds(case)
        timings = race(case, libraries, args.rounds, prepare)
        print(report.row(case, libraries, timings, compiling), flush=True)
        measured = {"timings": {library: asdict(timing) for library, timing in timings.items()}}
        results.append(asdict(case) | measured | {"ratio": report.speedup(timings), "compile_seconds": compiling})

    ratios = [result["ratio"] for result in results]
    print(f"\n{report.summary(ratios)} Every contender learned every case.")
    if args.json:
        everything = machine | {"work": work, "cases": results, "geometric_mean": statistics.geometric_mean(ratios)}
        args.json.write_text(json.dumps(everything, indent=2) + "\n")


if __name__ == "__main__":
    main()

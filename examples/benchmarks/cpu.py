"""Time training on the CPU beside scikit-learn, PyTorch and JAX, all from the same weights on the same data."""

import argparse
import json
import os
import statistics
import tempfile
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import report
from cases import CASES, VARIANTS, Case, random_cases
from contenders import PEERS
from timing import race

VARIED_CASES = ("tabular", "deep")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = parser.add_mutually_exclusive_group()
    shapes.add_argument("--cases", nargs="+", choices=CASES, help="default: all, or tabular and deep for a variant")
    shapes.add_argument("--random", type=int, metavar="N", help="time N shapes drawn at random")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes (default: 0)")
    parser.add_argument("--variant", nargs="+", choices=VARIANTS, default=["plain"], help="default: plain")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--rounds", type=int, default=5, help="timed calls for each contender (default: 5)")
    parser.add_argument("--epochs", type=int, help="in each timed call (default: 1 to 5, by the case's size)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement there")
    args = parser.parse_args()
    if any(count is not None and count < 1 for count in (args.random, args.rounds, args.epochs)):
        parser.error("--random, --rounds and --epochs must be at least 1")
    if set(args.peers) == {"scikit-learn"} and set(args.variant) != {"plain"}:
        parser.error("scikit-learn has only the plain variant: add torch or jax to --peers")
    return args


def chosen_cases(args: argparse.Namespace, variant: str) -> list[Case]:
    if args.random:
        # A batch of one has no variance to normalise by.
        cases = islice((c for c in random_cases(args.seed) if c.batch > 1 or variant != "batchnorm"), args.random)
    else:
        cases = (CASES[name] for name in args.cases or (CASES if variant == "plain" else VARIED_CASES))
    return [replace(case, variant=variant, epochs=args.epochs or case.epochs) for case in cases]


def main() -> None:
    args = parse_arguments()
    libraries = [*args.peers, "xpnn"]
    machine = report.machine(libraries)
    print(*machine.values(), sep="\n")
    print(f"µs per step, the median of {args.rounds} rounds. Ratio: the best peer's time over xpnn's.\n")
    print(report.header(libraries), flush=True)

    results = []
    for case in (case for variant in args.variant for case in chosen_cases(args, variant)):
        timings = race(case, libraries, args.rounds)
        print(report.row(case, libraries, timings), flush=True)
        measured = {library: asdict(timing) for library, timing in timings.items()}
        results.append(asdict(case) | {"timings": measured, "ratio": report.speedup(timings)})

    ratios = [result["ratio"] for result in results]
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean {mean:.2f}, lowest {min(ratios):.2f}. Every contender learned every case.")
    if args.json:
        args.json.write_text(json.dumps(machine | {"cases": results, "geometric_mean": mean}, indent=2) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        os.environ["XPNN_CACHE"] = empty  # so that xpnn's first call really compiles
        main()

"""Time training on a GPU beside eager PyTorch, PyTorch in a CUDA graph, and JAX with `lax.scan`.

The peers need Optax, and builds of PyTorch and JAX for CUDA. "xpnn graph" is xpnn without its resident kernel.
"""

import argparse
import functools
import importlib.metadata
import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import report
from cases import CASES, Case
from contenders import Ways
from timing import Failure, Timing, race

PEERS = ["torch eager", "torch graph", "jax"]
BEST = "the best peer"
GPU_CASES = CASES | {"large batch": Case("large batch", (784, 512, 512, 10), batch=16_384, rows=262_144, epochs=2)}
FEWEST_EPOCHS = 5  # A GPU is done with one epoch of some cases in a few milliseconds.


def parse_arguments() -> argparse.Namespace:
    parser = report.command_line(__doc__)
    parser.add_argument("--cases", nargs="+", choices=GPU_CASES, default=list(GPU_CASES), help="default: all")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--precision", choices=["full", "tf32"], default="full", help="of all (default: full)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement there")
    return parser.parse_args()


def blamed(library: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a library's function, and name the library in any error."""
    try:
        return function(*arguments)
    except Exception as error:
        raise Failure(library, f"failed with {error!r}") from error


def race_the_survivors(case: Case, libraries: list[str], rounds: int, prepare) -> tuple[dict[str, Timing], list[str]]:
    """The timings, and what went wrong with the peers that have none. After each failure the others start anew."""

    def prepare_blamed(library: str, *job: Any) -> Ways:
        if library not in PEERS:
            return prepare(library, *job)
        ways = blamed(library, prepare, library, *job)
        return {way: functools.partial(blamed, library, fit) for way, fit in ways.items()}

    failures = []
    while True:
        try:
            return race(case, libraries, rounds, prepare_blamed), failures
        except Failure as failure:
            if failure.library not in PEERS:
                raise
            failures.append(str(failure))
            libraries = [library for library in libraries if library != failure.library]


def version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "missing"


def main() -> None:
    args = parse_arguments()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU's memory
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # so that xpnn's first call really compiles
    from contenders import on_gpu

    versions = [f"{name} {version(name)}" for name in dict.fromkeys(peer.split()[0] for peer in args.peers)]
    machine = {
        "hardware": on_gpu.cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(),
        "software": ", ".join([f"cupy {on_gpu.cupy.__version__}", *versions]),
    }
    libraries = [*args.peers, "xpnn", on_gpu.NOT_RESIDENT]
    print(*machine.values(), sep="\n")
    print(f"µs per step, the median of {args.rounds} rounds. Ratio: the best peer's time over xpnn's.\n")
    print(report.header(libraries), flush=True)

    prepare = functools.partial(on_gpu.prepare, precision=args.precision)
    results, ratios, notes = [], defaultdict(list), []
    for case in map(GPU_CASES.get, args.cases):
        case = replace(case, epochs=max(case.epochs, FEWEST_EPOCHS))
        timings, failures = race_the_survivors(case, libraries, args.rounds, prepare)
        notes += [f'In "{case.name}", {failure}' for failure in failures]
        ours = timings["xpnn"]
        speedups = {name: timing.microseconds / ours.microseconds for name, timing in timings.items() if name != "xpnn"}
        if args.peers and not failures:  # or the best may be the one that failed
            speedups[BEST] = min(speedups[peer] for peer in args.peers)
        ratio = f"{speedups[BEST]:.2f}" if BEST in speedups else ""
        times = [time or "failed" for time in report.times(libraries, timings)]
        figures = f"{case.batch:,}", *times, ratio, f"{ours.warm_up_seconds:.2f}"
        print(report.line(case.name, report.shape(case), *figures), flush=True)

        for name, speedup in speedups.items():
            ratios[name].append(speedup)
        means = {name: statistics.geometric_mean(values) for name, values in ratios.items()}
        measured = {library: asdict(timing) for library, timing in timings.items()}
        results.append(asdict(case) | {"timings": measured, "failures": failures})
        if args.json:  # after each case, so that a run that is cut short leaves what it measured
            args.json.write_text(json.dumps(machine | {"cases": results, "geometric_means": means}, indent=2) + "\n")
    summaries = [f"{mean:.2f} times {name} in {len(ratios[name])} cases" for name, mean in means.items()]
    print("\nGeometric means:", ", ".join(summaries))
    for note in notes:
        print(f"\n{note}")


if __name__ == "__main__":
    main()

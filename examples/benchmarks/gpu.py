"""Time training on a GPU beside eager PyTorch, PyTorch in a CUDA graph, and JAX with `lax.scan`.

The peers need Optax, and builds of PyTorch and JAX for CUDA. "xpnn graph" is xpnn without its resident kernel.
"""

import argparse
import functools
import importlib
import json
import os
import statistics
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path

import report
from cases import CASES, Case
from timing import race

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


def main() -> None:
    args = parse_arguments()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU's memory
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # so that xpnn's first call really compiles
    from contenders import on_gpu

    modules = map(importlib.import_module, dict.fromkeys(["cupy", *(peer.split()[0] for peer in args.peers)]))
    machine = {
        "hardware": on_gpu.cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(),
        "software": ", ".join(f"{module.__name__} {module.__version__}" for module in modules),
    }
    libraries = [*args.peers, "xpnn", on_gpu.NOT_RESIDENT]
    print(*machine.values(), sep="\n")
    print(f"µs per step, the median of {args.rounds} rounds. Ratio: the best peer's time over xpnn's.\n")
    print(report.header(libraries), flush=True)

    results, ratios = [], defaultdict(list)
    for case in map(GPU_CASES.get, args.cases):
        case = replace(case, epochs=max(case.epochs, FEWEST_EPOCHS))
        timings = race(case, libraries, args.rounds, functools.partial(on_gpu.prepare, precision=args.precision))
        ours = timings["xpnn"]
        speedups = {name: timings[name].microseconds / ours.microseconds for name in libraries if name != "xpnn"}
        if args.peers:
            speedups[BEST] = min(speedups[peer] for peer in args.peers)
        ratio = f"{speedups[BEST]:.2f}" if args.peers else ""
        figures = f"{case.batch:,}", *report.times(libraries, timings), ratio, f"{ours.warm_up_seconds:.2f}"
        print(report.line(case.name, report.shape(case), *figures), flush=True)

        for name, speedup in speedups.items():
            ratios[name].append(speedup)
        means = {name: statistics.geometric_mean(values) for name, values in ratios.items()}
        results.append(asdict(case) | {"timings": {library: asdict(timing) for library, timing in timings.items()}})
        if args.json:  # after each case, so that a run that is cut short leaves what it measured
            args.json.write_text(json.dumps(machine | {"cases": results, "geometric_means": means}, indent=2) + "\n")
    print("\nGeometric means:", ", ".join(f"{mean:.2f} times {name}" for name, mean in means.items()))


if __name__ == "__main__":
    main()

"""Time training on a GPU beside eager PyTorch, PyTorch in a CUDA graph, and JAX with `lax.scan`.

It needs CuPy, Optax, and builds of PyTorch and JAX for CUDA.
"""

import argparse
import functools
import json
import os
import statistics
from dataclasses import asdict, replace
from pathlib import Path

import report
from cases import CASES, Case
from timing import race

PEERS = ["torch eager", "torch graph", "jax"]
GPU_CASES = CASES | {"large batch": Case("large batch", (784, 512, 512, 10), batch=16_384, rows=262_144, epochs=2)}
FEWEST_EPOCHS = 5  # A GPU is done with one epoch of some cases in a few milliseconds.


def parse_arguments() -> argparse.Namespace:
    parser = report.command_line(__doc__)
    parser.add_argument("--cases", nargs="+", choices=GPU_CASES, default=list(GPU_CASES), help="default: all")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: all")
    parser.add_argument("--precision", choices=["full", "tf32"], default="full", help="of all (default: full)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement there")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the GPU's memory
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # so that xpnn's first call really compiles
    from contenders import on_gpu

    versions = [f"{module.__name__} {module.__version__}" for module in (on_gpu.cupy, on_gpu.torch, on_gpu.jax)]
    machine = {"hardware": on_gpu.torch.cuda.get_device_name(), "software": ", ".join(versions)}
    libraries = [*args.peers, "xpnn"]
    print(*machine.values(), sep="\n")
    print(f"µs per step, the median of {args.rounds} rounds. Ratio: the best peer's time over xpnn's.\n")
    print(report.header(libraries), flush=True)

    results, ratios = [], {name: [] for name in [*args.peers, "the best peer"]}
    for case in map(GPU_CASES.get, args.cases):
        case = replace(case, epochs=max(case.epochs, FEWEST_EPOCHS))
        timings = race(case, libraries, args.rounds, functools.partial(on_gpu.prepare, precision=args.precision))
        print(report.row(case, libraries, timings, timings["xpnn"].warm_up_seconds), flush=True)
        results.append(asdict(case) | {"timings": {library: asdict(timing) for library, timing in timings.items()}})
        ratios["the best peer"].append(report.speedup(timings))
        for peer in args.peers:
            ratios[peer].append(timings[peer].microseconds / timings["xpnn"].microseconds)

    means = {name: statistics.geometric_mean(values) for name, values in ratios.items()}
    print("\nGeometric means:", ", ".join(f"{mean:.2f} times {name}" for name, mean in means.items()))
    if args.json:
        args.json.write_text(json.dumps(machine | {"cases": results, "geometric_means": means}, indent=2) + "\n")


if __name__ == "__main__":
    main()

"""Time a new process that starts Python, imports a library, reads the data, builds a network and trains one epoch.

Each runs with an empty cache of compiled code, and those that have such a cache run again with what that left.
"""

import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import new_process
import report
from cases import CASES, Case
from contenders import PEERS

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
# A library, the name of a way, its environment and its options.
WAYS = [
    ("scikit-learn", "all threads", {}, {}),
    ("scikit-learn", "one thread", ONE_THREAD, {}),
    ("torch", "all threads", {}, {}),
    ("torch", "one thread", ONE_THREAD, {}),
    ("jax", "lax.scan", {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}, {}),
    ("xpnn", "defaults", {}, {}),
    ("xpnn", "compile=True", {}, {"compile": True}),
]
CACHES = {"jax": "JAX_COMPILATION_CACHE_DIR", "xpnn": "XPNN_CACHE"}


def cold_and_warm(library: str, function: str, problem: Path, variables: dict, **options) -> list[tuple[float, float]]:
    """What `new_process.call` gives with an empty cache, and then with a full one."""
    if library not in CACHES:
        return [new_process.call(library, function, problem, variables, **options)] * 2
    with tempfile.TemporaryDirectory() as cache:
        variables = variables | {CACHES[library]: cache}
        return [new_process.call(library, function, problem, variables, **options) for _ in range(2)]


def measure(case: Case, libraries: list[str], rounds: int) -> tuple[dict, list[float]]:
    """The median seconds of each way and of xpnn's compiling alone, each cold and warm."""
    seconds, compiling = defaultdict(list), []
    with tempfile.TemporaryDirectory() as folder:
        problem = new_process.write_problem(case, folder)
        for library in libraries:  # untimed, to get its files into memory and its Python into bytecode
            new_process.call(library, "first_epoch", problem, {})
        for _ in range(rounds):
            for library, way, variables, options in (way for way in WAYS if way[0] in libraries):
                (cold, loss), (warm, _) = cold_and_warm(library, "first_epoch", problem, variables, **options)
                if not loss < case.blind_loss:
                    raise SystemExit(f"{library} did not learn {case}: its loss is {loss:.3f}.")
                seconds[library, way].append((cold, warm))
            compiling.append([result for _, result in cold_and_warm("xpnn", "compile_seconds", problem, {})])
    return {key: medians(pairs) for key, pairs in seconds.items()}, medians(compiling)


def medians(rounds: list) -> list[float]:
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main() -> None:
    parser = report.command_line(__doc__, rounds=3)
    parser.add_argument("--case", choices=CASES, default="mnist", help="default: mnist")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: all")
    args = parser.parse_args()
    libraries = [*args.peers, "xpnn"]

    print(*report.machine(libraries).values(), sep="\n")
    print(f"Seconds from the launch to the end of the {args.case} case's first epoch, the median of {args.rounds}.")
    print("Cold and warm: the cache of compiled code. Ratio: the best peer's time over this row's.\n", flush=True)
    seconds, (cold, warm) = measure(CASES[args.case], libraries, args.rounds)
    best = list(map(min, zip(*(pair for (library, _), pair in seconds.items() if library != "xpnn"), strict=True)))
    print(report.heading("Library", "Way", "Cold, s", "Warm, s", "Cold ratio", "Warm ratio"))
    for key, pair in seconds.items():
        ratios = [theirs / ours for theirs, ours in zip(best, pair, strict=True)]
        print(report.line(*key, *(f"{figure:.2f}" for figure in [*pair, *ratios])))
    print(
        f"\nOf xpnn's time, compiling takes {1e3 * cold:.0f} ms cold and {1e3 * warm:.0f} ms warm, with loading LLVM."
    )


if __name__ == "__main__":
    main()

"""Time training from a file, with checkpoints and on MPI ranks, each beside plain training in one process."""

import argparse
import cProfile
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
from cases import CASES, Case, synthetic_data
from report import machine

import xpnn
from xpnn.training.checkpoint import Checkpoint

# Latency in seconds and bandwidth in bytes a second, as their makers name them. Neither was measured.
NETWORKS = {"10 Gbit/s Ethernet": (50e-6, 1.25e9), "100 Gbit/s InfiniBand": (2e-6, 12.5e9)}


def new_trainer(case: Case, comm=None) -> xpnn.Trainer:
    net = xpnn.MLP(case.widths, compile=True, seed=0)
    return xpnn.Trainer(net, "cross_entropy", batch_size=case.batch, comm=comm)


def seconds(call: Callable, *arguments, **options) -> float:
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def peak_private_megabytes(call: Callable[[], object]) -> float:
    """The most that the process holds during the call, apart from pages of files. Linux alone tells."""
    samples, thread = [], threading.Thread(target=call)
    thread.start()
    while thread.is_alive():
        samples.append(int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024e-6)
        time.sleep(0.002)
    return max(samples)


def noisy_rows(case: Case, y: np.ndarray, dtype: str, seed: int) -> np.ndarray:
    """Whole numbers from 0 to 3, at random, but for a faint pattern that tells the class."""
    width = case.widths[0]
    patterns = np.random.default_rng(0).random((case.classes, width)) < 6 / width
    return (np.random.default_rng([1, seed]).integers(3, size=(len(y), width), dtype=np.uint8) + patterns[y]).astype(
        dtype
    )


def sorted_file(case: Case, path: Path, gigabytes: float, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """A memory map whose rows are sorted by class, and the classes."""
    rows = int(gigabytes * 1e9 / (case.widths[0] * np.dtype(dtype).itemsize))
    y = np.arange(rows) * case.classes // rows
    with path.open("wb") as stream:
        for number, piece in enumerate(np.array_split(y, 1 + rows // 4096), start=1):
            noisy_rows(case, piece, dtype, number).tofile(stream)
        stream.flush()
        os.fsync(stream.fileno())  # or the system would write it during the timing
    return np.memmap(path, dtype, "r", shape=(rows, case.widths[0])), y


def memmap(case: Case, args: argparse.Namespace, folder: Path) -> None:
    X, y = sorted_file(case, folder / "rows", args.gigabytes, args.dtype)
    from_file, in_memory = new_trainer(case), new_trainer(case)
    private = peak_private_megabytes(lambda: from_file.fit(X, y, progress=False))
    loaded = np.array(X)
    in_memory.fit(loaded, y, progress=False)
    y_test = np.arange(10_000) % case.classes
    X_test = noisy_rows(case, y_test, args.dtype, seed=0)
    accuracies = [
        trainer.evaluate(X_test, y_test, metrics="accuracy")["accuracy"] for trainer in (from_file, in_memory)
    ]
    rounds = [
        [
            seconds(trainer.fit, rows, y, args.epochs or 1, progress=False)
            for trainer, rows in ((from_file, X), (in_memory, loaded))
        ]
        for _ in range(args.rounds)
    ]
    file_time, memory_time = np.median(rounds, axis=0)
    print(f"{args.gigabytes} GB of {args.dtype}, {len(X):,} rows: {private:.0f} MB of private memory.")
    print(
        f"{file_time:.2f} s from the file, {memory_time:.2f} s in memory: {memory_time / file_time:.0%} of the speed."
    )
    print("Test accuracy after one epoch: {:.1%} from the sorted file, {:.1%} in memory.".format(*accuracies))


def checkpoint(case: Case, args: argparse.Namespace, folder: Path) -> None:
    """Two whole fits differ by more than the cost in question, so it is timed where it arises."""
    X, y = synthetic_data(case)
    new_trainer(case).fit(X, y, progress=False)
    epochs = args.epochs or math.ceil(5 / seconds(new_trainer(case).fit, X, y, progress=False))
    shares = []
    for number in range(args.rounds):
        profile, path = cProfile.Profile(), folder / str(number)
        total = seconds(profile.runcall, new_trainer(case).fit, X, y, epochs, checkpoint=path, progress=False)
        entries = {method.__code__ for method in (Checkpoint.__init__, Checkpoint.resume, Checkpoint.end_epoch)}
        spent = sum(entry.totaltime for entry in profile.getstats() if entry.code in entries)
        shares.append(spent / (total - spent))
    print(f"{epochs} epochs in {total:.1f} s, with a checkpoint of {path.stat().st_size / 1e6:.1f} MB.")
    print(f"It added {statistics.median(shares):.1%}. By round:", *(f"{share:.1%}" for share in shares))


def rank(case: Case, args: argparse.Namespace, folder: Path) -> None:
    """One process of `mpi`. Rank 0 also trains alone, in turns with all ranks, while the others sleep."""
    from mpi4py import MPI

    comm, (X, y) = MPI.COMM_WORLD, synthetic_data(case)
    alone, shared, epochs, rounds = new_trainer(case), new_trainer(case, comm), args.epochs or case.epochs, []
    for _ in range(1 + args.rounds):
        one = seconds(alone.fit, X, y, epochs, progress=False) if comm.rank == 0 else 0
        barrier = comm.Ibarrier()
        while not barrier.Test():
            time.sleep(0.005)
        rounds.append((one, seconds(shared.fit, X, y, epochs, progress=False)))
    if comm.rank == 0:
        print(json.dumps((np.array(rounds[1:]) / (epochs * case.steps)).tolist()))


def mpi(case: Case, args: argparse.Namespace, folder: Path) -> None:
    command = [
        "mpiexec",
        "--bind-to",
        "core",
        "-n",
        str(args.ranks),
        sys.executable,
        "-m",
        "mpi4py",
        __file__,
        "rank",
        *sys.argv[2:],
    ]
    rounds = json.loads(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}))
    one, shared = np.median(rounds, axis=0)
    print(f"One single-threaded process: {one * 1e6:,.0f} µs a step, {case.batch / one:,.0f} examples a second.")
    print(
        f"{args.ranks} ranks: {shared * 1e6:,.0f} µs a step, {args.ranks * case.batch / shared:,.0f} examples a second."
    )
    print(f"Ratio: {args.ranks * one / shared:.2f}. By round:", *(f"{args.ranks * a / b:.2f}" for a, b in rounds))


def model(case: Case, args: argparse.Namespace, folder: Path) -> None:
    """The batch per machine at which computing takes as long as the all-reduce, so that half the time is useful."""
    print(f"A model, for machines of {args.gflops:g} GFLOP/s.\n")
    columns = [(name, machines) for name in NETWORKS for machines in (8, 64)]
    print("| Network | Weights |", " | ".join(f"{machines} on {name}" for name, machines in columns), "|")
    print("|---" * (2 + len(columns)) + "|")
    for case in (CASES[name] for name in ("tabular", "mnist", "medium", "wide")):
        weights, batches = sum((i + 1) * o for i, o in pairwise(case.widths)), []
        for name, machines in columns:
            latency, bandwidth = NETWORKS[name]
            all_reduce = 2 * math.log2(machines) * latency + 2 * (1 - 1 / machines) * 4 * weights / bandwidth
            batches.append(f"{float(f'{all_reduce * args.gflops * 1e9 / (6 * weights):.2g}'):,.0f}")
        print(f"| {'-'.join(map(str, case.widths))} | {weights:,} |", " | ".join(batches), "|")


def main() -> None:
    tasks = {task.__name__: task for task in (memmap, checkpoint, mpi, rank, model)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks, metavar="{memmap,checkpoint,mpi,model}")
    parser.add_argument("--case", choices=CASES, default="medium")
    parser.add_argument("--rounds", type=int, default=3, help="timed calls, of which the median counts (default: 3)")
    parser.add_argument("--epochs", type=int, help="in each timed call")
    parser.add_argument("--gigabytes", type=float, default=4.0, help="of the memory map (default: 4)")
    parser.add_argument("--dtype", default="float32", help="of the memory map")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--gflops", type=float, default=1000, help="of one machine in the model (default: 1000)")
    args = parser.parse_args()
    if args.task not in ("rank", "model"):
        print(*machine([]).values(), sep="\n", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        tasks[args.task](CASES[args.case], args, Path(folder))


if __name__ == "__main__":
    main()

"""What the benchmarks share that compare errors after a given time."""

import argparse
import time
from collections.abc import Callable, Collection, Iterable

import numpy as np

import xpnn

Clock = Callable[[], float]
ENDLESS = 10**9  # epochs


def add_options(description: str | None, cases: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases), help="default: all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="default: 0 1 2")
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="count the process's own seconds. On a busy machine, use it with `taskset -c 0`",
    )
    return parser


def train_for(trainer: xpnn.Trainer, data: tuple, seconds: float, clock: Clock) -> int:
    """Train until the time is up, and give the number of epochs."""
    deadline = clock() + seconds
    trainer.fit(*data, epochs=ENDLESS, callbacks=lambda *_: clock() >= deadline, progress=False)
    return trainer.epoch


def relative_error(predictions: np.ndarray, truth: np.ndarray) -> float:
    return float(np.linalg.norm(predictions - truth) / np.linalg.norm(truth))


def medians(rows: Iterable[tuple[float, ...]]) -> np.ndarray:
    return np.median(list(rows), axis=0)

"""Time the contenders on one case, in turns, and check that each of them learns."""

import gc
import importlib
import math
import statistics
import time
from dataclasses import dataclass

import numpy as np
from cases import Case, synthetic_data
from contenders import MODULES, Fit

PAUSE_SECONDS = 0.15  # Long enough for the last contender's spinning threads to go to sleep.
LEARNED = 0.9  # The loss must end below this share of a blind guess's, which is where it starts.
PATIENCE_SECONDS = 20  # Of further, untimed training, for a shape that learns too slowly to get there in the rounds.


@dataclass(frozen=True)
class Timing:
    """How one library did on one case, in the fastest of its ways."""

    way: str
    microseconds: float  # per step: the median of the rounds
    rounds: list[float]
    compile_seconds: float  # the first call less a warm one
    loss: float


def seconds_and_loss(fit: Fit, epochs: int) -> tuple[float, float]:
    start = time.perf_counter()
    loss = fit(epochs)
    return time.perf_counter() - start, loss


def check_learning(case: Case, library: str, fit: Fit, loss: float) -> None:
    blind = math.log(case.classes)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while loss >= LEARNED * blind and time.monotonic() < deadline:
        loss = fit(case.epochs)
    if not loss < LEARNED * blind:
        raise SystemExit(f"{library} did not learn {case}: its loss is {loss:.3f}, and a blind guess's is {blind:.3f}.")


def on_cpu(library: str, case: Case, X: np.ndarray, y: np.ndarray) -> dict[str, Fit]:
    return importlib.import_module(f"contenders.{MODULES[library]}").prepare(case, X, y)


def race(case: Case, libraries: list[str], rounds: int, prepare=on_cpu) -> dict[str, Timing]:
    """Every contender runs once in each round, so a change in the machine's load falls on all alike."""
    X, y = synthetic_data(case)
    fits = {(library, way): fit for library in libraries for way, fit in prepare(library, case, X, y).items()}

    compile_seconds, losses, times = {}, {}, {key: [] for key in fits}
    gc.collect()
    for key, fit in fits.items():
        time.sleep(PAUSE_SECONDS)
        (cold, _), (warm, _) = seconds_and_loss(fit, 1), seconds_and_loss(fit, 1)
        compile_seconds[key] = cold - warm
    for _ in range(rounds):
        for key, fit in fits.items():
            time.sleep(PAUSE_SECONDS)
            seconds, losses[key] = seconds_and_loss(fit, case.epochs)
            times[key].append(1e6 * seconds / (case.epochs * case.steps))

    fastest: dict[str, Timing] = {}
    for key, fit in fits.items():
        library, way = key
        check_learning(case, library, fit, losses[key])
        timing = Timing(way, statistics.median(times[key]), times[key], compile_seconds[key], losses[key])
        fastest[library] = min(fastest.get(library, timing), timing, key=lambda t: t.microseconds)
    return fastest

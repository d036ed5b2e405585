"""Time the contenders on one job, in turns, and check that each of them does it."""

import gc
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from cases import Case, synthetic_data
from contenders import Fit, Ways, contender

GLANCE_SECONDS = 0.02  # at whether the last contender's threads still spin
MOST_GLANCES = 100
SHORTEST_SECONDS = 0.05  # A quicker call is repeated for this long.
HOPELESS = 1.5  # A way that warms up this many times slower than its library's best is not timed further.
LEARNED = 0.9  # The loss must end below this share of a blind guess's, which is where it starts.
PATIENCE_SECONDS = 20  # Of further, untimed training, for a shape that learns too slowly to get there in the rounds.


@dataclass(frozen=True)
class Timing:
    """How one library did on one job, in the fastest of its ways."""

    way: str
    microseconds: float  # the median of the rounds
    rounds: list[float]
    warm_up_seconds: float  # the first call less the second, which is only as exact as a call is short
    result: Any  # of the last call


class Failure(SystemExit):
    """A library could not do its job. That ends a script, unless it can go on without the library."""

    def __init__(self, library: str, what: str) -> None:
        super().__init__(f"{library} {what}")
        self.library = library


def wait_for_idle_threads() -> None:
    """Thread pools spin for a while after their work, and would take a core from the next contender."""
    for _ in range(MOST_GLANCES):
        start = time.process_time()
        time.sleep(GLANCE_SECONDS)
        if time.process_time() - start < GLANCE_SECONDS / 10:
            return


def seconds_and_result(call: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    start = time.perf_counter()
    for _ in range(repeats):
        result = call()
    return (time.perf_counter() - start) / repeats, result


def warm_up(call: Callable[[], Any]) -> tuple[float, float]:
    """The seconds of the first call, and of a warm one."""
    wait_for_idle_threads()
    (first, _), (second, _) = seconds_and_result(call), seconds_and_result(call)
    if second < SHORTEST_SECONDS / 2:
        second, _ = seconds_and_result(call, math.ceil(SHORTEST_SECONDS / 2 / second))
    return first, min(first, second)


def in_turns(libraries: dict[str, Ways], rounds: int, units: int = 1) -> dict[str, Timing]:
    """The time for each of the `units` in a call. All run once in each round, so a change of load falls on all."""
    gc.collect()
    first, warm, calls = {}, {}, {}
    for library, ways in libraries.items():
        for way, call in ways.items():
            first[library, way], warm[library, way] = warm_up(call)
        best = min((warm[library, way] for way in ways), default=0)
        calls |= {(library, way): call for way, call in ways.items() if warm[library, way] <= HOPELESS * best}

    results, times = {}, {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            wait_for_idle_threads()
            seconds, results[key] = seconds_and_result(call, math.ceil(SHORTEST_SECONDS / warm[key]))
            times[key].append(1e6 * seconds / units)

    fastest: dict[str, Timing] = {}
    for key in calls:
        library, way = key
        timing = Timing(way, statistics.median(times[key]), times[key], first[key] - warm[key], results[key])
        fastest[library] = min(fastest.get(library, timing), timing, key=lambda t: t.microseconds)
    return fastest


def check_learning(case: Case, library: str, fit: Fit, loss: float) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while loss >= LEARNED * case.blind_loss and time.monotonic() < deadline:
        loss = fit(case.epochs)
    if not loss < LEARNED * case.blind_loss:
        raise Failure(library, f"did not learn {case}: its loss is {loss:.3f}, a guess's {case.blind_loss:.3f}.")


def on_cpu(library: str, case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    return contender(library).prepare(case, X, y)


def race(
    case: Case, libraries: list[str], rounds: int, prepare=on_cpu, beside: Ways | None = None
) -> dict[str, Timing]:
    """The time of one step of training, with the last loss as the result. Calls `beside` join the same rounds."""
    X, y = synthetic_data(case)
    fits = {library: prepare(library, case, X, y) for library in libraries}
    calls = {library: {way: partial(fit, case.epochs) for way, fit in fits[library].items()} for library in fits}
    calls |= {name: {name: call} for name, call in (beside or {}).items()}
    timings = in_turns(calls, rounds, units=case.epochs * case.steps)
    for library in fits.keys() & timings.keys():
        check_learning(case, library, fits[library][timings[library].way], timings[library].result)
    return timings

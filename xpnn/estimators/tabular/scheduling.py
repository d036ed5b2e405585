"""Deals the rounds of the bags' members to threads, so that every core is busy and a time limit is kept."""

import contextlib
import math
import threading
import time
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

from xpnn.estimators.tabular.bagging import Bag
from xpnn.estimators.tabular.metrics import SCORES
from xpnn.system import limit_this_thread

SPARE_MEMBERS = 5  # in training beyond those that keep the threads busy, to fill in while a bag compiles or ends
LEAST_SHARE = 0.5  # a bag starts only if it would get this share of the time that the others' rounds have taken
SECONDS_TO_FINISH = 0.1  # for each member: blending, and compiling the fitted network
MOST_FOR_FINISHING = 0.25  # of the time limit


class Job(NamedTuple):
    """One round of one member."""

    bag: Bag
    member: int
    round: int


class Scheduler:
    """Starts the bags in order. As the deadline nears no more start, and rounds get shorter so that all happen."""

    def __init__(self, cores: int, threads: int, members_at_once: int, deadline: float, bar: Any, metric: str) -> None:
        self._threads, self._members_at_once = threads, members_at_once
        self._deadline, self._bar, self._metric = deadline, bar, metric
        self._pool = ThreadPoolExecutor(threads, initializer=limit_this_thread, initargs=(cores // threads,))
        self._stop, self._jobs = threading.Event(), dict[Future[Any], Job]()
        self._bags: list[Bag] = []
        self._rounds_left: dict[Bag, int] = {}
        """For each bag in training, summed over its members."""
        self._began, self._rounds_done = time.monotonic(), 0

    def run(self, bags: Iterable[Bag | None]) -> list[Bag]:
        """The bags that were trained. Each is made only when its turn comes. None stands for one that has to wait."""
        waiting = iter(bags)
        with contextlib.ExitStack() as endings:
            endings.callback(self._pool.shutdown, cancel_futures=True)
            endings.callback(self._stop.set)
            while True:
                while self._has_room() and (bag := next(waiting, None)):
                    self._bags.append(bag)
                    self._rounds_left[bag] = len(bag.folds) * bag.config.rounds
                    self._submit(Job(bag, 0, 0))  # it compiles for the others
                if not self._jobs:
                    self._bar.total = self._bar.n  # stopping early is finishing
                    return [bag for bag in self._bags if bag.errors]
                for future in wait(self._jobs, return_when=FIRST_COMPLETED).done:
                    self._follow(self._jobs.pop(future), future.result())

    def _seconds_left(self) -> float:
        finishing = SECONDS_TO_FINISH * sum(len(bag.folds) for bag in self._bags)
        return self._deadline - min(finishing, MOST_FOR_FINISHING * (self._deadline - self._began)) - time.monotonic()

    def _has_room(self) -> bool:
        if not self._bags:
            return True
        if sum(len(bag.folds) for bag in self._rounds_left) >= self._members_at_once + SPARE_MEMBERS:
            return False
        seconds_per_round = (time.monotonic() - self._began) / self._rounds_done if self._rounds_done else 0
        usual_rounds = len(self._bags[-1].folds) * self._bags[-1].config.rounds
        return self._seconds_left() > seconds_per_round * (sum(self._rounds_left.values()) + LEAST_SHARE * usual_rounds)

    def _submit(self, job: Job) -> None:
        self._jobs[self._pool.submit(self._train, job)] = job

    def _train(self, job: Job) -> Any:
        rounds = dict(self._rounds_left)  # the main thread changes it
        turns = max(sum(rounds.values()) / self._threads, job.bag.config.rounds - job.round)
        return job.bag.train(job.member, job.round, self._seconds_left() / math.ceil(turns), self._stop)

    def _follow(self, job: Job, result: Any) -> None:
        """Record a round, and submit what it was holding up."""
        bag, judged = job.bag, len(job.bag.errors)
        bag.record(job.member, result)
        self._rounds_left[bag] -= 1
        self._rounds_done += 1
        if not (job.member or job.round):
            for member in range(1, len(bag.folds)):
                self._submit(Job(bag, member, 0))
        if job.round + 1 < bag.config.rounds and not bag.is_done and self._seconds_left() > 0:
            self._submit(job._replace(round=job.round + 1))
        if not any(other.bag is bag for other in self._jobs.values()):
            bag.finish()
            del self._rounds_left[bag]
            self._bar.update(bag.config.rounds - len(bag.errors))
        if len(bag.errors) > judged:
            best = min(min(each.errors) for each in self._bags if each.errors)
            self._bar.set_postfix({f"held-out {self._metric}": 1 - best if self._metric in SCORES else best}, False)
            self._bar.update()

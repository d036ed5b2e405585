"""Chooses the number of threads by timing, which changes no bit of a result.

Whether another thread pays depends on how far apart the cores lie and on what else they do. Both change while a
program runs, so now and then it has a short trial with twice or half as many.
"""

import math

# The stages of a round. Each that is compared follows a warm-up, in which helpers wake and the caches fill.
STEADY, OWN_WARM_UP, REFERENCE, WARM_UP, TRIAL = STAGES = range(5)
STAGE_SECONDS, LEAST_STAGE_BATCHES = 3e-4, 2  # the length of each stage after the steady one
# The steady stage lasts so many times as long as those, and so many times what the last trial lost.
TIMES_A_STAGE, TIMES_THE_LOSS = 40, 100
WORST_SLOWDOWN = 4  # A trial that seems slower still was held up by something else, such as Ctrl-Z.
LEAST_GAIN = 0.05


class ThreadTuner:
    """For batches of one kind, on up to `most` threads. Callers that race in here can only spoil a timing."""

    def __init__(self, threads: int, most: int) -> None:
        self._most = most
        self._begin_round(threads, goes_up=True, lost=0.0)

    def _begin_round(self, threads: int, *, goes_up: bool, lost: float) -> None:
        self._stage = STEADY  # first, so that Ctrl-C cannot leave a trial without an end
        goes_up = threads == 1 or (goes_up and threads < self._most)
        self._rival = min(self._most, 2 * threads) if goes_up else math.ceil(threads / 2)
        self._threads, self._lost, self._length = threads, lost, math.inf
        self._seconds, self._batches = [0.0] * len(STAGES), [0.0] * len(STAGES)

    def plan(self) -> tuple[int, float]:
        """The threads for the next stretch of batches, and the most batches that it should have."""
        return self._threads if self._stage < WARM_UP else self._rival, self._length

    def record(self, seconds: float, batches: float) -> None:
        """A stretch has run as planned."""
        stage, all_seconds, all_batches = self._stage, self._seconds, self._batches
        all_seconds[stage] += seconds
        all_batches[stage] += batches
        if stage == STEADY:
            seconds, batches = all_seconds[STEADY], all_batches[STEADY]
            is_long = seconds > TIMES_A_STAGE * STAGE_SECONDS and batches >= TIMES_A_STAGE * LEAST_STAGE_BATCHES
            if is_long and seconds > TIMES_THE_LOSS * self._lost:
                self._length, self._stage = max(LEAST_STAGE_BATCHES, STAGE_SECONDS * batches // seconds), OWN_WARM_UP
        elif all_batches[stage] >= self._length:
            if stage < TRIAL:
                self._stage = stage + 1
            elif all(all_batches):
                self._judge(all_seconds, all_batches)
            else:  # another caller has cut in
                self._begin_round(self._threads, goes_up=True, lost=0.0)

    def _judge(self, seconds: list[float], batches: list[float]) -> None:
        # The rival must beat both: a stall can spoil the reference, and the machine's load the steady stage.
        usual = min(seconds[STEADY] / batches[STEADY], seconds[REFERENCE] / batches[REFERENCE])
        went_up = self._rival > self._threads
        if seconds[TRIAL] / batches[TRIAL] < (1 - LEAST_GAIN) * usual:
            self._begin_round(self._rival, goes_up=went_up, lost=0.0)
        else:
            expected = usual * sum(batches[WARM_UP:])
            lost = min(sum(seconds[WARM_UP:]), WORST_SLOWDOWN * expected) - expected
            self._begin_round(self._threads, goes_up=not went_up, lost=lost)

"""The rate that each schedule gives at each step, against hand calculations."""

import numpy as np
import pytest

import xpnn
from xpnn import schedules

CASES = {
    "step": (schedules.Step(8, every=3, factor=0.5), [8, 8, 8, 4, 4, 4, 2]),
    "exponential": (schedules.Exponential(8, 0.25, every=2), [8, 4, 2, 1]),
    "warm-up, then a cosine": (schedules.Warmup(schedules.Cosine(6, 3, final=2), 3), [2, 4, 6, 6, 5, 3, 2, 2]),
    "warm-up, then constant": (schedules.Warmup(4, 2), [2, 4, 4]),
    "one cycle": (schedules.OneCycle(8, 6, warmup=0.5, start=0.25, end=0), [2, 5, 8, 6, 2, 0, 0]),
    "one cycle too short to rise": (schedules.OneCycle(8, 4, warmup=0.25, end=0), [8, 6, 2, 0, 0]),
}


@pytest.mark.parametrize("name", CASES)
def test_each_step_is_as_long_as_the_schedule_says(engine, name):
    schedule, expected = CASES[name]
    net = xpnn.MLP([1, 1], init="zeros", dtype="float64", **engine)
    # Far below its target, the bias has a gradient of −1 and the loss falls by the rate.
    history = xpnn.Trainer(net, "absolute_error", xpnn.SGD(schedule)).fit([[0]], [100], len(expected) + 1)
    np.testing.assert_allclose(-np.diff(history["loss"]), expected, atol=1e-12)


@pytest.mark.parametrize(
    "make",
    [
        lambda: schedules.Cosine(0.1, 0),
        lambda: schedules.Cosine(0.1, 2.5),
        lambda: schedules.Step(0.1, 10, factor=2),
        lambda: schedules.OneCycle(0.1, 10, warmup=1),
        lambda: xpnn.Adam(schedules.Cosine),
    ],
)
def test_settings_that_cannot_work_are_refused(make):
    with pytest.raises((ValueError, TypeError), match=r"must|Pass an instance"):
        make()

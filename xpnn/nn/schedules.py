"""Schedules: the learning rate as a function of the number of steps taken. A step is one batch, not one epoch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from xpnn import checks
from xpnn.backend import Array, Namespace
from xpnn.compiler.purity import pure

Schedule: TypeAlias = Callable[[Namespace, Array], Array]
"""From the number of steps taken so far, as a (1, 1) float64 array, to the learning rate."""

# The formulas take counts as floats, because compiled code is shared between floats and made anew for other ints.


def checked_rate(name: str, rate: float | Schedule) -> float | Schedule:
    """A rate is a number or a schedule."""
    if isinstance(rate, type):
        raise TypeError(f"{name} is the class {rate.__name__}. Pass an instance: {rate.__name__}(...).")
    return rate if callable(rate) else checks.number(name, rate)


def rate_at(xp: Namespace, rate: float | Schedule, t: Array) -> Array:
    """The value of a number or a schedule after t steps, as an array like t."""
    return xp.zeros_like(t) + (rate(xp, t) if callable(rate) else rate)


def cosine_between(xp: Namespace, start: float, end: float, progress: Array) -> Array:
    """Half a cosine wave, from `start` at a progress of 0 to `end` at 1 and beyond."""
    return end + (start - end) / 2 * (1.0 + xp.cos(math.pi * xp.minimum(progress, 1.0)))


@pure
@dataclass(frozen=True)
class Step:
    """lr · factor^⌊t / every⌋ after t steps: the rate drops by `factor` each time that `every` steps have passed.

    Parameters
    ----------
    lr : float
        The rate at the start.
    every : int
        The number of steps between drops. A step is one batch.
    factor : float, default=0.1
        The factor of each drop, above 0 and at most 1.

    Examples
    --------
    >>> xpnn.schedules.Step(1.0, every=2)(np, np.arange(6.0)).round(3)
    array([1.  , 1.  , 0.1 , 0.1 , 0.01, 0.01])
    """

    lr: float
    every: int
    factor: float = 0.1

    def __post_init__(self) -> None:
        _check_decay(self)

    def __call__(self, xp: Namespace, t: Array) -> Array:
        drops = xp.floor((t + 0.5) / float(self.every))  # the half keeps rounding from delaying a drop
        return self.lr * xp.exp(drops * math.log(self.factor))


@pure
@dataclass(frozen=True)
class Exponential:
    """lr · factor^(t / every) after t steps: the rate falls smoothly, by `factor` in `every` steps.

    Parameters
    ----------
    lr : float
        The rate at the start.
    factor : float
        The factor by which it falls, above 0 and at most 1.
    every : int, default=1
        The number of steps that this takes. A step is one batch.

    Examples
    --------
    >>> xpnn.schedules.Exponential(1.0, factor=0.5, every=2)(np, np.arange(5.0)).round(3)
    array([1.   , 0.707, 0.5  , 0.354, 0.25 ])
    """

    lr: float
    factor: float
    every: int = 1

    def __post_init__(self) -> None:
        _check_decay(self)

    def __call__(self, xp: Namespace, t: Array) -> Array:
        return self.lr * xp.exp(t * (math.log(self.factor) / self.every))


def _check_decay(schedule: Step | Exponential) -> None:
    checks.set_frozen(
        schedule,
        lr=checks.number("lr", schedule.lr),
        every=checks.integer("every", schedule.every),
        factor=checks.number("factor", schedule.factor, "(0, 1]"),
    )


@pure
@dataclass(frozen=True)
class Cosine:
    """Falls from `lr` to `final` along half a cosine wave, and stays there.

    Parameters
    ----------
    lr : float
        The rate at the start.
    steps : int
        The length of the fall. A step is one batch, so an epoch has ⌈rows / batch_size⌉ of them.
    final : float, default=0.0
        The rate at the end.

    Examples
    --------
    >>> schedule = xpnn.schedules.Cosine(1.0, steps=4)
    >>> schedule(np, np.arange(6.0)).round(3)
    array([1.   , 0.854, 0.5  , 0.146, 0.   , 0.   ])
    >>> optimizer = xpnn.SGD(lr=schedule)
    """

    lr: float
    steps: int
    final: float = 0.0

    def __post_init__(self) -> None:
        checks.set_frozen(
            self,
            lr=checks.number("lr", self.lr),
            steps=checks.integer("steps", self.steps),
            final=checks.number("final", self.final),
        )

    def __call__(self, xp: Namespace, t: Array) -> Array:
        return cosine_between(xp, self.lr, self.final, t / float(self.steps))


@pure
@dataclass(frozen=True)
class Warmup:
    """Rises in a straight line to `lr`.

    Parameters
    ----------
    lr : float or schedule
        The rate to reach. If it is a schedule, that begins after the rise.
    steps : int
        The length of the rise. A step is one batch.

    Examples
    --------
    >>> then = xpnn.schedules.Exponential(1.0, factor=0.5)
    >>> xpnn.schedules.Warmup(then, steps=4)(np, np.arange(7.0)).round(3)
    array([0.25, 0.5 , 0.75, 1.  , 1.  , 0.5 , 0.25])
    """

    lr: float | Schedule
    steps: int

    def __post_init__(self) -> None:
        checks.set_frozen(self, lr=checked_rate("lr", self.lr), steps=checks.integer("steps", self.steps))

    def __call__(self, xp: Namespace, t: Array) -> Array:
        steps = float(self.steps)
        return xp.minimum((t + 1.0) / steps, 1.0) * rate_at(xp, self.lr, xp.maximum(t - steps, 0.0))


@pure
@dataclass(frozen=True)
class OneCycle:
    """Rises from `start` · lr to `lr`, then falls to `end` · lr and stays there.

    Both parts are half a cosine wave. The optimizer's momentum stays as it is.

    Parameters
    ----------
    lr : float
        The rate at the peak.
    steps : int
        The length of the whole cycle. A step is one batch, so an epoch has ⌈rows / batch_size⌉ of them.
    warmup : float, default=0.3
        The share of the steps that the rise takes.
    start : float, default=1 / 25
        The first rate, as a share of `lr`.
    end : float, default=1 / 250_000
        The last rate, as a share of `lr`.

    Examples
    --------
    >>> xpnn.schedules.OneCycle(1.0, steps=10)(np, np.arange(10.0)).round(2)
    array([0.04, 0.52, 1.  , 0.95, 0.81, 0.61, 0.39, 0.19, 0.05, 0.  ])
    """

    lr: float
    steps: int
    warmup: float = 0.3
    start: float = 1 / 25
    end: float = 1 / 250_000

    def __post_init__(self) -> None:
        checks.set_frozen(
            self,
            lr=checks.number("lr", self.lr),
            steps=checks.integer("steps", self.steps),
            warmup=checks.number("warmup", self.warmup, "[0, 1)"),
            start=checks.number("start", self.start, "[0, 1]"),
            end=checks.number("end", self.end, "[0, 1]"),
        )

    def __call__(self, xp: Namespace, t: Array) -> Array:
        peak = self.warmup * self.steps - 1
        fall = cosine_between(xp, 1.0, self.end, (t - peak) / (self.steps - 1 - peak))
        if peak <= 0:
            return self.lr * fall
        return self.lr * xp.where(t < peak, cosine_between(xp, self.start, 1.0, t / peak), fall)

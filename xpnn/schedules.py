"""The built-in schedules for a learning rate or a weight decay.

A schedule is a function of `xp` and the number of steps taken. An epoch has ⌈rows / batch_size⌉ steps, and the count
goes on from one `fit` to the next.
"""

from xpnn.nn.schedules import Cosine, Exponential, OneCycle, Step, Warmup
from xpnn.nn.schedules import Schedule as Schedule

__all__ = ["Cosine", "Exponential", "OneCycle", "Step", "Warmup"]

"""The built-in schedules for a learning rate or a weight decay."""

from xpnn.nn.schedules import Cosine, Exponential, OneCycle, Step, Warmup
from xpnn.nn.schedules import Schedule as Schedule

__all__ = ["Cosine", "Exponential", "OneCycle", "Step", "Warmup"]

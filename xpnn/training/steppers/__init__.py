"""The ways to take a step. Each is a `base.Stepper`."""

import pkgutil

from xpnn.nn.optimizers import Optimizer
from xpnn.training.steppers.base import Stepper
from xpnn.training.terms import Terms

# The first that suits the loss and the optimizer is used.
STEPPERS = (
    "quasi_newton:QuasiNewtonStepper",
    "fused:FusedStepper",
    "summed:SummedStepper",
)


def stepper_class(terms: Terms, optimizer: Optimizer) -> type[Stepper]:
    """How these terms are trained with this optimizer."""
    classes: list[type[Stepper]] = [pkgutil.resolve_name(f"{__name__}.{name}") for name in STEPPERS]
    return next(each for each in classes if each.suits(terms, optimizer))

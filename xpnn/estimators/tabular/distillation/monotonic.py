"""Constraints that a prediction rise or fall with some columns, and the form of network that cannot break them.

Every input and unit has a direction: it rises (1) or falls (−1) along the constraints, or does not depend on the
constrained columns (0). A weight's sign must agree with the directions at its two ends. With an activation that rises
and is convex, a rising unit is convex and a falling one's contribution concave, so that together they take any
monotonic shape (Runje and Shankaranarayana, 2023).
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.estimators.tabular.generated import Quotient
from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.estimators.tabular.reading import Feature, Schema
from xpnn.estimators.tabular.reading.schema import position_of
from xpnn.estimators.tabular.tasks import Classification, Task
from xpnn.nn.optimizers import AdamW


def read_constraints(given: Any, schema: Schema, task: Task, distill: Any, time_column: int | None) -> dict[int, int]:
    """The sign for the position of each column that `monotonic_cst` constrains."""
    names = schema.names
    if given is None:
        return {}
    if hasattr(given, "items"):
        signs = {position_of("monotonic_cst", key, names): sign for key, sign in given.items()}
    elif np.ndim(given) == 1 and len(given) == len(names):
        signs = dict(enumerate(given))
    else:
        raise ValueError(
            f"monotonic_cst must be a dict such as {{{names[0]!r}: 1}}, or list a sign for each of the {len(names)} "
            f"columns, but it is {given!r}."
        )
    for position, sign in signs.items():
        _check(names[position], schema.fields[position], sign)
    signs = {position: int(sign) for position, sign in signs.items() if sign}
    if signs and not distill:
        raise ValueError("distill is False, but only a student can keep to monotonic_cst. Leave one of them out.")
    if signs and isinstance(task, Classification) and task.predicted > 2:
        raise ValueError(f"monotonic_cst is for two classes or a quantity, but y has {task.predicted} classes.")
    if time_column in signs:
        raise ValueError(
            f"monotonic_cst constrains {names[time_column]!r}, but intervals widen with the time, and so their ends "
            "cannot keep to that. Leave that column out of it, or pass its values as time."
        )
    return signs


def _check(name: Hashable, field: Any, sign: Any) -> None:
    if np.ndim(sign) or sign not in (-1, 0, 1):
        raise ValueError(f"monotonic_cst has {sign!r} for {name!r}, but it takes 1 to rise, -1 to fall, or 0.")
    if sign and field.kind not in ("number", "date"):
        raise ValueError(
            f"monotonic_cst constrains {name!r}, but that column is read as {field.kind}, which has no order. "
            "Convert it to numbers, or leave it out."
        )


class Signs(NamedTuple):
    """The directions at both ends of a student."""

    inputs: dict[int, int | None]
    """For those that depend on a constrained column. None marks one that is not monotonic, and so is left out."""
    outputs: tuple[int, ...]

    @classmethod
    def of(cls, constraints: Mapping[int, int], features: Sequence[Feature], encoding: Encoding, task: Task) -> Self:
        # Whether a value is a gap or a word is outside the order. A date's calendar goes round.
        signs: dict[int, int | None] = {
            position: constraints[feature.column] if feature.part == "value" else None
            for position, feature in enumerate(features)
            if feature.column in constraints and feature.kind != "missing" and feature.part != "word"
        }
        inputs: dict[int, int | None] = {}
        for index, (kind, source) in encoding.sources().items():
            if not signs.keys() & set(getattr(source, "positions", [source])):
                continue
            if isinstance(source, Quotient):
                inputs[index] = _of_quotient(source, signs)
            else:  # the mean target of each value, for one, may go up and down
                inputs[index] = signs[source] if kind in ("quantiles", "numbers", "tails") else None
        # The widths of intervals do not depend on a constrained column, so their ends move as the prediction does.
        sides = (0,) * (len(task.start) - task.predicted)
        return cls(inputs, (-1, 1) if isinstance(task, Classification) else (1,) * task.predicted + sides)

    def of_layers(self, inputs: Sequence[int], widths: Sequence[int]) -> tuple[tuple[int, ...], ...]:
        """The directions of the first dense layer's inputs, of the units of each hidden one, and of the outputs."""
        hidden = (tuple(unit % 3 - 1 for unit in range(width)) for width in widths)
        return tuple(inputs), *hidden, self.outputs


def _of_quotient(quotient: Quotient, signs: Mapping[int, int | None]) -> int | None:
    """Its direction, if the constrained columns are only in its numerator and do not pull against each other."""
    directions = {
        None if below else (signs[position] or 0) * int(np.sign(above))
        for position, above, below in zip(quotient.positions, quotient.above, quotient.below, strict=False)
        if position in signs
    }
    return directions.pop() or None if len(directions) == 1 else None


@pure
@dataclass(frozen=True)
class ProjectedAdamW(AdamW):
    """After each step, sets to 0 every weight of the dense layers 1, 2, ... that goes against the `directions`."""

    _: KW_ONLY
    directions: tuple[tuple[int, ...], ...] = ()

    def apply(self, xp: Namespace, weights: Arrays, grads: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        weights, state = super().apply(xp, weights, grads, state)
        for layer, (inputs, outputs) in enumerate(pairwise(self.directions), start=1):
            weights[f"{layer}.W"] = _projected(xp, weights[f"{layer}.W"], inputs, outputs)
        return weights, state


def _projected(xp: Namespace, W: Array, inputs: Sequence[int], outputs: Sequence[int]) -> Array:
    source = xp.asarray([list(inputs)], dtype=W.dtype, device=W.device)
    target = xp.asarray([[direction] for direction in outputs], dtype=W.dtype, device=W.device)
    return xp.where((source == 0.0) | (source * target * W > 0.0), W, 0.0)

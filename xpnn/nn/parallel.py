"""Layers side by side, for a network with several towers or several heads."""

import copy
import itertools
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.activations import ActivationFunction, Exp, Identity, Sigmoid
from xpnn.nn.base import PerBranch
from xpnn.nn.context import Context
from xpnn.nn.derived import exact_backward
from xpnn.nn.layers import Layer
from xpnn.nn.sequential import Container, Sequential, first_input_width


@pure
@exact_backward
@dataclass(frozen=True, init=False)
class Parallel(Container):
    """Branches side by side, with their outputs stacked in order. A weight's name starts with the index of its branch.

    Parameters
    ----------
    branches : iterable of Layer or of lists of Layer
        The branches. A list stands for its layers in a row.
    inputs : iterable of lists of int, optional
        The inputs that each branch gets, as in `[[0, 1], [2]]`. The highest number listed is taken for the layer's last
        input. By default each branch gets all.

    Examples
    --------
    >>> towers = xpnn.Parallel([xpnn.Activation("relu"), xpnn.Activation("sigmoid")], inputs=[[0, 1], [2]])
    >>> xpnn.Network([towers]).predict([[-1.0, 2.0, 0.0]])
    array([[0. , 2. , 0.5]], dtype=float32)
    """

    branches: tuple[Layer, ...]
    inputs: tuple[tuple[int, ...], ...] | None

    def __init__(
        self, branches: Iterable[Layer | Iterable[Layer]], inputs: Iterable[Iterable[int]] | None = None
    ) -> None:
        layers = tuple(
            _branch(index, each) for index, each in enumerate(_listed("branches", branches, "[left, right]"))
        )
        checks.set_frozen(self, branches=layers, inputs=None if inputs is None else _checked_inputs(inputs, layers))

    def sublayers(self) -> dict[str, Layer]:
        return {str(index): branch for index, branch in enumerate(self.branches)}

    def _is_in_series(self) -> bool:
        return False

    def input_width(self) -> int | None:
        if self.inputs is not None:
            return max(map(max, self.inputs)) + 1
        return first_input_width(self.branches)

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        """The stacked outputs, and for each branch the pair of its output and what it saved."""
        parts = [X] * len(self.branches) if self.inputs is None else [_take(xp, X, rows) for rows in self.inputs]
        branches = self.bind(xp, params, context).values()
        passes = [branch.forward(part) for branch, part in zip(branches, parts, strict=True)]
        return xp.concat([Y for Y, _ in passes]), passes

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        dXs, start = [], 0
        grads: Arrays = {}
        for branch, (Y, branch_saved) in zip(self.bind(xp, params, context).values(), saved, strict=True):
            if context.needs_dX or branch.learns():
                dX, branch_grads = branch.backward(branch_saved, dY[start : start + Y.shape[0], :], context.needs_dX)
                dXs.append(dX)
                grads |= branch_grads
            start += Y.shape[0]
        if not context.needs_dX:
            return None, grads
        # An input's gradient is the sum over the branches that it went to.
        first, *others = dXs if self.inputs is None else _by_input(xp, dXs, self.inputs)
        return sum(others, first), grads

    def split_activation(self) -> tuple[Layer, ActivationFunction]:
        branches, ends = zip(*(branch.split_activation() for branch in self.branches), strict=True)
        # These are elementwise, so it is the same whether they come before the stacking or after it.
        if any(all(type(end) is kind for end in ends) for kind in (Identity, Sigmoid, Exp)):
            linear = copy.copy(self)
            checks.set_frozen(linear, branches=branches)
            return linear, ends[0]
        nested = (end.activations if isinstance(end, PerBranch) else (end,) for end in ends)
        return self, PerBranch(tuple(itertools.chain(*nested)))

    def index_columns(self) -> tuple[int, ...]:
        columns = {
            column if self.inputs is None else self.inputs[index][column]
            for index, branch in enumerate(self.branches)
            for column in branch.index_columns()
        }
        return tuple(sorted(columns))

    def check_inputs(self, name: str, X: Array) -> None:
        for index, branch in enumerate(self.branches):
            if self.inputs is None:
                branch.check_inputs(name, X)
            else:
                part = _take(checks.namespace(X), X.mT, self.inputs[index]).mT
                branch.check_inputs(f"{name}[:, {reprlib.repr(list(self.inputs[index]))}]", part)


def _take(xp: Namespace, X: Array, rows: Sequence[int]) -> Array:
    """Some rows of X. A run of them is a slice, which copies nothing."""
    if tuple(rows) == tuple(range(rows[0], rows[0] + len(rows))):
        return X[rows[0] : rows[0] + len(rows), :]
    return xp.take(X, xp.asarray(rows, dtype=xp.int32, device=X.device), axis=0)


def _by_input(xp: Namespace, dXs: list[Array], inputs: Sequence[Sequence[int]]) -> list[Array]:
    """The branches' dX in the order of the inputs: a matrix for each input's first use, one for its second, ..."""
    uses: list[list[int]] = [[] for _ in range(max(map(max, inputs)) + 1)]
    for position, row in enumerate(itertools.chain(*inputs)):
        uses[row].append(position)
    stacked = xp.concat([*dXs, xp.zeros_like(dXs[0][:1, :])])  # the last row is for inputs with no further use
    return [_take(xp, stacked, rows) for rows in itertools.zip_longest(*uses, fillvalue=stacked.shape[0] - 1)]


def _listed(name: str, values: Any, example: str) -> tuple[Any, ...]:
    if not isinstance(values, Iterable) or isinstance(values, str | dict | set):
        raise TypeError(f"{name} must be a list, such as {example}, but it is {values!r}.")
    listed = tuple(values)
    if not listed:
        raise ValueError(f"{name} is empty, but it needs at least one entry, as in {example}.")
    return listed


def _branch(index: int, given: Any) -> Layer:
    return given if isinstance(given, Layer) else Sequential(_listed(f"Branch {index}", given, "[xpnn.Dense(2, 8)]"))


def _checked_inputs(inputs: Any, branches: tuple[Layer, ...]) -> tuple[tuple[int, ...], ...]:
    lists = tuple(
        tuple(
            checks.integer(f"An entry of inputs[{index}]", row, 0) for row in _listed(f"inputs[{index}]", rows, "[2]")
        )
        for index, rows in enumerate(_listed("inputs", inputs, "[[0, 1], [2]]"))
    )
    if len(lists) != len(branches):
        raise ValueError(f"inputs has {len(lists)} lists, but it needs one for each of the {len(branches)} branches.")
    for index, (rows, branch) in enumerate(zip(lists, branches, strict=True)):
        width = branch.input_width()
        if width not in (None, len(rows)):
            raise ValueError(f"Branch {index} takes {width} inputs, but inputs[{index}] lists {len(rows)}.")
    return lists

"""The array that the math is handed while it is traced. It holds no numbers, and records what is done to it."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from xpnn.backend import Namespace
from xpnn.compiler.builder import PICKS_EXAMPLES, refuse
from xpnn.compiler.graph import BATCH, Node

Method = Callable[..., Any]


def _operator(name: str) -> tuple[Method, Method, Method]:
    """The plain, reflected and in-place methods of a binary operator."""

    def plain(self: "Tracer", other: Any) -> Any:
        return getattr(self.xp, name)(self, other)

    def reflected(self: "Tracer", other: Any) -> Any:
        return getattr(self.xp, name)(other, self)

    def in_place(self: "Tracer", other: Any) -> Any:
        is_scalar = self.ndim == 0 and not (self.is_buffer or self.shares_memory)
        if self.weak or is_scalar:  # Python's numbers and NumPy's scalars are replaced, and never changed
            return plain(self, other)
        if self.shares_memory:
            raise refuse(f"it applies {name} in place to an input or a view. Write x = x + y in place of x += y")
        result = plain(self, other)
        same_shape = result.ndim == self.ndim and result.laid(self.flipped).shape == self.node.shape
        if not same_shape or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise ValueError(f"The result of {name} does not fit in place: it has another shape or kind of dtype.")
        result = self.xp.astype(result, self.dtype)
        self.node, self.flipped = result.node, result.flipped
        return self

    return plain, reflected, in_place


def _needs_value(action: str) -> Method:
    def method(self: "Tracer", *args: Any, **options: Any) -> NoReturn:
        what = "the number of examples" if self.weak else "an array"
        raise refuse(f"it {action} {what}, whose value is not known until the step runs. Use the functions of xp")

    return method


class Tracer:
    """An array of up to two dimensions, as a node's matrix. A vector is a row, and a transpose is only noted."""

    __array_ufunc__ = None  # makes NumPy hand `array * tracer` to us
    device = None

    def __init__(self, xp: Namespace, node: Node, ndim: int = 2, flipped: bool = False, weak: bool = False):
        self.xp, self.node, self.ndim = xp, node, ndim
        self.flipped = flipped
        """Whether the array is the transpose of the node."""
        self.weak = weak
        """Whether it stands for a Python number, such as `X.shape[1]`, which takes the dtype of its partner."""
        self.shares_memory = node.is_leaf and node.operation.in_memory
        self.is_buffer = False
        """Whether it was made as by `xp.zeros`, which gives an array that can change even if it has no axes."""

    def __repr__(self) -> str:
        if self.node.op == "count":
            return "examples"
        return f"Tracer({'sparse ' * (self.node.op == 'sparse')}{self.node.dtype}, shape={self.shape})"

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.node.dtype)

    @property
    def shape(self) -> tuple[Any, ...]:
        extents = self.node.shape[::-1] if self.flipped else self.node.shape
        return tuple(self.xp.count if extent == BATCH else extent for extent in extents[2 - self.ndim :])

    @property
    def size(self) -> Any:
        return self.node.rows * (self.xp.count if self.node.columns == BATCH else self.node.columns)

    def view(self, node: Node, ndim: int, flipped: bool = False) -> "Tracer":
        """An array that in NumPy would share this one's memory."""
        if flipped and node.columns != BATCH and (node.op in ("iota", "constant") or node.shape == (1, 1)):
            node, flipped = self.xp.builder.transpose(node), False
        view = Tracer(self.xp, node, ndim, flipped)
        self.shares_memory = view.shares_memory = True
        return view

    @property
    def mT(self) -> "Tracer":
        if self.ndim != 2:
            raise ValueError("Only a matrix can be transposed.")
        return self.view(self.node, 2, not self.flipped)

    @property
    def T(self) -> "Tracer":
        return self.mT if self.ndim == 2 else self[...]

    def laid(self, flipped: bool = False) -> Node:
        """The node of the array's matrix, or with `flipped` of its transpose."""
        return self.node if flipped == self.flipped else self.xp.builder.transpose(self.node)

    def drop(self, axis: int) -> "Tracer":
        """A matrix without an axis of length 1."""
        row = self.mT if axis == 1 else self
        return self.view(row.laid(), 1)

    def __getitem__(self, key: Any) -> "Tracer":
        key = key if isinstance(key, tuple) else (key,)
        missing = [slice(None)] * (self.ndim - sum(part is not None and part is not ... for part in key))
        gap = next((position for position, part in enumerate(key) if part is ...), len(key))
        key = (*key[:gap], *missing, *key[gap + 1 :])
        parts = [part for part in key if part is not None]
        if len(parts) > self.ndim:
            raise IndexError(f"An array of {self.ndim} dimensions cannot take {len(parts)} indices.")
        if any(isinstance(part, bool) for part in parts):
            raise refuse("it indexes with a truth value")
        is_array = [not isinstance(part, slice | int | np.integer) for part in parts]
        if sum(is_array) > 1:
            raise refuse("it indexes with two arrays at once")

        result = self
        for axis, part in reversed(list(enumerate(parts))):
            result = self.xp.take(result, part, axis=axis) if is_array[axis] else result._along(axis, part)
        kept = [part for part in key if not isinstance(part, int | np.integer)]
        for axis in (axis for axis, part in enumerate(kept) if part is None):
            result = self.xp.expand_dims(result, axis=axis)
        return result

    def _along(self, axis: int, part: Any) -> "Tracer":
        """Index one axis with an integer or a slice."""
        is_slice = isinstance(part, slice)
        if is_slice and part.start is None and part.stop is None and part.step is None:
            return self.view(self.node, self.ndim, self.flipped)
        if isinstance(self.shape[axis], Tracer):
            raise refuse(PICKS_EXAMPLES)
        picked = range(self.shape[axis])[part]
        picked = picked if is_slice else range(picked, picked + 1)
        if self.ndim == 2 and axis == int(self.flipped) and picked.step == 1:
            node = self.xp.builder.slice(self.node, picked.start, picked.start + len(picked))
            result = self.view(node, 2, self.flipped)
        else:
            with self.xp.builder.merging():  # equal views are one array
                taken = self.xp.take(self, np.array(picked, np.int32), axis=axis)
            result = self.view(taken.node, taken.ndim, taken.flipped)
        return result if is_slice else self.xp.squeeze(result, axis=axis)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __array_namespace__(self, *, api_version: str | None = None) -> Namespace:
        return self.xp

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"it uses .{name}, which the arrays of the Array API standard do not have")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise refuse("it assigns to part of an array. Use xp.where or xp.concat")

    __add__, __radd__, __iadd__ = _operator("add")
    __sub__, __rsub__, __isub__ = _operator("subtract")
    __mul__, __rmul__, __imul__ = _operator("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator("floor_divide")
    __mod__, __rmod__, __imod__ = _operator("remainder")
    __pow__, __rpow__, __ipow__ = _operator("pow")
    __matmul__, __rmatmul__, __imatmul__ = _operator("matmul")
    __and__, __rand__, __iand__ = _operator("bitwise_and")
    __or__, __ror__, __ior__ = _operator("bitwise_or")
    __xor__, __rxor__, __ixor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _operator("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _operator("bitwise_right_shift")
    __lt__, __gt__, _ = _operator("less")
    __le__, __ge__, _ = _operator("less_equal")
    __eq__, _, _ = _operator("equal")
    __ne__, _, _ = _operator("not_equal")

    def __neg__(self) -> Any:
        return self.xp.negative(self)

    def __pos__(self) -> Any:
        return self.xp.positive(self)

    def __abs__(self) -> Any:
        return self.xp.abs(self)

    def __invert__(self) -> Any:
        return self.xp.bitwise_invert(self)

    __bool__ = _needs_value("branches on")
    __float__ = __int__ = __index__ = __hash__ = _needs_value("makes a Python number of")
    __array__ = _needs_value("calls NumPy on")

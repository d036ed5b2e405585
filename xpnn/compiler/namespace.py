"""The `xp` that the math is handed while it is traced: the Array API, as far as matrices go, making nodes."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xpnn.backend import to_numpy
from xpnn.compiler.along_axes import AlongAxes
from xpnn.compiler.builder import GraphBuilder, refuse
from xpnn.compiler.composites import Composites
from xpnn.compiler.graph import BATCH, DTYPES, SCALAR, Node
from xpnn.compiler.operations import ELEMENTWISE, OPERATIONS
from xpnn.compiler.ranges import Ranges
from xpnn.compiler.tracer import Tracer

# What has the same meaning whether or not anything is traced.
NUMPY_NAMES = (*DTYPES, "finfo", "iinfo", "isdtype", "e", "pi", "inf", "nan", "newaxis")


class Watched(NamedTuple):
    """A function from X to Y, whose kinks `check_smoothness` looks at."""

    name: str
    X: Node
    Y: Node


class TracingNamespace(Composites, AlongAxes):
    """Records one trace. Arguments that are not tracers become constants."""

    __name__ = "xpnn.compiler"

    def __init__(self) -> None:
        self.builder = GraphBuilder(merges=False)
        self.count = Tracer(self, self.builder.node("count", (), SCALAR, "int64"), ndim=0, weak=True)
        """The number of examples, which is what `X.shape[1]` gives."""
        self.open_vjps = 0
        """How many calls of `vjp` are tracing their function."""
        self.variables: list[Node] = []
        """What `derivative` has been taken for."""
        self.ranges = Ranges()
        self.sides: dict[Node, Node] = {}
        """For a kink, the same operation on operands whose ties are broken. Its partial derivatives are used."""
        self.slopes: dict[tuple[Node, ...], list[Node | None]] = {}
        """The tangents that have broken ties, by the variable and the operands."""
        self.harmless_ties: set[Node] = set()
        self.watched: list[Watched] = []

    def __getattr__(self, name: str) -> Any:
        if name in NUMPY_NAMES:
            return getattr(np, name)
        if name in ELEMENTWISE and name not in ("cast", "copy"):
            return functools.partial(self._elementwise, name)
        raise AttributeError(f"it uses xp.{name}, which the compiler does not have")

    def asarray(self, value: Any, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tracer:
        if isinstance(value, Tracer):
            if value.xp.builder is not self.builder:
                raise refuse("it uses an array that was kept from an earlier step")
            if dtype is None and not (copy or value.weak):
                return value
            return self.astype(value, value.dtype if dtype is None else dtype, copy=bool(copy))
        if _is_number(value):
            return Tracer(
                self, self.builder.number(value, _name(np.asarray(value).dtype if dtype is None else dtype)), ndim=0
            )
        array = np.asarray(to_numpy(value), dtype)
        if array.ndim > 2:
            raise refuse(f"it uses an array of {array.ndim} dimensions")
        matrix = np.atleast_2d(array).astype(array.dtype.newbyteorder("="))
        return Tracer(self, self.builder.constant(matrix), array.ndim)

    def astype(self, x: Any, dtype: Any, copy: bool = True, device: Any = None, weak: bool = False) -> Tracer:
        if not isinstance(x, Tracer):
            return self.asarray(x, dtype)
        if not copy and x.dtype == dtype and not x.weak:
            return x
        node = self.builder.cast(x.node, _name(dtype))
        result = Tracer(self, self.builder.alias(node) if node is x.node else node, x.ndim, x.flipped, weak)
        result.shares_memory = False
        return result

    def result_type(self, *operands: Any) -> np.dtype:
        return np.result_type(*map(_for_promotion, operands))

    def _elementwise(self, op: str, *operands: Any) -> Tracer:
        if len(operands) == 1 and op == "floor" and self.result_type(*operands).kind != "f":
            return self.asarray(operands[0], copy=True)
        operands = tuple(x if _is_weak(x) else self.asarray(x) for x in operands)
        conditions = [self.astype(operands[0], np.bool)] if op == "where" else []
        values = operands[len(conditions) :]
        dtype = self.result_type(*values)
        if (OPERATIONS[op].floats_only or op == "divide") and dtype.kind != "f":
            dtype = np.dtype(np.float64)
        if op.startswith("bitwise") and dtype.kind == "f":
            raise TypeError(f"{op} takes integers or booleans, not {dtype}")
        if dtype.kind == "b":
            on_booleans = OPERATIONS[op].on_booleans
            if on_booleans is None:
                raise TypeError(f"{op} takes numbers, not booleans")
            op = on_booleans
        arrays = conditions + [self.astype(x, dtype, copy=False) for x in values]
        flipped = _common_orientation(arrays)
        node = self.builder.elementwise(op, *[array.laid(flipped) for array in arrays])
        return Tracer(self, node, max([array.ndim for array in arrays]), flipped, all(map(_is_weak, operands)))

    def _marked(self, op: str, value: Tracer, *operands: Any) -> Tracer:
        """A composite's value, which is to be differentiated as the function `op` of the operands."""
        if value.dtype.kind != "f":
            return value
        args = [self.astype(operand, value.dtype, copy=False).laid(value.flipped) for operand in operands]
        return Tracer(self, self.builder.mark(op, value.node, *args), value.ndim, value.flipped, value.weak)

    def matmul(self, left: Any, right: Any) -> Tracer:
        a, b = self.asarray(left), self.asarray(right)
        if a.ndim == 1:
            return self.squeeze(self.matmul(a[None, :], b), axis=0)
        if b.ndim == 1:
            return self.matmul(a, b[:, None]).drop(1)
        dtype = self.result_type(a, b)
        if dtype.kind != "f":
            raise refuse(f"it multiplies matrices of {dtype}")
        x, y = self.builder.cast(a.node, dtype.name), self.builder.cast(b.node, dtype.name)
        if a.flipped and x.columns == BATCH:  # A B = (Bᵀ Aᵀ)ᵀ keeps the examples in columns
            return Tracer(self, self.builder.matmul(y, x, not b.flipped, False), flipped=True)
        return Tracer(self, self.builder.matmul(x, y, a.flipped, b.flipped))

    def sum(self, x: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Tracer:
        x = self.asarray(x)
        widened = {"f": x.dtype, "u": np.uint64}.get(x.dtype.kind, np.int64)
        return self._reduce("add", self.astype(x, widened if dtype is None else dtype, copy=False), axis, keepdims)

    def max(self, x: Any, axis: Any = None, keepdims: bool = False) -> Tracer:
        return self._reduce("maximum", self.asarray(x), axis, keepdims)

    def min(self, x: Any, axis: Any = None, keepdims: bool = False) -> Tracer:
        return self._reduce("minimum", self.asarray(x), axis, keepdims)

    def _reduce(self, op: str, x: Tracer, axis: Any, keepdims: bool) -> Tracer:
        if x.dtype.kind == "b":
            return self.astype(self._reduce(op, self.astype(x, np.int32), axis, keepdims), np.bool)
        axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        node = x.node
        # Down the columns first: each worker can do that for its own.
        for node_axis in sorted(_node_axis(x, each) for each in axes):
            node = self.builder.reduce(op, node, node_axis)
        result = Tracer(self, node if axes else self.builder.alias(node), x.ndim, x.flipped)
        return result if keepdims else self.astype(self.squeeze(result, axis=axes), x.dtype)

    def squeeze(self, x: Tracer, axis: Any) -> Tracer:
        for each in sorted(normalize_axis_tuple(axis, x.ndim), reverse=True):
            if x.node.shape[_node_axis(x, each)] != 1:
                raise ValueError(f"Axis {each} cannot be squeezed out, since its length is not 1.")
            x = x.drop(each) if x.ndim == 2 else x.view(x.node, 0)
        return x

    def expand_dims(self, x: Any, axis: Any = 0) -> Tracer:
        array = self.asarray(x)
        ndim = array.ndim + int(np.size(axis))
        if ndim > 2:
            raise refuse("it makes an array of three dimensions")
        return array.view(array.node, ndim, flipped=normalize_axis_tuple(axis, ndim) == (1,))

    def reshape(self, array: Any, shape: Any, copy: bool | None = None) -> Tracer:
        """Only a vector can change its shape, by gaining or losing axes of length 1."""
        x, extents = self.asarray(array), self._extents(shape)
        lengths = [extent for extent in x.node.shape if extent != 1]
        if extents == self._extents(x.shape):
            return x[...]
        if len(lengths) > 1 or [extent for extent in extents if extent != 1] not in (lengths, [-1]):
            raise refuse("it reshapes a matrix")
        node_is_column = x.node.columns == 1
        wants_column = len(extents) == 2 and extents[0] != 1
        if len(extents) < 2:
            return x.view(self.builder.transpose(x.node) if node_is_column else x.node, len(extents))
        return x.view(x.node, 2, flipped=node_is_column != wants_column)

    def _extents(self, shape: Any) -> list[Any]:
        shape = shape if isinstance(shape, tuple | list) else (shape,)
        if len(shape) > 2:
            raise refuse(f"it makes an array of {len(shape)} dimensions")
        return [BATCH if extent is self.count else int(extent) for extent in shape]

    def broadcast_to(self, x: Any, shape: Any) -> Tracer:
        extents = self._extents(shape)
        rows, columns = [1, 1, *extents][-2:]
        flipped = rows == BATCH
        if flipped and columns == BATCH:
            raise refuse("it makes a matrix with a row and a column per example")
        node = self.builder.expand(self.asarray(x).laid(flipped), (columns, rows) if flipped else (rows, columns))
        return Tracer(self, node, len(extents), flipped)

    def full(self, shape: Any, fill_value: Any, dtype: Any = None, device: Any = None) -> Tracer:
        result = self.broadcast_to(self.asarray(fill_value, dtype), shape)
        if result.dtype.kind == "f" and result.node.columns == BATCH:
            # `derivative` may be taken for it, as at t = 0, though it may be filled with an array that has its shape.
            result.node = self.builder.mark("argument", result.node, attr=object())
        result.shares_memory, result.is_buffer = False, True
        return result

    def arange(self, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, device: Any = None) -> Tracer:
        if stop is None and step == 1 and (start is self.count or isinstance(start, int)):
            (length,) = self._extents(start)
            return Tracer(self, self.builder.node("iota", (), (1, length), np.dtype(dtype or np.int64).name), ndim=1)
        return self.asarray(np.arange(start, stop, step, dtype=dtype))

    def concat(self, arrays: Any, axis: int | None = 0) -> Tracer:
        arrays = [self.reshape(array, -1) if axis is None else self.asarray(array) for array in arrays]
        dtype, ndim = self.result_type(*arrays), arrays[0].ndim
        if any(array.ndim != ndim for array in arrays):
            raise ValueError("Arrays cannot be joined unless they have the same number of dimensions.")
        flipped = normalize_axis_index(axis or 0, ndim) == ndim - 1
        # An empty piece cannot be a node, so callers leave such pieces out.
        node = self.builder.concat([self.astype(array, dtype, copy=False).laid(flipped) for array in arrays])
        return Tracer(self, self.builder.transpose(node), 1) if ndim == 1 else Tracer(self, node, 2, flipped)

    def take(self, x: Any, indices: Any, axis: int | None = None) -> Tracer:
        x, index = self.asarray(x), self.asarray(indices)
        if index.ndim != 1 or (axis is None and x.ndim != 1):
            raise refuse("xp.take needs a vector of indices and an axis")
        if _node_axis(x, normalize_axis_index(axis or 0, x.ndim)) == 1:
            return Tracer(self, self.builder.take_columns(x.node, index.node), x.ndim, x.flipped)
        if index.node.columns == BATCH:
            columns = self.builder.take_columns(self.builder.transpose(x.node), index.node)
            return Tracer(self, columns, 2, not x.flipped)
        return Tracer(self, self.builder.take_rows(x.node, index.laid(flipped=True)), 2, x.flipped)

    def take_along_axis(self, x: Any, indices: Any, axis: int = -1) -> Tracer:
        x, index = self.asarray(x), self.asarray(indices)
        if x.ndim == 1:
            return self.take(x, index)
        flipped = normalize_axis_index(axis, 2) == 1
        return Tracer(self, self.builder.take_rows(x.laid(flipped), index.laid(flipped)), 2, flipped)

    def scatter_add(self, values: Any, indices: Any, columns: Any) -> Tracer:
        (extent,) = self._extents(columns)
        return Tracer(self, self.builder.scatter(self.asarray(values).laid(), self.asarray(indices).laid(), extent))


@functools.cache
def _name(dtype: Any) -> str:
    """NumPy works a dtype's name out anew each time, which would be a third of tracing."""
    return str(np.dtype(dtype).name)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, np.generic)


def _is_weak(value: Any) -> bool:
    return value.weak if isinstance(value, Tracer) else _is_number(value)


def _for_promotion(operand: Any) -> Any:
    """What `np.result_type` should see: a dtype, or a Python number of the right kind."""
    if not isinstance(operand, Tracer):
        return operand
    return operand.dtype.type(0).item() if operand.weak else operand.dtype


def _node_axis(x: Tracer, axis: int) -> int:
    """The axis of x's node that is x's `axis`."""
    return (axis + 2 - x.ndim) ^ x.flipped


def _common_orientation(arrays: list[Tracer]) -> bool:
    """Whether to work on the transposes. Examples must stay in columns, and otherwise the largest operand decides."""

    def weight(node: Node) -> float:
        return math.inf if node.columns == BATCH else node.rows * node.columns

    flips = [array.flipped for array in arrays]
    return any(flips) and max(arrays, key=lambda array: (weight(array.node), not array.flipped)).flipped

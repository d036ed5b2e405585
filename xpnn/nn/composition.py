"""The layers that `compose` makes: a user's function, and each network that it calls."""

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace, dtype_name
from xpnn.compiler.graph import BATCH
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.purity import pure
from xpnn.compiler.tracer import Tracer
from xpnn.data.scaling import Scaling, Units
from xpnn.nn import derived
from xpnn.nn.activations import ActivationFunction, Exp, Identity, Sigmoid, Softmax
from xpnn.nn.base import PerBranch
from xpnn.nn.context import Context
from xpnn.nn.layers import Layer
from xpnn.nn.sequential import Container, Sequential

LONE_PART = "net"
"""The name of a network that is not given in a dict."""
FLOATS = {"float32": np.float32, "float64": np.float64}
StoredUnits: TypeAlias = tuple[tuple[float, ...], tuple[float, ...], str]
"""The center, the spread and their dtype, as values that can be compared and hashed."""
Route: TypeAlias = tuple[str, tuple[int | None, ...]]
"""One call of a part: its name, and for each of its inputs the row of X that this is, or None if it is computed."""


@pure
@dataclass(frozen=True, init=False)
class NetworkPart(Sequential):
    """A network's layers between its two scalings, so that it takes and gives the user's units.

    One that is `frozen` has only statistics, which no optimizer sees, and always runs as it predicts.
    """

    input_units: StoredUnits | None
    target_units: StoredUnits | None
    columns: tuple[tuple[str, tuple[str, ...]], ...]
    frozen: bool

    backward = Layer.backward

    def __init__(
        self,
        layers: Iterable[Layer],
        input_units: StoredUnits | None = None,
        target_units: StoredUnits | None = None,
        columns: Iterable[tuple[str, Iterable[str]]] = (),
        frozen: bool = False,
    ) -> None:
        super().__init__(layers)
        names = tuple((key, tuple(each)) for key, each in columns)
        checks.set_frozen(self, input_units=input_units, target_units=target_units, columns=names, frozen=bool(frozen))
        if input_units is not None and len(input_units[0]) != self.input_width():
            raise ValueError(f"A part has units for {len(input_units[0])} inputs, but takes {self.input_width()}.")

    @property
    def scaling(self) -> Scaling:
        estimates = self.layers[-1].split_activation()[1].estimates
        return Scaling(_units(self.input_units), _units(self.target_units, estimates))

    def statistics(self) -> tuple[str, ...]:
        return tuple(self.shapes()) if self.frozen else super().statistics()

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        scaling, dtype = self.scaling, dtype_name(X.dtype)
        if dtype == "float32" and (blur := scaling.blur_in_float32()):
            remedy = 'Use dtype="float64", or where the device has no float64 subtract that offset from the data.'
            raise ValueError(f"Part {context.prefix[:-1]} cannot work in float32. {blur}. {remedy}")
        inner = Context(prefix=context.prefix) if self.frozen else context
        A, saved = super().forward(xp, params, scaling.to_network(xp, X, dtype), inner)
        return xp.astype(scaling.from_network(xp, A), X.dtype, copy=False), saved

    def check_inputs(self, name: str, X: Array) -> None:
        units = _units(self.input_units)
        super().check_inputs(name, X if units is None else units.standardized(X, dtype_name(X.dtype)))


def stored_units(units: Units | None) -> StoredUnits | None:
    """The form in which a `NetworkPart` holds them."""
    if units is None:
        return None
    return tuple(units.center[0].tolist()), tuple(units.spread[0].tolist()), units.center.dtype.name


def _units(stored: StoredUnits | None, estimates: tuple[str, ...] = ("location",)) -> Units | None:
    if stored is None:
        return None
    center, spread, dtype = stored
    rows = np.array([[center], [spread]], checks.choice("The dtype of a part's units", dtype, FLOATS))
    if rows.ndim != 3 or not rows.size or not np.isfinite(rows).all() or not np.all(rows[1] > 0):
        raise ValueError("The units of a part are not two finite rows with a positive spread.")
    return Units(rows[0], rows[1], estimates)


@pure
@dataclass(frozen=True)
class Composition(Container):
    """Y = function(xp, nets, X), where `nets` holds the parts by name, or is the part itself if that `is_lone`."""

    function: Callable[..., Array]
    parts: tuple[tuple[str, NetworkPart], ...]
    inputs: int
    is_lone: bool = False
    routes: tuple[Route, ...] = ()
    """Which inputs reach which part unchanged, and so are that part's to check."""

    def __post_init__(self) -> None:
        _check_signature(self.function)
        checks.set_frozen(self, inputs=checks.integer("inputs", self.inputs))
        for name, part in self.parts:
            if not isinstance(name, str) or not name or "." in name:
                raise ValueError(f"A part is called {name!r}, but a name is text without dots.")
            if not isinstance(part, NetworkPart):
                raise TypeError(f"The part {name} is {part!r}, which is no network.")
        for name, rows in self.routes:
            is_known = name in dict(self.parts) and len(rows) == dict(self.parts)[name].input_width()
            if not is_known or not all(row is None or row in range(self.inputs) for row in rows):
                raise ValueError(f"The inputs {rows} cannot reach a part called {name!r}.")

    @property
    def name(self) -> str:
        """The function's, for messages."""
        return function_name(self.function)

    def sublayers(self) -> dict[str, Layer]:
        return dict(self.parts)

    def _is_in_series(self) -> bool:
        return False

    def input_width(self) -> int:
        return self.inputs

    def needs_graph(self) -> bool:
        return True

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        """The function's result, and on tracers each call of a part: its name and its inputs."""
        if not isinstance(xp, TracingNamespace):
            return derived.forward_by_graph(xp, self, params, X, context), None
        parts, calls = self.bind(xp, params, context), []

        def call(name: str, inputs: Array) -> Array:
            inputs, width = xp.astype(xp.asarray(inputs), X.dtype, copy=False), parts[name].layer.input_width()
            if inputs.ndim != 2 or inputs.shape[0] != width:
                raise ValueError(
                    f"{self.name} calls {'the network' if self.is_lone else f'the part {name!r}'} on "
                    f"{inputs.shape[0] if inputs.ndim == 2 else 'a vector of'} inputs, but it takes {width}. "
                    "Inside the function, arrays have a column per example."
                )
            calls.append((name, inputs))
            return parts[name](inputs)

        nets = _Nets({name: functools.partial(call, name) for name in parts})
        Y = self.function(xp, nets[LONE_PART] if self.is_lone else nets, X)
        return xp.astype(self._as_matrix(Y), X.dtype, copy=False), calls

    def _as_matrix(self, Y: Any) -> Array:
        if isinstance(Y, tuple | list | dict):
            raise ValueError(f"{self.name} gives a {type(Y).__name__}, but a network has one result. Use xp.concat.")
        if isinstance(Y, Tracer) and Y.ndim == 1:
            Y = Y[None, :]
        if not isinstance(Y, Tracer) or Y.ndim != 2 or Y.flipped or Y.node.columns != BATCH:
            raise ValueError(
                f"{self.name} must give a row for each output and a column for each example, but it gives {Y!r}. "
                "Sum over the outputs with axis=0, and take no sum or mean over the examples."
            )
        return Y

    def split_activation(self) -> tuple[Layer, ActivationFunction]:
        """None can be split off. But a loss that takes logits has to know if the parts give something else."""
        ends = [part.split_activation()[1] for _, part in self.parts]
        ends = [each for end in ends for each in (end.activations if isinstance(end, PerBranch) else (end,))]
        are_logits = not any(type(end) in (Sigmoid, Softmax, Exp) for end in ends)
        return self, Identity() if are_logits else PerBranch(tuple(ends))

    def index_columns(self) -> tuple[int, ...]:
        parts = dict(self.parts)
        reached = {rows[column] for name, rows in self.routes for column in parts[name].index_columns()}
        return tuple(sorted(row for row in reached if row is not None))

    def check_inputs(self, name: str, X: Array) -> None:
        xp, parts = checks.namespace(X), dict(self.parts)
        for key, rows in self.routes:
            if rows == tuple(range(self.inputs)):
                parts[key].check_inputs(name, X)
            elif None not in rows or any(rows[column] is not None for column in parts[key].index_columns()):
                computed = xp.zeros_like(X[:, :1])  # which is a category wherever there are any
                columns = [computed if row is None else X[:, row : row + 1] for row in rows]
                parts[key].check_inputs(f"What the part {key!r} gets of {name}", xp.concat(columns, axis=1))


class _Nets(dict[str, Callable[[Array], Array]]):
    def __missing__(self, name: str) -> Any:
        raise ValueError(f"The function asks for the part {name!r}, but the parts are {list(self)}.")


def function_name(function: Any) -> str:
    """What a message calls a function, a partial of one, or a callable object."""
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))


def _check_signature(function: Any) -> None:
    if not callable(function) or isinstance(function, type):
        remedy = " Pass its function." if hasattr(function, "function") else ""
        raise TypeError(f"compose takes a function of (xp, net, X) first, but it was given {function!r}.{remedy}")
    name, signature = function_name(function), inspect.signature(function)
    try:
        given = signature.bind_partial("xp", "net", "X")
    except TypeError:
        raise TypeError(f"compose takes a function of (xp, net, X), but {name} takes {signature}.") from None
    given.apply_defaults()
    if missing := [parameter for parameter in signature.parameters if parameter not in given.arguments]:
        raise TypeError(
            f"{name} needs {missing[0]}, but a network is called with X alone. Give {missing[0]} a default, or pass "
            f"functools.partial({name}, {missing[0]}=...). If it differs by example, make it a further input."
        )

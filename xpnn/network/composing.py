"""Makes a network of a function of networks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Backend, Namespace, choose_backend
from xpnn.compiler.builder import values_of
from xpnn.compiler.graph import Node
from xpnn.compiler.trace import trace
from xpnn.data.columns import Names
from xpnn.engines.protocol import Groups
from xpnn.network.network import Network, Origin
from xpnn.network.options import UNSET, BackendName, Compile, FloatType, Precision, Unset, given_options
from xpnn.nn.composition import LONE_PART, Composition, NetworkPart, Route, stored_units
from xpnn.nn.context import Context
from xpnn.nn.sequential import prefixed

# In deviations. A column that lies further from 0 loses more to float32 than a float32 network's own rounding does.
FARTHEST_CENTER = 100


def compose(
    function: Callable[..., Array],
    parts: Network | Mapping[str, Network],
    *,
    inputs: int | None = None,
    frozen: Iterable[str] | bool = (),
    backend: BackendName | Namespace | Unset = UNSET,
    device: object = UNSET,
    dtype: FloatType | Unset = UNSET,
    precision: Precision | Unset = UNSET,
    compile: Compile | Unset = UNSET,
    seed: int | Unset | None = UNSET,
) -> Network:
    """Make a network whose prediction is a function of other networks, and of their derivatives.

    Use it to build a condition into a solution, to evaluate a residual, or to export a derived quantity. See
    :doc:`/equations`.

    Parameters
    ----------
    function : callable
        `function(xp, net, X)` gives a row for each output, or a vector if there is one output. As in an `Objective`,
        arrays have a column per example and are in your own units, and `derivative` works. Further parameters need
        defaults, or values from `functools.partial`. Unless it is marked with `pure`, it is traced in every call.
    parts : Network or dict of Network
        The function gets one network as `net`, and several as a dict with the same names. A network that is not in a
        dict has the name `"net"`. The parts are copied with their scaling, so standardize them first: the result
        refuses `standardize`.
    inputs : int, optional
        The number of rows of X. It defaults to the inputs of a single network, and is required with a dict.
    frozen : list of str or bool, default ()
        The names of the parts that do not learn, or True for all. They take no memory in an optimizer, and always run
        as in `predict`: without dropout, and on batch norm's running statistics.
    backend : {"numpy", "cupy", "torch", "auto"} or Array API namespace, optional
        As in `Network`. It defaults to that of the parts, and is required if they are on different back ends or
        devices.
    device : int, str or device, optional
        As in `Network`. Unless `backend` is given, it defaults to that of the parts.
    dtype : {"float32", "float64"} or dtype, optional
        The type in which all parts compute. The default is float64 if a part is float64, or was standardized on
        float64 data that lies over 100 standard deviations from 0. float32 is refused where it cannot resolve a
        thousandth of a deviation.
    precision : {"full", "tf32", "bf16"}, optional
        As in `Network`. It defaults to that of the parts if they agree and the other options allow it, and otherwise
        to `"full"`.
    compile : "auto" or bool, optional
        As in `Network`. It defaults to that of the parts if they agree, and otherwise to `"auto"`.
    seed : int or None, optional
        The default seed of the result's trainers. It defaults to the first seed among the parts, or to None if an
        untrained part has no seed.

    Returns
    -------
    Network
        It predicts, trains, has a Jacobian, is exported and can be composed like any other. Training it leaves the
        networks that you passed unchanged, and its `parts` gives copies of the trained ones. To open its file, pass
        the function to `load`.

    Notes
    -----
    **Losses** are computed in your units, whatever the scaling of the parts. The losses that work on logits take the
    function's result for logits, so they refuse parts that end in `"softmax"` or `"sigmoid"`. The losses for counts
    and amounts also refuse parts that end in `"exp"`. In place of the loss `"gaussian"`, write an `Objective`.

    **Weights** are named by part: `"0.u.1.W"` is the weight `"1.W"` of the part `"u"`.

    **Column names** are those of a single network. If you give `inputs`, they are the names on which all the parts
    that get the whole of X agree.

    **Categories** are checked by an `Embedding` in those rows of X that reach it unchanged.

    **Under MPI**, a composed network cannot train a `BatchNorm`.

    Examples
    --------
    A solution that is 0 at both ends, whatever its weights:

    >>> u = xpnn.compose(lambda xp, net, x: x * (1 - x) * net(x), xpnn.MLP([1, 16, 1], "tanh", seed=0))
    >>> abs(u.predict([[0.0], [1.0]]))
    array([[0.],
           [0.]], dtype=float32)

    A correction to a network that stays as it is:

    >>> def corrected(xp, nets, X):
    ...     return nets["coarse"](X) + 0.1 * nets["fine"](X)
    >>> parts = {"coarse": xpnn.MLP([2, 1]), "fine": xpnn.MLP([2, 1])}
    >>> net = xpnn.compose(corrected, parts, inputs=2, frozen=["coarse"])
    >>> list(net.weights())
    ['0.coarse.0.W', '0.coarse.0.b', '0.fine.0.W', '0.fine.0.b']
    """
    is_lone = not isinstance(parts, Mapping)
    nets = _checked_parts(parts if isinstance(parts, Mapping) else {LONE_PART: parts})
    if inputs is None and not is_lone:
        raise TypeError("With a dict of networks, compose needs the number of inputs, as in inputs=2.")
    width = nets[LONE_PART].widths[0] if inputs is None else inputs
    frozen = _checked_frozen(frozen, nets)
    layer = Composition(function, tuple((n, _part(net, n in frozen)) for n, net in nets.items()), width, is_lone)

    weights: Arrays = {}
    for name, net in nets.items():
        weights |= prefixed(name, net.variables.to_numpy())
    given = given_options(backend=backend, device=device, dtype=dtype, precision=precision, compile=compile, seed=seed)
    options = _with_defaults(given, list(nets.values()))
    routes = _routes(layer, weights)
    composed = Network._with_weights([replace(layer, routes=routes)], prefixed(0, weights), **options)

    whole = [name for name, rows in routes if rows == tuple(range(width))]
    composed.columns = _shared_columns({name: nets[name] for name in ([LONE_PART] if inputs is None else whole)})
    composed._origin = _origin(nets)
    return composed


def _checked_parts(nets: Mapping[str, Any]) -> dict[str, Network]:
    if not nets:
        raise ValueError("parts is empty, but at least one network is needed.")
    for net in nets.values():
        if not isinstance(net, Network):
            remedy = " Pass its network_." if hasattr(type(net), "network_") else ""
            raise TypeError(f"parts must be a Network or a dict of them, but it has a {type(net).__name__}.{remedy}")
    return dict(nets)


def _checked_frozen(frozen: Iterable[str] | bool, nets: Mapping[str, Network]) -> list[str]:
    if isinstance(frozen, bool):
        return list(nets) if frozen else []
    names = [frozen] if isinstance(frozen, str) or not isinstance(frozen, Iterable) else list(frozen)
    for name in names:
        checks.choice("A name in frozen", name, nets)
    return names


def _part(net: Network, is_frozen: bool) -> NetworkPart:
    inputs, targets = stored_units(net.scaling.inputs), stored_units(net.scaling.targets)
    return NetworkPart(net.layers, inputs, targets, net.columns.items(), is_frozen)


def _with_defaults(options: dict[str, Any], nets: list[Network]) -> dict[str, Any]:
    """The options that were given, and for the others what the parts have."""
    first = nets[0].options
    if "backend" not in options:
        if any(net.options.backend != first.backend for net in nets):
            places = sorted({f"{net.backend} {net.options.backend.device or ''}".strip() for net in nets})
            raise ValueError(f"The parts are on {' and on '.join(places)}. Say where to compose them, with backend=.")
        options = {"backend": _as_option(first.backend), "device": first.backend.device} | options
    backend = choose_backend(options["backend"], options.get("device"))
    dtype = backend.finest("float64" if any(map(_needs_float64, nets)) else "float32")
    options = {"dtype": dtype, "compile": _agreed([net.options.compile for net in nets], "auto")} | options
    precision = _agreed([net.options.on(backend).precision for net in nets], "full")
    allows_precision = options["dtype"] == "float32" and options["compile"] is not False
    # A seed promises the same start in every run, which one part that was drawn without any would break.
    seeds = [net.seed for net in nets if net.seed is not None or not net._origin.trained]
    seed = None if None in seeds else next(iter(seeds), None)
    return {"precision": precision if allows_precision else "full", "seed": seed} | options


def _as_option(backend: Backend) -> str | Namespace:
    return backend.name if backend.name in ("numpy", "cupy", "torch") else sys.modules[backend.name]


def _agreed(values: list[Any], default: Any) -> Any:
    return values[0] if len(set(values)) == 1 else default


def _needs_float64(net: Network) -> bool:
    """The function works in the user's units, where float32 would round a signal on a large offset."""
    sides = [units for units in vars(net.scaling).values() if units is not None and units.center.dtype == np.float64]
    return net.dtype == "float64" or any(np.any(abs(each.center) > FARTHEST_CENTER * each.spread) for each in sides)


def _routes(layer: Composition, weights: Arrays) -> tuple[Route, ...]:
    """Trace the function, to see which inputs it hands to which part."""
    routes: list[Route] = []

    def function(xp: Namespace, state: Groups, batch: Arrays) -> tuple[Groups, Arrays]:
        Y, calls = layer.forward(xp, state["weights"], batch["X"], Context())
        routes.extend((name, tuple(_rows_of_data(inputs.laid()))) for name, inputs in calls)
        return {}, {"output": Y}

    exact = {name: W.astype(np.float64) for name, W in weights.items()}
    trace(function, {"weights": exact}, {"X": np.empty((1, layer.inputs))})
    return tuple(dict.fromkeys(routes))


def _rows_of_data(node: Node) -> list[int | None]:
    """For each row of a node, the row of the data that it is a copy of, if any."""
    if node.op == "data":
        return list(range(node.rows))
    if node.is_mark:
        return _rows_of_data(node.args[0])
    if node.op == "slice":
        return _rows_of_data(node.args[0])[node.start : node.start + node.rows]
    if node.op == "concat":
        return [row for piece in node.args for row in _rows_of_data(piece)]
    if node.op == "take_rows" and node.args[1].op == "constant":
        rows = _rows_of_data(node.args[0])
        return [rows[index] for index in values_of(node.args[1])[:, 0]]
    return [None] * node.rows


def _shared_columns(nets: Mapping[str, Network]) -> dict[str, Names]:
    """The names of X's columns, if the parts that get all of X agree on them."""
    named = {net.columns["X"]: name for name, net in nets.items() if "X" in net.columns}
    if len(named) > len(set(map(frozenset, named))):
        orders = " and ".join(f"{name} takes {list(columns)}" for columns, name in named.items())
        raise ValueError(f"The parts get the same X, but {orders}. In the function, reorder the rows for one of them.")
    return {"X": next(iter(named))} if len(named) == 1 else {}


def _origin(nets: Mapping[str, Network]) -> Origin:
    """Only the weights of a part that is as it was drawn, and without a seed, are not the same in every run."""
    given: set[str] = set()
    for name, net in nets.items():
        is_drawn = net.seed is None and not net._origin.trained
        given.update(f"0.{name}.{weight}" for weight in (net._origin.given if is_drawn else net.variables))
    return Origin(all(net._origin.trained for net in nets.values()), frozenset(given))

"""Layers that hold other layers: their base, and layers in a row, through which the gradient runs back."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.derivatives import custom_vjp, is_inside_vjp
from xpnn.compiler.purity import pure
from xpnn.compiler.smoothness import watch_kinks
from xpnn.nn import derived
from xpnn.nn.activations import ActivationFunction, Identity, Sine
from xpnn.nn.context import Context
from xpnn.nn.derived import exact_backward
from xpnn.nn.layers import Activation, Dense, Layer, Shapes

T = TypeVar("T")


def prefixed(prefix: object, arrays: Mapping[str, T]) -> dict[str, T]:
    """{"W": W} as {"0.W": W}."""
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def grouped(arrays: Arrays) -> dict[str, Arrays]:
    """{"0.W": W, "0.b": b} as {"0": {"W": W, "b": b}}."""
    groups: dict[str, Arrays] = {}
    for full_name, array in arrays.items():
        prefix, _, name = full_name.partition(".")
        groups.setdefault(prefix, {})[name] = array
    return groups


class Container(Layer):
    """The base of a layer that holds other layers.

    Each attribute that is a layer becomes a sublayer. Its weights and statistics become the container's, named by path:
    "W" of "body" is "body.W". A subclass needs only `forward`, which calls the sublayers through `bind`.

    Notes
    -----
    To hold a list of layers, wrap it in a `Sequential`, or override `sublayers`. To add weights of the container's own,
    return `super().initialize(rng) | {"g": ...}` from `initialize`.

    A sublayer that is applied twice uses the same weights both times, and draws new random numbers. A written
    `backward` must add up the gradients of the two calls.

    A container that holds an `Embedding` must define `index_columns` and `check_inputs`, as `Parallel` does.

    Examples
    --------
    >>> class Twice(xpnn.Container):
    ...     def __init__(self, body):
    ...         self.body = body
    ...
    ...     def input_width(self):
    ...         return self.body.input_width()
    ...
    ...     def forward(self, xp, params, X, context):
    ...         body = self.bind(xp, params, context)["body"]
    ...         return body(body(X))
    >>> net = xpnn.Network([Twice(xpnn.Dense(1, 1))])
    >>> net.set_weights({"0.body.W": [[3.0]]})
    >>> net.predict([[1.0]])
    array([[9.]], dtype=float32)
    """

    def sublayers(self) -> dict[str, Layer]:
        """The layers that it holds. By default they are the attributes that are layers.

        Returns
        -------
        dict of str to Layer
            The layers, by names that have no dots.
        """
        names = (*getattr(self, "__slots__", ()), *vars(self))
        attributes = {name: getattr(self, name) for name in names}
        return {name: value for name, value in attributes.items() if isinstance(value, Layer)}

    def bind(self, xp: Namespace, params: Arrays, context: Context) -> dict[str, "Bound"]:
        """The sublayers, each with its own weights and context, ready to be called.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        params : dict of str to array
            The container's weights, as `forward` or `backward` was given them.
        context : Context
            The container's context.

        Returns
        -------
        dict of str to callable
            The sublayers by name, so that `inner[name](X)` gives one's output. For a written backward pass,
            `inner[name].forward(X)` gives `(Y, saved)`, and `inner[name].backward(saved, dY)` gives `(dX, grads)`,
            with the gradients under the container's names for them.
        """
        own = grouped(params)
        return {name: Bound(layer, name, xp, own.get(name, {}), context) for name, layer in self.sublayers().items()}

    def initialize(self, rng: np.random.Generator) -> Arrays:
        params: Arrays = {}
        sine = None
        for name, layer in self.sublayers().items():
            if not isinstance(name, str) or not name or "." in name:
                raise ValueError(f"{type(self).__name__} calls a sublayer {name!r}, but a name is text without dots.")
            params |= prefixed(name, layer.initialize(rng))
            # SIREN's start depends on whether a sine came before, which a layer cannot know by itself.
            inner = dict(walk(layer, name))
            for path, each in inner.items():
                if sine and isinstance(each, Dense):
                    params |= prefixed(path, each._initialize_after(sine, rng))
            if self._is_in_series():
                activations = (each.activation for each in inner.values() if isinstance(each, Dense | Activation))
                sine = next((each for each in activations if isinstance(each, Sine)), sine)
        return params

    def _is_in_series(self) -> bool:
        return True

    def shapes(self) -> Shapes:
        layers = self.sublayers().items()
        return {path: shape for name, layer in layers for path, shape in prefixed(name, layer.shapes()).items()}

    def statistics(self) -> tuple[str, ...]:
        return tuple(f"{name}.{each}" for name, layer in self.sublayers().items() for each in layer.statistics())

    def needs_graph(self) -> bool:
        return any(layer.needs_graph() for layer in self.sublayers().values())

    def index_columns(self) -> tuple[int, ...]:
        # Were this left unsaid, `standardize` would scale the indices and nothing would check them.
        if readers := [name for name, layer in self.sublayers().items() if layer.index_columns()]:
            raise TypeError(
                f"The sublayer {readers[0]} of {type(self).__name__} reads indices. Define index_columns() and "
                "check_inputs(name, X) to say which inputs reach it, or put it in a Parallel or a Sequential."
            )
        return ()


class _LaterCall(NamedTuple):
    """What is kept of a sublayer's second call, or a later one, whose `backward` must draw that call's numbers."""

    call: int
    saved: Any


class Bound:
    """A sublayer together with its weights, for one pass. Each call draws its own random numbers."""

    __slots__ = ("layer", "name", "outer", "params", "xp")

    def __init__(self, layer: Layer, name: str, xp: Namespace, params: Arrays, outer: Context) -> None:
        self.layer, self.name, self.xp, self.params, self.outer = layer, name, xp, params, outer

    def __call__(self, X: Array) -> Array:
        """The layer's output."""
        return self.forward(X)[0]

    def forward(self, X: Array) -> tuple[Array, Any]:
        """The layer's output, and what its `backward` will need."""
        call = self.outer._count_call(self.name)
        context = self.outer.inside(self.name, call=call)
        width = self.layer.input_width()
        if width not in (None, X.shape[0]):
            raise ValueError(f"Layer {context.prefix[:-1]} takes {width} inputs, but {X.shape[0]} reach it.")
        try:
            Y, saved = derived.output_and_saved(self.layer.forward(self.xp, self.params, X, context))
        except (TypeError, ValueError) as error:
            self._name_in(error, "Its arrays have a column per example.")
            raise
        if Y.ndim != 2:
            raise ValueError(f"Layer {context.prefix[:-1]} gives {Y.ndim} axes, but it must give a matrix.")
        if is_inside_vjp(self.xp) and not isinstance(self.layer, Container):  # whose own kinks are the user's formula
            watch_kinks(self.xp, f"layer {context.prefix[:-1]} ({type(self.layer).__name__})", X, Y)
        if not derived.is_written(self.layer, Layer, "backward"):
            saved = derived.Pass(X, saved)
        elif is_inside_vjp(self.xp):  # what holds this layer is being differentiated, and must use the written backward
            Y = custom_vjp(self.xp, Y, (X, self.params), functools.partial(self._pullback, call, saved))
        return Y, _LaterCall(call, saved) if call else saved

    def _pullback(self, call: int, saved: Any, dY: Array) -> tuple[Array, Arrays]:
        dX, grads = self.layer.backward(self.xp, self.params, saved, dY, self.outer.inside(self.name, call=call))
        if missing := self.params.keys() - grads.keys() - set(self.layer.statistics()):
            name = f"{self.outer.prefix}{self.name}.{min(missing)}"
            raise ValueError(f"backward gives no gradient for {name}. Add one, or list it in statistics().")
        return dX, dict.fromkeys(self.params) | grads

    def backward(self, saved: Any, dY: Array, needs_dX: bool = True) -> tuple[Array, Arrays]:
        """The layer's dX, and its gradients under the names that its container knows them by."""
        call, saved = saved if isinstance(saved, _LaterCall) else (0, saved)
        context = self.outer.inside(self.name, needs_dX, call)
        try:
            dX, grads = self.layer.backward(self.xp, self.params, saved, dY, context)
        except (TypeError, ValueError) as error:
            self._name_in(error, "With a written backward, forward returns (Y, saved), and backward (dX, grads).")
            raise
        return dX, prefixed(self.name, grads)

    def _name_in(self, error: Exception, rule: str) -> None:
        """An array library's message does not say which of a user's layers it is about."""
        kind = type(self.layer)
        if not (kind.__module__.startswith("xpnn.") or hasattr(error, "__notes__")):
            error.add_note(f"This happened in layer {self.outer.prefix}{self.name} ({kind.__name__}). {rule}")

    def learns(self) -> bool:
        """Whether any of its weights has a gradient."""
        return bool(self.params.keys() - self.layer.statistics())


def walk(layer: Layer, path: str) -> Iterator[tuple[str, Layer]]:
    """A layer and all that it holds at any depth, each with its path."""
    yield path, layer
    if isinstance(layer, Container):
        for name, sublayer in layer.sublayers().items():
            yield from walk(sublayer, f"{path}.{name}")


def first_input_width(layers: Iterable[Layer]) -> int | None:
    """The input width of the first of these layers that tells one."""
    widths = (layer.input_width() for layer in layers)
    return next((width for width in widths if width is not None), None)


def has_own_backward(model: Layer) -> bool:
    """Whether a user has written a backward pass in it. Unlike ours, that need not be the derivative of `forward`."""
    layers = [layer for _, layer in walk(model, "")]
    activations = [layer.activation for layer in layers if isinstance(layer, Dense | Activation)]
    if any(derived.may_differ_from_derived(layer, Layer, "backward") for layer in layers):
        return True
    return any(derived.may_differ_from_derived(f, ActivationFunction, "backward", "derivative") for f in activations)


@pure
@exact_backward
@dataclass(frozen=True, init=False)
class Sequential(Container):
    """Several layers as one, each feeding the next. A weight's name starts with the index of its layer.

    Parameters
    ----------
    layers : iterable of Layer
        The layers, from first to last.

    Examples
    --------
    >>> block = xpnn.Sequential([xpnn.Dense(4, 4), xpnn.LayerNorm(4)])
    >>> list(xpnn.Network([xpnn.Dense(2, 4), block]).weights())
    ['0.W', '0.b', '1.0.W', '1.0.b', '1.1.gamma', '1.1.beta']
    """

    layers: tuple[Layer, ...]

    def __init__(self, layers: Iterable[Layer]) -> None:
        layers = (layers,) if isinstance(layers, Layer) else tuple(layers)
        if not layers:
            raise ValueError("layers is empty, but at least one is needed.")
        for index, layer in enumerate(layers):
            if not isinstance(layer, Layer):
                is_activation = isinstance(layer, ActivationFunction | str)
                remedy = "Wrap it in xpnn.Activation." if is_activation else "To pass widths, use xpnn.MLP."
                raise TypeError(f"Layer {index} is {layer!r}, which is not a Layer. {remedy}")
            if layer.index_columns() and index:
                raise ValueError(
                    f"Layer {index} ({type(layer).__name__}) reads indices, which only the first layer may do. "
                    "One Embedding takes any number of columns, and each branch of a first Parallel may have its own."
                )
        checks.set_frozen(self, layers=layers)

    def input_width(self) -> int | None:
        return first_input_width(self.layers)

    def sublayers(self) -> dict[str, Layer]:
        return {str(index): layer for index, layer in enumerate(self.layers)}

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        """The last output, and for each layer the pair of its output and what it saved."""
        passes = []
        for layer in self.bind(xp, params, context).values():
            X, saved = layer.forward(X)
            passes.append((X, saved))
        return X, passes

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        layers = list(self.bind(xp, params, context).values())
        # Unless the caller wants dX, the gradient need go no further back than the first layer that learns.
        first = next((index for index, layer in enumerate(layers) if context.needs_dX or layer.learns()), len(layers))
        grads: Arrays = {}
        for index in reversed(range(first, len(layers))):
            dY, layer_grads = layers[index].backward(saved[index][1], dY, needs_dX=context.needs_dX or index > first)
            grads = layer_grads | grads
        return dY if context.needs_dX else None, grads

    def split_activation(self) -> tuple["Sequential", ActivationFunction]:
        last, activation = self.layers[-1].split_activation()
        return Sequential((*self.layers[:-1], last)), activation

    def index_columns(self) -> tuple[int, ...]:
        return self.layers[0].index_columns()

    def check_inputs(self, name: str, X: Array) -> None:
        self.layers[0].check_inputs(name, X)


@pure
@exact_backward
@dataclass(frozen=True, init=False)
class Residual(Sequential):
    """Y = X + F(X), where F is `layers` in a row. The gradient too goes both through them and around them.

    Parameters
    ----------
    layers : iterable of Layer
        The layers of F, which must give as many outputs as it has inputs.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.Residual([xpnn.Dense(2, 8, "relu"), xpnn.Dense(8, 2, init="zeros")])])
    >>> net.predict([[1.0, 2.0]])  # F starts at 0 here, so the block starts as the identity
    array([[1., 2.]], dtype=float32)
    """

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        F, saved = super().forward(xp, params, X, context)
        if F.shape[0] != X.shape[0]:
            raise ValueError(
                f"The layers inside Residual layer {context.prefix[:-1]} turn {X.shape[0]} inputs into {F.shape[0]} "
                "outputs, but the two are added, so they must be as many."
            )
        return X + F, saved

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        dX, grads = super().backward(xp, params, saved, dY, context)
        return dY + dX if context.needs_dX else None, grads

    def split_activation(self) -> tuple[Sequential, ActivationFunction]:
        return self, Identity()

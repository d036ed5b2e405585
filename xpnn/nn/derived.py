"""The backward pass of a piece that has written none: reverse mode on the graph of its `forward`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler import CompileError, DefinitionError
from xpnn.compiler.builder import REFUSAL
from xpnn.compiler.derivatives import custom_vjp, jvp, stop_gradient, vjp
from xpnn.compiler.interpreted import EagerCall, Interpreted, on_tracers
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.purity import pure
from xpnn.compiler.smoothness import check_smoothness
from xpnn.nn.context import Context

Piece = TypeVar("Piece", bound=type)

_EXACT: set[Callable[..., Any]] = set()
"""The methods that `exact_backward` has vouched for. An attribute on them would be copied by `functools.wraps`."""


class Pass(NamedTuple):
    """What is kept of a forward pass whose backward is derived."""

    X: Array
    saved: Any


def output_and_saved(result: Any) -> tuple[Array, Any]:
    """A layer's `forward` returns both, or the output alone."""
    Y, saved = result if isinstance(result, tuple | list) else (result, None)
    return Y, saved


def gradient(xp: Namespace, piece: Any, A: Array, cotangent: Any, *others: Array) -> Array:
    """For A, of Σ cotangent · `piece.forward(xp, A, *others)`."""
    return _derive(xp, _gradient, piece, A, cotangent, others)


@pure
def _gradient(xp: Namespace, piece: Any, A: Array, cotangent: Any, others: tuple[Array, ...]) -> Array:
    return vjp(xp, piece.forward, A, cotangent, *others)[1]


def slope(xp: Namespace, piece: Any, Z: Array) -> Array:
    """The derivative of an elementwise `piece.forward(xp, Z)`."""
    return _derive(xp, _slope, piece, Z)


@pure
def _slope(xp: Namespace, piece: Any, Z: Array) -> Array:
    return jvp(xp, piece.forward, Z, 1)[1]


def layer_gradients(xp: Namespace, layer: Any, params: Arrays, X: Array, dY: Array, context: Context) -> Any:
    """DX and the weights' gradients. `forward` is run again, with the same random numbers, and compiling shares it."""
    if not isinstance(xp, TracingNamespace) and layer.needs_graph():
        return _gradients_by_graph(xp, layer, params, X, dY, context)
    settings: dict[str, Any] = {name: getattr(context, name) for name in ("training", "key", "needs_dX", "prefix")}
    if type(context) is not Context:  # its batch may be spread over processes, which a graph cannot reach by itself
        settings["mean"] = EagerCall(lambda A: xp.astype(context.batch_mean(xp, A), A.dtype))
        settings["size"] = EagerCall(lambda A: xp.zeros((1, 1), dtype=A.dtype, device=A.device) + context.batch_size(A))
    return _derive(xp, _layer_gradients, layer, params, X, dY, settings)


@pure
def _layer_gradients(xp: Namespace, layer: Any, params: Arrays, X: Array, dY: Array, settings: Any) -> Any:
    context = (_SharedContext if "mean" in settings else Context)(**settings)
    statistics = layer.statistics()
    learned = {name: W for name, W in params.items() if name not in statistics}

    def forward(xp: Namespace, primals: tuple[Arrays, list[Array]]) -> Array:
        weights, inputs = primals
        Y, _ = output_and_saved(layer.forward(xp, params | weights, inputs[0] if inputs else X, context))
        if not context.needs_dX:  # so this is training, and no Jacobian
            check_smoothness(xp, Y)
        return Y

    _, (grads, dXs) = vjp(xp, forward, (learned, [X] if context.needs_dX else []), dY)
    return dXs[0] if dXs else None, grads


def forward_by_graph(xp: Namespace, layer: Any, params: Arrays, X: Array, context: Context) -> Array:
    """The output of a layer that `needs_graph`, on real arrays. Each call traces it, so the engines do not use this."""

    def forward(xp: Namespace, params: Arrays, batch: Arrays, context: Context) -> tuple[Arrays, Arrays]:
        Y, _ = output_and_saved(layer.forward(xp, params, batch["X"], context))
        return {name.removeprefix(context.prefix): value for name, value in context.statistics.items()}, {"Y": Y}

    statistics, outputs = _by_graph(xp, forward, params, {"X": X}, context)
    for name, value in statistics.items():
        context.update(name, value)
    return outputs["Y"]


def _gradients_by_graph(xp: Namespace, layer: Any, params: Arrays, X: Array, dY: Array, context: Context) -> Any:
    def backward(xp: Namespace, params: Arrays, batch: Arrays, context: Context) -> tuple[Arrays, Arrays]:
        dX, grads = layer_gradients(xp, layer, params, batch["X"], batch["dY"], context)
        return grads, {} if dX is None else {"dX": dX}

    grads, outputs = _by_graph(xp, backward, params, {"X": X, "dY": dY}, context)
    return outputs.get("dX"), grads


def _by_graph(xp: Namespace, function: Callable[..., Any], params: Arrays, batch: Arrays, context: Context) -> Any:
    """`function(xp, params, batch, context)`, which gives arrays that are shaped like weights, and ones by example."""

    @pure  # so that it is traced only once
    def step(xp: Namespace, state: Any, batch: Arrays) -> Any:
        inner = replace(context, key=state["random"].get("key"), statistics={})
        like_weights, outputs = function(xp, state["weights"], batch, inner)
        return {"weights": like_weights}, outputs

    state = {"weights": params, "random": {} if context.key is None else {"key": context.key}}
    updates, outputs = Interpreted(step)(xp, state, batch)
    return updates.get("weights", {}), outputs


@dataclass(frozen=True)
class _SharedContext(Context):
    """Asks another context for what covers the whole batch."""

    mean: Any = None
    size: Any = None

    def batch_mean(self, xp: Namespace, X: Array) -> Array:
        def pullback(dmean: Array) -> Array:  # each example has a share in the mean that every process has used
            return self.mean(stop_gradient(xp.broadcast_to(dmean / X.shape[1], X.shape)))

        return custom_vjp(xp, self.mean(stop_gradient(X)), X, pullback)

    def batch_size(self, X: Array) -> Array:
        return self.size(X.__array_namespace__().zeros((1, X.shape[1]), dtype=X.dtype))


def _derive(xp: Namespace, function: Callable[..., Any], piece: Any, *args: Any) -> Any:
    try:
        return on_tracers(xp, function, piece, *args)
    except CompileError as error:
        if not str(error).startswith(REFUSAL):  # an inner piece has been named
            raise
        raise CompileError(
            f"{type(piece).__name__} has no backward, and none can be derived, because its forward cannot be traced: "
            f"{str(error).removeprefix(REFUSAL)} Change that, or write a backward."
        ) from error


def is_written(piece: Any, base: type, name: str) -> bool:
    """Whether a method of the piece is another than its base's, which derives it."""
    return getattr(getattr(piece, name), "__func__", None) is not getattr(base, name)


def exact_backward(cls: Piece) -> Piece:
    """Vouch that the backward pass written in a class is the derivative of its `forward`, so either may be used."""
    _EXACT.update(getattr(cls, name) for name in ("forward", "backward", "derivative") if hasattr(cls, name))
    return cls


def may_differ_from_derived(piece: Any, base: type, *names: str) -> bool:
    """Whether one of these methods is written, and nobody has vouched that it is the derivative of this `forward`."""
    written = [name for name in names if is_written(piece, base, name)]
    functions = (getattr(getattr(piece, name), "__func__", None) for name in ("forward", *written))
    return bool(written) and not _EXACT.issuperset(functions)


def refuse_if_inherited(cls: type, base: type, name: str) -> None:
    """Make the method `name` raise if it was written for another `forward` than the class has. It can still predict."""
    inherited = getattr(cls, name)
    owner = next(each for each in cls.__mro__ if name in vars(each))
    forwards = [getattr(each, "forward", base.forward) for each in (base, cls, owner)]  # type: ignore[attr-defined]
    if inherited is getattr(base, name) or forwards[-1] in forwards[:-1]:
        return
    author = getattr(inherited, "author", owner)

    @functools.wraps(inherited)
    def refusal(self: Any, *args: Any, **options: Any) -> Any:
        if getattr(type(self), name) is not refusal:  # a subclass has written its own, and asks for this by super()
            return inherited(self, *args, **options)
        raise DefinitionError(
            f"{cls.__name__} overrides forward, but inherits the {name} that was written for {author.__name__}'s. In "
            f"the class, write `{name} = xpnn.{base.__name__}.{name}` to have it derived from the new forward, or "
            f"`{name} = {author.__name__}.{name}` to keep it."
        )

    refusal.author = author  # type: ignore[attr-defined]
    setattr(cls, name, refusal)

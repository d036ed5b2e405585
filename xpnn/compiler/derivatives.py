"""Derivatives as the math asks for them: of arrays and of functions."""

import operator
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from xpnn.backend import Array, Namespace
from xpnn.compiler.autodiff import Differentiation, Pullback, mixes_examples
from xpnn.compiler.factoring import factored
from xpnn.compiler.graph import BATCH, Node
from xpnn.compiler.interpreted import on_tracers
from xpnn.compiler.kinks import OneSided, choose_sides_of_signs
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.purity import pure
from xpnn.compiler.ranges import Ranges
from xpnn.compiler.tracer import Tracer
from xpnn.compiler.trees import flatten, leaves_for, unflatten


def derivative(u: Array, X: Array, index: int) -> Array:
    """Differentiate every row of `u` with respect to one input, example by example.

    It works inside the function of an `Objective` or of `compose`. Elsewhere, use `Network.jacobian`. See
    :doc:`/equations`.

    Parameters
    ----------
    u : array of shape (rows, examples)
        Anything that was computed from `X`, including another derivative, to any order.
    X : array of shape (inputs, examples)
        The function's X, or any other array that `u` was computed from. One row may be given as a vector.
    index : int
        The row of `X` that is the input.

    Returns
    -------
    array
        The derivative, in the shape of `u`.

    Raises
    ------
    ValueError
        If `u` was not computed from `X`, or if it mixes the examples, as `BatchNorm` does while it trains. Use
        `LayerNorm` instead. Also if it is called on plain arrays.

    Notes
    -----
    **Partial derivatives.** Each array that you compute or copy is an input of its own, even if another equals it. A
    slice of rows is a view: `X[0:1]`, `X[0]` and the `x` of `x, t = X` all stand for the first input, wherever `u`
    uses that input.

    - With `a, b = 0 * x, 0 * x`, `derivative(a + 2 * b, a, 0)` is 1.
    - With `a = xp.asarray(x, copy=True)`, `derivative(a * x**2, a, 0)` is x². But `derivative(a * x**2, x, 0)` is 3x²,
      since `a` was computed from `x`.
    - With `x = X[0:1]`, `derivative(x * net(X), x, 0)` is the same as `derivative(x * net(X), X, 0)`.
    - `derivative(net(2 * x), 2 * x, 0)` raises a `ValueError`. Give `2 * x` a name, and use that in both places.

    **Dropped values.** A NaN or an infinity that `xp.where` or a slice drops reaches no derivative and no gradient,
    whatever lies between the two. So `xp.where(x > 0, net(xp.log(x)) / x, 0)` can be trained on points with x ≤ 0.
    Multiplying by 0 drops nothing. A NaN that is used makes `fit` raise `DivergenceError`.

    **Kinks.** A point may lie exactly on a kink of `abs`, `maximum`, `minimum`, `clip`, `max`, `min`, a norm or
    `sign(x) * y`, or on the origin of `atan2`. If `u` as a whole is smooth there, each of its derivatives is the true
    one or NaN. If `u` has a kink itself, they are those of one side, or NaN. For a NaN, move the point or write the
    formula without the kink. At 0, with `r` for the Euclidean norm or `std`:

    - `abs(x) ** 2`, `maximum(x, 0) + log1p(exp(-abs(x)))`, `sign(x) * tanh(abs(x))` and `exp(-(r / 2) ** 2)` have
      their true derivatives of every order.
    - `cos(r)` and `abs(x * x)` have their true first derivative, and NaN for the second.
    - `atan2(y, x)`, `sign(x)` and norms of orders other than 1, 2 and ∞ have NaN for the first derivative.

    Finding the sides costs a further pass through what comes before a kink. The built-in activations are not covered
    by these rules and cost nothing: each takes its own left piece at 0. The gradient for the weights takes the same
    sides as `derivative`. At a kink that the inputs do not cross, it takes the usual slopes, which :doc:`/extending`
    describes.

    **Branches.** `where`, comparisons, rounding and `%` choose a formula by value, and the derivative is that of the
    chosen formula. So `xp.where(x == 0, 1, xp.sin(x) / x)` has the second derivative 0 at 0. With `1 - x**2 / 6` in
    place of the 1, it has the true one.

    **Activations.** Training is refused on a derivative that misses a jump in a layer, such as the second derivative
    of `"relu"` or the third of `"elu"`. Use a smooth activation, such as `"tanh"`, `"silu"` or `"sine"`.

    Examples
    --------
    A network that computes u = tanh(2 x + 3 t), and its derivatives u_x, u_t and u_xxx at the origin:

    >>> net = xpnn.MLP([2, 1], output_activation="tanh", dtype="float64")
    >>> net.set_weights({"0.W": [[2, 3]]})
    >>> def slopes(xp, net, X):
    ...     u = net(X)
    ...     u_x, u_t = xpnn.derivative(u, X, 0), xpnn.derivative(u, X, 1)
    ...     u_xxx = xpnn.derivative(xpnn.derivative(u_x, X, 0), X, 0)
    ...     return xp.concat([u_x, u_t, u_xxx])
    >>> xpnn.compose(slopes, net).predict([[0, 0]]).round(6)
    array([[  2.,   3., -16.]])
    """
    for name, array in (("u", u), ("X", X)):
        if not isinstance(array, Tracer):
            raise ValueError(  # tracing would take a TypeError for math that it cannot compile
                f"derivative needs arrays that are being traced, but {name} is a plain {type(array).__name__}. Call it "
                "inside the function of an Objective, on what that computes from X. Elsewhere, use net.jacobian."
            )
        if array.node.columns != BATCH or array.dtype.kind != "f" or array.node.op == "sparse":
            raise ValueError(
                f"derivative needs dense arrays of floats with a column per example, but {name} is {array!r}. Take "
                "it before any sum or mean over the examples. For a fixed point, start from xp.zeros_like(X)."
            )
    xp, inputs = X.xp, X.node.rows
    u = xp.asarray(u)
    if isinstance(index, bool) or not isinstance(index, int | np.integer):
        raise ValueError(f"index must be the number of one input, but it is {index!r}.")
    if not -inputs <= index < inputs:
        raise IndexError(f"derivative got the index {index}, but the {inputs} inputs run from 0 to {inputs - 1}.")
    # Some rows of a matrix stand for those inputs, even where u was computed from the whole of it.
    variable, start = (X.node.args[0], X.node.start) if X.node.op == "slice" else (X.node, 0)
    differentiation = OneSided(xp, variable, [u.node])
    _check_path(differentiation, u.node, variable)
    seed = np.zeros((variable.rows, 1), variable.dtype)
    row = start + operator.index(index) % inputs
    seed[row] = 1
    if variable not in xp.variables:
        xp.variables.append(variable)
    with xp.builder.merging():
        (tangent,) = differentiation.forward([xp.builder.constant(seed)])
        result = _like(u, tangent)
    return Tracer(xp, xp.builder.mark("derivative", result.node, u.node, attr=(variable, row)), u.ndim, u.flipped)


def _check_path(differentiation: Differentiation, u: Node, X: Node) -> None:
    changing = {X, *differentiation.path}
    if any(mixes_examples(node, changing) for node in changing):
        raise ValueError(
            "derivative is taken example by example, but u mixes the examples: it depends on X through a sum or a mean "
            "over the batch, as after a BatchNorm. Use LayerNorm, or put that mean inside stop_gradient."
        )
    sources = {u, *(arg for node in differentiation.builder.between([X], [u]) for arg in node.args)}
    if X not in sources:
        raise ValueError(
            "derivative got a u that was not computed from its X. Pass the very array that u was made of: one that is "
            "computed again is another input, even if it is equal."
        )


def stop_gradient(A: Array) -> Array:
    """Treat an array as a constant, through which no derivative or gradient passes.

    Use it for a target or a weight that is computed from the network. It is PyTorch's `detach`. A line search needs
    the true gradient of its loss, so `BFGS` and `LBFGS` may end early on a loss that uses it.

    Parameters
    ----------
    A : array
        An array inside the function of an `Objective` or of `compose`, or inside a layer.

    Returns
    -------
    array
        The same values. An array that is not being traced is returned as it is.

    Examples
    --------
    With one factor held constant, the slope of x · x is x in place of 2 x:

    >>> def slopes(xp, net, x):
    ...     return xpnn.derivative(xp.concat([x * x, x * xpnn.stop_gradient(x)]), x, 0)
    >>> xpnn.compose(slopes, xpnn.MLP([1, 1])).predict([[3.0]])
    array([[6., 3.]], dtype=float32)
    """
    if not isinstance(A, Tracer) or A.dtype.kind != "f" or A.node.op == "sparse":
        return A
    return A.view(A.xp.builder.mark("stop_gradient", A.node), A.ndim, A.flipped)


def one_sided_maximum(xp: Namespace, a: Array, b: Array) -> Array:
    """`xp.maximum`, but a tie has the derivatives of b, so that pieces which join there have all of theirs right."""
    larger = xp.maximum(a, b)
    return xp._marked("one_sided_maximum", larger, a, b) if isinstance(xp, TracingNamespace) else larger


def with_harmless_ties(xp: Namespace, A: Array) -> Array:
    """A, a maximum or a minimum whose kink cancels or is lost in rounding, so that its side does not matter."""
    if isinstance(xp, TracingNamespace):
        xp.harmless_ties.add(A.node)
    return A


def vjp(
    xp: Namespace,
    function: Callable[..., Any],
    primals: Any,
    cotangents: Any,
    *others: Any,
    unused: Literal["zeros", "none"] = "zeros",
) -> tuple[Any, Any]:
    """Reverse mode: `function(xp, primals, *others)`, and the gradient of Σ cotangents · outputs for `primals`.

    Arrays may be nested in dictionaries, tuples and lists. A cotangent broadcasts to its output, and None leaves that
    out. `unused` is what a primal gets on which nothing depends. On an eager `xp`, see `on_tracers`.
    """
    return on_tracers(xp, _vjp, function, primals, cotangents, others, unused)  # type: ignore[no-any-return]


@pure
def _vjp(xp: TracingNamespace, function: Any, primals: Any, cotangents: Any, others: Any, unused: str) -> Any:
    arguments, structure = _arguments(xp, primals)
    xp.open_vjps += 1
    outputs = function(xp, unflatten(structure, arguments), *others)
    xp.open_vjps -= 1
    results, returned = flatten(outputs)
    inputs = [x.node for x in arguments]
    with xp.builder.merging():
        nodes = _merged(xp, inputs, [y.node for y in results if isinstance(y, Tracer)])
        new = iter(factored(xp.builder, inputs, nodes) if xp.variables else nodes)
        results = [Tracer(xp, next(new), y.ndim, y.flipped, y.weak) if isinstance(y, Tracer) else y for y in results]
        pairs = zip(results, leaves_for(returned, cotangents), strict=True)
        seeded = [(y, dy) for y, dy in pairs if dy is not None and isinstance(y, Tracer)]
        differentiation = _differentiation(xp, inputs, [y.node for y, _ in seeded])
        changes = zip(arguments, differentiation.reverse([_seed(y, dy) for y, dy in seeded]), strict=True)
    if xp.variables:
        outputs = unflatten(returned, results)
    return outputs, unflatten(
        structure, (None if dx is None and unused == "none" else _like(x, dx) for x, dx in changes)
    )


def jvp(xp: Namespace, function: Callable[..., Any], primals: Any, tangents: Any, *others: Any) -> tuple[Any, Any]:
    """Forward mode: `function(xp, primals, *others)`, and how fast that changes as `primals` move along `tangents`.

    The arguments are nested and broadcast as in `vjp`.
    """
    return on_tracers(xp, _jvp, function, primals, tangents, others)  # type: ignore[no-any-return]


@pure
def _jvp(xp: TracingNamespace, function: Any, primals: Any, tangents: Any, others: Any) -> Any:
    arguments, structure = _arguments(xp, primals)
    outputs = function(xp, unflatten(structure, arguments), *others)
    results, returned = flatten(outputs)
    results = [xp.asarray(y) for y in results]
    seeds = {
        x.node: _seed(x, dx) for x, dx in zip(arguments, leaves_for(structure, tangents), strict=True) if dx is not None
    }
    with xp.builder.merging():
        nodes = _merged(xp, [x.node for x in arguments], [y.node for y in results])
        changes = _differentiation(xp, list(seeds), nodes).forward(list(seeds.values()))
    return outputs, unflatten(returned, map(_like, results, changes))


def _merged(xp: TracingNamespace, inputs: list[Node], outputs: list[Node]) -> list[Node]:
    """The outputs of a function that has returned, so that nothing can be differentiated for its arrays any more."""
    replaced = xp.builder.merge(inputs) if inputs else {}
    xp.sides = {replaced.get(node, node): side for node, side in xp.sides.items()} | xp.sides
    return [replaced.get(node, node) for node in outputs]


def _differentiation(xp: TracingNamespace, inputs: list[Node], outputs: list[Node]) -> Differentiation:
    differentiation = Differentiation(xp, inputs, outputs, Ranges(inputs))
    choose_sides_of_signs(differentiation)
    return differentiation


def is_inside_vjp(xp: Namespace) -> bool:
    """Whether `vjp` is tracing its function with this namespace."""
    return isinstance(xp, TracingNamespace) and xp.open_vjps > 0


def custom_vjp(xp: Namespace, value: Array, inputs: Any, pullback: Callable[[Array], Any]) -> Array:
    """`value`, whose gradient for `inputs` a `vjp` takes from `pullback(cotangent)`. That is nested as they are.

    Forward mode differentiates `value` itself, and once it has, so does reverse mode.
    """
    if not is_inside_vjp(xp):
        return value
    y, (leaves, structure) = xp.asarray(value), flatten(inputs)
    varying = {n: x for n, x in enumerate(leaves) if isinstance(x, Tracer) and x.node.op != "sparse"}

    def function(cotangent: Node) -> list[Node | None]:
        changes = leaves_for(structure, pullback(Tracer(xp, cotangent, y.ndim, y.flipped)))
        return [None if changes[n] is None else _seed(x, changes[n]) for n, x in varying.items()]

    node = xp.builder.mark("custom_vjp", y.node, *(x.node for x in varying.values()), attr=Pullback(function))
    return Tracer(xp, node, y.ndim, y.flipped)


def _arguments(xp: TracingNamespace, primals: Any) -> tuple[list[Tracer], Any]:
    """Each primal as a node of its own, apart from any equal one that the function may reach in another way."""
    leaves, structure = flatten(primals)
    arrays = [xp.asarray(leaf) for leaf in leaves]
    if dtypes := [x.dtype for x in arrays if x.dtype.kind != "f"]:
        raise ValueError(f"Derivatives are taken for floats, but an array holds {dtypes[0]}.")
    nodes = (x.node if x.node.op == "sparse" else xp.builder.mark("argument", x.node, attr=object()) for x in arrays)
    return [x.view(node, x.ndim, x.flipped) for x, node in zip(arrays, nodes, strict=True)], structure


def _seed(x: Tracer, change: Any) -> Node:
    """A change of x as a node that broadcasts to x's."""
    node: Node = x.xp.astype(change, x.dtype, copy=False).laid(x.flipped)
    x.xp.builder.expand(node, x.node.shape)  # or else this raises
    return node


def _like(x: Tracer, change: Node | None) -> Tracer:
    builder = x.xp.builder
    return Tracer(x.xp, builder.expand(change or builder.number(0, x.node.dtype), x.node.shape), x.ndim, x.flipped)

"""Calls a pure function with recording arrays, which yields its graph."""

from collections.abc import Callable, Mapping
from typing import Any

from xpnn.backend import Array
from xpnn.checks import is_sparse
from xpnn.compiler import DefinitionError
from xpnn.compiler.builder import refuse
from xpnn.compiler.graph import BATCH, OUT_OF_RANGE, Graph, Node
from xpnn.compiler.namespace import TracingNamespace
from xpnn.compiler.side_effects import Attributes
from xpnn.compiler.tracer import Tracer


def trace(
    function: Callable[..., Any],
    state: Mapping[str, Mapping[str, Array]],
    data: Mapping[str, Array],
    *,
    flag_indices: bool = False,
) -> Graph:
    """The graph of `function(xp, state, batch) -> (updates, outputs)`.

    Only shapes and dtypes are read. `data` has a row per example, and the batch will have a column for each.
    With `flag_indices`, a function that computes indices gets the output `OUT_OF_RANGE`, for the caller to look at.
    """
    xp = TracingNamespace()
    node = xp.builder.node
    variables = {
        group: {name: node("state", (), tuple(a.shape), _dtype_name(a), (group, name)) for name, a in arrays.items()}
        for group, arrays in state.items()
    }
    batch = {
        name: Tracer(xp, node("sparse" if is_sparse(a) else "data", (), (a.shape[1], BATCH), _dtype_name(a), name))
        for name, a in data.items()
    }
    tracers = {group: {name: Tracer(xp, leaf) for name, leaf in leaves.items()} for group, leaves in variables.items()}
    changed, results = call(function, xp, tracers, batch)

    updates: dict[Node, Node] = {}
    for group, arrays in changed.items():
        for name, value in arrays.items():
            old = variables[group][name]
            new = xp.builder.expand(xp.astype(value, old.dtype).laid(), old.shape)
            if new is not old:
                updates[old] = new
    outputs = {name: xp.asarray(value).laid() for name, value in results.items()}
    for name, output in outputs.items():
        if output.columns != BATCH or output.op == "sparse":
            raise refuse(f"its output {name} is not a dense matrix with a column per example")
    if flag_indices and (flags := xp.builder.out_of_range()):
        outputs[OUT_OF_RANGE] = xp.builder.expand(flags, (1, BATCH))
    return xp.builder.finish(updates, outputs)


def _dtype_name(array: Array) -> str:
    """NumPy's name for the dtype. The standard gives dtypes no `name`."""
    return str(array.dtype).rpartition(".")[2]


def call(function: Callable[..., Any], xp: TracingNamespace, *args: Any) -> Any:
    """`function(xp, *args)`, which is refused if it asks of a tracer what only NumPy's arrays can do."""
    try:
        return function(xp, *args)
    except DefinitionError:
        raise
    except (AttributeError, OverflowError, TypeError) as error:
        is_numpy = "does not support ufuncs" in str(error)
        raise refuse("it calls NumPy on an array. Write xp in place of np" if is_numpy else str(error)) from error


def trace_twice(
    function: Callable[..., Any],
    state: Mapping[str, Mapping[str, Array]],
    data: Mapping[str, Array],
    known: Graph | None = None,
    *,
    flag_indices: bool = False,
) -> Graph:
    """`trace`, for a function that may not be pure. See `repeated`."""
    return repeated(lambda: trace(function, state, data, flag_indices=flag_indices), function, known)


def repeated(make_graph: Callable[[], Graph], pieces: object, known: Graph | None) -> Graph:
    """The graph, if making it twice gives the same and leaves `pieces` alone. What changes must not be frozen into it.

    If the first call gives `known`, a graph that passed this test before, that is returned without a second.
    """
    untouched = Attributes(pieces)
    try:
        graph = make_graph()
        if known is not None and graph.same_as(known):
            return known
        after_one_call = Attributes(pieces)  # the first may fill a cache, which is harmless
        if not graph.same_as(make_graph()) or after_one_call.have_moved_on():
            raise refuse(
                "it differs from call to call, draws random numbers or changes its own attributes. Take random numbers "
                "from context.uniform, and keep what has to last in an optimizer's memory or a layer's statistics"
            )
        return graph
    finally:
        untouched.restore()

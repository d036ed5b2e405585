"""The text of `trainer.describe`: what a step computes, how it is laid out, and whether it is compiled."""

from xpnn.backend import Arrays
from xpnn.compiler import CompileError
from xpnn.compiler.printer import format_graph, format_schedule
from xpnn.compiler.purity import is_pure
from xpnn.compiler.schedule import schedule
from xpnn.engines.compiling import batch_capacity, graph_of, why_no_compiler
from xpnn.engines.runner import Runner
from xpnn.training.terms import SOLE

TRACED_ANEW = "It holds a piece that is not marked with xpnn.pure, so it is traced again in every call."


def describe(term: str, runner: Runner, data: Arrays, batch_size: int) -> str:
    """The runner's function on such data. Nothing is compiled, and nothing changes."""
    options, title = runner.policy.options, {SOLE: "A step", "": "The update"}.get(term, f"The gradients of {term!r}")
    heading = f"{title}, on {options.backend.name}"
    try:
        graph = graph_of(runner.function, runner.state, data)
    except CompileError as error:
        return f"{heading}\nIt has no graph, so it {'fails' if options.must_compile else 'runs eagerly'}. {error}"
    capacity = batch_capacity(batch_size)
    if why_no_compiler(options.backend):
        kernels = format_schedule(graph, schedule(graph))
    elif options.backend.name == "cupy":
        from xpnn.engines.cuda import describe as cuda

        kernels = cuda.describe(graph, capacity, options.precision, options.backend)
    else:
        from xpnn.engines.cpu import describe as cpu

        kernels = cpu.describe(graph, capacity, options.precision)
    verdict = [runner.policy.explanation()] + [TRACED_ANEW] * (not is_pure(runner.function))
    return "\n".join([heading, *verdict, "", "Graph, for B examples:", format_graph(graph), "", "Kernels:", kernels])

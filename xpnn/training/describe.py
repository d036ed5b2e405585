"""The text of `trainer.describe`: what a step computes, how it is laid out, and whether it is compiled."""

import math

import numpy as np

from xpnn.backend import Arrays
from xpnn.compiler import CompileError
from xpnn.compiler.printer import format_graph, format_schedule
from xpnn.compiler.schedule import schedule
from xpnn.engines.compiling import batch_capacity, graph_of, why_no_compiler
from xpnn.engines.running import Runner
from xpnn.training.terms import DEFAULT_TERM

TRACED_ANEW = "It holds a piece that is not marked with xpnn.pure, so it is traced again in every call."


def describe(runners: dict[str, Runner], data: dict[str, Arrays], batch_size: int | None) -> str:
    """What a stepper's runners would do with each term's data. Nothing is compiled, and nothing changes."""
    rows = {term: own["X"].shape[0] for term, own in data.items()}
    share = min(1.0, (batch_size or math.inf) / max(rows.values()))
    sizes = {term: max(1, round(share * count)) for term, count in rows.items()}
    no_batch = {"X": np.zeros((1, 1))}
    return "\n\n".join(_one(term, each, data.get(term, no_batch), sizes.get(term, 1)) for term, each in runners.items())


def _one(term: str, runner: Runner, data: Arrays, batch_size: int) -> str:
    options = runner.policy.options
    title = {DEFAULT_TERM: "A step", "": "The update"}.get(term, f"The gradients of {term!r}")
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
    verdict = [runner.policy.explanation(data, batch_size)] if term else []
    if not runner.is_pure:
        verdict.append(TRACED_ANEW)
    return "\n".join([heading, *verdict, "", "Graph, for B examples:", format_graph(graph), "", "Kernels:", kernels])

"""How this engine would run a graph, as text for people."""

from xpnn.backend import Backend
from xpnn.compiler.graph import Graph
from xpnn.engines.cuda import gpu
from xpnn.engines.cuda.plan import Place, make_plan
from xpnn.engines.cuda.stages import Task


def describe(graph: Graph, capacity: int, precision: str, backend: Backend) -> str:
    """The stages and their loops for batches of up to `capacity` examples. Nothing is compiled."""
    with backend.active():
        machine = gpu.machine(capacity, precision)
    plan = make_plan(graph, machine, dict.fromkeys(graph.leaves("state"), Place("state", 0, 1)))
    way = "One resident kernel runs many steps." if plan.is_resident else "Each step is one CUDA graph."
    lines = [f"For a GPU with {machine.processors} multiprocessors. {way}"]
    for number, launch in enumerate(plan.launches, 1):
        lines.append(f"stage {number}")
        lines += [_line(call, "cuBLAS") for call in launch.calls]
        for chain in launch.chains:
            lines += [_line(task, f"{chain.grid.tiles} tiles") for task in chain.grid.tasks]
    return "\n".join(lines)


def _line(task: Task, work: str) -> str:
    first, operations = task.nodes[0], [node.op for node in task.nodes]
    if task.partial:
        operations[0] = f"finish {first.op}"
    shape = f"{first.dtype}[{first.rows}, {first.columns}]"
    return f"  {shape:20} {task.distribution.name.lower():10} {work:11} {', '.join(operations)}"

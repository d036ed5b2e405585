"""Graphs and schedules as text for people. Both call a node by the same name."""

from xpnn.compiler.graph import SCALAR, Graph, Node
from xpnn.compiler.schedule import Kernel, Schedule

SYMBOLS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "remainder": "%",
    "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", "bitwise_left_shift": "<<", "bitwise_right_shift": ">>",
}  # fmt: skip
REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}


def format_graph(graph: Graph) -> str:
    """A line for each input and each operation, with its dtype and shape, and then the results. B counts examples."""
    name = _names(graph)
    inputs = [(f"input {name[node]}", _type(node)) for node in graph.nodes if node.operation.is_input]
    steps = [(f"{name[node]} = {_expression(node, name)}", _type(node)) for node in graph.nodes if node.args]
    width = max((len(text) for text, _ in inputs + steps), default=0)
    lines = [f"{text:{width}}   {kind}" for text, kind in inputs + steps]
    lines += [f"update {name[old]} = {name[new]}" for old, new in graph.updates.items()]
    return "\n".join(lines + [f"output {output} = {name[node]}" for output, node in graph.outputs.items()])


def format_schedule(graph: Graph, schedule: Schedule) -> str:
    """A line for each kernel, phase by phase: its shape, how workers split it, its operations and what it stores."""
    name, lines = _names(graph), []
    for number, kernels in enumerate(schedule.phases, 1):
        lines.append(f"phase {number}")
        for kernel in kernels:
            split = kernel.split.name.lower().replace("_", " ")
            operations = ", ".join(_operations(kernel, schedule))
            stores = ", ".join(name.get(place, "a copy") for place in kernel.stores.values())
            lines.append(f"  {_type(kernel.nodes[0]):20} {split:9} {operations} -> {stores}")
    return "\n".join(lines)


def _operations(kernel: Kernel, schedule: Schedule) -> list[str]:
    """Those of the kernel's own nodes and of all that are computed inside them, each once."""
    found: dict[str, None] = {}

    def visit(node: Node) -> None:
        for arg in node.args:
            if arg.args and arg not in schedule.homes:
                visit(arg)
        found[REDUCTIONS[node.reduction] if node.op == "reduce" else "fetch" if node.op == "data" else node.op] = None

    for node in kernel.nodes:
        visit(node)
    return list(found)


def _type(node: Node) -> str:
    return f"{node.dtype}[{node.rows}, {node.columns}]"


def _names(graph: Graph) -> dict[Node, str]:
    """Operations are numbered, and a leaf stands for itself."""
    steps = [node for node in graph.nodes if node.args and node.op != "sum_of_parts"]  # so tracing's numbers stay
    names = {node: f"%{number}" for number, node in enumerate(steps)}
    names |= {node: names[node.args[0]] for node in graph.leaves("sum_of_parts")}
    return names | {node: _leaf(node, graph) for node in graph.nodes if node.is_leaf}


def _leaf(node: Node, graph: Graph) -> str:
    match node.op:
        case "state":
            return "{}[{}]".format(*node.variable)
        case "data" | "sparse":
            return node.name
        case "constant" if node.shape == SCALAR:
            return f"{graph.constants[node.number].item():g}"
        case "literal":
            return str(node.value)
        case "count":
            return "B"
    return f"{node.op}[{node.rows}, {node.columns}]"


def _expression(node: Node, name: dict[Node, str]) -> str:
    args = [name[arg] for arg in node.args]
    match node.op:
        case "matmul":
            return " @ ".join(f"{arg}.T" if flip else arg for arg, flip in zip(args, node.flips, strict=True))
        case "transpose":
            return f"{args[0]}.T"
        case "slice":
            return f"{args[0]}[{node.start}:{node.start + node.rows}]"
        case "reduce":
            return f"{REDUCTIONS[node.reduction]}({args[0]}, axis={node.axis})"
    return f" {SYMBOLS[node.op]} ".join(args) if node.op in SYMBOLS else f"{node.op}({', '.join(args)})"

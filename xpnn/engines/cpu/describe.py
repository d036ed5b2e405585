"""How this engine would run a graph, as text for people."""

from xpnn.compiler.graph import Graph
from xpnn.compiler.printer import format_schedule
from xpnn.compiler.schedule import schedule
from xpnn.engines.cpu import target
from xpnn.engines.cpu.partition import partition


def describe(graph: Graph, capacity: int, precision: str) -> str:
    """The phases and their kernels for batches of up to `capacity` examples. Nothing is compiled."""
    processor = target.host()
    divided = partition(graph, capacity, processor)
    notes = [f"For {processor.cpu}, with vectors of {8 * processor.vector_bytes} bits."]
    start = "Threads share each batch" if divided.workers > 1 else "Each batch runs on one thread"
    notes.append(f"{start}, unless timing shows that another number is faster.")
    if not graph.updates:
        notes.append("Where there are many batches, each thread takes whole ones.")
    if divided.parts:
        notes.append(f"Long sums are done in {divided.parts} parts.")
    if precision == "bf16":
        notes.append("Products round their operands to bfloat16.")
    return " ".join(notes) + "\n" + format_schedule(divided.graph, schedule(divided.graph, divided.splits))

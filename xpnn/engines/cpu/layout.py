"""What Python and native code agree on: the frame, which lists a program's calls with their sizes and addresses."""

from dataclasses import dataclass, field

from xpnn.compiler.graph import Graph, Node

# A program takes one tuple of NumPy arrays: the frames, the pool, the arguments, the order, the data and the outputs.
# The run takes the positions from BEGIN up to END in batches, through the order unless that is empty. SHARES workers
# share each batch, or if APART each takes whole batches. With INSPECT it ends by checking that the state is finite.
ARGUMENTS = SHARES, APART, BEGIN, END, BATCH_SIZE, INSPECT = range(6)
# Each worker has a frame, an array of int64. END and BATCH_SIZE have their slots in it too.
START, COUNT, ORDER = 0, 1, 2  # the batch has COUNT examples, from position START of the run
PART, CONTINUES = 6, 7  # which part of a sum is being done, and whether earlier strips have begun it
NOT_FINITE, NEXT_BATCH = 8, 9
FRAME_LENGTH, ARRAYS, FIRST_PHASE, INSPECTION = range(10, 14)
FIRST_ARRAY = 16  # from here on, these fields of each of the user's arrays, and after them buffers, calls and phases
ARRAY_FIELDS = ADDRESS, ROW_STRIDE, COLUMN_STRIDE = range(3)

# A pool is an array of int64 with a mailbox for each share. The leader needs none, so the first holds what all read.
MAILBOX_LENGTH = 16  # two cache lines, because processors fetch them in pairs
WANTED, YIELD = range(2)  # how many shares the running program has, and the address of sched_yield

Slots = list[tuple[int, int]]


def may_be_column_major(graph: Graph) -> set[Node]:
    """The data that a run without an order also reads if it lies as a data frame's does: a column in one piece.

    Training reads its rows again and again, so those are better copied once.
    """
    floats = {node for node in graph.leaves("data") if node.rows > 1 and node.dtype.startswith("float")}
    return set() if graph.updates else floats


@dataclass
class Layout:
    """What the slots of a frame must hold. It names no node, so graphs of one structure share it."""

    parts: int | None
    """If sums are done in parts, the number of workers must divide this."""
    numbers: list[int]
    """The frame, with 0 in each slot that one of the following lists."""
    functions: list[tuple[int, str]]
    """Slots for the addresses of functions, each with its name."""
    pointers: list[int]
    """Slots whose number is another slot, and is to become its address."""
    copies: Slots
    """Slots that repeat a buffer's address as the argument of a call, each with the buffer's own slot."""
    inputs: Slots = field(default_factory=list)
    """Slots for variables and constants, each with the node's position in the graph."""
    shared: Slots = field(default_factory=list)
    """Slots for buffers in which workers read what others wrote, each with its size in bytes."""
    divided: Slots = field(default_factory=list)
    """The same for buffers in which each worker touches only its own columns."""
    private: Slots = field(default_factory=list)
    """The same for buffers that each worker has for itself."""

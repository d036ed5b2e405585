"""What a graph is planned for: the GPU, the size of a batch, and the tuning."""

from dataclasses import dataclass

from xpnn.compiler.graph import BATCH, Node
from xpnn.engines.cuda.stages import Distribution


@dataclass(frozen=True)
class Tuning:
    """Where one way of running gives way to another. With other values, a test takes a small graph down any path."""

    resident_cycles: float = 150_000
    """A longer step gains more from several blocks to a multiprocessor than its launches cost. 0 is never resident."""
    long_batch: int = 4096
    """From this many examples, sharing a sum over the batch among blocks gains more than its barrier costs."""
    most_inlined_tasks: int = 36
    """A program with more calls its routines, since NVRTC's time grows faster than the length of a function."""
    most_unrolled_kinds: int = 30
    """A program with more kinds of task is compact. Its steps take some percent longer, and NVRTC a quarter less."""
    products: Distribution | None = None
    """TILES or CUBLAS for every product, in place of the way that the model finds fastest."""
    segment_cycles: float = 2e7
    """Ctrl-C waits for the four segments that may be queued, and a GPU that drives a screen ends a kernel after two
    seconds. This leaves room for a GPU that is 30 times slower than the model says."""
    segment_bytes: int = 8 << 20
    """Large enough for a copy at full speed, and small enough that little is copied before the first kernel starts."""


DEFAULT_TUNING = Tuning()
AMPERE = 80  # the first compute capability whose tensor cores take TF32 and bfloat16
WITH_64_LANES = (60, 70, 72, 75, 80)  # P100, V100, Xavier, T4 and A100


@dataclass(frozen=True)
class Machine:
    """What planning needs to know of the GPU and of the run."""

    processors: int
    shared_bytes: int
    float64_slowdown: int
    """How many times slower its arithmetic is in float64: 2 on an H100, 32 on a T4 and 64 on a recent GeForce."""
    capability: int
    """Its compute capability, such as 90 for sm_90."""
    capacity: int
    precision: str = "full"
    tuning: Tuning = DEFAULT_TUNING
    is_compact: bool = False
    """Whether the code unrolls its loops about half as far."""

    @property
    def lanes(self) -> int:
        """The multiply-adds in float32 that a multiprocessor does in a cycle."""
        return 64 if self.capability in WITH_64_LANES else 128

    def columns(self, node: Node) -> int:
        return self.capacity if node.columns == BATCH else node.columns

    def extents(self, product: Node) -> tuple[int, int, int]:
        """The rows, the columns and the terms of a product."""
        return product.rows, self.columns(product), self.capacity if product.terms == BATCH else product.terms

    def slowdown(self, node: Node) -> int:
        """How many times slower the node's arithmetic is than in float32."""
        return self.float64_slowdown if node.dtype == "float64" else 1

    def fmas_per_cycle(self, node: Node) -> float:
        """The multiply-adds in the node's dtype that a multiprocessor does in a cycle."""
        return self.lanes / self.slowdown(node)

    def is_long_sum(self, node: Node) -> bool:
        """Whether the node combines the examples of a batch that is too long to leave to one block."""
        over_columns = node.op in ("matmul", "scatter") or (node.op == "reduce" and node.axis == 1)
        return over_columns and node.args[0].columns == BATCH and self.capacity >= self.tuning.long_batch

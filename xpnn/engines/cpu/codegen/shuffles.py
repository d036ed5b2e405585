"""Transposes in registers."""

from xpnn.engines.cpu.codegen.types import BITS
from xpnn.engines.cpu.codegen.values import Pointer, Value, joined

SHUFFLED_BITS = 128  # Shuffles within such a piece of a vector are quick, and loads put the pieces in place for free.


def transposed_length(dtype: str) -> int:
    """The elements that `transposed` reads from each source."""
    return SHUFFLED_BITS // BITS[dtype]


def transposed(sources: list[Pointer]) -> list[Value]:
    """Vectors with a lane for each source: one of their first elements, one of their second, and so on."""
    length = transposed_length(sources[0].dtype)
    pieces = [source.load(length) for source in sources]
    return interleaved([joined(pieces[row::length]) for row in range(length)], length)


def interleaved(vectors: list[Value], span: int) -> list[Value]:
    """Take a lane from each of n vectors in turn, within each `span` lanes. With a span of n, that turns squares.

    It interleaves the first half of the vectors with the second, log₂ n times.
    """
    count, lanes = len(vectors), vectors[0].type.lanes
    first = [lane // span * span + lane % span // 2 + lane % 2 * lanes for lane in range(lanes)]
    halves = first, [lane + span // 2 for lane in first]
    for _ in range(count.bit_length() - 1):
        pairs = zip(vectors[: count // 2], vectors[count // 2 :], strict=True)
        vectors = [a.shuffle(half, b) for a, b in pairs for half in halves]
    return vectors

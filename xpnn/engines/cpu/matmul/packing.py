"""Copies a block of a product's operand into the order in which its tiles read it."""

from xpnn.engines.cpu.codegen.ir import Function, Variable
from xpnn.engines.cpu.codegen.shuffles import transposed, transposed_length
from xpnn.engines.cpu.codegen.types import Type
from xpnn.engines.cpu.codegen.values import Value
from xpnn.engines.cpu.matmul import bfloat16

TERMS_AHEAD = 12  # each term of a block is a few lines in a new page, which the processor does not foresee


def pack(code: Function, vector: Type, terms_per_step: int) -> None:
    """Copy a block of A so that each panel lies in one piece, in the order that the tiles read it."""
    A, packed = code.pointer(vector.dtype), code.pointer(vector.dtype)
    a_stride, rows, terms, panel_stride, panel_rows = (code.parameter() for _ in range(5))
    lanes = vector.lanes
    with code.loop(0, terms, terms_per_step) as k:
        sources = [A + k * a_stride, A + (k + 1).at_most(terms - 1) * a_stride][:terms_per_step]
        place = Variable((packed + k // terms_per_step * panel_rows).address)
        with code.loop(0, rows, panel_rows) as top:
            panel = place.value.as_pointer(vector.dtype)
            with code.loop(0, (rows - top).at_most(panel_rows), lanes) as row:
                for source in sources:
                    (source + top + row + a_stride * TERMS_AHEAD).prefetch()
                (panel + row).store(_one_step([(source + top + row).load(lanes) for source in sources], k, terms))
            place.value = (panel + panel_stride).address


def pack_transposed(code: Function, vector: Type, terms_per_step: int) -> None:
    """`pack` for an A that is stored as its transpose. It goes by squares, which are turned in registers."""
    A, packed = code.pointer(vector.dtype), code.pointer(vector.dtype)
    a_stride, rows, terms, panel_stride, panel_rows = (code.parameter() for _ in range(5))
    lanes, side = vector.lanes, transposed_length(vector.dtype)
    with code.loop(0, rows, lanes) as top:
        place = packed + (top // panel_rows * panel_stride + top % panel_rows)
        sources = [A + (top + i).at_most(rows - 1) * a_stride for i in range(lanes)]
        with code.loop(0, terms, side) as k:
            columns = transposed([source + k for source in sources])
            for n in range(0, side, terms_per_step):
                step = _one_step(columns[n : n + terms_per_step], k + n, terms)
                (place + (k // terms_per_step + n // terms_per_step) * panel_rows).store(step)


def _one_step(columns: list[Value], k: Value, terms: Value) -> Value:
    """What a step of the inner loop takes of A: column k, or the pair of it and the next."""
    return columns[0] if len(columns) == 1 else bfloat16.pair(columns[0], columns[1], k + 1 < terms)

"""The routines of a product with no more rows than a vector has lanes, such as that of a classifier's last layer.

An ordinary tile would load a number of the right operand for every multiply-add, and leave most lanes empty. Here each
row takes several neighbouring lanes, for as many terms of its sum. Those lanes are added up at the end.
"""

import math
from typing import NamedTuple

from xpnn.engines.cpu.codegen.ir import Function, Variable
from xpnn.engines.cpu.codegen.shuffles import interleaved
from xpnn.engines.cpu.codegen.types import Type
from xpnn.engines.cpu.codegen.values import Value
from xpnn.engines.cpu.matmul import tiles


class Interleaving(NamedTuple):
    """A step takes `terms` terms, a power of two that divides the length of the sum."""

    vector: Type
    rows: int
    terms: int
    prefetches: bool

    @property
    def height(self) -> int:
        """The vectors of a step."""
        return math.ceil(self.rows * self.terms / self.vector.lanes)


def pack(code: Function, form: Interleaving) -> None:
    """`packing.pack` into one panel, in which each row's terms of a step lie side by side."""
    A, packed = code.pointer(form.vector.dtype), code.pointer(form.vector.dtype)
    a_stride, _, terms, _, _ = (code.parameter() for _ in range(5))
    lanes = form.vector.lanes
    with code.loop(0, terms, form.terms) as k:
        vectors = interleaved([(A + (k + n) * a_stride).load(lanes) for n in range(form.terms)], lanes)
        for i, vector in enumerate(vectors[: form.height]):
            (packed + (k // form.terms * form.height + i) * lanes).store(vector)


def multiply_block(code: Function, form: Interleaving) -> None:
    """`tiles.multiply_block` for such a panel, and a right operand whose terms run down its columns."""
    block, lanes = tiles.Block.parameters(code, form.vector.dtype), form.vector.lanes
    width = tiles.widest_tile(code.target, form.height)
    with code.loop(0, block.columns, width) as first:
        columns = [(first + j).at_most(block.columns - 1) for j in range(width)]  # the last may repeat
        starts = [block.B + column * block.b_column_stride for column in columns]
        sums = [[Variable(code.constant(0, form.vector)) for _ in range(form.height)] for _ in columns]
        following = block.B + (first + width) * block.b_column_stride
        with code.loop(0, block.steps, form.terms) as k:
            a = [
                (block.A + (k * (form.height * lanes // form.terms) + i * lanes)).load(lanes)
                for i in range(form.height)
            ]
            if form.prefetches:
                for offset in range(0, width * form.terms, lanes):
                    (following + k * width + offset).prefetch()
            for start, totals in zip(starts, sums, strict=True):
                b = (start + k).load(form.terms).shuffle([lane % form.terms for lane in range(lanes)])
                for piece, total in zip(a, totals, strict=True):
                    total.value = piece.apply("fmuladd", b, total.value)
        results = [Variable(_rows([total.value for total in totals], form.terms)) for totals in sums]
        places = [block.C + column * block.c_stride for column in columns]
        with code.when(block.accumulate.differs(0)):
            for place, result in zip(places, results, strict=True):
                result.value += place.load(lanes)
        for place, result in zip(places, results, strict=True):
            place.store(result.value)


def _rows(vectors: list[Value], terms: int) -> Value:
    """One vector with the sum of each `terms` neighbouring lanes."""
    even, odd = (range(start, 2 * vectors[0].type.lanes, 2) for start in (0, 1))
    for _ in range(terms.bit_length() - 1):
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [a.shuffle(even, b) + a.shuffle(odd, b) for a, b in pairs]
    return vectors[0]

"""Writes what a block does for one tile of a chain, as a C++ function. Chains that are alike share theirs."""

import functools
import itertools
import math
import string
from collections import defaultdict
from dataclasses import dataclass

from xpnn.compiler.graph import BATCH, Columns, Node
from xpnn.engines.cuda.costs import FEW_CATEGORIES, THREADS, WARP, evenly, power_of_two
from xpnn.engines.cuda.expressions import Body, CodeWriter, ElementScope, combination, extent, matrix, origin
from xpnn.engines.cuda.plan import Chain, LaunchPlan
from xpnn.engines.cuda.stages import Distribution, Task

TERMS_AT_ONCE = 16  # the loads of a sum that a thread waits for together
TERMS_PER_LANE = 4  # fewer are added sooner by one thread than by shuffling


@dataclass(frozen=True, eq=False)
class ChainRoutine:
    """The lines that some chains have in common, and each chain's offsets in main memory."""

    name: str
    lines: tuple[str, ...]
    offsets: dict[Chain, list[int]]
    bases: list[str]

    @functools.cached_property
    def _differing(self) -> list[int]:
        """Which offsets are arguments. The others are written into the lines."""
        return [k for k, of_all in enumerate(zip(*self.offsets.values(), strict=True)) if len(set(of_all)) > 1]

    def write(self, out: CodeWriter, *, inline: bool) -> None:
        parameters = ["uint32 item", "int start", "int n", "Run run"]
        parameters += [f"char* {base}" for base in self.bases]
        parameters += [f"int64 offset{k}" for k in self._differing]
        first = next(iter(self.offsets.values()))
        offsets = {f"offset{k}": f"offset{k}" if k in self._differing else offset for k, offset in enumerate(first)}
        qualifier = "DEVICE" if inline else "__device__ __noinline__"
        with out.block(f"{qualifier} void {self.name}({', '.join(parameters)})"):
            for line in self.lines:
                out.line(string.Template(line).substitute(offsets))

    def call(self, chain: Chain, item: str) -> str:
        """The statement that runs the chain's tile of this number."""
        arguments = [item, "start", "n", "run", *self.bases, *(str(self.offsets[chain][k]) for k in self._differing)]
        return f"{self.name}({', '.join(arguments)});"


def routines_of(plan: LaunchPlan) -> dict[Chain, ChainRoutine]:
    """Chains that differ only in where their matrices lie have the same."""
    alike: dict[tuple[str, ...], dict[Chain, list[int]]] = defaultdict(dict)
    for launch in plan.launches:
        for chain in launch.chains:
            body = _body(plan, chain)
            alike[tuple(body.lines)][chain] = [place.offset for place in body.places]
    bases = ["work", *plan.bases, "slot"] if plan.is_resident else ["work", *plan.bases]
    routines = [ChainRoutine(f"chain{number}", lines, alike[lines], bases) for number, lines in enumerate(alike)]
    return {chain: routine for routine in routines for chain in routine.offsets}


def _body(plan: LaunchPlan, chain: Chain) -> Body:
    out, grid = Body(), chain.grid
    out.line(f"const int top = item % {grid.down} * {grid.rows};")
    out.line(f"const int left = item / {grid.down} % {grid.across} * {grid.columns};")
    if grid.tasks[0].distribution == Distribution.PARTS:  # a short batch is shared as evenly as a full one
        out.line(f"const int part = item / {grid.down * grid.across};")
        out.line(f"const int first_term = (int64)n * part / {grid.parts};")
        out.line(f"const int terms = (int64)n * (part + 1) / {grid.parts} - first_term;")
    out.line(f"if (left >= {extent(grid.tasks[0].nodes[0].columns)}) return;")
    for _, independent in itertools.groupby(grid.tasks, key=lambda task: task.depth):
        for task in independent:
            _Loop(out, plan, chain, task).write()
        out.line("__syncthreads();")
    return out


class _Loop:
    """Writes one task, as a call of a loop from the headers."""

    def __init__(self, out: Body, plan: LaunchPlan, chain: Chain, task: Task) -> None:
        self.out, self.plan, self.chain, self.task = out, plan, chain, task
        self.first = task.nodes[0]
        self.tile = f"Tile{{top, left, {self.first.rows}, {extent(self.first.columns)}}}"
        self.size = f"{chain.grid.rows or self.first.rows}, {chain.grid.columns}"
        self.is_part = task.distribution == Distribution.PARTS

    def write(self) -> None:
        self.out.line(f"// {' '.join(node.op for node in self.task.nodes)}")
        if self.task.factors:
            self._product()
        elif self.task.loop == "reduce":
            self._reduce()
        elif self.task.loop == "scatter":
            self._scatter()
        elif self.task.loop == "sparse":
            rows = f"run.input{self.plan.inputs.index(self.first)}"
            self.out.line(f"densify<{self.size}>({self.tile}, {rows}, start, {self._own_matrix()});")
        else:
            self._each()

    def _each(self) -> None:
        with self.out.block(f"each<{self.size}>({self.tile}, [&](int i, int j)", "});"):
            self._results(self._scope(), "")

    def _product(self) -> None:
        (flip_left, flip_right), (left, right) = self.first.flips, self.task.factors
        terms, most = self._terms(self.first.terms)
        registers = ", ".join(map(str, (*self.chain.grid.registers[self.task], most, int(self.first.terms != BATCH))))
        rows, columns = self.first.shape
        own = self.chain.grid.registers[self.task]
        fits = [rows % own.rows == 0, columns != BATCH and columns % own.columns == 0]
        tile = f"Tile{{top, left, {rows}, {extent(columns)}, {', '.join(str(each).lower() for each in fits)}}}"
        self.out.line(f"Product<{self.first.dtype}, {registers}>::run<{self.size}>({tile}, {terms},")
        for factor, rows_are_lines in ((left, not flip_left), (right, flip_right)):
            place = self.chain.local.get(factor) or self.plan.places[factor]
            strides = f"1, {place.ld}" if rows_are_lines else f"{place.ld}, 1"
            values = f"({factor.dtype}*)({self.out.address(place)})"
            values += f" + (int64)first_term * {place.ld}" if self.is_part else ""
            self.out.line(f"Factor<{factor.dtype}, {strides}>{{{values}, {origin(place, self.chain)}}},")
        with self.out.block("[&](int i, int j)", "});"):
            self._results(self._scope("sum"), f"{self.first.dtype} sum")

    def _reduce(self) -> None:
        axis, (x,), dtype, grid = self.first.axis, self.first.args, self.first.dtype, self.chain.grid
        terms, most = self._terms(x.shape[axis])
        lanes = THREADS // grid.rows if axis else min(power_of_two(most / TERMS_PER_LANE), WARP)
        at_once = evenly(math.ceil(most / lanes), TERMS_AT_ONCE)
        loop = f"reduce_across<{grid.rows}, {at_once}>" if axis else f"reduce_down<{grid.columns}, {lanes}, {at_once}>"
        self.out.line(f"{loop}({self.tile}, {terms}, {combination(self.first)},")
        self._lambda("int i, int j", x, "},")
        with self.out.block(f"[&](int i, int j, {dtype} total)", "});"):
            self._stores(self._scope("total"))

    def _scatter(self) -> None:
        values, index = self.first.args
        if self.plan.machine.columns(self.first) <= FEW_CATEGORIES:
            loop = f"scatter_few<{min(power_of_two(values.rows), WARP)}, {self.chain.grid.columns}>"
        else:
            loop = f"scatter<{self.size}>"
        self.out.line(f"{loop}({self.tile}, {self._terms(values.columns)[0]}, {self._own_matrix()},")
        self._lambda("int j", index, "},")
        self._lambda("int i, int j", values, "});")
        if self.task.stores[self.first].op == "state":  # it must be checked
            self.out.line("__syncthreads();")
            self._each()

    def _terms(self, length: Columns) -> tuple[str, int]:
        """How many of a sum's terms the block takes: in C++, and at most."""
        most = self.plan.machine.capacity if length == BATCH else length
        return "terms" if self.is_part else extent(length), math.ceil(most / self.chain.grid.parts)

    def _own_matrix(self) -> str:
        return matrix(self.out, self.first, self.plan.places[self.first], self.chain)

    def _scope(self, first: str | None = None) -> ElementScope:
        scope = ElementScope(self.out, self.plan, self.chain, self.task)
        if first:
            scope.know(self.first, first)
        return scope

    def _lambda(self, parameters: str, node: Node, closing: str) -> None:
        with self.out.block(f"[&]({parameters})", closing):
            j = "(first_term + j)" if self.is_part else "j"
            self.out.line(f"return {self._scope().value(node, 'i', j)};")

    def _results(self, scope: ElementScope, parameters: str) -> None:
        """Load what an element needs, and return the function that computes and stores its results."""
        scope.load_for(self.task.stores)
        with self.out.block(f"return [=]({parameters})", "};"):
            self._stores(scope)

    def _stores(self, scope: ElementScope) -> None:
        for node, target in self.task.stores.items():
            value = scope.value(node, "i", "j")
            outputs = [number for number, output in enumerate(self.plan.graph.outputs.values()) if output is node]
            for place in filter(None, (self.chain.local.get(node), self.plan.places.get(node))):
                self.out.line(f"{matrix(self.out, node, place, self.chain)}(i, j) = {value};")
            for number in outputs:
                self.out.line(f"run.output{number}[(int64)(start + j) * {node.rows} + i] = {value};")
            if (outputs or target.op == "state") and node.dtype.startswith("float"):
                self.out.line(f"if (!is_finite({value})) *work = 1;")

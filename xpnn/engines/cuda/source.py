"""Writes a plan as CUDA C++. Nothing of the user's reaches the text but shapes, dtypes and whole numbers."""

import functools
import importlib.resources
import itertools
import math

import numpy as np

from xpnn.compiler.graph import Node
from xpnn.engines.cuda.expressions import FORMULAS, Scope, Writer, extent, literal, matrix, origin
from xpnn.engines.cuda.plan import Launch, Plan, Strand
from xpnn.engines.cuda.stages import Task
from xpnn.engines.cuda.tiling import FEW_CATEGORIES, THREADS, WARP, evenly, power_of_two

# A product that is not fused with the sum after it rounds as it does in the eager engine, wherever it is computed.
# None may be among the options that CuPy adds, since NVRTC before 12.9 refuses one that is given twice.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false")
TERMS_AT_ONCE = 16  # the loads of a sum that a thread waits for together
TERMS_PER_LANE = 4  # fewer are added sooner by one thread than by shuffling


@functools.cache
def _headers() -> str:
    """They are ASCII, because CuPy writes the source to a file in the locale's encoding."""
    folder = importlib.resources.files(__package__)
    return "\n".join((folder / f"{name}.cuh").read_text(encoding="ascii") for name in ("basics", "loops", "product"))


def source(plan: Plan) -> str:
    """The kernel "resident", or else "stage0", "stage1", ... and "advance". All take (shared_run, n, work, *state)."""
    out = Writer()
    with out.block("struct Run", "};"):  # feed.py fills it
        out.line("int64 start, examples;")
        out.line("uint32 arrivals, padding;")
        for number, node in enumerate(plan.inputs):
            out.line(f"{'Sparse' if node.op == 'sparse' else 'Dense'}<{node.dtype}> input{number};")
        for number, node in enumerate(plan.graph.outputs.values()):
            out.line(f"{node.dtype}* output{number};")

    def kernel(name: str, blocks_per_processor: int) -> str:
        bases = ", ".join(f"char* {base}" for base in ("work", *plan.bases))
        bounds = f"__launch_bounds__(THREADS, {blocks_per_processor})"
        return f'extern "C" __global__ void {bounds} {name}(Run* shared_run, int batch, {bases})'

    if plan.is_resident:
        with out.block(kernel("resident", 1)):
            _resident(out, plan)
    else:
        for number, launch in enumerate(plan.launches):
            if launch.strands:
                with out.block(kernel(f"stage{number}", 2)):
                    out.line("const Run run = *shared_run;")
                    out.line("const int start = run.start, n = batch;")
                    _stage(out, plan, launch)
        with out.block(kernel("advance", 1)):
            out.line("if (threadIdx.x == 0) shared_run->start += batch;")
    return "\n".join([f"constexpr int THREADS = {THREADS};", _headers(), *out.lines, ""])


def _resident(out: Writer, plan: Plan) -> None:
    gather, *others = plan.launches

    def enter_step(step: str) -> None:
        out.line(f"const int start = first + {step} * batch, n = minimum(batch, (int)run.examples - start);")
        out.line(f"char* const slot = work + {plan.first_slot} + (int64){step} * {plan.sizes['slot']};")

    out.line("const Run run = *shared_run;")
    out.line("GridBarrier barrier{&shared_run->arrivals, 0};")
    with out.block(f"for (int first = 0; first < run.examples; first += {plan.slots} * batch)"):
        out.line(f"const int steps = minimum({plan.slots}, ((int)run.examples - first - 1) / batch + 1);")
        if gather.tiles:
            with out.block(f"for (int job = blockIdx.x; job < steps * {gather.tiles}; job += gridDim.x)"):
                out.line(f"const int step = job / {gather.tiles}, item = job % {gather.tiles};")
                enter_step("step")
                _item(out, plan, gather)
            out.line("barrier.wait();")
        with out.block("for (int step = 0; step < steps; ++step)"):
            enter_step("step")
            for launch in others:
                _stage(out, plan, launch)
                out.line("barrier.wait();")


def _stage(out: Writer, plan: Plan, launch: Launch) -> None:
    with out.block(f"for (int item = blockIdx.x; item < {launch.tiles}; item += gridDim.x)"):
        _item(out, plan, launch)


def _item(out: Writer, plan: Plan, launch: Launch) -> None:
    """The tiles of a stage are numbered through all its strands."""
    first = 0
    for strand in launch.strands:
        cut = strand.cut
        with out.block(f"if (item >= {first} && item < {first + cut.tiles})"):
            out.line(f"const int top = (item - {first}) % {cut.down} * {cut.rows};")
            out.line(f"const int left = (item - {first}) / {cut.down} * {cut.columns};")
            out.line(f"if (left >= {extent(cut.tasks[0].nodes[0].columns)}) continue;")
            for _, independent in itertools.groupby(cut.tasks, key=lambda task: task.depth):
                for task in independent:
                    _Loop(out, plan, strand, task).write()
                out.line("__syncthreads();")
        first += cut.tiles


class _Loop:
    """Writes one task, as a call of a loop from the headers."""

    def __init__(self, out: Writer, plan: Plan, strand: Strand, task: Task) -> None:
        self.out, self.plan, self.strand, self.task = out, plan, strand, task
        self.first = task.nodes[0]
        self.tile = f"Tile{{top, left, {self.first.rows}, {extent(self.first.columns)}}}"
        self.size = f"{strand.cut.rows or self.first.rows}, {strand.cut.columns}"

    def write(self) -> None:
        self.out.line(f"// {' '.join(node.op for node in self.task.nodes)}")
        if self.task.factors:
            self._product()
        elif self.first.op == "reduce":
            self._reduce()
        elif self.first.op == "scatter":
            self._scatter()
        elif self.first.op == "sparse":
            rows = f"run.input{self.plan.inputs.index(self.first)}"
            self.out.line(f"densify<{self.size}>({self.tile}, {rows}, start, {self._own_matrix()});")
        else:
            self._each()

    def _each(self) -> None:
        with self.out.block(f"each<{self.size}>({self.tile}, [&](int i, int j)", "});"):
            self._results(self._scope(), "")

    def _product(self) -> None:
        (flip_left, flip_right), (left, right) = self.first.attr, self.task.factors
        terms = left.rows if flip_left else extent(left.columns)
        registers = ", ".join(
            map(str, (*self.strand.cut.registers[self.task], self.plan.machine.extents(self.first)[2]))
        )
        self.out.line(f"Product<{self.first.dtype}, {registers}>::run<{self.size}>({self.tile}, {terms},")
        for factor, rows_are_lines in ((left, not flip_left), (right, flip_right)):
            place = self.strand.local.get(factor) or self.plan.places[factor]
            strides = f"1, {place.ld}" if rows_are_lines else f"{place.ld}, 1"
            values = f"({factor.dtype}*)({place.base} + {place.offset})"
            self.out.line(f"Factor<{factor.dtype}, {strides}>{{{values}, {origin(place, self.strand)}}},")
        with self.out.block("[&](int i, int j)", "});"):
            self._results(self._scope("sum"), f"{self.first.dtype} sum")

    def _reduce(self) -> None:
        (op, axis), (x,), dtype = self.first.attr, self.first.args, self.first.dtype
        cut, most = self.strand.cut, self.plan.machine.columns(x) if axis else x.rows
        lanes = THREADS // cut.rows if axis else min(power_of_two(most / TERMS_PER_LANE), WARP)
        at_once = evenly(math.ceil(most / lanes), TERMS_AT_ONCE)
        loop = f"reduce_across<{cut.rows}, {at_once}>" if axis else f"reduce_down<{cut.columns}, {lanes}, {at_once}>"
        loop += f"({self.tile}, {extent(x.shape[axis])}"
        combine = f"[]({dtype} a, {dtype} b) -> {dtype} {{ return {FORMULAS[op].format('a', 'b')}; }}"
        self.out.line(f"{loop}, {literal(_neutral(op, dtype), dtype)}, {combine},")
        self._lambda("int i, int j", x, "},")
        with self.out.block(f"[&](int i, int j, {dtype} total)", "});"):
            self._stores(self._scope("total"))

    def _scatter(self) -> None:
        values, index = self.first.args
        if self.plan.machine.columns(self.first) <= FEW_CATEGORIES:
            loop = f"scatter_few<{min(power_of_two(values.rows), WARP)}, {self.strand.cut.columns}>"
        else:
            loop = f"scatter<{self.size}>"
        self.out.line(f"{loop}({self.tile}, {extent(values.columns)}, {self._own_matrix()},")
        self._lambda("int j", index, "},")
        self._lambda("int i, int j", values, "});")
        if self.task.stores[self.first].op == "state":  # it must be checked
            self.out.line("__syncthreads();")
            self._each()

    def _own_matrix(self) -> str:
        return matrix(self.first, self.plan.places[self.first], self.strand)

    def _scope(self, first: str | None = None) -> Scope:
        scope = Scope(self.out, self.plan, self.strand, self.task)
        if first:
            scope.know(self.first, first)
        return scope

    def _lambda(self, parameters: str, node: Node, closing: str) -> None:
        with self.out.block(f"[&]({parameters})", closing):
            self.out.line(f"return {self._scope().value(node, 'i', 'j')};")

    def _results(self, scope: Scope, parameters: str) -> None:
        """Load what an element needs, and return the function that computes and stores its results."""
        scope.load_for(self.task.stores)
        with self.out.block(f"return [=]({parameters})", "};"):
            self._stores(scope)

    def _stores(self, scope: Scope) -> None:
        for node, target in self.task.stores.items():
            value = scope.value(node, "i", "j")
            outputs = [number for number, output in enumerate(self.plan.graph.outputs.values()) if output is node]
            for place in filter(None, (self.strand.local.get(node), self.plan.places.get(node))):
                self.out.line(f"{matrix(node, place, self.strand)}(i, j) = {value};")
            for number in outputs:
                self.out.line(f"run.output{number}[(int64)(start + j) * {node.rows} + i] = {value};")
            if (outputs or target.op == "state") and node.dtype.startswith("float"):
                self.out.line(f"if (!is_finite({value})) *work = 1;")


def _neutral(op: str, dtype: str) -> float:
    """The value that changes nothing in a reduction."""
    if op == "add":
        return 0
    lowest, highest = (-math.inf, math.inf) if dtype.startswith("float") else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return lowest if op == "maximum" else highest

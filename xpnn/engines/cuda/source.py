"""Writes a plan as CUDA C++. Nothing of the user's reaches the text but shapes, dtypes and whole numbers."""

import functools
import importlib.resources
import itertools
import math

from xpnn.compiler.graph import BATCH, Columns, Node
from xpnn.engines.cuda.costs import FEW_CATEGORIES, THREADS, WARP, evenly, power_of_two
from xpnn.engines.cuda.expressions import Scope, Writer, combination, extent, matrix, origin
from xpnn.engines.cuda.plan import Chain, Launch, LaunchPlan
from xpnn.engines.cuda.stages import Distribution, Task

# A product that is not fused with the sum after it rounds as it does in the eager engine, wherever it is computed.
# The kernels also need --device-as-default-execution-space. CuPy adds that, and NVRTC before 12.9 refuses it twice.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false")
TERMS_AT_ONCE = 16  # the loads of a sum that a thread waits for together
TERMS_PER_LANE = 4  # fewer are added sooner by one thread than by shuffling


@functools.cache
def _headers() -> str:
    """They are ASCII, because CuPy writes the source to a file in the locale's encoding."""
    folder = importlib.resources.files(__package__)
    return "\n".join((folder / f"{name}.cuh").read_text(encoding="ascii") for name in ("basics", "loops", "product"))


def source(plan: LaunchPlan) -> str:
    """The kernel "resident", or else "stage0", "stage1", ... and "advance". All take (shared_run, n, work, *state)."""
    out = Writer()
    with out.block("struct Run", "};"):  # feed.py fills it
        out.line("int64 start;")
        out.line("uint32 arrivals, padding;")
        out.line("int64 examples;")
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
            if launch.chains:
                with out.block(kernel(f"stage{number}", 2)):
                    out.line("const Run run = *shared_run;")
                    out.line("const int start = run.start, n = batch;")
                    _stage(out, plan, launch)
        with out.block(kernel("advance", 1)):
            out.line("if (threadIdx.x == 0) shared_run->start += batch;")
    return "\n".join([f"constexpr int THREADS = {THREADS};", _headers(), *out.lines, ""])


def _resident(out: Writer, plan: LaunchPlan) -> None:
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


def _stage(out: Writer, plan: LaunchPlan, launch: Launch) -> None:
    with out.block(f"for (int item = blockIdx.x; item < {launch.tiles}; item += gridDim.x)"):
        _item(out, plan, launch)


def _item(out: Writer, plan: LaunchPlan, launch: Launch) -> None:
    """The tiles of a stage are numbered through all its chains."""
    first = 0
    for chain in launch.chains:
        grid = chain.grid
        with out.block(f"if (item >= {first} && item < {first + grid.tiles})"):
            out.line(f"const int top = (item - {first}) % {grid.down} * {grid.rows};")
            out.line(f"const int left = (item - {first}) / {grid.down} % {grid.across} * {grid.columns};")
            if grid.tasks[0].distribution == Distribution.PARTS:  # a short batch is shared as evenly as a full one
                out.line(f"const int part = (item - {first}) / {grid.down * grid.across};")
                out.line(f"const int first_term = (int64)n * part / {grid.parts};")
                out.line(f"const int terms = (int64)n * (part + 1) / {grid.parts} - first_term;")
            out.line(f"if (left >= {extent(grid.tasks[0].nodes[0].columns)}) continue;")
            for _, independent in itertools.groupby(grid.tasks, key=lambda task: task.depth):
                for task in independent:
                    _Loop(out, plan, chain, task).write()
                out.line("__syncthreads();")
        first += grid.tiles


class _Loop:
    """Writes one task, as a call of a loop from the headers."""

    def __init__(self, out: Writer, plan: LaunchPlan, chain: Chain, task: Task) -> None:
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
        registers = ", ".join(map(str, (*self.chain.grid.registers[self.task], most)))
        self.out.line(f"Product<{self.first.dtype}, {registers}>::run<{self.size}>({self.tile}, {terms},")
        for factor, rows_are_lines in ((left, not flip_left), (right, flip_right)):
            place = self.chain.local.get(factor) or self.plan.places[factor]
            strides = f"1, {place.ld}" if rows_are_lines else f"{place.ld}, 1"
            values = f"({factor.dtype}*)({place.base} + {place.offset})"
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
        return matrix(self.first, self.plan.places[self.first], self.chain)

    def _scope(self, first: str | None = None) -> Scope:
        scope = Scope(self.out, self.plan, self.chain, self.task)
        if first:
            scope.know(self.first, first)
        return scope

    def _lambda(self, parameters: str, node: Node, closing: str) -> None:
        with self.out.block(f"[&]({parameters})", closing):
            j = "(first_term + j)" if self.is_part else "j"
            self.out.line(f"return {self._scope().value(node, 'i', j)};")

    def _results(self, scope: Scope, parameters: str) -> None:
        """Load what an element needs, and return the function that computes and stores its results."""
        scope.load_for(self.task.stores)
        with self.out.block(f"return [=]({parameters})", "};"):
            self._stores(scope)

    def _stores(self, scope: Scope) -> None:
        for node, target in self.task.stores.items():
            value = scope.value(node, "i", "j")
            outputs = [number for number, output in enumerate(self.plan.graph.outputs.values()) if output is node]
            for place in filter(None, (self.chain.local.get(node), self.plan.places.get(node))):
                self.out.line(f"{matrix(node, place, self.chain)}(i, j) = {value};")
            for number in outputs:
                self.out.line(f"run.output{number}[(int64)(start + j) * {node.rows} + i] = {value};")
            if (outputs or target.op == "state") and node.dtype.startswith("float"):
                self.out.line(f"if (!is_finite({value})) *work = 1;")

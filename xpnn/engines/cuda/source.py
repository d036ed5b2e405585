"""Writes a plan as CUDA C++. Nothing of the user's reaches the text but shapes, dtypes and whole numbers."""

import functools
import importlib.resources
from typing import NamedTuple

from xpnn.engines.cuda.costs import THREADS, elements_at_once
from xpnn.engines.cuda.expressions import CodeWriter
from xpnn.engines.cuda.plan import Chain, Launch, LaunchPlan
from xpnn.engines.cuda.routines import ChainRoutine, routines_of

# A product that is not fused with the sum after it rounds as it does in the eager engine, wherever it is computed.
# The kernels also need --device-as-default-execution-space. CuPy adds that, and NVRTC before 12.9 refuses it twice.
NVRTC_OPTIONS = ("--std=c++17", "--fmad=false")

Routines = dict[Chain, ChainRoutine]


class CudaSource(NamedTuple):
    """Its kernels all take (shared_run, batch, work, *state), and those of stages then the stage's number."""

    text: str
    kernels: dict[str, list[int]]
    """The stages that each runs. That is "resident" alone, or else "stage0" and so on, beside which is "advance"."""


@functools.cache
def _headers() -> str:
    """They are ASCII, because CuPy writes the source to a file in the locale's encoding."""
    folder = importlib.resources.files(__package__)
    return "\n".join((folder / f"{name}.cuh").read_text(encoding="ascii") for name in ("basics", "loops", "product"))


def source(plan: LaunchPlan) -> CudaSource:
    out, routines = CodeWriter(), routines_of(plan)
    with out.block("struct Run", "};"):  # feed.py fills it
        out.line("int64 start;")
        out.line("uint32 arrivals, padding;")
        out.line("int64 examples;")
        for number, node in enumerate(plan.inputs):
            out.line(f"{'Sparse' if node.op == 'sparse' else 'Dense'}<{node.dtype}> input{number};")
        for number, node in enumerate(plan.graph.outputs.values()):
            out.line(f"{node.dtype}* output{number};")

    for routine in dict.fromkeys(routines.values()):
        routine.write(out, inline=plan.inlines)

    def signature(name: str, blocks_per_processor: int, *more: str) -> str:
        parameters = ["Run* shared_run", "int batch", *(f"char* {base}" for base in ("work", *plan.bases)), *more]
        bounds = f"__launch_bounds__(THREADS, {blocks_per_processor})"
        return f'extern "C" __global__ void {bounds} {name}({", ".join(parameters)})'

    kernels = {"resident": list(range(len(plan.launches)))} if plan.is_resident else _kernels(plan, routines)
    for name, stages in kernels.items():
        launches = {stage: plan.launches[stage] for stage in stages}
        if plan.is_resident:
            with out.block(signature(name, 1)):
                _resident(out, plan, routines)
        else:
            is_crowded = any(launch.tiles > plan.machine.processors for launch in launches.values())
            with out.block(signature(name, 2 if is_crowded else 1, "int stage")):
                _one_of(out, launches, routines)
    if not plan.is_resident:
        with out.block(signature("advance", 1)):
            out.line("if (threadIdx.x == 0) shared_run->start += batch;")
    settings = [
        f"constexpr int THREADS = {THREADS}, ELEMENTS_AT_ONCE = {elements_at_once(plan.machine)};",
        f"constexpr bool IS_COMPACT = {int(plan.machine.is_compact)};",
    ]
    return CudaSource("\n".join([*settings, _headers(), *out.lines, ""]), kernels)


def _kernels(plan: LaunchPlan, routines: Routines) -> dict[str, list[int]]:
    """Stages that share a routine share a kernel, since each kernel gets its own copy of all that it calls."""
    groups: list[tuple[list[int], set[ChainRoutine]]] = []
    for number, launch in enumerate(plan.launches):
        stages, called = [number], {routines[chain] for chain in launch.chains}
        for group in [group for group in groups if group[1] & called]:
            groups.remove(group)
            stages, called = group[0] + stages, group[1] | called
        if called:
            groups.append((sorted(stages), called))
    return {f"stage{stages[0]}": stages for stages, _ in groups}


def _one_of(out: CodeWriter, launches: dict[int, Launch], routines: Routines) -> None:
    """A kernel that has a block for each tile of the stage that it is given."""
    out.line("const Run run = *shared_run;")
    out.line("const int start = run.start, n = batch, item = blockIdx.x;")
    for stage, launch in launches.items():
        with out.block(f"if (stage == {stage})"):
            _item(out, launch, routines)
            out.line("return;")


def _resident(out: CodeWriter, plan: LaunchPlan, routines: Routines) -> None:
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
                _item(out, gather, routines)
            out.line("barrier.wait();")
        with out.block("for (int step = 0; step < steps; ++step)"):
            enter_step("step")
            for launch in others:
                with out.block(f"for (int item = blockIdx.x; item < {launch.tiles}; item += gridDim.x)"):
                    _item(out, launch, routines)
                out.line("barrier.wait();")


def _item(out: CodeWriter, launch: Launch, routines: Routines) -> None:
    """The tiles of a stage are numbered through all its chains."""
    first = 0
    for chain in launch.chains:
        end, call = first + chain.grid.tiles, routines[chain].call(chain, f"item - {first}")
        out.line(f"{'else ' if first else ''}if (item < {end}) {call}")
        first = end

"""Estimates where an ensemble is sooner trained, and a member sooner judged: on the CPU or on the GPU.

The model has constants and counts, and no timings, so that a program makes the same choice whenever it runs.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xpnn.engines.cuda.machine import Machine
from xpnn.estimators.tabular.recipes import MemberConfig
from xpnn.nn.layers import Dense
from xpnn.nn.muon import Muon

# For one core of a Zen 5, on which a default fit on 8,000 × 16 takes 22 s. They cover all else that a step does.
CPU_SECONDS_PER_MULTIPLY_ADD = 0.9e-11
CPU_COMPILE_SECONDS = 0.2
NVRTC_SECONDS, NVRTC_SECONDS_TO_PREDICT = 2.1, 0.7
SECONDS_TO_SET_UP_ON_GPU = 0.1  # a member's trace, source and rounds, in Python, which cores cannot share
# These are estimates. The cycles are those of the planner's model, in which a step mostly waits.
CUDA_START_SECONDS = 1.0
CYCLES_PER_SECOND = 1.5e9
CYCLES_PER_STEP, CYCLES_PER_MUON_STEP = 35_000, 80_000
BUSY_SHARE_OF_LANES = 0.25
# Under compile=False. On a GPU the first step also has CuPy compile its own kernels.
EAGER_CPU_SLOWDOWN, EAGER_CPU_SECONDS_PER_STEP = 3, 1e-3
EAGER_GPU_SECONDS_PER_STEP, CUPY_COMPILE_SECONDS = 2.5e-3, 10.0


class Estimate(NamedTuple):
    """The seconds until the first step of training, and those from there to the end."""

    start: float
    rest: float

    def share_within(self, seconds: float) -> float:
        """How much of the training would be done by then."""
        return min(max(seconds - self.start, 0) / self.rest, 1)


Work = Sequence[tuple[MemberConfig, int]]
"""For each recipe, its settings and the number of its members."""


def gpu_trains_sooner(work: Work, gpu: Machine, cores: int, seconds_left: float, *, compiles: bool) -> bool:
    """Whether the GPU would be done first, and would also get further within a time limit."""
    on_cpu, on_gpu = _on_cpu(work, cores, compiles), _on_gpu(work, gpu, cores, compiles)
    gets_further = on_gpu.share_within(seconds_left) >= on_cpu.share_within(seconds_left)
    return sum(on_gpu) < sum(on_cpu) and on_gpu.start < seconds_left and gets_further


def gpu_predicts_sooner(config: MemberConfig, rows: int) -> bool:
    """Whether predicting for so many rows in all repays a program for the GPU."""
    return rows * _weights(config) * CPU_SECONDS_PER_MULTIPLY_ADD > NVRTC_SECONDS_TO_PREDICT


def _on_cpu(work: Work, cores: int, compiles: bool) -> Estimate:
    seconds = _all_multiply_adds(work) * CPU_SECONDS_PER_MULTIPLY_ADD / cores
    if compiles:
        return Estimate(CPU_COMPILE_SECONDS, seconds + _later_compiles(work, cores) * CPU_COMPILE_SECONDS)
    return Estimate(0, EAGER_CPU_SLOWDOWN * seconds + _steps(work) * EAGER_CPU_SECONDS_PER_STEP)


def _on_gpu(work: Work, gpu: Machine, cores: int, compiles: bool) -> Estimate:
    seconds = _all_multiply_adds(work) / (BUSY_SHARE_OF_LANES * gpu.processors * gpu.lanes * CYCLES_PER_SECOND)
    if not compiles:
        return Estimate(CUDA_START_SECONDS + CUPY_COMPILE_SECONDS, seconds + _steps(work) * EAGER_GPU_SECONDS_PER_STEP)
    for config, members in work:
        cycles = CYCLES_PER_MUON_STEP if isinstance(config.optimizer, Muon) else CYCLES_PER_STEP
        seconds += members * (SECONDS_TO_SET_UP_ON_GPU + config.steps * cycles / CYCLES_PER_SECOND)
    return Estimate(CUDA_START_SECONDS + NVRTC_SECONDS, seconds + _later_compiles(work, cores) * NVRTC_SECONDS)


def _later_compiles(work: Work, cores: int) -> int:
    """How many programs a core compiles after its first."""
    return (len(work) - 1) // cores


def _steps(work: Work) -> int:
    return sum(members * config.steps for config, members in work)


def _all_multiply_adds(work: Work) -> int:
    return sum(members * config.steps * _multiply_adds(config) for config, members in work)


def _weights(config: MemberConfig) -> int:
    return sum(layer.inputs * layer.outputs for layer in config.layers if isinstance(layer, Dense))


def _multiply_adds(config: MemberConfig) -> int:
    """Those of one step: three products for each layer, and three more for each of Muon's iterations on it."""
    total = 3 * config.batch_size * _weights(config)
    if isinstance(config.optimizer, Muon):
        for index, layer in enumerate(config.layers):
            if isinstance(layer, Dense) and f"{index}.W" in config.optimizer.matrices:
                short, long = sorted((layer.inputs, layer.outputs))
                total += config.optimizer.iterations * short**2 * (2 * long + short)
    return total

"""The processor that code is generated for, and the tuning of that code."""

import functools
import os
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from xpnn.system import cache_bytes


@dataclass(frozen=True)
class Thresholds:
    """The thresholds from which a program is large enough for an optimization. Work is counted in multiply-adds."""

    work_for_two_workers: float = 6e5
    work_per_worker_squared: float = 1e6
    """Barriers cost more with more workers, so n of them need n² times this much work."""
    nearest_cores: float = 6
    """Where the cores lie nearest to one another, this many times less work may do."""
    work_per_barrier: float = 5e4
    least_saving_of_parts: float = 0.03
    """The share of a worker's time that summing in parts must save, since it restricts the number of workers."""
    least_saving_of_unrolling: float = 0.003
    """The share of a step that unrolling or bundling a loop must save, since both take longer to compile."""
    strip_length: int | None = None
    """The examples in a strip. With None, as many as fit in the cache."""
    skips_zeros: bool | None = None
    """Whether products skip the zeros of an operand. With None, where that is estimated to be quicker."""


@dataclass(frozen=True)
class Target:
    """A processor, as LLVM names it. Beside the graph, this is all that decides a program's code."""

    triple: str
    cpu: str
    features: frozenset[str]
    disabled: frozenset[str]
    """What the model has, but this machine does not. A hypervisor can hide AVX-512, for one."""
    vector_bytes: int
    registers: int
    """How many vector registers there are."""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    """The data caches of one core. These sizes are small ones, for a system that does not tell."""
    cores: int = os.cpu_count() or 1
    """All that the machine has. The threads that we may use can change, and must not change the code."""
    tuning: Thresholds = Thresholds()

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_fma(self) -> bool:
        """Whether a product and a sum are one instruction."""
        return self.is_arm or "fma" in self.features

    @property
    def fma_units(self) -> int:
        """The vectors that a large core multiplies and adds in a cycle."""
        return 4 if self.is_arm else 2

    @property
    def load_units(self) -> int:
        """The vectors that it loads in a cycle."""
        return 3 if self.is_arm else 2

    @property
    def feature_string(self) -> str:
        return ",".join([f"+{name}" for name in sorted(self.features)] + [f"-{name}" for name in sorted(self.disabled)])


def processor(triple: str, cpu: str, features: frozenset[str], disabled: frozenset[str] = frozenset()) -> Target:
    """The target that uses the widest vectors among these features."""
    vector_bytes = 64 if "avx512f" in features else 32 if "avx" in features else 16
    registers = 16 if triple.startswith("x86_64") and "avx512f" not in features else 32
    return Target(triple, cpu, features, disabled, vector_bytes, registers)


@functools.cache
def host() -> Target:
    """The processor that we are running on."""
    found = llvm.get_host_cpu_features()
    features = frozenset(name for name, is_present in found.items() if is_present)
    target = processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, frozenset(found) - features)
    return replace(target, l1_bytes=cache_bytes(1) or target.l1_bytes, l2_bytes=cache_bytes(2) or target.l2_bytes)

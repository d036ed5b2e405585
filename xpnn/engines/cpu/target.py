"""The processor that code is generated for."""

import functools
import os
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    """A processor, as LLVM names it."""

    triple: str
    cpu: str
    features: frozenset[str]
    disabled: frozenset[str] = frozenset()
    """What the model has, but this machine does not. A hypervisor can hide AVX-512, for one."""
    cores: int = os.cpu_count() or 1
    """All that the machine has. The threads that we may use can change, and must not change the code."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx" in self.features else 16

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 16 if self.is_x86 and "avx512f" not in self.features else 32

    @property
    def feature_string(self) -> str:
        return ",".join([f"+{name}" for name in sorted(self.features)] + [f"-{name}" for name in sorted(self.disabled)])


@functools.cache
def host() -> Target:
    """The processor that we are running on."""
    found = llvm.get_host_cpu_features()
    features = frozenset(name for name, is_present in found.items() if is_present)
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features, frozenset(found) - features)

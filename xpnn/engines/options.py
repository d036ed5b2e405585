"""How a network's math is run: where, whether compiled, and at what precision."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from xpnn import checks
from xpnn.backend import Backend


@dataclass(frozen=True)
class Options:
    """The settings that belong to a machine and not to a model."""

    backend: Backend
    compile: bool | Literal["auto"] = "auto"
    precision: str = "full"

    @classmethod
    def checked(cls, backend: Backend, compile: Any, precision: str, dtype: str) -> Self:
        """The options that a user gave for a network of `dtype`."""
        if not (isinstance(compile, bool) or compile == "auto"):
            raise ValueError(f'compile is {compile!r}. Choose "auto", True or False.')
        checks.choice("precision", precision, dict.fromkeys(("full", "tf32", "bf16")))
        if precision != "full" and (dtype != "float32" or compile is False):
            raise ValueError(f'precision="{precision}" needs dtype="float32" and compiled code, so not compile=False.')
        if precision == "tf32" and backend.name != "cupy":
            raise ValueError('precision="tf32" is a mode of NVIDIA\'s GPUs, so it needs backend="cupy".')
        return cls(backend, compile, precision)

    @property
    def must_compile(self) -> bool:
        """Whether running eagerly would not be what was asked for."""
        return self.compile is True or self.precision != "full"

    def on(self, backend: Backend) -> "Options":
        """The same for another back end, which may lack TF32."""
        lacks_precision = self.precision == "tf32" and backend.name != "cupy"
        return Options(backend, self.compile, "full" if lacks_precision else self.precision)

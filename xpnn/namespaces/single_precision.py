"""The namespace of a device that has no float64."""

from typing import Any

import numpy as np


class Wrapper:
    """A namespace that leaves to `library` whatever it does not define."""

    def __init__(self, library: Any) -> None:
        self.library = library

    def __getattr__(self, name: str) -> Any:
        if name == "library":  # a copy is asked for its methods before it has any attribute
            raise AttributeError(name)
        vars(self)[name] = found = getattr(self.library, name)  # so the next use costs what a module's does
        return found


class SinglePrecision(Wrapper):
    """Takes float64 to mean float32, so that math which asks for the finest precision gets the finest there is."""

    def __init__(self, library: Any) -> None:
        super().__init__(library)
        self.float64 = library.float32

    def asarray(self, value: Any, /, **options: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic) and value.dtype == np.float64:
            with np.errstate(over="ignore"):  # what overflows is infinite, which is reported where it is used
                value = np.asarray(value, np.float32)
        return self.library.asarray(value, **options)

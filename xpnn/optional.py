"""The packages that only some features need: their oldest usable versions, and how to get them."""

import importlib
import re
from typing import NamedTuple


class Package(NamedTuple):
    """A requirement of pyproject.toml. A test keeps the two in step."""

    name: str
    minimum: str
    remedy: str


PACKAGES = {
    "cupy": Package("CuPy", "14", "pip install 'xpnn[cuda12]' or 'xpnn[cuda13]', to match your driver"),
    "llvmlite": Package("llvmlite", "0.44", "pip install --upgrade llvmlite, adding numba if you use it"),
    "matplotlib": Package("Matplotlib", "3.9", "pip install 'xpnn[plot]'"),
    "mpi4py": Package("mpi4py", "4", "pip install 'xpnn[mpi]'"),
    "narwhals": Package("narwhals", "2", "pip install 'xpnn[sklearn]'"),
    "onnx": Package("onnx", "1.16", "pip install 'xpnn[onnx]'"),
    "pandas": Package("pandas", "2.2", "pip install 'xpnn[sklearn]'"),
    "scipy": Package("SciPy", "1.13", "pip install 'xpnn[sklearn]'"),
    "sklearn": Package("scikit-learn", "1.6", "pip install 'xpnn[sklearn]'"),
    "torch": Package("torch", "2.13", "pip install 'xpnn[torch]'"),
}


def require(feature: str, *modules: str) -> None:
    """Import the modules, or raise an `ImportError` that says which version `feature` needs and how to get it."""
    for module in modules:
        name, minimum, remedy = PACKAGES[module]
        message = f"{feature} needs {name} {minimum} or later, but {{}}. Install it with: {remedy}"
        try:
            version = importlib.import_module(module).__version__
        except (ImportError, AttributeError) as error:  # a folder of that name imports, but has no version
            if isinstance(error, ModuleNotFoundError) and error.name == module:
                raise ModuleNotFoundError(message.format("it is not installed"), name=module) from error
            raise ImportError(message.format(f"it could not be imported ({error})"), name=module) from error
        if _release(version) < _release(minimum):
            raise ImportError(message.format(f"{version} is installed"), name=module)


def why_unusable(feature: str, module: str) -> str | None:
    """The message that `require` would raise, for a feature that has a fallback."""
    try:
        require(feature, module)
    except ImportError as error:
        return str(error)
    return None


def _release(version: str) -> list[int]:
    """A prerelease, such as 14.0.0rc1, counts as its release."""
    return [int(number) for number in re.findall(r"\d+", version)[:3]]

"""Feed-forward neural networks from one body of Array API math, compiled for the CPU and the GPU."""

import importlib.util
from typing import TYPE_CHECKING, Any

from xpnn import activations, datasets, initializers, losses, optional, schedules
from xpnn.backend import scatter_add
from xpnn.compiler import CompileError
from xpnn.compiler.derivatives import derivative, stop_gradient
from xpnn.compiler.error_function import erf
from xpnn.compiler.purity import pure
from xpnn.export.c import to_c
from xpnn.export.onnx import to_onnx
from xpnn.loading import load
from xpnn.network.composing import compose
from xpnn.network.network import MLP, Network
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.context import Context
from xpnn.nn.embedding import Embedding
from xpnn.nn.encodings import Clip, Interpolation, Lookup, Ratio, SoftClip
from xpnn.nn.features import Periodic, PiecewiseLinear, Scale
from xpnn.nn.layers import Activation, Dense, Dropout, Layer
from xpnn.nn.losses import Loss
from xpnn.nn.muon import Muon
from xpnn.nn.normalization import BatchNorm, LayerNorm
from xpnn.nn.objective import Objective
from xpnn.nn.optimizers import SGD, Adam, AdamW, Optimizer, RMSprop, StandardOptimizer
from xpnn.nn.parallel import Parallel
from xpnn.nn.quasi_newton import BFGS, LBFGS
from xpnn.nn.sequential import Container, Residual, Sequential
from xpnn.serialization import migration
from xpnn.serialization.pickles import _unpickle as _unpickle
from xpnn.serialization.storage import FileFormatError
from xpnn.training.callbacks import Callback, EarlyStopping, ReduceOnPlateau
from xpnn.training.checkpoint import CheckpointError
from xpnn.training.gradient_check import check_gradients
from xpnn.training.metrics import Metric
from xpnn.training.state import DivergenceError
from xpnn.training.trainer import Trainer
from xpnn.version import __version__ as __version__

if TYPE_CHECKING:
    from xpnn import plot as plot
    from xpnn.estimators.mlp.classifier import MLPClassifier as MLPClassifier
    from xpnn.estimators.mlp.regressor import MLPRegressor as MLPRegressor
    from xpnn.estimators.tabular.classification import TabularClassifier as TabularClassifier
    from xpnn.estimators.tabular.regression import TabularRegressor as TabularRegressor

# These need an extra, so each is imported from its module when first asked for, and `import *` leaves them out.
_LAZY = {
    "MLPClassifier": "xpnn.estimators.mlp.classifier",
    "MLPRegressor": "xpnn.estimators.mlp.regressor",
    "TabularClassifier": "xpnn.estimators.tabular.classification",
    "TabularRegressor": "xpnn.estimators.tabular.regression",
}
_NEEDS = {
    "MLPClassifier": ["sklearn", "scipy"],
    "MLPRegressor": ["sklearn", "scipy"],
    "TabularClassifier": ["sklearn", "scipy", "narwhals", "pandas"],
    "TabularRegressor": ["sklearn", "scipy", "narwhals", "pandas"],
    "plot": ["matplotlib"],
}

__all__ = [
    "BFGS",
    "LBFGS",
    "MLP",
    "SGD",
    "Activation",
    "ActivationFunction",
    "Adam",
    "AdamW",
    "BatchNorm",
    "Callback",
    "CheckpointError",
    "Clip",
    "CompileError",
    "Container",
    "Context",
    "Dense",
    "DivergenceError",
    "Dropout",
    "EarlyStopping",
    "Embedding",
    "FileFormatError",
    "Interpolation",
    "Layer",
    "LayerNorm",
    "Lookup",
    "Loss",
    "Metric",
    "Muon",
    "Network",
    "Objective",
    "Optimizer",
    "Parallel",
    "Periodic",
    "PiecewiseLinear",
    "RMSprop",
    "Ratio",
    "ReduceOnPlateau",
    "Residual",
    "Scale",
    "Sequential",
    "SoftClip",
    "StandardOptimizer",
    "Trainer",
    "activations",
    "check_gradients",
    "compose",
    "datasets",
    "derivative",
    "erf",
    "initializers",
    "load",
    "losses",
    "pure",
    "scatter_add",
    "schedules",
    "stop_gradient",
    "to_c",
    "to_onnx",
]

migration.install()


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("xpnn.plot")
    if name not in _LAZY:
        raise AttributeError(f"module 'xpnn' has no attribute {name!r}")
    optional.require(name, *_NEEDS[name])
    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    """The public names. One is left out while its extra is missing, because `help` fetches all that are listed."""
    usable = [name for name, packages in _NEEDS.items() if all(map(importlib.util.find_spec, packages))]
    return [*__all__, *usable, "__version__"]

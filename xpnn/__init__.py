"""Feed-forward neural networks from one body of Array API math, compiled for the CPU and the GPU."""

from xpnn import datasets
from xpnn.backend import scatter_add
from xpnn.compiler import CompileError
from xpnn.network import MLP, Network
from xpnn.nn import activations, initializers, losses
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.context import Context
from xpnn.nn.layers import Dense, Layer
from xpnn.nn.losses import Loss
from xpnn.nn.optimizers import SGD, Adam, Optimizer
from xpnn.training.gradient_check import check_gradients
from xpnn.training.learner import DivergenceError
from xpnn.training.trainer import Trainer

__all__ = [
    "MLP",
    "SGD",
    "ActivationFunction",
    "Adam",
    "CompileError",
    "Context",
    "Dense",
    "DivergenceError",
    "Layer",
    "Loss",
    "Network",
    "Optimizer",
    "Trainer",
    "activations",
    "check_gradients",
    "datasets",
    "initializers",
    "losses",
    "scatter_add",
]

"""An MLP estimator's weights and optimizer as plain values and arrays, and back, for its pickles."""

from typing import Any

import numpy as np

from xpnn.backend import nearest_backend
from xpnn.estimators.mlp.rules import FoldedAdam, VelocitySGD
from xpnn.estimators.mlp.weights import Design, SharedWeights
from xpnn.network.network import Network
from xpnn.nn.losses import SquaredError
from xpnn.training.learning import Learner
from xpnn.training.terms import Term, Terms

OPTIMIZERS = {"adam": FoldedAdam, "sgd": VelocitySGD}


def solver_contents(learner: Learner | None) -> dict[str, Any] | None:
    """What the next `partial_fit` goes on from. L-BFGS remembers nothing between calls."""
    for name, kind in OPTIMIZERS.items():
        if learner is not None and type(learner.optimizer) is kind:
            groups = {group: learner.state.groups[group].to_numpy() for group in ("optimizer", "random")}
            return {"name": name, "settings": dict(vars(learner.optimizer))} | groups
    return None


def restored_learner(solver: dict[str, Any], net: Network) -> Learner | None:
    """The inverse of `solver_contents`, unless weights of other shapes have been assigned since."""
    any_loss = Terms.single(Term.of(net.model, SquaredError()))  # each call of the estimator sets its own
    learner = Learner(net, any_loss, OPTIMIZERS[solver["name"]](**solver["settings"]), seed=0)
    if _layout(solver["optimizer"]) != _layout(learner.state.groups["optimizer"].to_numpy()):
        return None
    for group in ("optimizer", "random"):
        learner.state.groups[group].assign(solver[group])
    return learner


def restored_weights(design: Design, coefs: list[np.ndarray], intercepts: list[np.ndarray]) -> SharedWeights:
    """A network with these weights. What was on a GPU, or on PyTorch, goes to the CPU or NumPy where there is none."""
    here = design
    if design.backend in ("cupy", "torch"):
        nearest = nearest_backend(design.backend, design.device)
        here = design._replace(backend=nearest.name, device=nearest.device)
    shared = SharedWeights.of(here, coefs, intercepts)
    shared.design = design
    return shared


def _layout(state: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: (array.shape, array.dtype) for name, array in state.items() if "/" in name}

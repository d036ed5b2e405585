"""Opens the pickles of commit e64c582, which name internal classes by the paths that those had then.

`pickle.load` imports each path and cannot be told of another. So a module that is gone is made up, and one that
remains is given the names that it has lost. A public class leads to today's, and any other to a `Relic`.
"""

import functools
import sys
from types import ModuleType
from typing import Any

from xpnn.serialization.migration.tabular import tabular_contents

OLD_NAMES = {
    "xpnn.custody": ["Custody"],
    "xpnn.engines.runner": ["Options", "Runner"],
    "xpnn.estimators.mlp_classifier": ["MLPClassifier"],
    "xpnn.estimators.mlp_regressor": ["MLPRegressor"],
    "xpnn.estimators.mlp_weights": ["Design", "Link"],
    "xpnn.estimators.tabular.classifier": ["TabularClassifier"],
    "xpnn.estimators.tabular.encoding": ["Encoder", "Gaps", "Indicators", "Scaled"],
    "xpnn.estimators.tabular.ensemble": ["Ensemble"],
    "xpnn.estimators.tabular.regressor": ["TabularRegressor", "Units"],
    "xpnn.estimators.tabular.schema": ["Field", "Schema"],
    "xpnn.estimators.tabular.target_means": ["TargetMeans"],
    "xpnn.inference": ["Inference"],
    "xpnn.network": ["MLP", "Network"],
    "xpnn.nn.inference": ["Activations", "Jacobian", "Predict"],
    "xpnn.nn.scaling": ["Scaling", "Units"],
    "xpnn.training.learner": ["DivergenceError", "Learner"],
    "xpnn.training.sklearn_rules": [
        *("ClippedBinaryCrossEntropy", "ClippedCrossEntropy", "PoissonDeviance"),
        *("FoldedAdam", "PenalizedObjective", "VelocitySGD"),
    ],
    "xpnn.training.step": ["Evaluate", "Gradients", "Objective", "Step"],
}
PUBLIC = {"DivergenceError", "MLP", "MLPClassifier", "MLPRegressor", "Network", "TabularClassifier", "TabularRegressor"}
ADDED_PARAMETERS = ("min_frequency", "power", "quantile", "distill", "monotonic_cst")


class Relic:
    """An instance of a class that is gone. It keeps the arguments and the attributes that the pickle gives it."""

    args: tuple[Any, ...]

    def __new__(cls, *args: Any) -> "Relic":
        relic = super().__new__(cls)
        relic.args = args
        return relic


def install() -> None:
    """Let the old paths be imported. Those that still have a file must have been imported before."""
    for path in OLD_NAMES:
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(module)["__getattr__"] = functools.partial(_old_class, path)


def added_parameters(cls: Any) -> dict[str, Any]:
    """The defaults of those parameters of an estimator that an older file lacks. A pickle finds them in the class."""
    return {name: getattr(cls, name) for name in ADDED_PARAMETERS if name in cls._get_param_names()}


def _old_class(path: str, name: str) -> Any:
    if name not in OLD_NAMES[path]:
        raise AttributeError(f"module {path!r} has no attribute {name!r}")
    return getattr(sys.modules["xpnn"], name) if name in PUBLIC else type(name, (Relic,), {})


def take_contents(state: dict[str, Any]) -> dict[str, Any] | None:
    """Turn the internal attributes of an old object, which leave `state`, into the contents that it pickles today."""
    if isinstance(state.get("_inference"), Relic):
        return _network(state)
    if {"learner", "seed", "epoch"} <= state.keys():
        return _trainer(state)
    if isinstance(state.get("_link"), Relic):
        return _mlp(state)
    if {"n_members", "categorical_features"} <= state.keys():
        return _tabular(state)
    return None


def _tabular(state: dict[str, Any]) -> dict[str, Any] | None:
    state.setdefault("metric", "auto")
    if "class_weight" not in state:  # a regressor
        state.setdefault("loss", "squared_error")
    return tabular_contents(state) if "ensemble_" in state else None


def _network(state: dict[str, Any]) -> dict[str, Any]:
    del state["_inference"], state["inference_batch_size"]
    options, custody, scaling = (state.pop(name) for name in ("options", "custody", "scaling"))
    arrays = state.pop("variables").to_numpy()
    for side in ("inputs", "targets"):
        units = getattr(scaling, side)
        if units is not None:
            arrays |= {f"{side}.center": units.center, f"{side}.spread": units.spread}
    return {name: state.pop(name) for name in ("dtype", "seed", "widths")} | {
        "layers": state.pop("model").layers,
        "columns": {},
        "arrays": arrays,
        "origin": (custody.trained, custody.given, () if custody.given else tuple(sorted(custody.starts))),
        "backend": (options.backend.name, options.backend.device),
        "compile": options.compile,
        "precision": options.precision,
    }


def _trainer(state: dict[str, Any]) -> dict[str, Any]:
    learner = vars(state.pop("learner"))
    names = ("net", "batch_size", "shuffle", "seed", "given_seed", "epoch", "history")
    return {name: state.pop(name) for name in names} | {
        "loss": vars(learner["objective"])["loss"],
        "optimizer": learner["optimizer"],
        "state": {"optimizer": learner["state"]["optimizer"].to_numpy()},
    }


def _mlp(state: dict[str, Any]) -> dict[str, Any]:
    state.pop("_random_state", None)
    weights = state.pop("_link").args[0].variables.to_numpy()
    coefs, intercepts = state.pop("coefs_", None), state.pop("intercepts_", None)
    if coefs is None:  # they were views of the network's weights
        coefs = [W.T for name, W in weights.items() if name.endswith(".W")]
        intercepts = [b[:, 0] for name, b in weights.items() if name.endswith(".b")]
    design = tuple(state[name] for name in ("activation", "out_activation_", "dropout", "backend", "compile"))
    solver = _solver(vars(state.pop("_learner"))) if "_learner" in state else None
    return {"coefs_": coefs, "intercepts_": intercepts, "design": design, "solver": solver}


def _solver(learner: dict[str, Any]) -> dict[str, Any] | None:
    optimizer, groups = learner["optimizer"], learner["state"]
    name = {"FoldedAdam": "adam", "VelocitySGD": "sgd"}.get(type(optimizer).__name__)
    if name is None:
        return None
    settings = {key: value for key, value in vars(optimizer).items() if key != "args"}
    random = groups["random"].to_numpy()
    return {"name": name, "settings": settings, "random": random, "optimizer": groups["optimizer"].to_numpy()}

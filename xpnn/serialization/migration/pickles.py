"""Opens the pickles of commit e64c582, which name internal classes by the paths that those had then.

`pickle.load` imports each path and cannot be told of another. So a module that is gone is made up when it is asked for,
and one that remains is given the names that it has lost. A public class leads to today's, and any other to a `Relic`.
"""

import functools
import importlib
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

# By old module, each name with the place that it has today, or with None if nothing takes its place.
OLD_NAMES: dict[str, dict[str, str | None]] = {
    "xpnn.custody": {"Custody": None},
    "xpnn.engines.runner": dict.fromkeys(["Options", "Runner"]),
    "xpnn.estimators.mlp_classifier": {"MLPClassifier": "xpnn:MLPClassifier"},
    "xpnn.estimators.mlp_regressor": {"MLPRegressor": "xpnn:MLPRegressor"},
    "xpnn.estimators.mlp_weights": dict.fromkeys(["Design", "Link"]),
    "xpnn.estimators.tabular.classifier": {"TabularClassifier": "xpnn:TabularClassifier"},
    "xpnn.estimators.tabular.encoding": dict.fromkeys(["Encoder", "Gaps", "Indicators", "Scaled"]),
    "xpnn.estimators.tabular.ensemble": {"Ensemble": None},
    "xpnn.estimators.tabular.regressor": {"TabularRegressor": "xpnn:TabularRegressor", "Units": None},
    "xpnn.estimators.tabular.schema": dict.fromkeys(["Field", "Schema"]),
    "xpnn.estimators.tabular.target_means": {"TargetMeans": None},
    "xpnn.inference": {"Inference": None},
    "xpnn.network": {"MLP": "xpnn:MLP", "Network": "xpnn:Network"},
    "xpnn.nn.inference": dict.fromkeys(["Activations", "Jacobian", "Predict"]),
    "xpnn.nn.scaling": dict.fromkeys(["Scaling", "Units"]),
    "xpnn.training.learner": {"DivergenceError": "xpnn:DivergenceError", "Learner": None},
    "xpnn.training.sklearn_rules": dict.fromkeys(
        (
            *("ClippedBinaryCrossEntropy", "ClippedCrossEntropy", "PoissonDeviance"),
            *("FoldedAdam", "PenalizedObjective", "VelocitySGD"),
        )
    ),
    "xpnn.training.step": dict.fromkeys(["Evaluate", "Gradients", "Objective", "Step"]),
}


class Relic:
    """An instance of a class that is gone. It keeps the arguments and the attributes that the pickle gives it."""

    args: tuple[Any, ...]

    def __new__(cls, *args: Any) -> "Relic":
        relic = super().__new__(cls)
        relic.args = args
        return relic


def install() -> None:
    """Let the old paths be imported. It costs nothing until one is."""
    sys.meta_path.append(_GoneModules())  # last, so it is asked only for what no file provides
    for name in OLD_NAMES.keys() & sys.modules.keys():
        _serve_old_names(name)


def _serve_old_names(module: str) -> None:
    """Give a module the names that it has lost."""
    vars(sys.modules[module])["__getattr__"] = functools.partial(_old_class, module)


class _GoneModules:
    """The finder and loader of the modules that no longer exist."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name in OLD_NAMES else None  # type: ignore[arg-type]

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _serve_old_names(module.__name__)


def _old_class(module: str, name: str) -> Any:
    if name not in OLD_NAMES[module]:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if (place := OLD_NAMES[module][name]) is None:
        return type(name, (Relic,), {})
    today, _, attribute = place.partition(":")
    return getattr(importlib.import_module(today), attribute)


def take_contents(state: dict[str, Any]) -> dict[str, Any] | None:
    """Turn the internal attributes of an old object, which leave `state`, into the contents that it pickles today."""
    if isinstance(state.get("_inference"), Relic):
        return _network(state)
    if {"learner", "seed", "epoch"} <= state.keys():
        return _trainer(state)
    if isinstance(state.get("_link"), Relic):
        return _mlp(state)
    return None


def _network(state: dict[str, Any]) -> dict[str, Any]:
    del state["_inference"], state["inference_batch_size"]
    options, custody, scaling = (state.pop(name) for name in ("options", "custody", "scaling"))
    arrays = state.pop("variables").to_numpy()
    for side in ("inputs", "targets"):
        if (units := getattr(scaling, side)) is not None:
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
    if (name := {"FoldedAdam": "adam", "VelocitySGD": "sgd"}.get(type(optimizer).__name__)) is None:
        return None
    settings = {key: value for key, value in vars(optimizer).items() if key != "args"}
    random = groups["random"].to_numpy()
    return {"name": name, "settings": settings, "random": random, "optimizer": groups["optimizer"].to_numpy()}

"""What an MLP estimator holds: scikit-learn's parameters, and weights that a `Network` predicts with."""

import contextlib
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from xpnn import checks
from xpnn.backend import Array, Backend, Namespace, library_name, to_numpy
from xpnn.estimators.files import Saveable
from xpnn.estimators.mlp.contents import restored_learner, restored_weights, solver_contents
from xpnn.estimators.mlp.data import inputs, row_major
from xpnn.estimators.mlp.weights import Design, SharedWeights, halves
from xpnn.network.network import Network
from xpnn.network.options import BackendName, Compile
from xpnn.nn.activations import ACTIVATIONS, ActivationFunction, Gaussian
from xpnn.nn.losses import Loss

# A Gaussian is for outputs, and a sine learns only from SIREN's starting weights, which scikit-learn's draws are not.
ACTIVATION_NAMES = ["logistic", *(name for name in ACTIVATIONS if name not in ("gaussian", "sine"))]

# The private methods that a subclass of scikit-learn's estimators may override. Ours train without them.
SKLEARN_HOOKS = {
    name
    for estimator in (neural_network.MLPClassifier, neural_network.MLPRegressor)
    for cls in estimator.__mro__
    if cls.__module__.startswith(neural_network.__name__)
    for name, value in vars(cls).items()
    if callable(value) and name.startswith("_") and not name.startswith("__")
}


class WeightList:
    """`coefs_` or `intercepts_`: a plain attribute, except that it is made from the network when it is first used."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, mlp: "MLPModel | None", owner: type) -> Any:
        if mlp is None:
            return self
        mlp._show_weights()
        if self.name not in vars(mlp):
            raise AttributeError(f"{owner.__name__!r} object has no attribute {self.name!r}")
        return vars(mlp)[self.name]

    def __set__(self, mlp: "MLPModel", arrays: Any) -> None:
        mlp._show_weights()
        mlp.__dict__[self.name] = arrays

    def __delete__(self, mlp: "MLPModel") -> None:
        self.__get__(mlp, type(mlp))
        del mlp.__dict__[self.name]
        mlp.__dict__.pop("_shared", None)


@dataclass(kw_only=True, eq=False, repr=False)
class MLPModel(Saveable, BaseEstimator):  # type: ignore[misc]
    """The parameters that both estimators take by keyword, and the tie between `coefs_` and `network_`."""

    solver: Literal["adam", "sgd", "lbfgs"] = "adam"
    alpha: float = 0.0001
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: Literal["constant", "invscaling", "adaptive"] = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 0.0001
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: int | float = 10
    max_fun: int = 15000
    dropout: float = 0.0
    backend: BackendName | Namespace = "numpy"
    device: object = None
    compile: Compile = "auto"

    coefs_ = WeightList()
    intercepts_ = WeightList()
    _internal_attributes = ("coefs_", "intercepts_", "_shared", "_learner", "_random_state")
    _is_clone = False

    # scikit-learn's own, so that a bad value meets the same error. `Network` checks the rest.
    _parameter_constraints: ClassVar[dict[str, Any]] = neural_network.MLPRegressor._parameter_constraints | {
        "activation": [str, ActivationFunction],
        "loss": [str, Loss],
        "dropout": "no_validation",
        "backend": "no_validation",
        "device": "no_validation",
        "compile": "no_validation",
    }

    def __post_init__(self) -> None:
        if library_name(self.backend) == "torch":  # a module can be neither cloned nor pickled
            self.backend = "torch"

    def __sklearn_clone__(self) -> Self:
        """Searches and cross-validation fit clones, so a clone counts on later fits to repay its compiling."""
        clone: Self = super().__sklearn_clone__()
        clone._is_clone = True
        return clone

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        own = [base for base in cls.__mro__ if not base.__module__.startswith(("xpnn.", "sklearn."))]
        if hooks := sorted(SKLEARN_HOOKS.intersection(name for base in own for name in vars(base))):
            raise TypeError(
                f"{cls.__name__} defines {', '.join(hooks)}, which would override a private method of scikit-learn's "
                "MLP. xpnn trains without those, so it would not take effect. For your own starting weights, call "
                "partial_fit once and assign coefs_ and intercepts_. For your own math, pass loss= or activation=, or "
                "use xpnn.Trainer. If the method is only a helper of your own, rename it."
            )

    def _validate_params(self) -> None:
        super()._validate_params()
        if isinstance(self.activation, str):
            checks.choice("activation", self.activation, dict.fromkeys(ACTIVATION_NAMES))
        elif isinstance(self.activation, Gaussian):
            raise ValueError("activation is that of the hidden layers, but Gaussian is for outputs. Use xpnn.Trainer.")
        if checks.number("dropout", self.dropout, "[0, 1)") and self.solver == "lbfgs":
            raise ValueError('solver="lbfgs" needs a loss that is not random. Use dropout=0.0, or "adam" or "sgd".')
        self._hidden_widths()

    def _hidden_widths(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        widths = list(sizes) if hasattr(sizes, "__iter__") else [sizes]
        if np.any(np.array(widths) <= 0):
            raise ValueError(f"hidden_layer_sizes must be > 0, got {widths}.")
        return [checks.integer("Each of hidden_layer_sizes", width) for width in widths]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_shared" in vars(self) or "coefs_" in vars(self)

    @property
    def network_(self) -> Network:
        """The trained `Network`, to save, plot or export, with all edits that `coefs_` and `intercepts_` have had.

        For a classifier of two classes it has one output, the probability of `classes_[1]`.
        """
        return self._present_weights().net

    def _outputs(self, X: Any) -> Array:
        return row_major(self._present_weights().net.predict(inputs(self, X)))

    def _design(self) -> Design:
        return Design(self.activation, self.out_activation_, self.dropout, self.backend, self.compile, self.device)

    def _show_weights(self) -> None:
        """Make `coefs_` and `intercepts_` if nobody has asked for them yet, or else bring them up to date."""
        shared: SharedWeights | None = vars(self).get("_shared")
        if shared is not None:
            if "coefs_" not in vars(self):
                self.__dict__["coefs_"], self.__dict__["intercepts_"] = halves(shared.copies())
            shared.update_copies()

    def _shown_weights(self) -> list[Any]:
        return [*vars(self).get("coefs_", ()), *vars(self).get("intercepts_", ())]

    def _present_weights(self) -> SharedWeights:
        """The weights, in a network that holds `coefs_` and `intercepts_` as they are now.

        Assigned arrays get a new network. Copying them into the old one would change what a user has put aside.
        """
        shared: SharedWeights | None = vars(self).get("_shared")
        if shared is None:
            check_is_fitted(self)
        design = self._design()
        if shared is None or "coefs_" in vars(self):
            arrays = self._shown_weights()
            if shared is None or not shared.owns(arrays):
                if shared is None or shared.design != design or not shared.equals(arrays):
                    shared = self._shared = SharedWeights.of(design, self.coefs_, self.intercepts_)
                return shared
            shared.apply_edits()
        if shared.design != design:
            self._adopt(shared.redesigned(design))
        return self._shared

    def _adopt(self, shared: SharedWeights) -> None:
        """Let `coefs_` and `intercepts_` follow these weights from now on, in place of any that were assigned."""
        self._shared = shared
        if not shared.owns(self._shown_weights()):
            shared.forget_copies()
            self.__dict__.pop("coefs_", None)
            self.__dict__.pop("intercepts_", None)

    def _portable_contents(self) -> dict[str, Any]:
        """The same whether or not the weights have been read, or a network has been made for assigned ones."""
        shared: SharedWeights | None = vars(self).get("_shared")
        if shared is not None and "coefs_" not in vars(self):
            lists = dict(zip(("coefs_", "intercepts_"), halves(shared.views()), strict=True))
        else:
            lists = {name: getattr(self, name) for name in ("coefs_", "intercepts_") if name in vars(self)}
        return {name: [np.array(to_numpy(array), order="C") for array in arrays] for name, arrays in lists.items()} | {
            "design": tuple(self._design()) if len(lists) == 2 and hasattr(self, "out_activation_") else None,
            "solver": solver_contents(vars(self).get("_learner")),
        }

    def _local_contents(self) -> dict[str, Any]:
        return {"backend": self._shared.net.options.backend} if "_shared" in vars(self) else {}

    def _restore_contents(self, contents: dict[str, Any]) -> None:
        lists: dict[str, Any] = {name: contents[name] for name in ("coefs_", "intercepts_") if name in contents}
        # Weights or parameters that make no network are reported when they are next used.
        with contents.get("backend", Backend()).active(), contextlib.suppress(ValueError, TypeError):
            design = Design(*contents["design"]) if "design" in contents else self._design()  # a file has none
            self._shared = restored_weights(design, *lists.values())
        if "_shared" not in vars(self):
            self.__dict__.update(lists)
        elif contents["solver"] and (learner := restored_learner(contents["solver"], self._shared.net)):
            self._learner = learner

    def _check_contents(self) -> None:
        self._validate_params()
        inputs, *_, outputs = self.network_.widths
        classes = len(vars(self).get("classes_", range(outputs)))
        if getattr(self, "n_features_in_", inputs) != inputs or classes not in (outputs, max(outputs, 2)):
            raise ValueError(f"Its columns or classes do not suit weights for {inputs} inputs and {outputs} outputs.")

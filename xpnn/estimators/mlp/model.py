"""What an MLP estimator holds: scikit-learn's parameters, and weights that a `Network` predicts with."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn import neural_network
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from xpnn import checks
from xpnn.backend import Array
from xpnn.estimators.mlp import data as mlp_data
from xpnn.estimators.mlp.weights import Design, Link
from xpnn.network.network import Network
from xpnn.nn.activations import ACTIVATIONS, ActivationFunction
from xpnn.nn.losses import Loss


@dataclass(kw_only=True, eq=False, repr=False)
class MLPModel(BaseEstimator):  # type: ignore[misc]
    """The parameters that both estimators take by keyword, and the tie between `coefs_` and `network_`."""

    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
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
    backend: Any = "numpy"
    compile: bool | str = "auto"

    # scikit-learn's own, so that a bad value meets the same error. `Network` checks the rest.
    _parameter_constraints: ClassVar[dict[str, Any]] = neural_network.MLPRegressor._parameter_constraints | {
        "activation": [str, ActivationFunction],
        "loss": [str, Loss],
        "dropout": "no_validation",
        "backend": "no_validation",
        "compile": "no_validation",
    }

    def _validate_params(self) -> None:
        super()._validate_params()
        if isinstance(self.activation, str):
            checks.choice("activation", self.activation, dict.fromkeys(["logistic", *ACTIVATIONS]))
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
        return "coefs_" in vars(self)

    @property
    def network_(self) -> Network:
        """The trained network, to save, plot or export. `coefs_` and `intercepts_` are views of its weights."""
        return self._linked().net

    def _outputs(self, X: Any) -> Array:
        return mlp_data.row_major(self._linked().net.predict(mlp_data.inputs(self, X)))

    def _design(self) -> Design:
        return Design(self.activation, self.out_activation_, self.dropout, self.backend, self.compile)

    def _linked(self) -> Link:
        """The link to a network that holds `coefs_` and `intercepts_` as they are now.

        Assigned arrays get a new network. Copying them into the old one would change views that a user has put aside.
        """
        if "coefs_" not in vars(self):
            check_is_fitted(self)
        link: Link | None = vars(self).get("_link")
        design, arrays = self._design(), [*self.coefs_, *self.intercepts_]
        are_views = link is not None and link.backs(arrays)
        if link is None or link.design != design or not (are_views or link.equals(arrays)):
            link = self._link = Link.of(design, self.coefs_, self.intercepts_)
            if are_views:
                self._adopt(link)
        return link

    def _adopt(self, link: Link) -> None:
        """Make `coefs_` and `intercepts_` views of this link's network."""
        self._link = link
        self.coefs_: list[Array]
        self.intercepts_: list[Array]
        self.coefs_, self.intercepts_ = link.views()

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_link" in state and "coefs_" in state and self._link.backs([*self.coefs_, *self.intercepts_]):
            state["coefs_"] = state["intercepts_"] = None  # they would come back as copies
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_link" in state and state.get("coefs_", ()) is None:
            self._adopt(state["_link"])

"""scikit-learn's `MLPRegressor`, on our network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from sklearn import neural_network
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from xpnn import checks
from xpnn.backend import Array, Arrays, to_numpy
from xpnn.estimators.mlp import conversion
from xpnn.estimators.mlp.base import BaseMLP
from xpnn.estimators.mlp.data import on_host
from xpnn.estimators.mlp.rules import PoissonDeviance
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.losses import AbsoluteError, Huber, Loss, Poisson, SquaredError

LOSSES = {
    "squared_error": SquaredError(),
    "poisson": PoissonDeviance(),
    "absolute_error": AbsoluteError(),
    "huber": Huber(),
}


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """A multilayer perceptron with the parameters, methods and results of `sklearn.neural_network.MLPRegressor`.

    Beyond those, `loss` may be "absolute_error", "huber" or any `xpnn.Loss`, and `activation` any of xpnn's.
    `dropout` is the share of hidden units to drop at each step. `backend`, `device` and `compile` are those of
    `xpnn.Network`. After `fit`, `network_` is the trained network, and `validation_loss_curve_` the loss on any
    validation data.
    """

    loss: str | Loss = "squared_error"
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | ActivationFunction = "relu"

    @available_if(BaseMLP._has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on this chunk, going on from where the model stands."""
        self._check_partial_fit()
        with self._undone_on_error():
            self._fit((X, y, sample_weight), None, incremental=True)
        return self

    def predict(self, X: Any) -> Array:
        """The targets: flat for one, and a column each for several."""
        A = self._outputs(X)
        return A[:, 0] if A.shape[1] == 1 else A

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets."""
        y, predicted, sample_weight = on_host(self, y, self.predict(X), sample_weight)
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    @classmethod
    def from_sklearn(cls, fitted: neural_network.MLPRegressor, **options: Any) -> Self:
        """A copy of scikit-learn's fitted model. `options` are further parameters, such as `backend`."""
        mlp: Self = conversion.from_sklearn(fitted, neural_network.MLPRegressor, cls, options)
        return mlp

    def to_sklearn(self) -> neural_network.MLPRegressor:
        """A copy as scikit-learn's own class, which predicts the same."""
        loss = "poisson" if getattr(self, "out_activation_", None) == "exp" else "squared_error"
        if "loss" in neural_network.MLPRegressor().get_params():
            return conversion.to_sklearn(self, neural_network.MLPRegressor, loss=loss)
        if loss == "poisson":
            raise ValueError(
                "scikit-learn's MLPRegressor has a Poisson loss only from version 1.7. Upgrade it, or export network_ "
                "with xpnn.to_onnx."
            )
        return conversion.to_sklearn(self, neural_network.MLPRegressor)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _meet_targets(self, y: Array, is_new: bool, incremental: bool) -> None:
        activation = "exp" if isinstance(self._loss(), Poisson) else "identity"
        if is_new:
            self.n_outputs_, self.out_activation_ = 1 if y.ndim == 1 else y.shape[1], activation
        elif activation != self.out_activation_:
            raise ValueError(
                f"loss={self.loss!r} cannot go on from a model whose output is {self.out_activation_!r}. "
                "Call fit with warm_start=False to start again."
            )

    def _encode(self, name: str, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        return y, weights

    def _loss(self) -> Loss:
        return self.loss if isinstance(self.loss, Loss) else checks.choice("loss", self.loss, LOSSES)

    def _score(self, A: Array, data: Arrays) -> float:
        weights = to_numpy(data["weight"])[:, 0] if "weight" in data else None
        return float(r2_score(to_numpy(data["y"]), to_numpy(A), sample_weight=weights))

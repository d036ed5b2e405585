"""scikit-learn's `MLPRegressor`, on our network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from sklearn import neural_network
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from xpnn import checks
from xpnn.backend import Array, Arrays, to_numpy
from xpnn.estimators.mlp import conversion
from xpnn.estimators.mlp.base import BaseMLP
from xpnn.estimators.mlp.data import Data, on_host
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
    """A multilayer perceptron for numbers, which can take the place of scikit-learn's `MLPRegressor`.

    It has the same parameters, defaults, methods and fitted attributes, and with the same `random_state` it learns the
    same model, up to rounding. `dropout`, `backend`, `device`, `compile` and further losses are additions.
    :doc:`/scikit-learn` and the notes of `MLPClassifier` say what differs.

    Parameters
    ----------
    loss : {"squared_error", "poisson", "absolute_error", "huber"} or Loss, default="squared_error"
        What to minimize. A `Loss` must have one output per target, as `losses.Quantile(0.9)` has. Under "poisson", the
        targets must not be negative, and the predictions are positive.
    hidden_layer_sizes : int or sequence of int, default=(100,)
        The width of each hidden layer, from the inputs to the outputs.
    activation : str or ActivationFunction, default="relu"
        What follows each hidden layer: "relu", "tanh", "logistic" or "identity", another of xpnn's names such as
        "gelu", "silu" or "leaky_relu", or an instance. "sine" and "gaussian" need a `Trainer`.
    solver : {"adam", "sgd", "lbfgs"}, default="adam"
        The optimizer. "adam" and "sgd" take a step for each batch. "lbfgs" is SciPy's L-BFGS on all rows at once, which
        suits small data, and ignores the settings for batches, learning rates and early stopping.
    alpha : float, default=0.0001
        How much large weights are penalized. Each batch adds ½ α Σ ‖W‖² to its summed loss, before the mean over its
        rows is taken. Biases are not penalized.
    batch_size : int or "auto", default="auto"
        The rows in each step. "auto" takes 200, or all if there are fewer.
    learning_rate : {"constant", "invscaling", "adaptive"}, default="constant"
        How the rate of "sgd" changes. After each epoch, "invscaling" sets it to the first rate over (`t_` + 1) to the
        power `power_t`. "adaptive" divides it by 5 wherever the fit would otherwise stop, until it is 1e-6 or less.
    learning_rate_init : float, default=0.001
        The rate that "adam" and "sgd" start with.
    power_t : float, default=0.5
        How fast "invscaling" lowers the rate.
    max_iter : int, default=200
        The most epochs in a fit, or under "lbfgs" the most iterations. Reaching it gives a `ConvergenceWarning`.
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new random order.
    random_state : int or numpy.random.RandomState, optional
        Fixes the starting weights, the held-out rows, the shuffles and the dropout masks.
    tol : float, default=0.0001
        The least gain in the loss, or in the validation score, that counts as progress. "lbfgs" instead stops once no
        entry of the gradient is larger than this.
    verbose : bool or int, default=False
        Whether to print the loss after each epoch or iteration.
    warm_start : bool, default=False
        Whether `fit` goes on from the present weights instead of drawing new ones.
    momentum : float, default=0.9
        The share of its velocity that "sgd" keeps from one step to the next.
    nesterovs_momentum : bool, default=True
        Whether "sgd" looks ahead along that velocity, as in Nesterov's method.
    early_stopping : bool, default=False
        Whether progress is judged by `score` on validation data instead of by the training loss. The fit then ends
        with the weights of its best epoch.
    validation_fraction : float, default=0.1
        The share of the rows that `early_stopping` holds out, unless `fit` is given `X_val`.
    beta_1 : float, default=0.9
        The share of the gradient's running mean that "adam" keeps at each step.
    beta_2 : float, default=0.999
        The same for the running mean of the gradient's square.
    epsilon : float, default=1e-8
        What "adam" adds to its denominator, so that it never divides by zero.
    n_iter_no_change : int, default=10
        The fit stops once more than this many epochs in a row have made no progress.
    max_fun : int, default=15000
        How often "lbfgs" may evaluate the loss.
    dropout : float, default=0.0
        The share of each hidden layer's units to drop at each step. "lbfgs" takes none.
    backend : {"numpy", "cupy", "auto", "torch"} or namespace, default="numpy"
        The array library that holds the weights and trains them. See :doc:`/backends`.
    device : int, str or device, optional
        A device of that back end, such as a GPU's number or "mps".
    compile : "auto" or bool, default="auto"
        Whether to compile training and prediction. "auto" does so where the work repays it, so a lone short fit runs
        eagerly. A clone, which is what searches and cross-validation fit, assumes that it is one of five similar fits,
        so it compiles sooner, as `partial_fit` does. The results can differ by rounding. True suits a hand-written
        loop of short fits.

    Attributes
    ----------
    coefs_ : list of arrays
        Each layer's weight matrix, as (inputs, outputs). They may be edited in place, or assigned.
    intercepts_ : list of arrays
        Each layer's biases, which may be edited or assigned too.
    loss_ : float
        The training loss of the last epoch or iteration, with the penalty.
    loss_curve_ : list of float
        That loss for every epoch. "lbfgs" records no curve, best loss or validation score.
    best_loss_ : float or None
        The lowest of those losses, or None with `early_stopping`.
    validation_scores_ : list of float or None
        With `early_stopping`, the score on the validation data after each epoch.
    best_validation_score_ : float or None
        The highest of those scores.
    validation_loss_curve_ : list of float or None
        The loss on the validation data after each epoch or iteration, without the penalty. None without such data.
    n_iter_ : int
        The epochs or iterations of the latest call.
    t_ : int
        How many rows "adam" or "sgd" has trained on, counted over all epochs.
    n_layers_ : int
        The number of hidden layers, plus 2 for the inputs and the outputs.
    n_outputs_ : int
        The width of the last layer.
    out_activation_ : str
        The last layer's activation: "identity", or "exp" under the Poisson loss.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : numpy.ndarray
        Their names, if X was a table whose columns are all named by strings.

    Examples
    --------
    >>> X = np.linspace(-1, 1, 50)[:, None]
    >>> mlp = xpnn.MLPRegressor(hidden_layer_sizes=(16,), activation="tanh", solver="lbfgs", random_state=0)
    >>> mlp.fit(X, X[:, 0] ** 2).predict([[0.3], [-0.7]]).round(1).tolist()
    [0.1, 0.5]
    """

    loss: Literal["squared_error", "poisson", "absolute_error", "huber"] | Loss = "squared_error"
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | ActivationFunction = "relu"

    @available_if(BaseMLP._has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Train for one epoch on this chunk, going on from where the model stands.

        It is not available under "lbfgs", and refuses `early_stopping`. If it fails, the model stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The inputs.
        y : array-like of shape (rows,) or (rows, targets)
            The targets.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_partial_fit()
        with self._undone_on_error():
            self._fit((X, y, sample_weight), None, incremental=True)
        return self

    def predict(self, X: Data) -> Array:
        """Predict the targets of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The inputs.

        Returns
        -------
        array of shape (rows,) or (rows, targets)
            The predictions, which are flat for one target.
        """
        A = self._outputs(X)
        return A[:, 0] if A.shape[1] == 1 else A

    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """Compute R² on this data.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The inputs.
        y : array-like of shape (rows,) or (rows, targets)
            The targets.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        float
            R², averaged over the targets. It is 1 for perfect predictions, and 0 for always answering the mean.
        """
        y, predicted, sample_weight = on_host(self, y, self.predict(X), sample_weight)
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    @classmethod
    def from_sklearn(cls, fitted: neural_network.MLPRegressor, **options: Any) -> Self:
        """Copy a fitted model of scikit-learn's. The optimizer's state is not copied.

        Parameters
        ----------
        fitted : sklearn.neural_network.MLPRegressor
            The model to copy.
        **options
            Parameters to set on the copy, such as `backend`.

        Returns
        -------
        MLPRegressor
            A fitted estimator that predicts the same.
        """
        mlp: Self = conversion.from_sklearn(fitted, neural_network.MLPRegressor, cls, options)
        return mlp

    def to_sklearn(self) -> neural_network.MLPRegressor:
        """Copy the fitted model into scikit-learn's own class, as skl2onnx needs. The optimizer's state is not copied.

        Returns
        -------
        sklearn.neural_network.MLPRegressor
            A fitted estimator that predicts the same.

        Raises
        ------
        ValueError
            If the activation is none of "relu", "tanh", "logistic" and "identity". A Poisson model also needs
            scikit-learn 1.7 or later.
        """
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

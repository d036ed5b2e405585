"""scikit-learn's `MLPClassifier`, on our network."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike
from sklearn import neural_network
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.metaestimators import available_if

from xpnn import checks
from xpnn.backend import Array, Arrays, like, to_numpy
from xpnn.data.argmax import argmax_of_rows
from xpnn.estimators.mlp import conversion
from xpnn.estimators.mlp.base import BaseMLP
from xpnn.estimators.mlp.data import Data, inputs, on_host, row_major
from xpnn.estimators.mlp.labels import class_factors, class_indices, find_classes, indicators, labels_at, listed_classes
from xpnn.estimators.mlp.log_probabilities import LogProbabilities
from xpnn.estimators.mlp.rules import ClippedBinaryCrossEntropy, ClippedCrossEntropy
from xpnn.network.network import checked_inputs
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.losses import Loss


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A multilayer perceptron for classes, which can take the place of scikit-learn's `MLPClassifier`.

    It has the same parameters, defaults, methods and fitted attributes, and with the same `random_state` it learns the
    same model, up to rounding. `loss`, `class_weight`, `dropout`, `backend`, `device` and `compile` are additions. See
    :doc:`/scikit-learn` for a guide, and for the differences that a program is most likely to meet.

    Parameters
    ----------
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
    loss : "log_loss" or Loss, default="log_loss"
        The cross-entropy, or a loss such as `losses.CrossEntropy(label_smoothing=0.1)`. Two classes and multilabel
        targets take `losses.BinaryCrossEntropy` instead.
    class_weight : "balanced" or dict, optional
        A factor on `sample_weight` for each class, in validation too. A dict maps labels to factors, and "balanced"
        gives every class the same total weight. Multilabel targets take none, and `partial_fit` needs a dict.

    Attributes
    ----------
    classes_ : numpy.ndarray
        The labels, in the order of the columns of `predict_proba`.
    class_weight_ : numpy.ndarray
        With `class_weight`, the factor for each of `classes_`.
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
        The last layer's activation: "softmax", or "logistic" for two classes and for multilabel targets.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : numpy.ndarray
        Their names, if X was a table whose columns are all named by strings.

    Notes
    -----
    These notes hold for `MLPRegressor` too. In float64, the tests hold `coefs_` and `loss_curve_` to 1e-9 of
    scikit-learn's under "adam" and "sgd", and to 1e-7 in short "lbfgs" fits, with the same `n_iter_`.

    **Editing the weights.** `coefs_` and `intercepts_` are copies of the network's weights, made when you first read
    them. You can edit them in place, as in `mlp.coefs_[0].ravel()[:10] = 0`. From that first reading on, each call of
    the estimator compares them with the network, which takes one pass over the weights. An edit reaches `network_`
    when you next call the estimator or read that attribute.

    **Further differences from scikit-learn.**

    - A fit that blows up but stays finite raises `ValueError`. It counts as such if a weight ends above 10⁴, and an
      epoch's loss was 100 times that of always answering zero.
    - NaN or infinity in a float array raises `ValueError` with another message, which names the row and the column.
    - With `warm_start=True`, `partial_fit` trains on a chunk that lacks a class, where scikit-learn raises.
    - When `set_params` changes the optimizer between calls of `partial_fit`, the optimizer keeps its state unless
      `solver` changed.
    - "lbfgs" leaves float32 weights in float32, where scikit-learn's become float64.
    - If a trial step of "lbfgs" overflows, the line search steps back. scikit-learn hands SciPy an infinite loss.
    - "lbfgs" limits BLAS to one thread during the fit. Its idle threads would take cores from the compiled code, which
      still uses all of them.
    - With `verbose`, "lbfgs" prints each iteration's loss. On Ctrl-C, it stops with a warning and a usable model, as
      the other solvers do. scikit-learn leaves printing to SciPy, and raises `KeyboardInterrupt`.
    - Arrays that you assign to `coefs_` or `intercepts_` are never written to. When training goes on, new arrays
      replace them, where scikit-learn overwrites yours.
    - Assigning `n_layers_` has no effect. To predict with fewer layers, shorten `coefs_` and `intercepts_`.
    - Predictions use an assigned `out_activation_`, as scikit-learn's do. But training with it raises `ValueError`,
      unless it is "softmax" on one-hot labels. scikit-learn goes on with the gradient of the usual activation.
    - A subclass cannot override the private methods of scikit-learn's MLP, and raises `TypeError` when it is defined.
      For your own starting weights, call `partial_fit` once and then assign `coefs_`.

    **On a GPU.** With `backend="cupy"`, `coefs_` are CuPy arrays, and X stays on the GPU. Only these are copied to the
    host: the list of classes, the targets and predictions that `score` and early stopping compare, a binary y for a
    stratified split, and under "lbfgs" the weights and their gradient. This has not run on a real GPU.

    Examples
    --------
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "other", "other", "same"]
    >>> mlp = xpnn.MLPClassifier((16,), solver="lbfgs", random_state=0).fit(X, y)
    >>> mlp.predict([[0, 1], [1, 1]]).tolist()
    ['other', 'same']
    >>> mlp.predict_proba([[0, 1]]).round(1).tolist()
    [[1.0, 0.0]]
    >>> [W.shape for W in mlp.coefs_]
    [(2, 16), (16, 1)]
    """

    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | ActivationFunction = "relu"
    _: KW_ONLY
    loss: Literal["log_loss"] | Loss = "log_loss"
    class_weight: Literal["balanced"] | dict[Any, float] | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = BaseMLP._parameter_constraints | {
        "class_weight": [str, dict, None]
    }
    # What y was like. `out_activation_` cannot tell, since users assign it, say to see the logits.
    _is_multilabel = _has_sparse_labels = False

    @available_if(BaseMLP._has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Data, y: Data, sample_weight: Data | None = None, classes: ArrayLike | None = None
    ) -> Self:
        """Train for one epoch on this chunk, going on from where the model stands.

        It is not available under "lbfgs", and refuses `early_stopping`. If it fails, the model stays as it was.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The inputs.
        y : array-like of shape (rows,) or (rows, labels)
            The class of each row, or a 0 or 1 for each of several labels.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts.
        classes : array-like, optional
            Every label that any chunk will hold. The first call needs it.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_partial_fit()
        if self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all of y, which partial_fit never sees. Pass a dict of weights, such as '
                "sklearn.utils.class_weight.compute_class_weight finds."
            )
        with self._undone_on_error():
            self._meet_classes(classes)
            self._fit((X, y, sample_weight), None, incremental=True)
        return self

    def _meet_classes(self, classes: Any) -> None:
        known = vars(self).get("classes_")
        if classes is None:
            if known is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif known is None:
            self.classes_: np.ndarray = listed_classes(classes)
        elif not np.array_equal(known, listed_classes(classes)):
            raise ValueError(f"`classes={classes!r}` is not the same as on last call to partial_fit, was: {known!r}")

    def predict(self, X: Data) -> Array:
        """Predict the likeliest class of each row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The inputs.

        Returns
        -------
        array of shape (rows,) or (rows, labels)
            One of `classes_`, or for a multilabel model a 0 or 1 for each label. That is a sparse matrix if y was one.
        """
        A = self._outputs(X)
        with self._shared.net.options.backend.active():
            choices = self._choices(A)
            if choices.ndim == 1:
                return labels_at(self.classes_, choices)
        return scipy.sparse.csr_matrix(to_numpy(choices)) if self._has_sparse_labels else choices

    def _choices(self, A: Array) -> Array:
        """The index of the likeliest class, or the indicator matrix."""
        xp = checks.namespace(A)
        if A.shape[1] > 1 and not self._is_multilabel:
            return argmax_of_rows(A)
        chosen = xp.astype(A > 0.5, xp.int64)
        return chosen if self._is_multilabel else chosen[:, 0] % len(self.classes_)  # y may have held just one

    def predict_proba(self, X: Data) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The inputs.

        Returns
        -------
        array of shape (rows, classes)
            A column for each of `classes_`. A row sums to 1, unless the model is multilabel.
        """
        P = self._outputs(X)
        if P.shape[1] > 1:
            return P
        with self._shared.net.options.backend.active():
            return checks.namespace(P).concat((1.0 - P, P), axis=1)

    def predict_log_proba(self, X: Data) -> Array:
        """Predict the logarithm of `predict_proba`. It stays finite and right where a probability rounds to 0.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The inputs.

        Returns
        -------
        array of shape (rows, classes)
            A column for each of `classes_`.
        """
        net, X = self._present_weights().net, inputs(self, X)
        log_P = net._predictor.try_predict(X, LogProbabilities)
        if log_P is None:
            log_P = like(X, net._predictor.run(checked_inputs(net, "X", X), LogProbabilities)["output"])
        return row_major(log_P)

    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """Compute the accuracy on this data.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            The inputs.
        y : array-like of shape (rows,) or (rows, labels)
            The class of each row, or a 0 or 1 for each of several labels.
        sample_weight : array-like of shape (rows,), optional
            How much each row counts.

        Returns
        -------
        float
            The share of rows that are predicted right, in all of their labels.
        """
        y, predicted, sample_weight = on_host(self, y, self.predict(X), sample_weight)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    @classmethod
    def from_sklearn(cls, fitted: neural_network.MLPClassifier, **options: Any) -> Self:
        """Copy a fitted model of scikit-learn's. The optimizer's state is not copied.

        Parameters
        ----------
        fitted : sklearn.neural_network.MLPClassifier
            The model to copy.
        **options
            Parameters to set on the copy, such as `backend`.

        Returns
        -------
        MLPClassifier
            A fitted estimator that predicts the same.
        """
        mlp: Self = conversion.from_sklearn(fitted, neural_network.MLPClassifier, cls, options)
        mlp._is_multilabel = fitted._label_binarizer.y_type_ == "multilabel-indicator"
        mlp._has_sparse_labels = fitted._label_binarizer.sparse_input_
        return mlp

    def to_sklearn(self) -> neural_network.MLPClassifier:
        """Copy the fitted model into scikit-learn's own class, as skl2onnx needs. The optimizer's state is not copied.

        Returns
        -------
        sklearn.neural_network.MLPClassifier
            A fitted estimator that predicts the same.

        Raises
        ------
        ValueError
            If the activation is none of "relu", "tanh", "logistic" and "identity".
        """
        twin = conversion.to_sklearn(self, neural_network.MLPClassifier)
        labels = np.eye(2, len(self.classes_), dtype=int) if self._is_multilabel else self.classes_
        twin._label_binarizer = LabelBinarizer().fit(labels)
        twin._label_binarizer.sparse_input_ = self._has_sparse_labels
        return twin

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _meet_targets(self, y: Array, is_new: bool, incremental: bool) -> None:
        if is_new:
            if not incremental:
                self.classes_ = find_classes(y)
            picks_one_of_many = y.ndim == 1 and len(self.classes_) > 2
            self.out_activation_ = "softmax" if picks_one_of_many else "logistic"
            self.n_outputs_ = len(self.classes_) if picks_one_of_many or y.ndim == 2 else 1
            self._is_multilabel, self._has_sparse_labels = y.ndim == 2, checks.is_sparse(y)
        elif self.out_activation_ not in ("softmax", "logistic"):
            raise ValueError(
                f"out_activation_ is {self.out_activation_!r}, which gives no probabilities to train on. "
                'Set it back to "softmax" or "logistic", or call fit with warm_start=False.'
            )
        elif not incremental and not np.array_equal(find_classes(y), self.classes_):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {self.classes_}, `y` has {find_classes(y)}"
            )

    def _encode(self, name: str, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        if (y.ndim == 2) != self._is_multilabel:
            kind = "an indicator column for each label" if self._is_multilabel else "one class per example"
            raise ValueError(f"{name} has the shape {tuple(y.shape)}, but this model takes {kind}.")
        if y.ndim == 2:
            if self.class_weight is not None:
                raise ValueError(
                    "class_weight needs one class per example. For several labels, pass "
                    "loss=xpnn.losses.BinaryCrossEntropy(positive_weight=...)."
                )
            return indicators(name, y.toarray() if checks.is_sparse(y) else y, self.classes_), weights
        indices = class_indices(name, y, self.classes_)
        if self.class_weight is None:
            return indices, weights
        if name == "y":  # validation data counts by the factors of the training data
            self.class_weight_ = class_factors(self.class_weight, self.classes_, indices, weights)
        factors = labels_at(self.class_weight_, indices)[:, None]
        return indices, factors if weights is None else factors * like(factors, weights)

    def _loss(self) -> Loss:
        if isinstance(self.loss, Loss):
            return self.loss
        kind = ClippedCrossEntropy if self.out_activation_ == "softmax" else ClippedBinaryCrossEntropy
        eps = float(np.finfo(self._shared.net.dtype).eps)
        return checks.choice("loss", self.loss, {"log_loss": kind})(eps=eps)

    def _score(self, A: Array, data: Arrays) -> float:
        choices = to_numpy(self._choices(A)).reshape(A.shape[0], -1)
        right = np.all(choices == to_numpy(data["y"]), axis=1)
        return float(np.average(right, weights=to_numpy(data["weight"])[:, 0] if "weight" in data else None))

"""scikit-learn's `MLPClassifier`, on our network."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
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
from xpnn.estimators.mlp.data import inputs, on_host, row_major
from xpnn.estimators.mlp.labels import class_factors, class_indices, find_classes, indicators, labels_at, listed_classes
from xpnn.estimators.mlp.log_probabilities import LogProbabilities
from xpnn.estimators.mlp.rules import ClippedBinaryCrossEntropy, ClippedCrossEntropy
from xpnn.network.network import checked_inputs
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.losses import Loss


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A multilayer perceptron with the parameters, methods and results of `sklearn.neural_network.MLPClassifier`.

    Beyond those, `class_weight` is "balanced" or a dict from label to weight. `loss` may be any `xpnn.Loss`, and
    `activation` any of xpnn's. `dropout` is the share of hidden units to drop at each step. `backend`, `device` and
    `compile` are those of `xpnn.Network`. After `fit`, `network_` is the trained network, and `validation_loss_curve_`
    the loss on any validation data.
    """

    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str | ActivationFunction = "relu"
    _: KW_ONLY
    loss: str | Loss = "log_loss"
    class_weight: str | dict[Any, float] | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = BaseMLP._parameter_constraints | {
        "class_weight": [str, dict, None]
    }
    # What y was like. `out_activation_` cannot tell, since users assign it, say to see the logits.
    _is_multilabel = _has_sparse_labels = False

    @available_if(BaseMLP._has_partial_fit)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on this chunk, going on from where the model stands. The first call lists `classes`."""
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

    def predict(self, X: Any) -> Array:
        """The likeliest class, or a 0 or 1 for each label of a multilabel model."""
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

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        P = self._outputs(X)
        if P.shape[1] > 1:
            return P
        with self._shared.net.options.backend.active():
            return checks.namespace(P).concat((1.0 - P, P), axis=1)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`. It stays finite and right where a probability rounds to 0."""
        net, X = self._present_weights().net, inputs(self, X)
        log_P = net._predictor.try_predict(X, LogProbabilities)
        if log_P is None:
            log_P = like(X, net._predictor.run(checked_inputs(net, "X", X), LogProbabilities)["output"])
        return row_major(log_P)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of examples that are predicted right, in all of their labels."""
        y, predicted, sample_weight = on_host(self, y, self.predict(X), sample_weight)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    @classmethod
    def from_sklearn(cls, fitted: neural_network.MLPClassifier, **options: Any) -> Self:
        """A copy of scikit-learn's fitted model. `options` are further parameters, such as `backend`."""
        mlp: Self = conversion.from_sklearn(fitted, neural_network.MLPClassifier, cls, options)
        mlp._is_multilabel = fitted._label_binarizer.y_type_ == "multilabel-indicator"
        mlp._has_sparse_labels = fitted._label_binarizer.sparse_input_
        return mlp

    def to_sklearn(self) -> neural_network.MLPClassifier:
        """A copy as scikit-learn's own class, which predicts the same."""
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

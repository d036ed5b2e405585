"""Copies a fitted model from scikit-learn's MLP to ours, and back."""

import copy
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from xpnn.backend import to_numpy

FITTED = (
    "classes_", "n_features_in_", "feature_names_in_", "n_layers_", "n_outputs_", "out_activation_", "n_iter_", "t_",
    "loss_", "loss_curve_", "best_loss_", "validation_scores_", "best_validation_score_", "_no_improvement_count",
)  # fmt: skip
SKLEARN_ACTIVATIONS = {name: name for name in ("identity", "logistic", "tanh", "relu")} | {"sigmoid": "logistic"}


def converted(fitted: Any, kind: type, **options: Any) -> Any:
    """An estimator of the other `kind`, with copies of the parameters that both take and of all that was learned."""
    check_is_fitted(fitted)
    names = kind().get_params()
    twin = kind(**{name: value for name, value in fitted.get_params(deep=False).items() if name in names} | options)
    vars(twin).update(copy.deepcopy({name: getattr(fitted, name) for name in FITTED if hasattr(fitted, name)}))
    twin.coefs_ = [np.array(to_numpy(W), order="C") for W in fitted.coefs_]
    twin.intercepts_ = [np.array(to_numpy(b)) for b in fitted.intercepts_]
    return twin


def from_sklearn(fitted: Any, theirs: type, ours: type, options: dict[str, Any]) -> Any:
    """Our estimator, with views of its network for weights."""
    if not isinstance(fitted, theirs):
        raise TypeError(f"from_sklearn takes a fitted sklearn.neural_network.{theirs.__name__}, not {fitted!r}.")
    mlp = converted(fitted, ours, **options)
    mlp._validate_params()
    mlp._adopt(mlp._present_weights())
    mlp.validation_loss_curve_ = None
    return mlp


def to_sklearn(mlp: Any, theirs: type, **options: Any) -> Any:
    """scikit-learn's estimator, if it has this model's activation."""
    if not isinstance(mlp.activation, str) or mlp.activation not in SKLEARN_ACTIVATIONS:
        raise ValueError(
            f"scikit-learn's MLP lacks the activation {mlp.activation!r}. Export network_ with xpnn.to_onnx, or "
            'train with "relu", "tanh", "logistic" or "identity".'
        )
    twin = converted(mlp, theirs, activation=SKLEARN_ACTIVATIONS[mlp.activation], **options)
    # A warm start with early stopping reads these.
    twin._best_coefs, twin._best_intercepts = twin.coefs_, twin.intercepts_
    return twin

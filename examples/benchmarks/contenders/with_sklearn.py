"""scikit-learn's `MLPClassifier`, which has only the plain variant, and gives two classes a single output."""

import warnings

import numpy as np
from cases import LEARNING_RATE, Case, first_weights
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from contenders import Fit


def prepare(case: Case, X: np.ndarray, y: np.ndarray) -> dict[str, Fit]:
    if case.variant != "plain":
        return {}
    model = MLPClassifier(
        case.widths[1:-1],
        alpha=0,
        batch_size=case.batch,
        learning_rate_init=LEARNING_RATE,
        n_iter_no_change=np.inf,
        warm_start=True,
        random_state=np.random.RandomState(0),
    )

    def fit(epochs: int) -> float:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.set_params(max_iter=epochs).fit(X, y).loss_

    fit(1)  # It has no weights to replace until it has been fitted.
    weights = first_weights(case)
    if case.widths[-1] == 2:
        weights[-1] = np.diff(weights[-1], axis=0)
    model.coefs_ = [W.T.copy() for W in weights]
    model.intercepts_ = [np.zeros(len(W), np.float32) for W in weights]
    return {"fit": fit}

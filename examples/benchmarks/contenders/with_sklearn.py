"""scikit-learn's `MLPClassifier`, which has only the plain variant, and gives two classes a single output."""

import os
import pickle
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import sklearn
import threadpoolctl
from cases import LEARNING_RATE, Case, first_weights
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from contenders import Fit, Ways, in_pieces, piece_sizes, stepped

sklearn.set_config(skip_parameter_validation=True)


def unfitted(case: Case) -> MLPClassifier:
    return MLPClassifier(
        case.widths[1:-1],
        alpha=0,
        batch_size=case.batch,
        learning_rate_init=LEARNING_RATE,
        n_iter_no_change=np.inf,
        warm_start=True,
        random_state=np.random.RandomState(0),
    )


def train(model: MLPClassifier, X: np.ndarray, y: np.ndarray, epochs: int) -> float:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.set_params(max_iter=epochs).fit(X, y).loss_


def classifier(case: Case, X: np.ndarray, y: np.ndarray) -> MLPClassifier:
    model, rows = unfitted(case), max(case.batch, case.classes)
    train(model, X[:rows], y[:rows], 1)  # It has no weights to replace until it has been fitted.
    weights = first_weights(case)
    if case.widths[-1] == 2:
        weights[-1] = np.diff(weights[-1], axis=0)
    model.coefs_ = [W.T.copy() for W in weights]
    model.intercepts_ = [np.zeros(len(W), W.dtype) for W in weights]
    return model


def on_one_thread_and_all(name: str, make: Callable[[], Callable]) -> Ways:
    blas, call = threadpoolctl.ThreadpoolController().select(user_api="blas"), make()
    return {f"{name}, all threads": make(), f"{name}, one thread": blas.wrap(limits=1)(call)}


def prepare(case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    def make() -> Fit:
        model = classifier(case, X, y)
        return lambda epochs: train(model, X, y, epochs)

    return on_one_thread_and_all("fit", make) if case.variant == "plain" else {}


def prepare_steps(case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    def make() -> Fit:
        model = classifier(case, X, y).set_params(shuffle=False, warm_start=False)
        return stepped(lambda X, y: model.partial_fit(X, y).loss_, case, X, y)

    return on_one_thread_and_all("partial_fit", make) if case.variant == "plain" else {}


def evaluators(case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    model = classifier(case, X, y)

    def evaluator(rows: int) -> Callable[[], float]:
        def evaluate() -> float:  # `log_loss` would take longer than the prediction
            P = np.concatenate([model.predict_proba(piece) for piece in in_pieces(X, rows)])
            return -float(np.log(P[np.arange(len(y)), y]).mean())

        return evaluate

    ways: Ways = {}
    for rows in piece_sizes(X):
        ways |= on_one_thread_and_all(f"{rows} rows", lambda rows=rows: evaluator(rows))
    return ways


def files(case: Case, X: np.ndarray, y: np.ndarray, path: Path):
    model = classifier(case, X, y)
    del model._optimizer, model._best_coefs, model._best_intercepts  # The others store only the weights, too.

    def save() -> None:
        with path.open("wb") as stream:
            pickle.dump(model, stream, protocol=5)
            stream.flush()
            os.fsync(stream.fileno())

    def load() -> MLPClassifier:
        with path.open("rb") as stream:
            return pickle.load(stream)

    return save, load


def first_epoch(case: Case, X: np.ndarray, y: np.ndarray) -> float:
    return train(unfitted(case), X, y, 1)

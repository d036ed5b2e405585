"""The classifier for raw tables."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from xpnn import checks
from xpnn.estimators.mlp.labels import class_factors
from xpnn.estimators.tabular.base import Examples, TabularEstimator, has_validation, row_weights
from xpnn.estimators.tabular.fitted import FittedClassifier
from xpnn.estimators.tabular.forecasting.timeline import named_column
from xpnn.estimators.tabular.metrics import OF_CLASSES
from xpnn.estimators.tabular.reading import Table, read_class_indices, read_classes
from xpnn.estimators.tabular.tasks import Classification

METRICS = {name: name for name in ("auto", *OF_CLASSES)}


@dataclass(kw_only=True, eq=False, repr=False)
class TabularClassifier(ClassifierMixin, FittedClassifier, TabularEstimator):  # type: ignore[misc]
    """An ensemble of networks that predicts classes from a table as it was read, with no tuning.

    Parameters
    ----------
    n_members : int, default=40
        How many networks are trained. Time grows about in proportion, and accuracy more and more slowly.
    metric : str, default="auto"
        What stopping and blending aim at: "brier", "log_loss", "accuracy", "balanced_accuracy", "roc_auc" or
        "average_precision". "auto" is the log loss, but stops on the Brier score unless one class has over 95% of the
        rows.
    distill : "auto", True or False, default="auto"
        Whether one small network takes the ensemble's place. "auto" keeps the ensemble if none matches it.
    monotonic_cst : dict or list, default=None
        For columns of numbers, 1 or -1 if the probability of `classes_[1]` may only rise or only fall
        with them, as in {"debt": 1, "income": -1}. A list has 1, -1 or 0 for each column.
    time_limit : float, default=None
        Seconds for `fit`. If they would not suffice, the later recipes are left out and the others shortened, so the
        fit does not repeat exactly. Reading and encoding the table cannot be cut short.
    max_epochs : int, default=None
        A limit on the passes over the rows. Without it, their number follows from the size of the table.
    categorical_features : list of names, positions or booleans, default=None
        Columns whose values are categories although they look like numbers or dates.
    min_frequency : int, default=3
        How many rows a category, word or other value must be in for the model to store it. Copies count once. With
        `groups` it must be in two groups, and among ten groups or more in this many.
    class_weight : "balanced" or dict, default=None
        A factor on the weight of each class's rows. The probabilities are then those of the weighted rows.
    random_state : int, Generator or RandomState, default=None
        Fixes the folds, the starting weights, the shuffles and the dropout masks.
    backend : "numpy", "cupy" or "auto", default="numpy"
        Where to train. "auto" takes a GPU only where that is sooner done. The fitted estimator predicts on the CPU.
    compile : "auto", True or False, default="auto"
        Whether to compile. Under "auto", training is compiled if that repays the time, and prediction always is.
    progress : bool, default=None
        Whether to show a progress bar. By default it shows if a person is watching.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels, in the order of the columns of `predict_proba`.
    network_ : Network
        The encodings, and the student or the ensemble. It gives the probabilities.
    distilled_ : bool
        Whether that is one small network, and not the ensemble.
    oof_prediction_ : ndarray of shape (rows, classes)
        Each training row's probabilities from the members that held it out, or NaN if none did. It is left out of
        files and pickles.
    column_kinds_ : dict
        What each column was taken for: "number", "date", "category", "text", "vector" or "ignored".
    feature_importances_ : ndarray of shape (columns,)
        The mean size of each column's Shapley values on a sample of the training rows, as shares that sum to 1.
    baseline_ : float or ndarray
        The mean prediction for the made-up rows that `explain` compares with.
    validation_errors_ : dict
        For each recipe, the metric on the held-out rows after each round of training. Lower is better.
    n_features_in_ : int
    feature_names_in_ : ndarray
        Only if all columns had names that are text.
    """

    class_weight: Any = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        teacher: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Learn the labels y from the rows of X. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : DataFrame, array or list of dicts
            Numbers, text, categories, booleans and dates, with any gaps.
        y : array of shape (rows,)
            Labels of any type.
        sample_weight : array of shape (rows,), default=None
        groups : array of shape (rows,), default=None
            Rows with the same value, such as those of one customer, are held out together.
        time : column name, or array of shape (rows,), default=None
            Each row's date or number, if the model will be asked about later rows. It is then validated forward in
            time, and still learns from all rows. An array only puts the rows in order, and is no input of the model.
        teacher : fitted estimator, default=None
            One that takes X. It is distilled in place of our ensemble, and is not stored.
        X_val, y_val, sample_weight_val : default=None
            Rows to stop, blend and calibrate on in place of held-out ones.
        """
        settings, metric, table = self._settings(), checks.choice("metric", self.metric, METRICS), Table(X)
        classes, indices = read_classes(y, table.rows, type(self).__name__)
        weights, factors = row_weights("sample_weight", sample_weight, table.rows), np.ones(len(classes))
        if self.class_weight is not None:
            factors = class_factors(self.class_weight, classes, indices, weights[:, None])
        training = Examples(table, indices[:, None], weights, factors[indices])
        counts = weights * training.factors > 0
        if len(np.unique(indices[counts])) < 2:
            among = "" if counts.all() else " among the rows whose weight is above zero"
            raise ValueError(f"y has only one class{among}, but a classifier needs two or more to tell apart.")
        given = X_val, y_val, sample_weight_val
        validation = _validation(*given, classes, factors) if has_validation(*given) else None
        schema, sample, held_out = self._samples(training, validation, groups, time)
        teacher = self._teacher(teacher, X, schema, sample, bool(validation), classes)
        with self._undone_on_error():
            self.classes_ = classes
            task = Classification.of(sample.y, sample.weights, len(classes), metric)
            self._train(task, schema, sample, held_out, settings, named_column(time, training.table), teacher)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted. y is read as `fit` reads it."""
        predicted = self.predict_proba(X).argmax(axis=1)
        truth = read_class_indices(y, len(predicted), self.classes_)
        return float(accuracy_score(truth, predicted, sample_weight=sample_weight))

    def __xpnn_onnx__(self) -> Any:
        from xpnn.estimators.tabular.onnx import classifier_model

        check_is_fitted(self)
        return classifier_model(self._schema, self.network_, self.classes_)

    @property
    def _explained(self) -> slice:
        return slice(1 if len(self.classes_) == 2 else 0, None)


def _validation(X: Any, y: Any, sample_weight: Any, classes: np.ndarray, factors: np.ndarray) -> Examples:
    """Rows of a class that training lacks count for nothing, since every model gets them equally wrong."""
    table = Table(X)
    indices = read_class_indices(y, table.rows, classes, name="y_val")
    weights = row_weights("sample_weight_val", sample_weight, table.rows) * factors[indices] * (indices >= 0)
    if not weights.any():
        raise ValueError(f"No row of y_val with any weight has one of the classes of y, {classes[:5].tolist()}.")
    return Examples(table, indices[:, None], weights)

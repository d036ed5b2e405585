"""The classifier for raw tables."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from xpnn import checks
from xpnn.estimators.mlp.labels import class_factors
from xpnn.estimators.tabular.base import Examples, TabularEstimator, has_validation, row_weights
from xpnn.estimators.tabular.distillation.teachers import Predictor
from xpnn.estimators.tabular.fitted import FittedClassifier
from xpnn.estimators.tabular.forecasting.timeline import named_column
from xpnn.estimators.tabular.metrics import OF_CLASSES
from xpnn.estimators.tabular.reading import Table, TableLike, read_class_indices, read_classes
from xpnn.estimators.tabular.tasks import Classification

METRICS = {name: name for name in ("auto", *OF_CLASSES)}


@dataclass(kw_only=True, eq=False, repr=False)
class TabularClassifier(ClassifierMixin, FittedClassifier, TabularEstimator):  # type: ignore[misc]
    """Predicts classes from a table as it was read, with no preprocessing or tuning.

    It reads numbers, dates, categories, text and vectors, trains an ensemble of networks, and distils that into one
    small network. It is a scikit-learn estimator, and needs `xpnn[sklearn]`. :doc:`/tabular` goes from a CSV file to
    a served model, and :doc:`/forecasting` is about rows that come later than the training rows.

    Parameters
    ----------
    n_members : int, default=40
        How many networks the ensemble has. Time grows about in proportion, and accuracy more and more slowly.
    metric : str, default="auto"
        What early stopping and blending aim at: "log_loss", "brier", "accuracy", "balanced_accuracy", "roc_auc" or
        "average_precision". "auto" is the log loss, except that stopping goes by the Brier score unless one class has
        over 95% of the rows.
    distill : {"auto", True, False}, default="auto"
        Whether the fit ends with one small network, the student, in place of the ensemble. True always gives the best
        student, and False the ensemble, which is tens of times larger and slower. "auto" keeps the ensemble if no
        student matches it, or if `max_epochs` or `time_limit` leaves too little work for one. On a table of under
        1,000 rows, "auto" tries only the smaller of the two students.
    monotonic_cst : dict or array-like, default=None
        Maps the names or positions of columns to 1 if the probability of `classes_[1]` must never fall as the column
        rises, or to -1 if it must never rise, as in `{"debt": 1, "income": -1}`. A list has 1, -1 or 0 for each column.
        There must be no more than two classes.
        The result is always a student, whose form guarantees the order for every input, up to rounding. A gap, or a
        word among numbers, is outside the order. Features that could get round the order are left out, such as a
        constrained date's weekday. Only numbers and dates can be constrained, and not the column that `time` names.
    time_limit : float, default=None
        Seconds for `fit`. If they would not suffice, fewer members are trained, for fewer steps. Such a fit does
        not repeat exactly. To use all the time, raise `n_members` too. Reading and encoding the table cannot be cut
        short.
    max_epochs : int, default=None
        A limit on the passes over the rows. Without it, their number follows from the size of the table.
    categorical_features : list of names, positions or booleans, default=None
        Columns whose values are categories although they look like numbers or dates.
    min_frequency : int, default=3
        How many rows a category, word or other value must be in for the model to store it. Copies count once, and rows
        of weight 0 not at all. With ten `groups` or more, the value must be in this many groups. With fewer, it must be
        in this many rows and in two groups. See :doc:`/reading-tables`.
    class_weight : "balanced" or dict, default=None
        A factor on the weight of each class's rows. The probabilities are then those of the weighted rows.
    random_state : int, Generator or RandomState, default=None
        With a seed, the same rows give the same model, in any order and on any number of threads.
    backend : {"numpy", "cupy", "torch", "auto"}, default="numpy"
        Where to train. "auto" takes a GPU only if that is expected to finish sooner: see :doc:`/gpu`. On the CPU each
        member trains on one thread, and `OMP_NUM_THREADS` or threadpoolctl limits how many run at once. The fitted
        estimator predicts on the CPU, unless you move `network_`.
    compile : {"auto", True, False}, default="auto"
        Under "auto", training is compiled where that repays the time. Prediction is always compiled, except that a
        loaded model answers a first single row without the compiler. True compiles both, and False neither.
    progress : bool, default=None
        Whether to show a bar with the held-out metric. By default it shows in a terminal or a notebook.

    Attributes
    ----------
    classes_ : ndarray of shape (classes,)
        The sorted labels, in the order of the columns of `predict_proba`.
    network_ : Network
        The encodings, and then the student or the ensemble. It gives the probabilities. To predict or explain many rows
        on a GPU, call `network_.to("cupy")`.
    distilled_ : bool
        Whether `network_` is the student, and not the ensemble.
    oof_prediction_ : ndarray of shape (rows, classes)
        Each training row's probabilities from the members that held it out, or NaN if none did. The blend was chosen
        on these rows, so their score is a little optimistic. With the default `n_members`, every row of a table of up
        to 2,000 rows gets a value. In a larger table at least a quarter of the rows do, or about 20,000 if that is
        fewer. It is NaN for the oldest 55% of the rows with `time`, and for all rows with `X_val` or a `teacher`. Files
        and pickles leave it out.
    column_kinds_ : dict
        What each column was taken for: "number", "date", "category", "text", "vector" or "ignored".
    feature_importances_ : ndarray of shape (columns,)
        The mean size of each column's Shapley values on a sample of the training rows, as shares that sum to 1. If
        `time_limit` leaves no time for them, they are found when they are first read, on made-up rows.
    validation_errors_ : dict
        For each recipe, which is a design that some members share, the metric on the held-out rows after each round of
        training. Lower is better, so an AUC of 0.9 is listed as 0.1.
    n_features_in_ : int
        The number of columns in `fit`.
    feature_names_in_ : ndarray of shape (columns,)
        Their names, if all of them were text.

    Examples
    --------
    >>> X = [{"income": income, "plan": plan} for income in range(10, 110) for plan in ("basic", "pro")]
    >>> y = ["leaves" if row["income"] < 60 and row["plan"] == "basic" else "stays" for row in X]
    >>> quick = {"n_members": 1, "max_epochs": 20, "distill": False, "compile": False}
    >>> model = xpnn.TabularClassifier(**quick, random_state=0).fit(X, y)
    >>> model.column_kinds_
    {'income': 'number', 'plan': 'category'}
    >>> model.predict([{"income": 20, "plan": "basic"}, {"income": 20, "plan": "pro"}]).tolist()
    ['leaves', 'stays']
    """

    metric: Literal["auto", "log_loss", "brier", "accuracy", "balanced_accuracy", "roc_auc", "average_precision"] = (
        "auto"
    )
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        time: Hashable | ArrayLike | None = None,
        teacher: Predictor | None = None,
        X_val: TableLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Learn the labels y from the rows of X. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : DataFrame, array or list of dicts
            A pandas, Polars or Arrow table, an array, or records. It may hold numbers, dates, categories, text and
            vectors, with any gaps: see :doc:`/reading-tables`. Sparse matrices are refused.
        y : array-like of shape (rows,)
            Labels of any type, without gaps.
        sample_weight : array-like of shape (rows,), default=None
            How much each row counts.
        groups : array-like of shape (rows,), default=None
            Rows with the same value, such as those of one customer, are held out together, and no row's features hold
            a target of its own group. Where the held-out groups are so few that success on them may be luck,
            predictions move towards the average. With under about 20 groups, no mean target or generated feature can be
            shown to help, so none is used.
        time : column name or array-like of shape (rows,), default=None
            Each row's date or number, if the model will be asked about later rows. It is then validated forward in
            time, and still learns from all rows: see :doc:`/forecasting`. An array, or a column that
            `categorical_features` names, only orders the validation. It works with `groups`, but not with `X_val`.
        teacher : fitted estimator, default=None
            An estimator that takes X, to be distilled in place of the ensemble. It is not stored. It works with neither
            `time` nor `X_val`.
        X_val : DataFrame, array or list of dicts, default=None
            Rows to stop, blend and calibrate on, in place of held-out ones. Every member then learns from all of X, and
            none from these rows.
        y_val : array-like, default=None
            The targets of `X_val`.
        sample_weight_val : array-like, default=None
            The weights of `X_val`.

        Returns
        -------
        self
            The fitted estimator.

        Raises
        ------
        ValueError
            If y has only one class, or a column can be read in two ways. One message names all such columns.

        Notes
        -----
        The teacher is asked for `predict_proba`, or for `predict` if it lacks that. Class weights, like those of rows,
        only decide which rows it is asked about most.

        The notes of `TabularRegressor.fit` on columns, equal rows, `time` and `teacher` hold here too, except that a
        classifier continues no trend.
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

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy, whatever `metric` is.

        Parameters
        ----------
        X : DataFrame, array, dict or list of dicts
            Rows with the columns that `fit` had. A dict is one row.
        y : array-like of shape (rows,)
            The true labels, which are read as in `fit`.
        sample_weight : array-like of shape (rows,), default=None
            How much each row counts.

        Returns
        -------
        float
            The share of the rows whose label is predicted.
        """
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

"""The regressor for raw tables."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from xpnn import checks
from xpnn.estimators.tabular.base import Examples, TabularEstimator, has_validation, row_weights
from xpnn.estimators.tabular.fitted import FittedRegressor
from xpnn.estimators.tabular.forecasting.biases import with_both_biases
from xpnn.estimators.tabular.forecasting.timeline import named_column
from xpnn.estimators.tabular.intervals import Intervals
from xpnn.estimators.tabular.reading import Table, read_quantities
from xpnn.estimators.tabular.reading.targets import target_names
from xpnn.estimators.tabular.tasks import LOG_LINK_LOSSES, LOSSES, Regression

METRICS = {name: name for name in LOSSES} | dict.fromkeys(("rmse", "r2"), "squared_error")


@dataclass(kw_only=True, eq=False, repr=False)
class TabularRegressor(RegressorMixin, FittedRegressor, TabularEstimator):  # type: ignore[misc]
    """An ensemble of networks that predicts quantities from a table as it was read, with no tuning.

    Parameters
    ----------
    n_members : int, default=40
        How many networks are trained. Time grows about in proportion, and accuracy more and more slowly.
    loss : str, default="auto"
        What the members minimize. "squared_error" predicts the mean, "absolute_error" the median, and "quantile" any
        quantile. "huber" resists outliers in y. "poisson" for counts, "tweedie" for amounts that are often 0 and
        "gamma" for amounts above 0 predict positive means, which add up to y's total. "auto" is the squared error, but
        "poisson" if y is never negative and mostly 0. Several targets count alike, each in units of its own spread.
    power : float, default=1.5
        For "tweedie": the variance of y grows as this power of its mean. 1 is "poisson", and 2 is "gamma".
    quantile : float, default=0.5
        For "quantile": the share of the rows that should lie below the prediction.
    metric : str, default="auto"
        What stopping and blending aim at: the name of any loss, or "rmse" or "r2" for the squared error. "auto" is
        the loss.
    distill : "auto", True or False, default="auto"
        Whether one small network takes the ensemble's place. "auto" keeps the ensemble if none matches it.
    monotonic_cst : dict or list, default=None
        For columns of numbers, 1 or -1 if the prediction and the ends of its intervals may only rise or only fall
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
    n_outputs_ : int
        The number of targets.
    network_ : Network
        The encodings, and the student or the ensemble. It gives the predictions, and then how far below and above
        them a low and a high quantile lie, from which `predict_interval` starts.
    distilled_ : bool
        Whether that is one small network, and not the ensemble.
    oof_prediction_ : ndarray of shape (rows,) or (rows, targets)
        Each training row's prediction by the members that held it out, or NaN if none did. It is left out of files
        and pickles.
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

    loss: str = "auto"
    power: float = 1.5
    quantile: float = 0.5

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.positive_only = True, self.loss in LOG_LINK_LOSSES
        return tags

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
        """Learn the quantities y from the rows of X. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : DataFrame, array or list of dicts
            Numbers, text, categories, booleans and dates, with any gaps.
        y : array of shape (rows,) or (rows, targets)
            Numbers, or durations, which are predicted in seconds. If a DataFrame names several targets, those of
            `y_val` and of `score` are matched by name.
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
        settings = self._settings()
        names, given = target_names(y), (X_val, y_val, sample_weight_val)
        training = self._examples(X, y, sample_weight, "", names)
        validation = self._examples(*given, "_val", names) if has_validation(*given) else None
        if validation and validation.y.shape[1] != training.y.shape[1]:
            raise ValueError(f"y_val has {validation.y.shape[1]} columns, but y has {training.y.shape[1]}.")
        objective = self._objective(training, validation)
        schema, sample, held_out = self._samples(training, validation, groups, time)
        teacher = self._teacher(teacher, X, schema, sample, bool(validation), None)
        with self._undone_on_error():
            self.n_outputs_, self._target_names = sample.y.shape[1], names
            task = replace(Regression.of(sample.y, sample.weights, *objective), has_free_scale=self.loss == "auto")
            if teacher and task.has_log_link and not teacher.is_positive:  # its answers have no logarithm
                task = Regression.of(sample.y, sample.weights, "squared_error", "squared_error")
            trained = self._train(task, schema, sample, held_out, settings, named_column(time, training.table), teacher)
            self.__dict__.pop("_intervals", None)
            if not teacher:
                judged, rows = held_out or sample, trained.rows
                groups = judged.groups[rows] if judged.is_grouped else None
                truth, weights = judged.y[rows], judged.weights[rows]
                if judged.times is not None:
                    truth = with_both_biases(trained.answers, truth, weights, judged.times[rows])
                self._intervals = Intervals.of(trained.answers, truth, weights, sample.y, groups)
            self.oof_prediction_ = self._predictions(self.oof_prediction_)
        return self

    def _objective(self, training: Examples, validation: Examples | None) -> tuple[str, str, float, float]:
        """The checked loss, metric, power and quantile."""
        power, quantile = (
            checks.number("power", self.power, "[1, 2]"),
            checks.number("quantile", self.quantile, "(0, 1)"),
        )
        targets = {"y": training.y} | ({"y_val": validation.y} if validation else {})
        is_mostly_zero = np.any(np.mean(training.y[training.weights > 0] == 0, axis=0) > 0.5)
        auto = "poisson" if is_mostly_zero and min(y.min() for y in targets.values()) >= 0 else "squared_error"
        loss = checks.choice("loss", self.loss, {"auto": auto} | {name: name for name in LOSSES})
        metric = checks.choice("metric", self.metric, {"auto": loss} | METRICS)
        if self.loss == "auto" and quantile != 0.5 and metric != "quantile":
            raise ValueError(f'quantile is {quantile}, but loss="auto" predicts the mean. Pass loss="quantile" too.')
        if metric in LOG_LINK_LOSSES and loss not in LOG_LINK_LOSSES:
            raise ValueError(f'metric="{metric}" needs predictions above zero. Pass loss="{metric}" too.')
        ends = {"tweedie": {1.0: "poisson", 2.0: "gamma"}.get(power, "tweedie")}
        loss, metric = ends.get(loss, loss), ends.get(metric, metric)
        for name, y in targets.items():
            if loss in LOG_LINK_LOSSES:
                _refuse_rows(
                    name, y, y < 0, f'loss="{self.loss}" is for targets that are never negative. Choose another.'
                )
            if "gamma" in (loss, metric):
                _refuse_rows(name, y, y == 0, '"gamma" is for targets above 0. Choose "tweedie", with a power below 2.')
        return loss, metric, power, quantile

    def _examples(self, X: Any, y: Any, sample_weight: Any, suffix: str, names: list[str]) -> Examples:
        table = Table(X)
        Y = read_quantities(y, table.rows, type(self).__name__, f"y{suffix}", names)
        return Examples(table, Y, row_weights(f"sample_weight{suffix}", sample_weight, table.rows))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over the targets. y is read as `fit` reads it."""
        predicted = self._run(self._matrix(X))[:, self._explained]
        truth = read_quantities(y, len(predicted), type(self).__name__, order=self._target_names)
        if truth.shape != predicted.shape:
            raise ValueError(f"y has {truth.shape[1]} columns, but in fit it had {self.n_outputs_}.")
        size = np.ldexp(1.0, np.frexp(np.abs(truth).max(axis=0))[1] - 1)  # squares may overflow or vanish
        return float(r2_score(truth / size, predicted / size, sample_weight=sample_weight))

    def __xpnn_onnx__(self) -> Any:
        from xpnn.estimators.tabular.onnx import regressor_model

        check_is_fitted(self)
        return regressor_model(self._schema, self.network_, self.n_outputs_)

    @property
    def _explained(self) -> slice:
        return slice(0, self.n_outputs_)


def _refuse_rows(name: str, y: np.ndarray, is_wrong: np.ndarray, why: str) -> None:
    if is_wrong.any():
        row, target = np.argwhere(is_wrong)[0]
        raise ValueError(f"{name} holds {y[row, target]:g} (row {row}), but {why}")

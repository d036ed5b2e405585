"""The regressor for raw tables."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from xpnn import checks
from xpnn.estimators.tabular.base import Examples, TabularEstimator, has_validation, row_weights
from xpnn.estimators.tabular.distillation.teachers import Predictor
from xpnn.estimators.tabular.fitted import FittedRegressor
from xpnn.estimators.tabular.forecasting.biases import with_both_biases
from xpnn.estimators.tabular.forecasting.timeline import named_column
from xpnn.estimators.tabular.intervals import Intervals
from xpnn.estimators.tabular.reading import Table, TableLike, read_quantities
from xpnn.estimators.tabular.reading.targets import target_names
from xpnn.estimators.tabular.tasks import LOG_LINK_LOSSES, LOSSES, Regression

LossName: TypeAlias = Literal[
    "auto", "squared_error", "absolute_error", "huber", "quantile", "poisson", "tweedie", "gamma"
]
METRICS = {name: name for name in LOSSES} | dict.fromkeys(("rmse", "r2"), "squared_error")


@dataclass(kw_only=True, eq=False, repr=False)
class TabularRegressor(RegressorMixin, FittedRegressor, TabularEstimator):  # type: ignore[misc]
    """Predicts quantities, with intervals, from a table as it was read, with no preprocessing or tuning.

    It reads numbers, dates, categories, text and vectors, trains an ensemble of networks, and distils that into one
    small network. It is a scikit-learn estimator, and needs `xpnn[sklearn]`. :doc:`/tabular` goes from a CSV file to
    a served model, and :doc:`/forecasting` is about rows that come later than the training rows.

    Parameters
    ----------
    n_members : int, default=40
        How many networks the ensemble has. Time grows about in proportion, and accuracy more and more slowly.
    loss : str, default="auto"
        What the members minimize. Several targets count alike, each in units of its own spread.

        - "squared_error" predicts the mean, "absolute_error" the median, and "huber" a value between those two.
        - "quantile" predicts the value that has the share `quantile` of the rows below it.
        - "poisson" is for counts and rates, "tweedie" for amounts that are often 0, and "gamma" for amounts above 0.
          They predict positive means. Unless the model has a `teacher`, its weighted predictions for the training rows
          add up to the weighted total of y. Beyond 100,000 rows, that total is matched on a sample.
        - "auto" predicts the mean. It is "poisson" if y is never negative and mostly 0, and otherwise "squared_error".
          With `time`, one target that is never negative and varies enough is tried both ways.
    power : float, default=1.5
        For "tweedie": the variance of y grows as this power of its mean, from 1 ("poisson") to 2 ("gamma").
    quantile : float, default=0.5
        For "quantile": the share of the rows that should lie below the prediction.
    metric : str, default="auto"
        What early stopping and blending aim at: the name of any loss, or "rmse" or "r2" for the squared error. "auto"
        is the loss.
    distill : {"auto", True, False}, default="auto"
        Whether the fit ends with one small network, the student, in place of the ensemble. True always gives the best
        student, and False the ensemble, which is tens of times larger and slower. "auto" keeps the ensemble if no
        student matches it, or if `max_epochs` or `time_limit` leaves too little work for one. On a table of under
        1,000 rows, "auto" tries only the smaller of the two students.
    monotonic_cst : dict or array-like, default=None
        Maps the names or positions of columns to 1 if the prediction must never fall as the column
        rises, or to -1 if it must never rise, as in `{"debt": 1, "income": -1}`. A list has 1, -1 or 0 for each column.
        It binds both ends of the intervals too, whose width then does not depend on a constrained column.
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
    n_outputs_ : int
        The number of targets.
    network_ : Network
        The encodings, and then the student or the ensemble. It gives the predictions, and then how far below and above
        them a low and a high quantile lie, from which `predict_interval` starts. To predict or explain many rows on a
        GPU, call `network_.to("cupy")`.
    distilled_ : bool
        Whether `network_` is the student, and not the ensemble.
    oof_prediction_ : ndarray of shape (rows,) or (rows, targets)
        Each training row's prediction from the members that held it out, or NaN if none did. The blend was chosen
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
        training. It is in standardized units, and lower is better.
    n_features_in_ : int
        The number of columns in `fit`.
    feature_names_in_ : ndarray of shape (columns,)
        Their names, if all of them were text.

    Examples
    --------
    >>> X = [{"area": f"{area} m²", "city": city} for area in range(20, 120) for city in ("Bonn", "Paris")]
    >>> rent = [area * rate for area in range(20, 120) for rate in (10, 30)]
    >>> quick = {"n_members": 1, "max_epochs": 20, "distill": False, "compile": False}
    >>> model = xpnn.TabularRegressor(**quick, random_state=0).fit(X, rent)
    >>> model.column_kinds_
    {'area': 'number', 'city': 'category'}
    >>> flat = {"area": "100 m²", "city": "Paris"}
    >>> model.predict(flat).round(-3)
    array([3000.])

    Its city, and not its area, sets this flat apart from a like one in Bonn:

    >>> model.explain(flat, background={"area": "100 m²", "city": "Bonn"}).round(-3)
    array([[   0., 2000.]])
    """

    metric: LossName | Literal["rmse", "r2"] = "auto"
    loss: LossName = "auto"
    power: float = 1.5
    quantile: float = 0.5

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output, tags.target_tags.positive_only = True, self.loss in LOG_LINK_LOSSES
        return tags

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
        """Learn the quantities y from the rows of X. If that fails, the estimator stays as it was.

        Parameters
        ----------
        X : DataFrame, array or list of dicts
            A pandas, Polars or Arrow table, an array, or records. It may hold numbers, dates, categories, text and
            vectors, with any gaps: see :doc:`/reading-tables`. Sparse matrices are refused.
        y : array-like of shape (rows,) or (rows, targets)
            Numbers without gaps, which are read as a column of X is. Durations are predicted in seconds. If a DataFrame
            names several targets, those of `y_val` and of `score` are matched by name.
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
            If y does not suit the loss, or a column can be read in two ways. One message names all such columns.

        Notes
        -----
        **Numbers and dates.** A stray value with a digit, such as `<5`, is taken for a word if nine in ten of the
        distinct values with digits are in the column's format. Lap times are seconds, with minutes or without, so
        `1:02.5` may stand beside `59.5`. Dates with points, such as `01.02.2024`, have the day first, and a field that
        is `01` over several years is the day. A bare year among dates is its first day. Two-digit years are placed
        where they lie closest together, so `62` to `06` is 1962 to 2006. Dates are also found in a categorical dtype.
        A spreadsheet's serial numbers may be days if they all lie between 10,000 and 73,050 (1927 to 2099).

        **Text.** A column is text, and not categories, if a fifth of its rows or more are too rare to be categories.
        Values that repeat are then categories as well. Words end at spaces and punctuation, so `tag3|tag7|tag9` has
        three. Hindi and related scripts keep their vowel signs. In Chinese and Japanese each character is a word, and
        in Thai, Lao, Burmese and Khmer each run of two and of three. Text of under 12 words on average is used only if
        the mean targets of its words in other rows, or in other groups, agree with a row's own.

        **Stored values.** With `groups`, a number or date that too few groups have is rounded before it is stored as a
        quantile, about as coarsely as its distance from the next one. Of a rare stray value such as `<5`, only a 20-bit
        checksum is stored. If over 256 texts of more than 64 characters repeat, each is stored as a 64-bit digest.

        **Equal rows** with an equal target are taken for copies if the table was appended to itself, or a class was
        oversampled. Copies become one row with the sum of their weights. Equal rows are taken for separate observations
        if the table has so few columns that twins are likely, or if equal inputs often differ in their target. They are
        also separate if their counts are as uneven as chance makes them, like the orders of each product. Then you get
        a warning if over a quarter of the rows repeat. `groups` overrides all of this.

        **Time.** Rows without a time are learned, and never held out. So are up to 3% of the rows at either end whose
        time lies far from all the rest, such as 2202 for 2022, or 1900 for an unknown date. The keys of
        `validation_errors_` say which of these uses of time each recipe got:

        - `seasons`: it sees the place in the year as a sine and a cosine.
        - `days`: it sees that place finely. If the dates span over a year, the day of the year is also a category,
          which tells holidays.
        - `clock`: it sees the time itself, and any number that only rises or falls with it, such as a year. It
          forecasts how things stood at the end.
        - `recent`: it weighs the newest rows four times as much as the oldest.
        - `trend`: it learns the target less a straight line, which is then continued. The slope counts only as far as
          it held in the later half of the dates. One training span beyond the end, 37% of the slope is left.
        - `timeless`: it has none of these. Like every recipe, it sees the weekday and the time of day.

        **A teacher** is asked about made-up tables of X's own type and dtypes, with only the categories and gaps that X
        has. By default that is 160,000 rows, or more for a table of over 10,000 rows and fewer for a very wide one. For
        a slow teacher, set `time_limit` or lower `n_members`. Weights only decide which rows it is asked about most.
        The student stays within the range of y, and has no intervals. Give it the teacher's `loss`: under "poisson",
        "tweedie" or "gamma" it learns the logarithm of positive answers, and so matches small rates as closely as large
        ones.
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

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The coefficient of determination R², whatever `loss` and `metric` are.

        Parameters
        ----------
        X : DataFrame, array, dict or list of dicts
            Rows with the columns that `fit` had. A dict is one row.
        y : array-like of shape (rows,) or (rows, targets)
            The true values, which are read as in `fit`.
        sample_weight : array-like of shape (rows,), default=None
            How much each row counts.

        Returns
        -------
        float
            R², averaged over the targets. It is 1 for exact predictions, and 0 for predicting the mean of y.
        """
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

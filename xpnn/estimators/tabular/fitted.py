"""What a fitted model holds, and how it predicts. Nothing here imports scikit-learn, SciPy or the code that trains."""

from typing import Any, ClassVar

import numpy as np

from xpnn import checks
from xpnn.estimators.tabular.explaining.background import Background
from xpnn.estimators.tabular.forecasting.horizon import Horizon
from xpnn.estimators.tabular.intervals import Intervals
from xpnn.estimators.tabular.reading import Schema, TableLike
from xpnn.estimators.tabular.reading.contents import schema_contents, schema_from, typical_row
from xpnn.estimators.tabular.serving import Server, not_empty
from xpnn.network.network import Network
from xpnn.serialization import migration


class Fitted:
    """A schema, which reads a table, and a network."""

    network_: Network
    oof_prediction_: np.ndarray
    distilled_ = False  # as in stored models that lack it
    compile: Any
    monotonic_cst: Any
    _schema: Schema
    _horizon: Horizon
    _background: Background
    _internal_attributes: ClassVar[tuple[str, ...]] = (
        "network_", "column_kinds_", "oof_prediction_", "_schema", "_horizon", "_server", "_background", "_shapley",
    )  # fmt: skip

    def _matrix(self, X: Any) -> np.ndarray:
        if "_schema" not in self.__dict__:  # scikit-learn's check takes as long as a record's prediction
            from sklearn.utils.validation import check_is_fitted

            check_is_fitted(self)
        matrix = self._schema.matrix(X, type(self).__name__)
        self._horizon.warn_once(self._schema, matrix)
        return not_empty(matrix)

    def _run(self, matrix: np.ndarray) -> np.ndarray:
        return self._current_server()(matrix)

    def _current_server(self) -> Server:
        server = self.__dict__.get("_server")
        if server is None or server.variables is not self.network_.variables:  # as after network_.to("cupy")
            # Rounding in float32 could break a constraint in the seventh digit.
            is_free_student = self.distilled_ and self.monotonic_cst is None
            server = self._server = Server(self.network_, self.compile, prefers_float32=is_free_student)
        return server

    def _portable_contents(self) -> dict[str, Any]:
        if "_schema" not in vars(self):
            return {}
        background = self._background._asdict()
        return {
            "schema": schema_contents(self._schema),
            "network": self.network_,
            "background": background,
            "horizon": self._horizon.limits,
        }

    def _local_contents(self) -> dict[str, Any]:
        return {"out of fold": self.oof_prediction_.copy()} if "oof_prediction_" in vars(self) else {}

    def _restore_contents(self, contents: dict[str, Any]) -> None:
        if "schema" in contents:
            self._schema, self.network_ = schema_from(*contents["schema"]), contents["network"]
            self.column_kinds_ = self._schema.kinds  # skops could not store a key such as a tuple
            self._horizon = Horizon([(int(place), float(limit)) for place, limit in contents.get("horizon", ())])
            if stored := contents.get("background"):
                self._background = Background(**stored)
            else:
                self._background = Background.of_row(typical_row(self._schema, contents["schema"][0]))
        if "out of fold" in contents:
            self.oof_prediction_ = contents["out of fold"]

    def _check_contents(self) -> None:
        net, features = self.network_, self._schema.features
        if not isinstance(net, Network) or net.widths[0] != max(1, len(features)):
            raise ValueError(f"Its schema gives {len(features)} features, which its network does not take.")
        if not all(0 <= position < len(features) for position, _ in self._horizon.limits):
            raise ValueError("Its latest dates belong to features that its schema does not give.")
        highest = [feature.count - 1 if feature.kind == "category" else 0 for feature in features]
        net.model.check_inputs("Its schema", not_empty(np.array([highest], np.float64)))
        net.model.check_inputs("Its background", not_empty(self._background.check(len(features))))


class FittedClassifier(Fitted):
    """The part of `TabularClassifier` that predicts."""

    classes_: np.ndarray

    def predict(self, X: TableLike) -> np.ndarray:
        """The most probable label of each row.

        Parameters
        ----------
        X : DataFrame, array, dict or list of dicts
            Rows with the columns that `fit` had. A dict is one row.

        Returns
        -------
        ndarray of shape (rows,)
            Labels from `classes_`.
        """
        indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[indices])

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """The probability of each class, calibrated on the rows that `fit` held out.

        Parameters
        ----------
        X : DataFrame, array, dict or list of dicts
            Rows with the columns that `fit` had. A dict is one row.

        Returns
        -------
        ndarray of shape (rows, classes)
            A column for each of `classes_`.

        Notes
        -----
        The notes of `TabularRegressor.predict` on matching values, compiling and precision hold here too.
        """
        return self._run(self._matrix(X))

    def predict_log_proba(self, X: TableLike) -> np.ndarray:
        """The logarithms of `predict_proba`, which stay finite where it rounds to 0.

        Parameters
        ----------
        X : DataFrame, array, dict or list of dicts
            Rows with the columns that `fit` had. A dict is one row.

        Returns
        -------
        ndarray of shape (rows, classes)
            A column for each of `classes_`.
        """
        return np.asarray(np.log(np.maximum(self.predict_proba(X), np.finfo(float).tiny)))

    def _check_contents(self) -> None:
        super()._check_contents()
        if self.classes_.shape != self.network_.widths[-1:]:
            raise ValueError(
                f"It has {self.classes_.size} classes, but its network {self.network_.widths[-1]} outputs."
            )


class FittedRegressor(Fitted):
    """The part of `TabularRegressor` that predicts."""

    n_outputs_: int
    _intervals: Intervals
    _target_names: list[str]
    _internal_attributes = (*Fitted._internal_attributes, "_intervals", "_target_names")

    def predict(self, X: TableLike) -> np.ndarray:
        """The prediction for each row.

        Parameters
        ----------
        X : DataFrame, array, dict or list of dicts
            Rows with the columns that `fit` had. A dict is one row.

        Returns
        -------
        ndarray of shape (rows,) or (rows, targets)
            Each lies in the range that y had, except as far as a trend in `time` carries it beyond.

        Notes
        -----
        **Matching values.** A category is matched by its value, provided that only one fits: `1067` finds `"01067"`,
        `1` finds `True`, `"yes"` finds `"Yes"`, and a float32 0.1 finds 0.1. The bins of `pandas.cut` match by their
        ends. Whole numbers of any size are exact as categories, labels and groups. Among numbers or dates, a word is
        text without a digit, or a value that `fit` saw. :doc:`/reading-tables` lists what is refused.

        **Compiling.** A loaded model answers a first single row without the compiler, unless it was loaded with
        `compile=True`. The code for batches is compiled when it is first needed. A student uses it for single rows too.
        An ensemble, or a model with `monotonic_cst`, compiles other code for single rows when that is first needed.
        Neither `xpnn.load` nor a prediction for records or a DataFrame imports scikit-learn, unless a DataFrame of over
        32 rows has text. The model imports it when it is asked for anything else.

        **Precision.** A compiled student runs its hidden layers in float32, as they were trained, and the encodings and
        the last layer in float64. A row gets the same bits in any batch. From about the seventh digit, they differ from
        those of `network_`, ONNX, `compile=False` and a first answer without the compiler. An ensemble and a model with
        `monotonic_cst` run in float64 throughout. On a GPU, rows go in batches of thousands, and the hidden layers of
        every model run in float32.
        """
        return self._predictions(self._run(self._matrix(X)))

    def predict_interval(self, X: TableLike, coverage: float = 0.9) -> np.ndarray:
        """For each row, an interval that holds y with the probability `coverage`. It is wider where y is noisier.

        Parameters
        ----------
        X : DataFrame, array, dict or list of dicts
            Rows with the columns that `fit` had. A dict is one row.
        coverage : float, default=0.9
            The share of the rows whose interval should hold y, between 0 and 1.

        Returns
        -------
        ndarray of shape (rows, 2) or (rows, 2, targets)
            The lower and the upper ends. If y was never negative, neither are they.

        Raises
        ------
        ValueError
            If the model learned from a `teacher`, or if `fit` held out too few rows. A 90% interval takes 19 of them,
            and a 99% interval 199. With `groups`, it is the groups that count.

        Notes
        -----
        Beside its prediction, each member learns the quantiles 0.05 and 0.95. The two ends are then moved, each on its
        own, until the share `coverage` of the held-out rows lies between them, and as many rows lie below as above.
        That share holds on average over new rows that are like the held-out ones. It is only as exact as their number
        allows: with 1,000 rows, to within about two percentage points.
        """
        coverage = checks.number("coverage", coverage, "(0, 1)")
        answers = self._run(self._matrix(X))
        if "_intervals" not in vars(self):
            raise ValueError(
                "This model has no intervals, since it learned from a teacher, or comes from an xpnn that learned no "
                "quantiles. Fit it again, without a teacher."
            )
        ends = self._intervals.around(answers, coverage)
        return ends[..., 0] if self.n_outputs_ == 1 else ends

    def _predictions(self, answers: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(answers[:, 0] if self.n_outputs_ == 1 else answers[:, : self.n_outputs_])

    def _portable_contents(self) -> dict[str, Any]:
        intervals = {"intervals": self._intervals._asdict()} if "_intervals" in vars(self) else {}
        names = {"target names": self._target_names} if "_target_names" in vars(self) else {}
        return super()._portable_contents() | intervals | names

    def _restore_contents(self, contents: dict[str, Any]) -> None:
        super()._restore_contents(contents)
        if "intervals" in contents:
            self._intervals = Intervals(**migration.upgraded_intervals(contents["intervals"]))
        if "schema" in contents:
            self._target_names = contents.get("target names", [])

    def _check_contents(self) -> None:
        super()._check_contents()
        targets, outputs = checks.integer("Its n_outputs_", self.n_outputs_), self.network_.widths[-1]
        if len(self._target_names) not in (0, targets) or not all(isinstance(name, str) for name in self._target_names):
            raise ValueError(f"It has {targets} targets, but their names are {self._target_names!r}.")
        if "_intervals" in vars(self):
            self._intervals.check(targets, outputs)
        elif targets != outputs:
            raise ValueError(f"It has {targets} targets, but its network {outputs} outputs.")

"""What a tabular estimator says about the causes of its predictions."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from xpnn import checks
from xpnn.backend import to_numpy
from xpnn.estimators.tabular.explaining.background import Background
from xpnn.estimators.tabular.explaining.paths import Paths
from xpnn.estimators.tabular.explaining.shapley import Shapley, importances, paths_for_importances
from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.estimators.tabular.reading import Schema, Table, TableLike
from xpnn.estimators.tabular.reading.table import records_in
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.serving import Server
from xpnn.network.network import Network

BACKGROUND_ROWS = 1024  # so a value that one row in a thousand has is among them
SECONDS_FOR_IMPORTANCES = 0.3  # that a fit may take beyond its time limit, which is enough for most tables


class Explainable:
    """`explain`, `baseline_` and `feature_importances_`, for an estimator with a schema and a network."""

    network_: Network
    _schema: Schema
    _background: Background
    _matrix: Callable[[Any], np.ndarray]
    _current_server: Callable[[], Server]

    def explain(
        self, X: TableLike, n_permutations: int | None = None, *, background: TableLike | None = None
    ) -> np.ndarray:
        """Shapley values: how much each column moves a row's prediction away from the mean prediction for a background.

        Parameters
        ----------
        X : DataFrame, array, dict or list of dicts
            The rows to explain.
        n_permutations : int, default=None
            About how many orders of the columns to average over. More give finer values. By default the values are
            exact for up to six columns and 128 background rows, or up to eight columns and 32. Otherwise they are
            sampled, with about 1,000 predictions for each row.
        background : DataFrame, array, dict or list of dicts, default=None
            The rows to compare with. By default they are made up, and their mean prediction is `baseline_`.

        Returns
        -------
        ndarray of shape (rows, columns)
            The columns are those of X, in its order. The background's mean prediction plus the sum of a row is its
            prediction, or its probability of `classes_[1]`. Several targets, or more than two classes, add a last axis.

        Notes
        -----
        The default background holds no real rows. Each column is drawn on its own from the stored quantiles and
        categories, and every text is the average one.

        Sampled values still add up exactly, but they are coarser the more the columns interact. On 20 to 40 columns
        they may be off by a fifth of their mean size. Beyond 512 columns, the columns of numbers share their effect by
        integrated gradients. A column of vectors counts as one column.
        """
        permutations = None if n_permutations is None else checks.integer("n_permutations", n_permutations)
        matrix, table = self._matrix(X), Table(records_in(X) or X)  # a record of vectors looks like columns
        by_name = bool(records_in(X)) or (self._schema.has_names and table.has_names)
        positions = self._schema._positions(table, type(self).__name__, by_name)
        shapley = self._own_shapley() if background is None else self._shapley_against(background)
        values = np.zeros((len(matrix), len(table.names), len(shapley.baseline)))
        values[:, np.array(positions)[self._used_columns()]] = shapley.values(matrix, permutations)
        return values[..., 0] if values.shape[2] == 1 else values

    @property
    def baseline_(self) -> float | np.ndarray:
        """The mean prediction for the made-up rows that `explain` compares with.

        For two classes it is the probability of `classes_[1]`. More classes, or several targets, have a number each.
        """
        check_is_fitted(self)
        return np.squeeze(self._own_shapley().baseline.copy())[()]

    @property
    def _explained(self) -> slice:
        """The outputs of the network that `explain` is about."""
        raise NotImplementedError

    def _learn_to_explain(
        self, sample: Sample, encoding: Encoding, units: np.ndarray, rng: np.random.Generator, deadline: float
    ) -> None:
        """Find the background and the importances. `units` are the spreads of the outputs."""
        knots = {position: x for position, (x, _) in encoding.quantiles.items()}
        self._background = Background.learn(self._schema.features, sample.X, sample.weights, knots)
        deadline = max(deadline, time.monotonic() + SECONDS_FOR_IMPORTANCES)
        shares = self._importances(sample.X, sample.weights, units, rng, deadline)
        if shares is None:
            self._units = units
            vars(self).pop("feature_importances_", None)
        else:
            self.feature_importances_ = shares

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the mean size of the Shapley values."""
        # Only a fit that ran out of time gets here. It keeps no training row, so made-up ones stand in.
        check_is_fitted(self, "_units")
        rows = self._made_up_rows(BACKGROUND_ROWS)
        shares = self._importances(rows, np.ones(len(rows)), self._units, np.random.default_rng(0), math.inf)
        return cast(np.ndarray, shares)

    def _importances(
        self, X: np.ndarray, weights: np.ndarray, units: np.ndarray, rng: np.random.Generator, deadline: float
    ) -> np.ndarray | None:
        paths, sizes = self._paths(), np.zeros(len(self._schema.names))
        found = importances(paths, self._made_up_rows(paths_for_importances(paths)), X, weights, units, rng, deadline)
        if found is None:
            return None
        sizes[self._used_columns()] = found
        return sizes / sizes.sum() if sizes.any() else sizes

    def _own_shapley(self) -> Shapley:
        """It is kept until the weights change, since it takes as long to make as some dozen rows take to explain."""
        weights = self.network_.variables
        made_for, version, shapley = vars(self).get("_shapley", (None, None, None))
        if made_for is not weights or version != weights.version:
            shapley = Shapley(self._paths(), self._made_up_rows(BACKGROUND_ROWS))
            self._shapley = weights, weights.version, shapley
        return shapley  # type: ignore[no-any-return]

    def _shapley_against(self, background: Any) -> Shapley:
        try:
            matrix = self._matrix(background)
        except (ValueError, TypeError) as error:
            error.add_note("X is the background here, which must be rows like those to be explained.")
            raise
        return Shapley(self._paths(), matrix)

    def _made_up_rows(self, count: int) -> np.ndarray:
        features = self._schema.features
        return self._background.rows(features, count) if features else np.zeros((1, 1), np.float32)

    def _used_columns(self) -> np.ndarray:
        return np.unique(np.array([feature.column for feature in self._schema.features], int))

    def _paths(self) -> Paths:
        features, net, outputs = self._schema.features, self.network_, self._explained
        server = self._current_server()
        return Paths(
            lambda X: server.in_batches(X)[:, outputs],
            lambda X: to_numpy(net.jacobian(X))[:, outputs],
            len(range(net.widths[-1])[outputs]),
            np.searchsorted(self._used_columns(), [feature.column for feature in features]),
            np.array([feature.kind == "category" for feature in features]),
        )

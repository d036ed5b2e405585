"""What the classifier and the regressor share: the way from a table to a schema and a network, and their use."""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from xpnn import checks
from xpnn.backend import Backend
from xpnn.engines.blas import ONE_BLAS_THREAD
from xpnn.estimators.files import Saveable
from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.copies import independent_units
from xpnn.estimators.tabular.distillation.choosing import distilled, leaving_time_to_distil, student_of, without_sides
from xpnn.estimators.tabular.distillation.monotonic import read_constraints
from xpnn.estimators.tabular.distillation.teachers import GivenEstimator
from xpnn.estimators.tabular.ensembling import Settings, Trained, Training
from xpnn.estimators.tabular.explaining.explainable import Explainable
from xpnn.estimators.tabular.fitted import Fitted
from xpnn.estimators.tabular.forecasting.horizon import Horizon
from xpnn.estimators.tabular.forecasting.timeline import named_column, times_of, with_day_of_year
from xpnn.estimators.tabular.forecasting.training import ForwardTraining
from xpnn.estimators.tabular.reading import Schema, Table, read_groups
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.serving import not_empty
from xpnn.estimators.tabular.support import MIN_FREQUENCY, Support
from xpnn.estimators.tabular.tasks import Task


class Examples(NamedTuple):
    """A table, its targets as a matrix, and a weight for each row."""

    table: Table
    y: np.ndarray
    weights: np.ndarray
    factors: np.ndarray | float = 1.0
    """On the weights, for the rows' classes. They have no say in a column's median."""


@dataclass(eq=False, repr=False)
class TabularEstimator(Fitted, Explainable, Saveable, BaseEstimator):  # type: ignore[misc]
    """The base of `TabularClassifier` and `TabularRegressor`, which describe the parameters."""

    n_members: int = 40
    _: KW_ONLY
    metric: str = "auto"
    distill: bool | Literal["auto"] = "auto"
    monotonic_cst: Mapping[Any, int] | ArrayLike | None = None
    time_limit: float | None = None
    max_epochs: int | None = None
    categorical_features: Iterable[Hashable] | None = None
    min_frequency: int = MIN_FREQUENCY
    random_state: int | np.random.Generator | np.random.RandomState | None = None
    backend: str = "numpy"
    compile: bool | Literal["auto"] = "auto"
    progress: bool | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def _settings(self) -> Settings:
        limit = math.inf if self.time_limit is None else checks.number("time_limit", self.time_limit, "(0, inf]")
        if not isinstance(self.distill, bool | np.bool_) and self.distill != "auto":
            raise ValueError(f'distill must be "auto", True or False, but it is {self.distill!r}.')
        return Settings(
            members=checks.integer("n_members", self.n_members),
            max_epochs=None if self.max_epochs is None else checks.integer("max_epochs", self.max_epochs),
            min_frequency=checks.integer("min_frequency", self.min_frequency),
            deadline=time.monotonic() + limit,
            distill=self.distill,
            blends_by_metric=self.metric != "auto",
            progress=self.progress,
            options={"backend": self.backend, "compile": self.compile},
        )

    def _samples(
        self, training: Examples, validation: Examples | None, groups: Any, time: Any
    ) -> tuple[Schema, Sample, Any]:
        """The schema, which knows the training rows alone, and both sets of rows as it reads them."""
        table, y, weights, factors = training
        if table.rows < 2:
            raise ValueError("X has 1 sample, but it takes two rows to learn anything.")
        if time is not None and validation is not None:
            raise ValueError(
                "With time, the model is validated on its own later rows. Add X_val to X, or leave time out."
            )
        column = named_column(time, table)
        codes = None if groups is None else read_groups(groups, table.rows)
        if codes is not None and validation is None and len(np.unique(codes[weights * factors > 0])) < 2:
            raise ValueError("groups has only one group, so none can be held out. Leave it out, or pass X_val.")
        units = independent_units(table, y, weights * factors, codes)
        support = Support(units, int(self.min_frequency), codes is not None)
        schema, matrix = Schema.learn(table, self.categorical_features, weights, support, y, column)
        times = None if time is None else times_of(time, table, schema, weights * factors > 0)
        if times is not None and column is not None:
            schema, matrix = with_day_of_year(schema, matrix, column, times)
        sample = Sample.of(not_empty(matrix), y, weights * factors, units, codes is not None, times)
        if validation is None:
            return schema, sample, None
        matrix = not_empty(schema.matrix(validation.table, type(self).__name__))
        return schema, sample, Sample.of(matrix, validation.y, validation.weights)

    def _teacher(self, teacher: Any, X: Any, schema: Schema, sample: Sample, has_val: bool, classes: Any) -> Any:
        """The user's estimator, if there is one."""
        if teacher is None:
            return None
        if not self.distill:
            raise ValueError("distill is False, but only a student can learn from a teacher. Leave one of them out.")
        if has_val:
            raise ValueError("A teacher is distilled as it is, so X_val has no use. Leave one of them out.")
        if sample.times is not None:
            raise ValueError(
                "A teacher is asked only about rows like those of X, so time has no use, and the student would not "
                "forecast. Leave one of them out."
            )
        return GivenEstimator(copy.copy(self) if teacher is self else teacher, X, schema, sample, classes)

    def _train(
        self,
        task: Task,
        schema: Schema,
        sample: Sample,
        validation: Sample | None,
        settings: Settings,
        time_column: int | None,
        teacher: GivenEstimator | None,
    ) -> Trained:
        """Train, and become the model. `fit` has set what `_explained` needs."""
        random = self.random_state
        rng = np.random.default_rng(random.randint(2**31) if isinstance(random, np.random.RandomState) else random)
        constraints = read_constraints(self.monotonic_cst, schema, task, settings.distill, time_column)
        if teacher:
            trained = student_of(teacher, task, schema, sample, constraints, settings, rng)
            layers, self.distilled_ = without_sides(trained.parts(), task), True
        else:
            training: Callable[..., Training] = partial(Training, task, schema.features, sample, validation)
            if sample.times is not None:
                training = partial(ForwardTraining, task, schema.features, sample, time_column)

            def train() -> tuple[Trained, bool]:
                ensemble = training(leaving_time_to_distil(settings), rng).run()
                chosen = distilled(ensemble, schema.features, sample, validation or sample, constraints, settings, rng)
                return chosen, chosen is not ensemble

            # The members have the cores. And BLAS rounds by its number of threads, which training would enlarge.
            trained, self.distilled_ = ONE_BLAS_THREAD.run(train)
            layers = trained.parts()
        self._horizon = Horizon.of(schema, sample.X) if sample.times is None else Horizon([])
        self._schema, self.network_ = schema, parts.network(layers, self.compile)
        self.validation_errors_, self.column_kinds_ = trained.errors, dict(schema.kinds)
        self.n_features_in_ = len(schema.names)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, dtype=object)
        self._learn_to_explain(sample, trained.ensemble.encoding, task.units, rng, settings.deadline)

        answers, held_out = trained.answers[:, : task.predicted], np.full(len(sample) + 1, -1)
        if validation is None:
            held_out[trained.rows] = np.arange(len(answers))
        places = held_out[sample.places]
        self.oof_prediction_ = answers[places] if len(answers) else np.empty((len(places), task.predicted))
        self.oof_prediction_[places < 0] = np.nan
        return trained

    @contextlib.contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise


def has_validation(X_val: Any, y_val: Any, sample_weight_val: Any) -> bool:
    """Whether rows to validate on were given."""
    if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
        raise ValueError(f"{'X_val' if X_val is None else 'y_val'} is missing. Pass both X_val and y_val, or neither.")
    return X_val is not None


def row_weights(name: str, sample_weight: Any, rows: int) -> np.ndarray:
    """Checked weights, of which the largest is near 1."""
    if sample_weight is None:
        return np.ones(rows)
    weights: np.ndarray = checks.sample_weights(name, sample_weight, Backend(), rows)[:, 0]
    if not weights.any():
        raise ValueError(f"{name} is zero for every row, but at least one weight must be above zero.")
    return np.asarray(np.ldexp(weights, -np.frexp(weights.max())[1]))  # exact, and their sum cannot overflow

"""Which network a fit ends with: the smallest student that matches the ensemble, or else the ensemble."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from xpnn.estimators.tabular import parts
from xpnn.estimators.tabular.balancing import balanced
from xpnn.estimators.tabular.distillation.agreement import LOOSER_FOR_UNUSUAL, Yardstick
from xpnn.estimators.tabular.distillation.distilling import Distillation, effort
from xpnn.estimators.tabular.distillation.made_up import MadeUpRows
from xpnn.estimators.tabular.distillation.monotonic import Signs
from xpnn.estimators.tabular.distillation.student import ONLY_STAGE, SMALL, STAGES, Size
from xpnn.estimators.tabular.distillation.teachers import (
    LEAST_PROBABILITY,
    LEAST_RATE,
    EnsembleTeacher,
    EstimatorTeacher,
    Function,
    GivenEstimator,
)
from xpnn.estimators.tabular.ensembling import Settings, Trained
from xpnn.estimators.tabular.parts import Subnetwork
from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.estimators.tabular.reading import Feature, Schema
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.serving import not_empty
from xpnn.estimators.tabular.tasks import Classification, Task

CHECKED_ROWS = 2048
SHARE_FOR_ENSEMBLE = 0.8  # of a time limit
LEAST_EFFORT = 0.1  # with less, no student would match
ROWS_FOR_LARGE = 1000  # with fewer, the large student would take several times as long as all the members
GAIN_OF_A_STAGE = 4  # going on divides a student's excess error by no more than this


def leaving_time_to_distil(settings: Settings) -> Settings:
    """The settings of the ensemble."""
    if not settings.distill:
        return settings
    now = time.monotonic()
    return replace(settings, deadline=now + SHARE_FOR_ENSEMBLE * (settings.deadline - now))


def distilled(
    trained: Trained,
    features: Sequence[Feature],
    sample: Sample,
    judged: Sample,
    constraints: Mapping[int, int],
    settings: Settings,
    rng: np.random.Generator,
) -> Trained:
    """The model with a student for its ensemble, if the settings call for one. `judged` has the held-out rows."""
    ensemble, task, compile = trained.ensemble, trained.task, settings.options["compile"]
    is_optional = settings.distill == "auto" and not constraints
    is_hopeless = effort(settings, len(sample), ensemble.encoding.outputs) < LEAST_EFFORT
    if not settings.distill or (is_optional and (is_hopeless or time.monotonic() > settings.deadline)):
        return trained
    encode = _encoder(ensemble.encoding, compile)
    teacher = EnsembleTeacher(MadeUpRows(features, sample, trained.later), encode, ensemble.predictor(compile))
    inputs = ensemble.encoding.apply(sample.X, compile)
    distillation = Distillation(teacher, task, ensemble.encoding, inputs, sample.weights, settings, rng)
    if constraints:
        signs = Signs.of(constraints, features, ensemble.encoding, task)
        student = balanced(distillation.teach(ONLY_STAGE, signs, settings.deadline), trained.drift, task, sample, rng)
        held_out = ensemble.encoding.apply(judged.X[trained.rows], compile)
        own, others = (task.answers(ask(held_out)) for ask in (student.predictor(compile), teacher.outputs))
        return trained._replace(ensemble=student, answers=_as_if_held_out(own, others, trained.answers, task))

    yardstick = Yardstick.of(task, trained.answers, judged.y[trained.rows], judged.weights[trained.rows])
    checks = [teacher.examples(distillation.draw(CHECKED_ROWS), rng, unusual) for unusual in (0.0, 1.0)]
    best, least, excesses = ensemble, np.inf, dict[Size, float]()
    stages = [stage for stage in STAGES if stage.size == SMALL or len(sample) >= ROWS_FOR_LARGE or not is_optional]
    for stage in stages:
        rest = [each for each in stages[stages.index(stage) :] if each.size == stage.size]
        if excesses.get(stage.size, 0) > GAIN_OF_A_STAGE ** len(rest) * rest[-1].tolerance:
            continue
        student = balanced(distillation.teach(stage, None, settings.deadline), trained.drift, task, sample, rng)
        ask = student.predictor(compile)
        usual, unusual = ((task.answers(ask(rows)), task.answers(outputs)) for rows, outputs in checks)
        excess = max(yardstick.excess(*usual), yardstick.excess(*unusual) / LOOSER_FOR_UNUSUAL)
        excesses[stage.size] = excess
        if excess <= stage.tolerance and yardstick.of_sides(*usual) <= 1:
            return trained._replace(ensemble=student)
        best, least = (student, excess) if excess < least else (best, least)
        if time.monotonic() > settings.deadline:
            break
    return trained if is_optional else trained._replace(ensemble=best)


def student_of(
    given: GivenEstimator,
    task: Task,
    schema: Schema,
    sample: Sample,
    constraints: Mapping[int, int],
    settings: Settings,
    rng: np.random.Generator,
) -> Trained:
    """The student of a user's estimator. No row is held out."""
    features = schema.features
    has_classes, compile = isinstance(task, Classification), settings.options["compile"]
    summary = task.summary(task.targets(sample.y), rng)
    encoding = Encoding.learn(features, sample, summary, has_classes, rng, compile, settings.min_frequency)[0]
    encode, sides = _encoder(encoding, compile), task.start[task.predicted :]

    def outputs(answers: np.ndarray) -> np.ndarray:
        if isinstance(task, Classification):
            return np.asarray(np.log(np.maximum(answers, LEAST_PROBABILITY)))
        targets = task.targets(answers)
        targets = np.log(np.maximum(targets, LEAST_RATE)) if task.has_log_link else targets
        return np.hstack([targets, np.tile(sides, (len(answers), 1))])

    teacher = EstimatorTeacher(given, lambda table: encode(not_empty(schema.matrix(table, "The student"))), outputs)
    distillation = Distillation(
        teacher, task, encoding, encoding.apply(sample.X, compile), sample.weights, settings, rng
    )
    signs = Signs.of(constraints, features, encoding, task) if constraints else None
    student = distillation.teach(ONLY_STAGE, signs, settings.deadline)
    return Trained(student, None, task, np.empty(0, int), np.empty((0, len(task.start))), {})


def without_sides(layers: list[Subnetwork], task: Task) -> list[Subnetwork]:
    """The layers, ending in the predictions alone."""
    if task.predicted == len(task.start):
        return layers
    return [*layers, parts.dense(np.eye(task.predicted, len(task.start)), np.zeros(task.predicted))]


def _encoder(encoding: Encoding, compile: bool | str) -> Function:
    net = parts.network([encoding.part()], compile)
    return lambda rows: np.asarray(net.predict(rows), np.float32)


def _as_if_held_out(student: np.ndarray, ensemble: np.ndarray, out_of_fold: np.ndarray, task: Task) -> np.ndarray:
    """A constrained student's answers, less what the ensemble gained by knowing the rows."""
    if isinstance(task, Classification):
        return out_of_fold
    count = task.predicted
    return np.hstack([(student + (out_of_fold - ensemble))[:, :count], student[:, count:]])

"""From the rows to the layers of a fitted model: the encoding, the recipes' bags, and their blend."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from xpnn import checks
from xpnn.backend import Arrays, Backend, choose_backend
from xpnn.data.loading import on_device
from xpnn.estimators.tabular.bagging import Bag, BagCheckpoint, Fold, SharedData
from xpnn.estimators.tabular.balancing import balanced
from xpnn.estimators.tabular.blending import Blend, HeldOut, best_blend, shrunk
from xpnn.estimators.tabular.joining import Ensemble
from xpnn.estimators.tabular.metrics import NUMBERS_PER_CHUNK
from xpnn.estimators.tabular.pacing import PILOTS, effort_after
from xpnn.estimators.tabular.parts import Subnetwork
from xpnn.estimators.tabular.periods import periods_of
from xpnn.estimators.tabular.placement import gpu_trains_sooner
from xpnn.estimators.tabular.portfolio import portfolio
from xpnn.estimators.tabular.preprocessing import Encoding
from xpnn.estimators.tabular.reading import Feature
from xpnn.estimators.tabular.recipes import ROUNDS, MemberConfig, Recipe
from xpnn.estimators.tabular.sample import Sample
from xpnn.estimators.tabular.scheduling import Scheduler
from xpnn.estimators.tabular.tasks import Classification, Task
from xpnn.estimators.tabular.trends import Drift
from xpnn.system import thread_limit
from xpnn.training.progress import progress_bar

MOST_JUDGED = 1 << 19  # outputs. More say no more about when to stop, or about a handful of shares
MOST_RECIPES_ON_GPU = 10  # in training at once. Each of their members holds some of its memory


class Trained(NamedTuple):
    """A fitted model, and what it answers for the held-out rows when only their members are asked."""

    ensemble: Ensemble
    drift: Drift | None
    task: Task
    rows: np.ndarray
    answers: np.ndarray
    errors: dict[str, list[float]]
    later: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None
    """If it is meant for later rows, this moves some rows of a matrix there."""

    def parts(self) -> list[Subnetwork]:
        """The layers from a schema's matrix to the answers."""
        layers, W, b = self.ensemble.joined()
        if self.drift:
            layers, W = self.drift.added_to(layers, W)
        return [*layers, *self.task.ending(W, b)]


@dataclass(frozen=True)
class Settings:
    """The checked parameters of a fit. `options` are a network's."""

    members: int
    max_epochs: int | None
    min_frequency: int
    deadline: float
    distill: bool | Literal["auto"]
    blends_by_metric: bool
    progress: bool | None
    options: dict[str, Any]


class Training:
    """The making of an ensemble."""

    def __init__(
        self,
        task: Task,
        features: Sequence[Feature],
        sample: Sample,
        validation: Sample | None,
        settings: Settings,
        rng: np.random.Generator,
    ) -> None:
        self.task, self.settings, self._rng = task, settings, rng
        self._sample, self._validation = sample, validation
        y, has_classes = task.targets(sample.y), isinstance(task, Classification)
        summary, compile = task.summary(y, rng), settings.options["compile"]
        self.encoding, self._inputs = Encoding.learn(
            features, sample, summary, has_classes, rng, compile, settings.min_frequency
        )
        self._recipes = portfolio(settings.members)
        self._configs: dict[Recipe, MemberConfig] = {}
        self._groups = sample.groups if validation is None and sample.is_grouped else None
        self._held_out_inputs, pairs = self._split()
        self._rows = np.unique(np.concatenate([held_out for _, held_out in pairs]))
        self._judged = np.sort(rng.permutation(self._rows)[: MOST_JUDGED // len(task.start) + 1])
        self._folds = [Fold(own, held_out, np.intersect1d(held_out, self._judged)) for own, held_out in pairs]
        self._device = self._backend()
        self._data = self._on_device(_inputs_and_weights(self._inputs, sample.weights))
        self._take_on(task)

    def _split(self) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """The inputs that held-out rows are taken from, and pairs of rows to learn from and rows to hold out."""
        sample, validation, count = self._sample, self._validation, self._recipes[0].members
        if validation is None:
            return self._inputs, sample.folds(count, self._rng, isinstance(self.task, Classification))
        inputs = self.encoding.apply(validation.X, self.settings.options["compile"])
        return inputs, [(np.arange(len(sample)), np.arange(len(validation)))] * count

    def _take_on(self, task: Task) -> None:
        """Let the bags that are made from now on learn that task."""
        self.task, backend, truth = task, self._device, self._validation or self._sample
        self._held_out, judges = (
            HeldOut(rows, task.targets(truth.y[rows]), truth.weights[rows]) for rows in (self._rows, self._judged)
        )
        options = dict(self.settings.options)
        if backend.name in ("numpy", "cupy"):  # other threads have another current GPU
            options |= {"backend": backend.name, "device": backend.device}
        data = self._data_with(task.targets(self._sample.y))
        self._shared = SharedData(task, data, self._held_out_inputs, judges, options)

    def _data_with(self, y: np.ndarray) -> Arrays:
        """The sample with these targets, as the members' engines take it."""
        y = self.task.loss(0.0).check_targets("y", y, "float32", len(self.task.start))
        return self._data | self._on_device({"y": y})

    def _on_device(self, data: Arrays) -> Arrays:
        placed = on_device(self._device, data)
        self._device.synchronize()  # the members train on other threads
        return placed

    def _backend(self) -> Backend:
        """Under "auto" it is a GPU only if that is sooner done."""
        settings = self.settings
        backend = choose_backend(settings.options["backend"])
        if settings.options["backend"] != "auto" or backend.name == "numpy":
            return backend
        from xpnn.engines.cuda import gpu

        with backend.active():
            machine = gpu.machine(capacity=1)
        work = [(self._configured(entry.recipe), entry.members) for entry in self._recipes]
        seconds_left, compiles = settings.deadline - time.monotonic(), settings.options["compile"] is not False
        is_sooner = gpu_trains_sooner(work, machine, thread_limit(), seconds_left, compiles=compiles)
        return backend if is_sooner else Backend()

    def _configured(self, recipe: Recipe) -> MemberConfig:
        if recipe not in self._configs:
            rows, epochs = len(self._folds[0].rows), self.settings.max_epochs
            self._configs[recipe] = recipe.configure(self.task, self.encoding, self._inputs, rows, epochs)
        return self._configs[recipe]

    def run(self) -> Trained:
        """Train the recipes in their order, for as long as the deadline allows, and blend them."""
        return self._blended(
            self._trained(
                self._bags(int(self._rng.integers(2**63))), ROUNDS * len(self._recipes), self.settings.deadline
            )
        )

    def _trained(self, bags: Iterable[Bag | None], rounds: int, deadline: float) -> list[Bag]:
        """Those of the bags for which there was time. They have so many rounds in all."""
        settings, backend = self.settings, self._shared.options["backend"]
        cores = thread_limit() if backend in ("numpy", "cupy") else 1
        threads = min(cores, settings.members)
        # A GPU leaves the cores nothing to do but compile, for which each needs a recipe of its own.
        at_once = min(threads, MOST_RECIPES_ON_GPU) * self._recipes[0].members if backend == "cupy" else threads
        with progress_bar(settings.progress, total=rounds, unit=" rounds") as bar:
            return Scheduler(cores, threads, at_once, deadline, bar, self.task.metric).run(bags)

    def _bags(self, seed: int) -> Iterator[Bag | None]:
        """None while the next must wait for the pilots."""
        rng, pilots, effort = np.random.default_rng(seed), list[Bag](), 1.0
        for index, (name, recipe, members) in enumerate(self._recipes):
            if index == PILOTS:
                while not all(bag.is_done for bag in pilots):
                    yield None
                effort = effort_after([bag.errors for bag in pilots])
            config, seeds = self._configured(recipe.paced(effort)), rng.integers(2**63, size=members).tolist()
            bag = Bag(name, config, self._folds[:members], seeds, self._shared)
            pilots += [bag] * (index < PILOTS)
            yield bag

    def _blended(self, bags: list[Bag]) -> Trained:
        task, first = self.task, bags[0].checkpoints[0]
        candidates = [checkpoint for bag in bags for checkpoint in bag.checkpoints]
        # Where a bag has a member fewer than the first, that one's stands in for the fold.
        outputs = [np.where(np.isnan(each.outputs), first.outputs, each.outputs) for each in candidates]
        bests = [candidates.index(bag.checkpoints[0]) for bag in bags]
        blend = self._blend(outputs, bests, sum(len(bag.folds) for bag in bags))
        kept = {each: share for each, share in zip(candidates, blend.shares, strict=True) if share}
        blended = self._out_of_fold(kept, first)
        blend = Blend(np.ones(1), blend.gain, blend.offset)
        if self._groups is not None:
            rows = self._held_out.rows
            blend = shrunk(blend, task, blended, self._held_out, self._groups[rows], self._periods_of(rows))

        members = [
            (each.bag.config.layers, weights, share / len(each.weights[each.bag.served]))
            for each, share in kept.items()
            for weights in each.weights[each.bag.served]
        ]
        ensemble = Ensemble(self.encoding, members, blend.gain, blend.offset)
        drift = self._drift(kept, blend, blended)
        ensemble = balanced(ensemble, drift, self.task, self._sample, self._rng)
        blend = blend._replace(offset=ensemble.offset)
        answers, step = np.empty(blended.shape), NUMBERS_PER_CHUNK // len(task.start) + 1
        for chunk in (slice(start, start + step) for start in range(0, len(answers), step)):
            answers[chunk] = self.task.answers(blend.of([blended])(chunk))
        return Trained(ensemble, drift, self.task, self._held_out.rows, answers, {bag.name: bag.errors for bag in bags})

    def _blend(self, outputs: Sequence[np.ndarray], bests: list[int], members: int) -> Blend:
        return best_blend(self.task, outputs, bests, members, self._shared.judged, self.settings.blends_by_metric)

    def _periods_of(self, rows: np.ndarray) -> np.ndarray | None:
        times = self._sample.times
        return None if times is None else periods_of(times)[rows]

    def _drift(self, shares: dict[BagCheckpoint, float], blend: Blend, outputs: np.ndarray) -> Drift | None:
        """What goes on changing beyond the training rows, which without a time is nothing."""
        return None

    def _out_of_fold(self, shares: dict[BagCheckpoint, float], first: BagCheckpoint) -> np.ndarray:
        """The blended outputs for all held-out rows, from the members that held each out."""
        rows = self._held_out.rows
        outputs, repeats = np.zeros((len(rows), len(self.task.start)), np.float32), np.zeros((len(rows), 1), np.float32)
        for index, fold in enumerate(self._folds):
            places = np.searchsorted(rows, fold.held_out)
            repeats[places] += 1
            for checkpoint, share in shares.items():
                own = checkpoint if index < len(checkpoint.weights) else first
                outputs[places] += np.float32(share) * own.bag.predict(index, own.weights[index], fold.held_out)
        outputs /= repeats
        return outputs


def _inputs_and_weights(inputs: np.ndarray, weights: np.ndarray) -> Arrays:
    """Equal weights are left out, which saves work in each step."""
    X = checks.cast(inputs, "float32")
    checks.finite("X", X)
    return {"X": X, "weight": checks.cast(weights[:, None], "float32")} if np.ptp(weights) else {"X": X}

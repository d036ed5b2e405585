"""All that training changes, and the guard that takes it back when a run goes wrong."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from xpnn.backend import Array, Arrays, to_numpy
from xpnn.engines.variables import Variables, uninterrupted
from xpnn.network.network import Network, Origin
from xpnn.nn.optimizers import Optimizer
from xpnn.nn.sequential import grouped, prefixed
from xpnn.system import require_memory

# Copying the state costs about as much as training on a few dozen examples, so a large one is copied only this often.
EXAMPLES_BETWEEN_SNAPSHOTS = 4096
BYTES_COPIED_FREELY = 1 << 16

T = TypeVar("T")
TRAINED = Origin(trained=True)
NOT_FINITE_AT_THE_START = (
    "The loss or a gradient is not finite at the starting weights, so no step was taken. Scale the inputs and targets, "
    "and look for a division by zero or a root or logarithm of a negative number."
)


class DivergenceError(FloatingPointError):
    """The loss, a weight or the optimizer's state stopped being finite. It is a `FloatingPointError`.

    The weights and the optimizer's state have gone back to an earlier step, which the message names. So training can
    go on, say at a lower learning rate. `Trainer.history` holds the fit's epochs so far.

    Examples
    --------
    >>> trainer = xpnn.Trainer(xpnn.MLP([1, 1], seed=0), "squared_error", xpnn.SGD(1e6))
    >>> try:
    ...     trainer.fit([[1.0]], [2.0], epochs=20)
    ... except xpnn.DivergenceError as error:
    ...     print(error)
    Training diverged: ... All are back as they were after step ... Lower the learning rate, ...
    >>> bool(np.isfinite(trainer.net.weights()["0.W"]).all())
    True
    """


class Snapshot:
    """Some of a network's and its optimizer's variables at one moment, copied where they lie."""

    def __init__(self, net: Network, groups: list[Variables]) -> None:
        self._net, self._groups, self._origin = net, groups, net._origin
        self._backend = backend = net.options.backend
        self._blocks = [block for variables in groups for block in variables.blocks]
        with backend.active():
            self._copies = [backend.xp.asarray(block, copy=True) for block in self._blocks]

    def retake(self) -> None:
        """Remember the present in place of that moment."""
        self._origin = self._net._origin
        self._copy(self._blocks, self._copies)

    def restore(self) -> None:
        """Put the variables back as they were."""
        uninterrupted(lambda: self._copy(self._copies, self._blocks))
        self._net._origin = self._origin
        for variables in self._groups:
            variables.version += 1

    def _copy(self, sources: list[np.ndarray], targets: list[np.ndarray]) -> None:
        with self._backend.active():
            for source, target in zip(sources, targets, strict=True):
                target[...] = source


class TrainingState:
    """A network's weights, any unknowns that are learned with them, the optimizer's memory, the seed and the epoch.

    `groups` is what the engines read and overwrite. It is replaced, never changed, when any of it has to move.
    """

    def __init__(self, net: Network, optimizer: Optimizer, unknowns: Arrays, seed: int, rank: int = 0) -> None:
        self.net, self._rank, self._seed = net, rank, seed
        self.epoch = 0
        """How many epochs have been completed."""
        self.curvature: dict[str, np.ndarray] = {}
        """A quasi-Newton optimizer's memory, on the host. It is too large to copy, so it is replaced, never changed."""
        matrices = 1 + len(optimizer.initialize(np.zeros((1, 1), net.dtype)))
        require_memory("Training, which keeps a copy of its state to go back to,", 2 * matrices * net.variables.nbytes)
        self._starts = unknowns
        self._allocate(unknowns, self._initial_state(optimizer, unknowns), self._random_state())

    def _allocate(self, unknowns: Arrays, optimizer_state: Arrays, random_state: Arrays | None = None) -> None:
        backend = self.net.options.backend
        learned = {name: to_numpy(value).astype(self.net.dtype) for name, value in unknowns.items()}
        self.groups: dict[str, Variables] = {
            "weights": self.net.variables,
            **({"learned": Variables(backend, learned)} if learned else {}),
            "optimizer": Variables(backend, optimizer_state),
            "random": Variables(backend, random_state or self.groups["random"].to_numpy()),
        }
        self._changing = [variables for group, variables in self.groups.items() if group != "random"]
        self._backup: Snapshot | None = None
        self._examples_since_backup = math.inf
        self._own_versions: list[int] = []

    def _random_state(self) -> Arrays:
        """Processes that train together each have their own, and so draw other dropout masks."""
        return {"seed": np.random.SeedSequence(self._seed).generate_state(self._rank + 1)[-1:].reshape(1, 1)}

    def _initial_state(self, optimizer: Optimizer, unknowns: Arrays) -> Arrays:
        statistics = self.net.model.statistics()
        weights = {name: W for name, W in self.net.variables.to_numpy().items() if name not in statistics}
        if not weights and not unknowns:
            raise ValueError("The network has no weights to learn. Add a Dense layer, or freeze fewer parts.")
        return optimizer.initial_state(weights | {name: a.astype(self.net.dtype) for name, a in unknowns.items()})

    def learned(self) -> dict[str, np.ndarray]:
        """Copies of the unknowns, on the host."""
        return self.groups["learned"].to_numpy() if "learned" in self.groups else {}

    def parameters(self) -> dict[str, Variables]:
        """The groups that a loss depends on."""
        return {group: self.groups[group] for group in ("weights", "learned") if group in self.groups}

    def follow_network(self) -> None:
        """Take up the weights of a network that was replaced, or has moved to another back end."""
        if self.groups["weights"] is not self.net.variables:
            self._allocate(self.learned(), self.groups["optimizer"].to_numpy())

    def reconfigure(self, old: Optimizer, new: Optimizer, unknowns: Arrays) -> None:
        """An optimizer of the same kind keeps its memory, and an unknown with the same start what it has learned."""
        learned, starts = self.learned(), self._starts
        kept = {name: a for name, a in learned.items() if np.array_equal(unknowns.get(name, ()), starts[name])}
        has_same_unknowns = kept.keys() == unknowns.keys() == starts.keys()
        if new is old and has_same_unknowns:
            return
        start, probe = self._initial_state(new, unknowns), np.zeros((1, 1), self.net.dtype)
        if type(new) is type(old) and new.initialize(probe).keys() == old.initialize(probe).keys():
            memory, anew = self.groups["optimizer"], unknowns.keys() - kept.keys()
            if has_same_unknowns and start.keys() == memory.keys():
                return
            saved = memory.to_numpy()
            start |= {key: saved[key] for key in start.keys() & saved.keys() if key.rpartition("/")[0] not in anew}
        self._starts, self.curvature = unknowns, {}
        self._allocate(unknowns | kept, start)

    @property
    def seed(self) -> int:
        """That of the shuffles and of the layers' random numbers."""
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed = seed
        self.groups["random"].assign(self._random_state())

    @property
    def steps(self) -> int:
        """How many updates the optimizer has made."""
        return int(self.groups["optimizer"]["step"][0, 0])

    @property
    def lr_factor(self) -> float:
        return float(self.groups["optimizer"]["lr_factor"][0, 0])

    @lr_factor.setter
    def lr_factor(self, factor: float) -> None:
        self.groups["optimizer"].assign({"lr_factor": np.full((1, 1), factor)})

    def restart_schedule(self) -> None:
        """Let the optimizer's schedules count from the next step, at their full rate."""
        self.groups["optimizer"].assign({"schedule_start": np.full((1, 1), self.steps), "lr_factor": np.ones((1, 1))})

    def snapshot(self, *, weights_only: bool = False) -> Snapshot:
        """The present, to `restore` later in this process."""
        return Snapshot(self.net, [self.net.variables] if weights_only else self._changing)

    def export(self) -> dict[str, np.ndarray]:
        """Arrays on the host that training leaves alone, named as "weights.0.W" and "optimizer.step" are."""
        self.follow_network()
        arrays = prefixed("curvature", self.curvature)
        for group, variables in self.groups.items():
            arrays |= {} if group == "random" else prefixed(group, variables.to_numpy())
        return arrays

    def matches(self, exported: dict[str, np.ndarray]) -> bool:
        """Whether `load` would take all of it, and leave nothing as it is."""
        return all(name.startswith("curvature.") for name in exported.keys() ^ self.export().keys())

    def load(self, exported: dict[str, np.ndarray]) -> None:
        """Go back to what `export` gave. An optimizer of another kind than it was then keeps its own state."""

        def assign() -> None:
            groups = grouped(exported)
            self.curvature = groups.get("curvature", {})
            for group, arrays in groups.items():
                if group in self.groups and arrays.keys() == self.groups[group].keys():
                    self.groups[group].assign(arrays)

        self.follow_network()
        self.net._lock.run(uninterrupted, assign)

    def blocks(self) -> list[Array]:
        """The memory of all that training changes."""
        return [block for variables in self._changing for block in variables.blocks]

    def versions(self) -> list[int]:
        """Numbers that change whenever any of that is written."""
        return [variables.version for variables in self._changing]

    def was_edited(self) -> bool:
        """Whether anything but its own runs has written to the state since `accept_edits` or the last of them."""
        return self.versions() != self._own_versions

    def accept_edits(self) -> None:
        """Let no rollback go further back than the present. It must never undo `set_weights`, for one."""
        self._examples_since_backup, self._own_versions = math.inf, self.versions()

    def update(self, run: Callable[[], tuple[T, int]]) -> T:
        """The result of a run that takes steps, and also gives how many examples those had.

        Whatever trains a network does it through here, and raises `diverged` if anything stops being finite. The state
        is finite afterwards, come what may.
        """
        result: T = self.net._lock.run(self._update, run)
        return result

    def _update(self, run: Callable[[], tuple[T, int]]) -> T:
        self._renew_backup()
        first_step = None if self.net._origin is TRAINED else self.steps
        try:
            result, examples = run()
        except BaseException as error:
            # Ctrl-C may cut short a diverging run, and compiled code reports a wrong index only at its end.
            if isinstance(error, IndexError) or not all(variables.is_finite() for variables in self._changing):
                self.roll_back()
            elif self.steps != first_step:
                self.net._origin = TRAINED
            raise
        finally:
            for variables in self._changing:  # engines write to their memory directly
                variables.version += 1
            self._own_versions = self.versions()
        if examples:
            self.net._origin = TRAINED
        self._examples_since_backup += examples
        return result

    def _renew_backup(self) -> None:
        is_small = self.net.variables.nbytes <= BYTES_COPIED_FREELY
        if is_small or self._examples_since_backup >= EXAMPLES_BETWEEN_SNAPSHOTS or self.was_edited():
            backup, self._backup, self._examples_since_backup = self._backup, None, math.inf  # half a copy is none
            if backup is None:
                backup = self.snapshot()
            else:
                backup.retake()
            self._backup, self._examples_since_backup = backup, 0

    def roll_back(self) -> None:
        """Return to the state before the latest run or, if the weights are many, before one of the last few."""
        if self._backup is not None and math.isfinite(self._examples_since_backup):
            self._backup.restore()
            self._own_versions = self.versions()

    def diverged(self, *, at_once: bool) -> DivergenceError:
        """Roll back, and give the error for the run to raise. `at_once` says that its first batch was the cause."""
        self.roll_back()
        if at_once and self._examples_since_backup == 0 and self.steps == 0:
            return DivergenceError(NOT_FINITE_AT_THE_START)
        return DivergenceError(
            "Training diverged: the loss, a weight or the optimizer's state is no longer finite. All are back as "
            f"they were after step {self.steps}. Lower the learning rate, or scale the inputs and targets. If that "
            "does not help, look for a division by zero, or a root or logarithm of 0 or less."
        )

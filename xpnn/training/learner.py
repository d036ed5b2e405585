"""The state of training, and the guarded runs that change it."""

import contextlib
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays
from xpnn.engines.protocol import Function, State
from xpnn.engines.runner import Runner
from xpnn.engines.variables import Variables
from xpnn.network.network import Network
from xpnn.nn.optimizers import Optimizer
from xpnn.nn.sequential import grouped, prefixed
from xpnn.system import require_memory
from xpnn.training.ranks import Ranks
from xpnn.training.snapshot import Snapshot
from xpnn.training.step import Evaluate, Gradients, Objective, Step

# Copying the state costs about as much as training on a few dozen examples, so a large one is copied only this often.
EXAMPLES_BETWEEN_SNAPSHOTS = 4096
BYTES_COPIED_FREELY = 1 << 16
LOSSES_SUMMED_IN_PYTHON = 64

GRADIENTS_NOT_FINITE = "The loss or a gradient is not finite. Scale the inputs and targets."
AND_PREDICT = " and predict"  # ends the name of a task that gives predictions too


class DivergenceError(FloatingPointError):
    """The loss, a weight or the optimizer's state stopped being finite. All went back to an earlier state."""


class Learner:
    """A network with its optimizer's state. It works on checked data, and leaves epochs and history to `Trainer`."""

    ranks = Ranks()

    def __init__(self, net: Network, objective: Objective, optimizer: Optimizer, seed: int) -> None:
        self.net, self.objective, self.optimizer = net, objective, optimizer
        backend = net.options.backend
        matrices = 1 + len(optimizer.initialize(np.zeros((1, 1), net.dtype)))
        require_memory("Training, which keeps a copy of its state to go back to,", 2 * matrices * net.variables.nbytes)
        self.state = {
            "weights": net.variables,
            "optimizer": Variables(backend, optimizer.initial_state(self._learned_weights())),
            "random": Variables(backend, self._random_state(seed)),
        }
        self.runners: dict[str, Runner] = {}
        self.compiled = False
        """Whether the latest steps were."""
        self._snapshot: Snapshot | None = None
        self._unsaved_examples = 0
        self._edits_seen = -1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_snapshot": None}

    def _random_state(self, seed: int) -> Arrays:
        """Each rank has its own, and so draws other dropout masks."""
        return {"seed": np.random.SeedSequence(seed).generate_state(self.ranks.rank + 1)[-1:].reshape(1, 1)}

    def _learned_weights(self) -> Arrays:
        statistics = self.net.model.statistics()
        weights = {name: W for name, W in self.net.variables.to_numpy().items() if name not in statistics}
        if not weights:
            raise ValueError("The network has no weights to learn. Add a Dense layer.")
        return weights

    def configure(self, objective: Objective, optimizer: Optimizer) -> None:
        """Go on with other settings. An optimizer of the same kind keeps the memory and step count of the last."""
        if optimizer is not self.optimizer:
            start = optimizer.initial_state(self._learned_weights())
            if type(optimizer) is not type(self.optimizer) or start.keys() != self.state["optimizer"].keys():
                self._rebuild(start)
        self.objective, self.optimizer = objective, optimizer
        for task, runner in self.runners.items():
            runner.use(self._function(task))

    def _rebuild(self, optimizer_state: Arrays) -> None:
        backend = self.net.options.backend
        self.state = {
            "weights": self.net.variables,
            "optimizer": Variables(backend, optimizer_state),
            "random": Variables(backend, dict(self.state["random"])),
        }
        self.runners, self._snapshot = {}, None

    def _function(self, task: str) -> Function:
        predicts = task.endswith(AND_PREDICT)
        if task.startswith("step"):
            return Step(self.objective, self.optimizer, predicts)
        return Gradients(self.objective) if task == "gradients" else Evaluate(self.objective, predicts)

    def follow_network(self) -> None:
        """Take up the weights of a network that was replaced, or has moved to another back end."""
        if self.state["weights"] is not self.net.variables:
            self._rebuild(dict(self.state["optimizer"]))

    def runner(self, task: str) -> Runner:
        """The runner of "step", "gradients" or "evaluate"."""
        self.follow_network()
        if task not in self.runners:
            self.runners[task] = self._new_runner(task)
        return self.runners[task]

    def _new_runner(self, task: str) -> Runner:
        state: State = {"weights": self.net.variables} if task.startswith("evaluate") else self.state
        if task == "gradients":
            state = {**state, "gradients": Variables(self.net.options.backend, self._learned_weights())}
        return Runner(self._function(task), state, self.net.options)

    @property
    def steps(self) -> int:
        """How many updates the optimizer has made."""
        return int(self.state["optimizer"]["step"][0, 0])

    def train(self, data: Arrays, batch_size: int, order: np.ndarray | None = None, *, expected: bool = False) -> float:
        """Take a step for each batch, and return the sum of the examples' losses. The caller holds the network."""
        return self.total(self.advance(data, batch_size, order, expected=expected)["loss"])

    def step(self, data: Arrays) -> float:
        """Take one step with all of `data` as the batch, and return its mean loss."""
        examples = int(data["X"].shape[0])
        return self.train(data, examples) / examples

    def advance(
        self, data: Arrays, batch_size: int, order: np.ndarray | None, *, expected: bool = False, predicts: bool = False
    ) -> Arrays:
        """`train`, which gives each example's "loss", and its "prediction" if it `predicts`."""
        runner = self.runner("step" + AND_PREDICT * predicts)
        self._renew_snapshot()
        try:
            outputs, finite = runner.run(data, batch_size, order, expected=expected)
        except KeyboardInterrupt:  # it may have cut short a run that was diverging
            if not all(variables.is_finite() for variables in self.state.values()):
                self.go_back()
            raise
        self.compiled = runner.compiled
        if not finite:
            raise self._diverged()
        self._unsaved_examples += outputs["loss"].shape[0]
        return outputs

    def expect(self, data: Arrays, examples: int, batch_size: int, predicts: bool) -> None:
        """Count the steps to come, so that a long fit is compiled from its first. They then pass `expected`."""
        self.runner("step" + AND_PREDICT * predicts).expect(data, examples, batch_size)

    def in_step_with_others(self) -> contextlib.AbstractContextManager[None]:
        """The block around all of an epoch's calls of `advance`, for a learner that shares its steps."""
        return contextlib.nullcontext()

    def _diverged(self) -> DivergenceError:
        self.go_back()
        return DivergenceError(
            "Training diverged: the loss, a weight or the optimizer's state is no longer finite. All are back as "
            f"they were after step {self.steps}. Lower the learning rate, or scale the inputs and targets."
        )

    def _renew_snapshot(self) -> None:
        # Going back must never undo what someone else did, such as `set_weights`.
        others_edited = self.net.custody.edits - self._edits_seen not in (0, 1)
        self._edits_seen = self.net.custody.edits
        is_small = self.net.variables.nbytes <= BYTES_COPIED_FREELY
        if self._snapshot is None:
            self._snapshot = Snapshot(self.state, self.net.options.backend)
        elif is_small or others_edited or self._unsaved_examples >= EXAMPLES_BETWEEN_SNAPSHOTS:
            self._snapshot.retake()
        else:
            return
        self._unsaved_examples = 0

    def keep(self) -> None:
        """Let no later divergence go back further than the present state."""
        self._unsaved_examples = EXAMPLES_BETWEEN_SNAPSHOTS

    def go_back(self) -> None:
        """Return to the latest snapshot."""
        if self._snapshot is not None:
            self._snapshot.restore()

    def gradients(self, data: Arrays) -> tuple[float, Variables]:
        """The mean loss of all of `data` as one batch, and its gradients, which the next call overwrites."""
        runner, examples = self.runner("gradients"), data["X"].shape[0]
        outputs, finite = runner.run(data, examples)
        if not finite:
            raise FloatingPointError(GRADIENTS_NOT_FINITE)
        return self.total(outputs["loss"]) / examples, runner.state["gradients"]

    def assess(self, data: Arrays, order: np.ndarray | None = None, *, predicts: bool = False) -> Arrays:
        """What `advance` gives, with the network as it predicts."""
        runner = self.runner("evaluate" + AND_PREDICT * predicts)
        outputs, finite = runner.run(data, self.net.inference_batch_size, order)
        if not finite:
            raise FloatingPointError("The loss on this data is not finite. Scale it as the training data was scaled.")
        return outputs

    def total(self, losses: Array) -> float:
        """The sum of the examples' losses."""
        if isinstance(losses, np.ndarray):  # NumPy takes as long to start a sum as a small step takes
            few = len(losses) <= LOSSES_SUMMED_IN_PYTHON
            return float(sum(losses.ravel().tolist()) if few else np.add.reduce(losses, None, np.float64))
        xp = checks.namespace(losses)
        with self.net.options.backend.active():
            return float(xp.sum(losses, dtype=xp.float64))

    def export(self) -> dict[str, np.ndarray]:
        """Copies of the weights and of the optimizer's state, on the host."""
        weights, optimizer = self.net.variables.to_numpy(), self.state["optimizer"].to_numpy()
        return prefixed("weights", weights) | prefixed("optimizer", optimizer)

    def load(self, exported: dict[str, np.ndarray]) -> None:
        """Go back to what `export` gave. An optimizer of another kind than it was then keeps its own state."""
        groups = grouped(exported)
        with self.net.custody.exclusive():
            self.net.variables.assign(groups["weights"])
            if groups["optimizer"].keys() == self.state["optimizer"].keys():
                self.state["optimizer"].assign(groups["optimizer"])
        self.keep()

    def engine_counts(self) -> dict[str, tuple[float, int]]:
        """What each runner has counted. It decides which engine runs next, and so how results are rounded."""
        return {task: (runner.repayable, runner.eager.steps) for task, runner in self.runners.items()}

    def resume(self, seed: int, engine_counts: dict[str, tuple[float, int]]) -> None:
        """Take the place of a learner in another process, down to its random numbers and its choice of engines."""
        self.state["random"].assign(self._random_state(seed))
        self.runners = {}
        for task, counts in engine_counts.items():
            self.runner(task).repayable, self.runner(task).eager.steps = counts

    def begin(self, settings: dict[str, Any]) -> None:
        """A fit begins. Ranks that share it must agree on its `settings`, and start from the state of the first."""
        self.keep()

    def align(self) -> None:
        """If any rank has changed its weights or optimizer since they last worked together, take those of the first."""

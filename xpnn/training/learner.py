"""The state of training, and the guarded runs that change it."""

from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays
from xpnn.engines.protocol import Function, State
from xpnn.engines.runner import Runner
from xpnn.engines.variables import Variables
from xpnn.network import Network
from xpnn.nn.optimizers import Optimizer
from xpnn.training.snapshot import Snapshot
from xpnn.training.step import Evaluate, Gradients, Objective, Step

# Copying the state costs about as much as training on a few dozen examples, so a large one is copied only this often.
EXAMPLES_BETWEEN_SNAPSHOTS = 4096
BYTES_COPIED_FREELY = 1 << 16


class DivergenceError(FloatingPointError):
    """The loss, a weight or the optimizer's state stopped being finite. All went back to an earlier state."""


class Learner:
    """A network with its optimizer's state. It works on checked data, and leaves epochs and history to `Trainer`."""

    def __init__(self, net: Network, objective: Objective, optimizer: Optimizer, seed: int) -> None:
        self.net, self.objective, self.optimizer = net, objective, optimizer
        backend = net.options.backend
        key = np.random.SeedSequence(seed).generate_state(1).reshape(1, 1)
        self.state = {
            "weights": net.variables,
            "optimizer": Variables(backend, optimizer.initial_state(self._learned_weights())),
            "random": Variables(backend, {"seed": key}),
        }
        self.runners: dict[str, Runner] = {}
        self._snapshot: Snapshot | None = None
        self._unsaved_examples = 0
        self._edits_seen = -1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_snapshot": None}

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
        if task == "step":
            return Step(self.objective, self.optimizer)
        return Gradients(self.objective) if task == "gradients" else Evaluate(self.objective)

    def runner(self, task: str) -> Runner:
        """The runner of "step", "gradients" or "evaluate"."""
        if self.state["weights"] is not self.net.variables:  # the network has moved to another back end
            self._rebuild(dict(self.state["optimizer"]))
        if task not in self.runners:
            state: State = {"weights": self.net.variables} if task == "evaluate" else self.state
            if task == "gradients":
                state = {**state, "gradients": Variables(self.net.options.backend, self._learned_weights())}
            self.runners[task] = Runner(self._function(task), state, self.net.options)
        return self.runners[task]

    @property
    def steps(self) -> int:
        """How many updates the optimizer has made."""
        return int(self.state["optimizer"]["step"][0, 0])

    def train(self, data: Arrays, batch_size: int, order: np.ndarray | None = None, *, expected: bool = False) -> float:
        """Take a step for each batch, and return the sum of the examples' losses. The caller holds the network."""
        runner = self.runner("step")
        snapshot = self._recent_snapshot()
        outputs, finite = runner.run(data, batch_size, order, expected=expected)
        if not finite:
            snapshot.restore()
            raise DivergenceError(
                "Training diverged: the loss, a weight or the optimizer's state is no longer finite. All are back as "
                f"they were after step {self.steps}. Lower the learning rate, or scale the inputs and targets."
            )
        self._unsaved_examples += outputs["loss"].shape[0]
        return self._total(outputs["loss"])

    def _recent_snapshot(self) -> Snapshot:
        # Going back must never undo what someone else did, such as `set_weights`.
        others_edited = self.net.edits - self._edits_seen not in (0, 1)
        self._edits_seen = self.net.edits
        is_small = self.net.variables.nbytes <= BYTES_COPIED_FREELY
        if self._snapshot is None:
            self._snapshot = Snapshot(self.state, self.net.options.backend)
        elif is_small or others_edited or self._unsaved_examples >= EXAMPLES_BETWEEN_SNAPSHOTS:
            self._snapshot.retake()
        else:
            return self._snapshot
        self._unsaved_examples = 0
        return self._snapshot

    def keep(self) -> None:
        """Let no later divergence go back further than the present state."""
        self._unsaved_examples = EXAMPLES_BETWEEN_SNAPSHOTS

    def gradients(self, data: Arrays) -> tuple[float, Variables]:
        """The mean loss of all of `data` as one batch, and its gradients, which the next call overwrites."""
        runner, examples = self.runner("gradients"), data["X"].shape[0]
        outputs, finite = runner.run(data, examples)
        if not finite:
            raise FloatingPointError("The loss or a gradient is not finite. Scale the inputs and targets.")
        return self._total(outputs["loss"]) / examples, runner.state["gradients"]

    def evaluate(self, data: Arrays) -> float:
        """The mean loss, with the network as it predicts."""
        outputs, finite = self.runner("evaluate").run(data, self.net.inference_batch_size)
        if not finite:
            raise FloatingPointError("The loss on this data is not finite. Scale it as the training data was scaled.")
        return self._total(outputs["loss"]) / int(data["X"].shape[0])

    def _total(self, losses: Array) -> float:
        xp = checks.namespace(losses)
        with self.net.options.backend.active():
            return float(xp.sum(losses, dtype=xp.float64))

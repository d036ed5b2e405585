"""How a checkpoint recognizes its fit where settings cannot tell: by the data, the starting point and the math."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from xpnn.backend import Arrays, to_numpy
from xpnn.checks import is_sparse
from xpnn.compiler import CompileError
from xpnn.compiler.purity import is_pure
from xpnn.compiler.trace import trace_twice
from xpnn.data.sources import Part, Source
from xpnn.nn.layers import Layer
from xpnn.nn.sequential import Sequential
from xpnn.training.fingerprint import digest, fingerprint
from xpnn.training.learner import Learner
from xpnn.training.step import Step

if TYPE_CHECKING:
    from xpnn.training.trainer import Trainer


def read_through(source: Source | None) -> tuple[str | None, Arrays]:
    """A hash of all the data, and one example of it if there is any."""
    sample: Arrays = {}

    def sampled(parts: Iterable[Part]) -> Iterator[Arrays]:
        for data, _ in parts:
            if not sample:
                sample.update({name: a[:1] if is_sparse(a) else to_numpy(a[:1, :]).copy() for name, a in data.items()})
            yield data

    if source is None:
        return None, sample
    with source.contents() as parts:
        return digest(sampled(parts)), sample


def marks_of_start(trainer: "Trainer") -> list[str]:
    """Hashes of the point that a fit starts from. Two fits that share one of them start alike."""
    net, weights = trainer.net, trainer.net.variables.to_numpy()
    descriptions: list[Any] = [(digest([weights]), trainer.lr_factor)]
    if net.seed is None:
        # The same script draws other weights each time, so only what chance has no part in can be compared.
        given = digest([{name: W for name, W in weights.items() if name in net.custody.given}])
        lr_factor = None if trainer.learner.steps else trainer.lr_factor
        descriptions.append((given, lr_factor, net.custody.trained, fingerprint(_initializers(net.model))))
    return [_hashed(description) for description in descriptions]


def _initializers(layer: Layer) -> Any:
    return list(map(_initializers, layer.layers)) if isinstance(layer, Sequential) else getattr(layer, "init", None)


def traced_math(learner: Learner, sample: Arrays) -> str | None:
    """A hash of what a step with a user's own pieces computes. It shows edited code, and changed global settings."""
    step = Step(learner.objective, learner.optimizer)
    if is_pure(step) or learner.net.options.compile is False or not sample:
        return None
    try:
        graph = trace_twice(step, {group: variables.to_numpy() for group, variables in learner.state.items()}, sample)
    except CompileError:
        return None
    # Another machine's library may round the last bit of a constant differently.
    constants = [np.char.mod("%.12g", constant).tolist() for constant in graph.constants]
    return _hashed((graph.structure, constants))


def _hashed(description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()

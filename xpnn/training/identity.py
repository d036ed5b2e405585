"""How a checkpoint knows its own fit: by the settings, the data, the traced math and the starting weights."""

from collections.abc import Iterable, Iterator
from typing import Any

from xpnn.backend import Arrays, to_numpy
from xpnn.checks import is_sparse
from xpnn.data.sources import Part, Source
from xpnn.engines.protocol import Function, State
from xpnn.nn.layers import Layer
from xpnn.nn.sequential import Container
from xpnn.training.fingerprint import digest, fingerprint, graph_hash, hashed
from xpnn.training.learner import Learner
from xpnn.training.state import TrainingState
from xpnn.training.step import TrainStep


def data_and_math(
    learner: Learner, data: dict[str, Source], validation: dict[str, Source]
) -> tuple[dict[str, Any], str | None]:
    """Hashes of the data of every rank, by the names that a message gives them, and of what a step computes."""
    with learner.ranks.together():
        training = {term: _read_through(source) for term, source in data.items()}
        held_out = [_read_through(source)[0] for source in validation.values()]
        graphs = [graph_hash(*_step(learner, term), sample) for term, (_, sample) in training.items() if sample]
    own = " ".join(contents for contents, _ in training.values()), " ".join(held_out) or None
    of_training, of_validation = map(list, zip(*learner.ranks.gather(own), strict=True))
    hashes = {"number of ranks": learner.ranks.size, "training data": of_training, "validation data": of_validation}
    return hashes, hashed(graphs) if graphs and all(graphs) else None


def _step(learner: Learner, term: str) -> tuple[Function, State]:
    if learner.searches:
        runner = learner.searcher().problem.runners[term]
        return runner.function, runner.state
    return TrainStep(learner.terms.by_name[term], learner.optimizer), learner.state.groups


def _read_through(source: Source) -> tuple[str, Arrays]:
    """A hash of all the data, and one example of it if there is any."""
    sample: Arrays = {}

    def sampled(parts: Iterable[Part]) -> Iterator[Arrays]:
        for data, _ in parts:
            if not sample:
                sample.update({name: a[:1] if is_sparse(a) else to_numpy(a[:1, :]).copy() for name, a in data.items()})
            yield data

    with source.contents() as parts:
        return digest(sampled(parts)), sample


def start_hashes(state: TrainingState) -> list[str]:
    """Hashes of the point that a fit starts from. Two fits that share one of them start alike."""
    net, weights, learned = state.net, state.net.variables.to_numpy(), state.learned()
    descriptions: list[Any] = [(digest([weights | learned]), state.lr_factor)]
    if net.seed is None and not net.origin.trained:
        # The same script draws other weights each time, so those count by how they were drawn.
        given = digest([{name: W for name, W in weights.items() if name in net.origin.given} | learned])
        descriptions.append((given, state.lr_factor, False, fingerprint(_initializers(net.model))))
    return list(map(hashed, descriptions))


def _initializers(layer: Layer) -> Any:
    if isinstance(layer, Container):
        return list(map(_initializers, layer.sublayers().values()))
    return getattr(layer, "init", None)

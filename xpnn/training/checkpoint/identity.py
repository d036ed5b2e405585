"""How a checkpoint knows its own fit: by the settings, the data, the traced math and the starting weights."""

from collections.abc import Iterable, Iterator
from typing import Any

from xpnn.backend import Arrays, to_numpy
from xpnn.checks import is_sparse
from xpnn.data.sources import Part, Source
from xpnn.nn.layers import Layer
from xpnn.nn.sequential import Container
from xpnn.training.callbacks import Callback, settings_of
from xpnn.training.fingerprint import digest, fingerprint, graph_hash, hashed
from xpnn.training.metrics import Metric
from xpnn.training.state import TrainingState
from xpnn.training.step import no_batch
from xpnn.training.steppers.base import Stepper
from xpnn.training.totals import log_names


def settings_of_fit(trainer: Any, metrics: dict[str, dict[str, Metric]], callbacks: list[Callback]) -> Any:
    """The fingerprint of each setting, by the name that a message gives it."""
    net, weights = trainer.net, trainer.loss_weights
    if trainer._balancer:
        weights = dict.fromkeys(weights, "auto" if trainer._balancer.balance.is_forced else 1.0)
    settings = {
        "layers": net.layers,
        "dtype": net.dtype,
        "precision": net.options.precision,
        "scaling": net.scaling.arrays(),
        "loss": [trainer.loss, weights] if weights else trainer.loss,
        "optimizer": trainer.optimizer,
        "batch_size": trainer.batch_size,
        "shuffle": bool(trainer.shuffle),
        "seed": [net.seed, trainer.given_seed],
        "metrics": log_names(metrics)[1:],
        "callbacks": settings_of(callbacks, trainer.optimizer),
    }
    return fingerprint(settings)


def data_and_math(
    stepper: Stepper, data: dict[str, Source], validation: dict[str, Source]
) -> tuple[dict[str, Any], str | None]:
    """Hashes of the data, by the names that a message gives them, and of what a step computes."""
    training = {term: _read_through(source) for term, source in data.items()}
    held_out = [_read_through(source)[0] for source in validation.values()]
    samples = {term: sample for term, (_, sample) in training.items() if sample} | {"": no_batch(stepper.state)}
    runners = stepper.runners(dict.fromkeys(data, False)).items()
    graphs = [graph_hash(runner.function, runner.state, samples[term]) for term, runner in runners if term in samples]
    own = " ".join(contents for contents, _ in training.values()), " ".join(held_out) or None
    of_training, of_validation = map(list, zip(*stepper.ranks.gather(own), strict=True))
    hashes = {"number of ranks": stepper.ranks.size, "training data": of_training, "validation data": of_validation}
    return hashes, hashed(graphs) if all(graphs) else None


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
    if net.seed is None and not net._origin.trained:
        # The same script draws other weights each time, so those count by how they were drawn.
        given = digest([{name: W for name, W in weights.items() if name in net._origin.given} | learned])
        descriptions.append((given, state.lr_factor, False, fingerprint(_initializers(net.model))))
    return list(map(hashed, descriptions))


def _initializers(layer: Layer) -> Any:
    if isinstance(layer, Container):
        return list(map(_initializers, layer.sublayers().values()))
    return getattr(layer, "init", None)

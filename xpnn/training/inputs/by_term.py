"""A user's losses, data and metrics, which come alone or in dicts by term, as checked dicts by term."""

from collections.abc import Mapping
from typing import Any

from xpnn import checks
from xpnn.data import loading
from xpnn.network.network import Network
from xpnn.nn.losses import Loss, as_loss
from xpnn.nn.objective import Objective
from xpnn.training.metrics import Metric, Metrics, as_metrics
from xpnn.training.objective import ObjectiveTerm
from xpnn.training.terms import DEFAULT_TERM, Term, Terms
from xpnn.training.totals import log_names

Examples = tuple[Any, Any, Any]
"""X, y and sample_weight, as a user gave them."""


def as_terms(net: Network, loss: Any, loss_weights: Any) -> Terms:
    """The terms of one loss, or of a dict of them."""
    if not isinstance(loss, Mapping):
        return reweighted(Terms.single(_as_term(net, loss)), loss_weights)
    if not loss:
        raise ValueError("loss is an empty dict. Give it a term.")
    for name in loss:
        if not isinstance(name, str) or name in ("", DEFAULT_TERM) or name.startswith("val_"):
            raise ValueError(f'A term cannot go by the name {name!r}. Use text other than "loss" and "val_...".')
    terms = Terms({name: _as_term(net, each) for name, each in loss.items()}, dict.fromkeys(loss, 1.0))
    terms.unknowns()  # to refuse now those that clash
    return reweighted(terms, loss_weights)


def _as_term(net: Network, loss: Any) -> Term:
    if callable(loss) and not isinstance(loss, type) and not hasattr(loss, "forward"):
        raise TypeError(f"loss is the function {loss!r}. If it takes (xp, net, X), pass xpnn.Objective(function).")
    loss = as_loss(loss)
    if isinstance(loss, Objective):
        return ObjectiveTerm(net.model, loss, net.scaling, net.dtype, absorbed=net.model.split_activation()[1])
    return Term.of(net.model, loss)


def reweighted(terms: Terms, loss_weights: Any) -> Terms:
    """The same terms with other factors, each of which is 1 unless given. "auto" gives none."""
    if isinstance(loss_weights, str):
        loss_weights = checks.choice("loss_weights", loss_weights, {"auto": None})
    if terms.is_single and loss_weights:
        raise ValueError("loss_weights weighs the terms of a dict of losses, but loss is a single one.")
    given = _of_terms("loss_weights", {} if loss_weights is None else loss_weights, terms, needs_all=False)
    factors = {name: checks.number(f"loss_weights[{name!r}]", given.get(name, 1.0)) for name in terms.by_name}
    if not any(factors.values()):
        raise ValueError("loss_weights is 0 for every term, so nothing could be learned.")
    return Terms(terms.by_name, factors)


def examples_by_term(terms: Terms, X: Any, y: Any, sample_weight: Any, needs_all: bool = True) -> dict[str, Examples]:
    """The data of a call."""
    if terms.is_single:
        return {DEFAULT_TERM: (X, y, sample_weight)}
    if needs_all:  # as training does
        terms.check_settings()
    if y is not None:
        raise TypeError("With several terms, y goes with its own X, as in {term: (X, y)}. Pass epochs by its name.")
    weights = _of_terms("sample_weight", {} if sample_weight is None else sample_weight, terms, needs_all=False)
    examples = _unpacked("X", X, terms, needs_all)
    for term, given in weights.items():
        if term not in examples or examples[term][2] is not None:
            raise ValueError(f"sample_weight has {term!r}, but X[{term!r}] is missing or has weights already.")
        examples[term] = (*examples[term][:2], given)
    return examples


def validation_by_term(terms: Terms, validation: Any) -> dict[str, Examples]:
    """The validation data of a fit, which need not cover every term."""
    if validation is None:
        return {}
    if terms.is_single:
        return {DEFAULT_TERM: unpacked("validation", validation, terms.by_name[DEFAULT_TERM].loss)}
    return _unpacked("validation", validation, terms, needs_all=False)


def _unpacked(name: str, given: Any, terms: Terms, needs_all: bool) -> dict[str, Examples]:
    by_term = _of_terms(name, given, terms, needs_all)
    if not by_term:
        raise ValueError(f"{name} is an empty dict. Give it the data of a term.")
    return {term: unpacked(f"{name}[{term!r}]", each, terms.by_name[term].loss) for term, each in by_term.items()}


def unpacked(name: str, examples: Any, loss: Loss) -> Examples:
    """Examples that come as one argument, such as a fit's `validation`."""
    return loading.unpacked(name, examples, has_targets=not isinstance(loss, Objective) or bool(loss.array_names()))


def _of_terms(name: str, given: Any, terms: Terms, needs_all: bool) -> dict[str, Any]:
    """A dict whose keys are terms, in the order of the loss."""
    if not isinstance(given, Mapping):
        listed = ", ".join(map(repr, terms.by_name))
        raise TypeError(f"{name} must be a dict by term, with the keys {listed}, but it is a {type(given).__name__}.")
    for key in given:
        checks.choice(f"A key of {name}", key, terms.by_name)
    if needs_all and (missing := [term for term in terms.by_name if term not in given]):
        raise ValueError(f"{name} has no data for the term {missing[0]!r}. Add it, or leave that term out of the loss.")
    return {term: given[term] for term in terms.by_name if term in given}


def metrics_by_term(terms: Terms, metrics: Metrics) -> dict[str, dict[str, Metric]]:
    """Metrics compare predictions with y, so each term that has a y gets them."""
    chosen = {name: as_metrics(metrics, term) for name, term in terms.by_name.items()}
    has_y = {n: not isinstance(t.loss, Objective) or "y" in t.loss.array_names() for n, t in terms.by_name.items()}
    if any(chosen.values()) and not any(has_y.values()):
        raise ValueError("Metrics compare the network's outputs with y, but no term of the loss takes an array y.")
    chosen = {name: own if has_y[name] else {} for name, own in chosen.items()}
    if not terms.is_single and len(log_names(chosen)) < 1 + sum(1 + len(own) for own in chosen.values()):
        raise ValueError("The history calls a term's metric term_metric, and another term has that name. Rename one.")
    return chosen

"""Weighs each term by 1 over the mean squared gradient of its residual, so that no residual's units matter.

That is the trace of the term's neural tangent kernel (Wang, Yu and Perdikaris, 2022). Measurements whose misfit is
noise then lose weight, so that they do not bend the equations.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from xpnn.compiler.guards import Guard
from xpnn.training.balancing.forms import Form, form_of, measurements
from xpnn.training.balancing.probes import Probe
from xpnn.training.inputs.loader import Loader
from xpnn.training.learning import Learner
from xpnn.training.terms import Terms
from xpnn.training.totals import Logs

# The steps between two updates double up to the usual number, or a share of all so far. An update takes as long as
# some dozen small steps, or a few line searches.
FIRST_INTERVAL, USUAL_INTERVAL, USUAL_INTERVAL_OF_SEARCHES, SHARE_OF_ALL_STEPS = 50, 500, 200, 0.1
SMOOTHING = 0.5  # the share that a weight's logarithm keeps of itself
# Errors in the conditions spread over the whole solution, so a term with derivatives gets this many times less weight.
DERIVATIVES_DIVISOR = 4.0
ROUNDING_ERRORS = 1e6  # in squares of the machine epsilon
# A loss is noise if it has fallen by less than the first factor since the last update, outweighs the equations' by the
# second, and has less than this correlation between neighbours.
STALLED, DOMINANT, ROUGH = 1.5, 3.0, 0.5
CUT, MOST_CUTS = 4.0, 8  # each time, noisy measurements' weight is divided by this


@dataclass(frozen=True)
class Balance:
    """All that later weights depend on, as plain values for checkpoints and pickles. The dicts are by term."""

    is_forced: bool = False
    """Whether it was asked for, and so also applies to terms that are not plain sums of squares."""
    steps: int = 0
    next_update: int = 0
    log_sensitivities: dict[str, float] = field(default_factory=dict)
    cuts: dict[str, int] = field(default_factory=dict)
    losses: Logs = field(default_factory=dict)
    """Those of the latest step."""
    earlier_losses: Logs = field(default_factory=dict)
    """Those at the last update."""

    def weights(self, terms: Terms) -> dict[str, float]:
        """1 for a term that has not been measured."""
        sensitivities = {name: math.exp(self.log_sensitivities.get(name, 0.0)) for name in terms.by_name}
        return {name: CUT ** -self.cuts.get(name, 0) / size for name, size in sensitivities.items()}


class Balancer:
    """Sets a learner's loss weights between its steps."""

    def __init__(self, learner: Learner, balance: Balance) -> None:
        self._learner, self.balance = learner, balance
        self._forms: dict[str, Form] = {}
        """Those of the terms that this process has had rows of."""
        self._guard: Guard | None = None

    @property
    def steps_to_update(self) -> int:
        return max(0, self.balance.next_update - self.balance.steps)

    def count(self, steps: int, logs: Logs) -> None:
        """Training has taken so many steps, and ended with these logs."""
        losses = {name: logs[name] for name in self._learner.terms.by_name}
        self.balance = replace(self.balance, steps=self.balance.steps + steps, losses=losses)

    def resume(self, balance: Balance) -> None:
        """Take this balance and its weights."""
        terms = self._learner.terms
        self.balance, weights = balance, balance.weights(terms)
        if weights != terms.factors:
            self._learner.reweight(Terms(terms.by_name, weights))

    def refresh(self, loader: Loader) -> None:
        """Have an update come at once if a pure function has gained or lost a factor of its own since the last."""
        if self._guard and not self._guard.holds():
            self._guard = None
        if self.steps_to_update and self._applies(self._forms_on(loader)) != bool(self.balance.log_sensitivities):
            self.balance = replace(self.balance, next_update=self.balance.steps)

    def update(self, loader: Loader) -> None:
        """Measure the terms on the training data, and weigh them anew."""
        learner, old = self._learner, self.balance
        usual = USUAL_INTERVAL_OF_SEARCHES if learner.stepper.takes_all_rows else USUAL_INTERVAL
        interval = max(min(old.steps + FIRST_INTERVAL, usual), int(SHARE_OF_ALL_STEPS * old.steps))
        new = Balance(old.is_forced, old.steps, old.steps + interval, losses=old.losses, earlier_losses=old.losses)
        forms = self._forms_on(loader)
        if self._applies(forms):
            rng = np.random.default_rng([learner.state.seed, old.steps, learner.ranks.rank])
            samples, sizes = {name: source.sample() for name, source in loader.sources.items()}, loader.batch_sizes()
            probes = {n: Probe(learner.stepper, loader, n, data, sizes[n], rng) for n, data in samples.items() if data}
            new = replace(new, log_sensitivities=self._log_sensitivities(probes, forms), cuts=self._cuts(probes, forms))
        self.resume(new)

    def _forms_on(self, loader: Loader) -> dict[str, Form]:
        terms, state = self._learner.terms.by_name, self._learner.state
        if self._guard is None or self._guard.has_changed():
            self._forms = {}
        if unknown := [name for name, source in loader.sources.items() if source.examples and name not in self._forms]:
            self._forms |= {name: form_of(terms[name], state, loader.sources[name].sample()) for name in unknown}
            self._guard = Guard(tuple(terms.values()))
        return {name: form for own in self._learner.ranks.gather(self._forms) for name, form in own.items()}

    def _applies(self, forms: dict[str, Form]) -> bool:
        if not self.balance.is_forced:
            return all(form.is_separable and form.is_sum_of_squares for form in forms.values())
        for name, form in forms.items():
            if not form.is_separable:
                raise ValueError(
                    f'loss_weights="auto" measures each example by itself, but the term {name!r} mixes the examples, '
                    "as a mean over them or BatchNorm does, or cannot be traced. Give a dict of weights."
                )
        return True

    def _log_sensitivities(self, probes: dict[str, Probe], forms: dict[str, Form]) -> dict[str, float]:
        logs, dtype = dict(self.balance.log_sensitivities), self._learner.state.net.dtype
        # So far below its usual size, a sensitivity is the rounding error of a condition that is built in, such as
        # sin πx at 1. To weigh that up would make a false condition of it.
        rounding = math.log(ROUNDING_ERRORS * float(np.finfo(dtype).eps) ** 2)
        for name, form in forms.items():
            probe = probes.get(name)
            present = self._log_mean(probe.sensitivities() if probe else [], form)
            if name not in logs:
                if present is None:
                    present = self._log_mean(probe.sensitivities_nearby() if probe else [], form)
                beside = self._log_mean(probe.sensitivities_beside() if probe else [], form)
                if present is not None and beside is not None and present < beside + rounding:
                    present = beside
            elif present is not None and present < logs[name] and self._is_outweighed(name, forms):
                continue
            if present is not None and present > logs.get(name, present) + rounding:
                logs[name] = SMOOTHING * logs.get(name, present) + (1 - SMOOTHING) * present
                _require_range(name, logs[name], dtype)
        return logs

    def _is_outweighed(self, name: str, forms: dict[str, Form]) -> bool:
        """Whether a term with derivatives is met far better than the others, and so gains no weight.

        A network that turns constant meets many an equation, and loses its sensitivity. More weight would keep it so.
        """
        shares = {
            each: self._learner.terms.factors[each] * loss
            for each, loss in self.balance.losses.items()
            if each in forms
        }
        others = [share for each, share in shares.items() if not forms[each].has_derivatives]
        return forms[name].has_derivatives and DOMINANT * shares.get(name, math.inf) < max(others, default=0.0)

    def _log_mean(self, own: list[float], form: Form) -> float | None:
        """From some examples' sensitivities to the logarithm of 1 over the term's weight, if any is not 0."""
        sizes, divisor = self._of_all_ranks(own), DERIVATIVES_DIVISOR if form.has_derivatives else 1
        return math.log(divisor * sum(sizes) / len(sizes)) if any(sizes) else None

    def _of_all_ranks(self, own: list[float]) -> list[float]:
        return [value for values in self._learner.ranks.gather(own) for value in values]

    def _cuts(self, probes: dict[str, Probe], forms: dict[str, Form]) -> dict[str, int]:
        old, weights, noisy = self.balance, self._learner.terms.factors, measurements(forms)
        if not old.earlier_losses:
            return old.cuts
        shares = {name: weights[name] * loss for name, loss in old.losses.items()}
        equations = [share for name, share in shares.items() if name not in noisy]
        level = max(equations) if equations else min(shares.values())
        cuts = {}
        for name in noisy:
            count = old.cuts.get(name, 0)
            stands_out = STALLED * old.losses[name] > old.earlier_losses[name] and shares[name] > DOMINANT * level
            if count or stands_out:
                own = probes[name].smoothness() if name in probes else None
                smoothness = [each for each in self._learner.ranks.gather(own) if each is not None]
                is_noise = bool(smoothness) and np.mean(smoothness) < ROUGH
                count += int(stands_out) if is_noise and shares[name] > level else -1
            cuts[name] = min(max(count, 0), MOST_CUTS)
        return cuts


def _require_range(term: str, log_sensitivity: float, dtype: str) -> None:
    """Refuse units in which a term's loss or its weight would underflow, so that the term would silently drop out."""
    limits = np.finfo(dtype)
    if abs(log_sensitivity) > math.log(limits.eps / limits.tiny):
        raise ValueError(
            f"The residual of the term {term!r} is of the order of {math.exp(log_sensitivity / 2):.0e}, and {dtype} "
            'cannot weigh its square against the others. Write it in other units, or use dtype="float64".'
        )

"""Optimizers: from weights and their gradients to better weights. The equations and defaults are PyTorch's."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from typing import ClassVar, Self, TypeAlias

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn.schedules import Schedule, checked_rate, rate_at

Adjusted: TypeAlias = dict[str, tuple[Array, Array, Array]]
"""For each weight, the W, dW and learning rate that `update` is given."""
Update: TypeAlias = Callable[[Array, Array, Arrays, Array], tuple[Array, Arrays]]
"""`update` during one step: from W, dW, the memory and the learning rate to the new W and memory."""


class Optimizer:
    """The base of optimizers.

    A subclass defines `update` for a single weight matrix, and `initialize` if it remembers something. The trainer
    calls the other methods. To get clipping and weight decay as well, start from `StandardOptimizer`.

    Attributes
    ----------
    lr : float or schedule
        The learning rate, which a subclass must set.

    Examples
    --------
    >>> class SignDescent(xpnn.Optimizer):
    ...     lr = 0.25
    ...
    ...     def update(self, xp, W, dW, memory, lr, t):
    ...         return W - lr * xp.sign(dW), {}
    >>> net = xpnn.MLP([1, 1], init="zeros")
    >>> _ = xpnn.Trainer(net, "squared_error", SignDescent()).step([[1.0]], [100.0])
    >>> net.weights()["0.W"]
    array([[0.25]], dtype=float32)
    """

    lr: float | Schedule

    def initialize(self, W: np.ndarray) -> Arrays:
        """What the optimizer remembers about one weight at the start.

        Parameters
        ----------
        W : numpy.ndarray
            The weight matrix.

        Returns
        -------
        dict of str to numpy.ndarray
            The memory, as matrices by name. By default it is empty.
        """
        return {}

    def update(self, xp: Namespace, W: Array, dW: Array, memory: Arrays, lr: Array, t: Array) -> tuple[Array, Arrays]:
        """One step for one weight.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        W, dW : array
            The weight matrix, and the gradient of the loss for it.
        memory : dict of str to array
            What `initialize` or the last step returned for this weight.
        lr : array of shape (1, 1)
            The learning rate of this step.
        t : array of shape (1, 1)
            The number of this step, counted from 1.

        Returns
        -------
        W : array
            The new weight.
        memory : dict of str to array
            The new memory.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update(xp, W, dW, memory, lr, t).")

    def initial_state(self, weights: Arrays) -> Arrays:
        """The state of the whole optimizer before its first step.

        Parameters
        ----------
        weights : dict of str to numpy.ndarray
            The weights that learn.

        Returns
        -------
        dict of str to numpy.ndarray
            The step count, the step at which the schedule began, a factor on the rate, and each weight's memory.
        """
        no_steps = np.zeros((1, 1), np.int64)
        state = {"step": no_steps, "schedule_start": no_steps, "lr_factor": np.ones((1, 1), np.float64)}
        for name, W in weights.items():
            state |= {f"{name}/{slot}": np.asarray(start, W.dtype) for slot, start in self.initialize(W).items()}
        return state

    def continues_schedule_of(self, other: "Optimizer") -> bool:
        """Whether the schedule's count of steps goes on when this optimizer replaces another.

        Parameters
        ----------
        other : Optimizer
            The optimizer that is replaced.

        Returns
        -------
        bool
            True if the two have the same rate, or the very same schedule. One that was made anew starts anew.
        """
        return self.lr is other.lr or (not callable(self.lr) and self.lr == other.lr)

    def sparing(self, names: tuple[str, ...]) -> Self:
        """This optimizer without weight decay for some weights. Decay would bias an unknown such as a viscosity.

        Parameters
        ----------
        names : tuple of str
            The weights to spare.

        Returns
        -------
        Optimizer
            A copy, or the optimizer itself if that changes nothing.
        """
        return self

    def apply(self, xp: Namespace, weights: Arrays, grads: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        """One step for every weight that has a gradient.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        weights, grads : dict of str to array
            The weights and their gradients, by name.
        state : dict of str to array
            The optimizer's state, with the entries that `initial_state` gives.

        Returns
        -------
        weights, state : dict of str to array
            The entries of each that have changed.
        """
        scheduled_steps = xp.astype(state["step"] - state["schedule_start"], xp.float64)
        step = state["step"] + 1
        dtype = next(iter(grads.values())).dtype
        lr = xp.astype(state["lr_factor"] * rate_at(xp, self.lr, scheduled_steps), dtype)
        t = xp.astype(step, dtype)

        memories: dict[str, Arrays] = {name: {} for name in grads}
        for key, value in state.items():
            name, _, slot = key.rpartition("/")
            if name in memories:
                memories[name][slot] = value

        update = self._update_at(xp, t)
        new_weights, new_state = {}, {"step": step}
        for name, (W, dW, rate) in self._adjusted(xp, weights, grads, lr, scheduled_steps).items():
            new_weights[name], memory = update(W, dW, memories[name], rate)
            new_state |= {f"{name}/{slot}": value for slot, value in memory.items()}
        return new_weights, new_state

    def _update_at(self, xp: Namespace, t: Array) -> Update:
        return lambda W, dW, memory, lr: self.update(xp, W, dW, memory, lr, t)

    def _adjusted(self, xp: Namespace, weights: Arrays, grads: Arrays, lr: Array, steps_taken: Array) -> Adjusted:
        return {name: (weights[name], dW, lr) for name, dW in grads.items()}


def clipped(xp: Namespace, grads: Arrays, limit: float) -> Arrays:
    """The gradients, shrunk by one factor so that their norm, taken as a single vector, is at most `limit`."""
    first, *others = (xp.sum(dW * dW, keepdims=True) for dW in grads.values())
    factor = xp.minimum(limit / (xp.sqrt(sum(others, first)) + 1e-6), 1.0)
    return {name: dW * factor for name, dW in grads.items()}


@pure
@dataclass(frozen=True)
class StandardOptimizer(Optimizer):
    """An optimizer with the settings that `SGD`, `Adam`, `AdamW`, `RMSprop` and `Muon` share.

    One of your own gets them by starting from this class and defining `update`.

    Parameters
    ----------
    lr : float or schedule, default=1e-3
        The learning rate. A schedule is one of `xpnn.schedules`, or any function of `xp` and the number of steps taken.
    weight_decay : float or schedule, default=0.0
        Adds weight_decay · W to the gradient, after clipping.
    clip_norm : float, optional
        Shrinks all gradients alike where their joint norm exceeds it.
    no_decay : sequence of str, default=()
        The weights that decay spares, such as `["*.b", "*.gamma"]`. In a name, `*` stands for anything.
    lr_factors : dict of str to float, default=()
        Factors on `lr` for some weights. Of several names that fit, the first counts. `{"0.*": 0.0}` freezes layer 0,
        though its gradients still count towards `clip_norm`, and batch norm's running statistics still move.

    Notes
    -----
    A schedule counts steps, and an epoch has ⌈rows / batch_size⌉ of those. The count goes on from one `fit` to the
    next. If you assign the trainer an optimizer with another schedule, even an equal one that was made anew, that
    starts at its beginning.

    Examples
    --------
    >>> class SignDescent(xpnn.StandardOptimizer):
    ...     def update(self, xp, W, dW, memory, lr, t):
    ...         return W - lr * xp.sign(dW), {}
    >>> net = xpnn.MLP([1, 1], init="zeros")
    >>> optimizer = SignDescent(lr=1.0, lr_factors={"*.b": 0.25})
    >>> _ = xpnn.Trainer(net, "squared_error", optimizer).step([[1.0]], [100.0])
    >>> {name: W.item() for name, W in net.weights().items()}
    {'0.W': 1.0, '0.b': 0.25}
    """

    lr: float | Schedule = 1e-3
    _: KW_ONLY
    weight_decay: float | Schedule = 0.0
    clip_norm: float | None = None
    no_decay: Sequence[str] = ()
    lr_factors: Mapping[str, float] | Sequence[tuple[str, float]] = ()
    decay_is_decoupled: ClassVar[bool] = False

    def __post_init__(self) -> None:
        checks.set_frozen(
            self,
            lr=checked_rate("lr", self.lr),
            weight_decay=checked_rate("weight_decay", self.weight_decay),
            clip_norm=None if self.clip_norm is None else checks.number("clip_norm", self.clip_norm, "(0, inf)"),
            no_decay=(self.no_decay,) if isinstance(self.no_decay, str) else tuple(self.no_decay),
            lr_factors=tuple((key, checks.number("lr_factors", value)) for key, value in dict(self.lr_factors).items()),
        )

    def _patterns(self) -> tuple[str, ...]:
        return *self.no_decay, *dict(self.lr_factors)

    def initial_state(self, weights: Arrays) -> Arrays:
        for pattern in self._patterns():
            if not any(fnmatchcase(name, pattern) for name in weights):
                raise ValueError(f"The optimizer's pattern {pattern!r} fits none of the weights {', '.join(weights)}.")
        return super().initial_state(weights)

    def continues_schedule_of(self, other: Optimizer) -> bool:
        has_new_decay = callable(self.weight_decay) and self.weight_decay is not getattr(other, "weight_decay", None)
        return super().continues_schedule_of(other) and not has_new_decay

    def sparing(self, names: tuple[str, ...]) -> Self:
        if not (names and self.weight_decay):
            return self
        twin = copy.copy(self)
        checks.set_frozen(twin, no_decay=(*self.no_decay, *names))
        return twin

    def _adjusted(self, xp: Namespace, weights: Arrays, grads: Arrays, lr: Array, steps_taken: Array) -> Adjusted:
        if self.clip_norm is not None:
            grads = clipped(xp, grads, self.clip_norm)
        decay = xp.astype(rate_at(xp, self.weight_decay, steps_taken), lr.dtype) if self.weight_decay else None
        factors, adjusted = dict(self.lr_factors), {}
        for name, dW in grads.items():
            W, rate = weights[name], next((lr * factors[key] for key in factors if fnmatchcase(name, key)), lr)
            if decay is not None and not any(fnmatchcase(name, pattern) for pattern in self.no_decay):
                W, dW = (W * (1.0 - rate * decay), dW) if self.decay_is_decoupled else (W, dW + decay * W)
            adjusted[name] = (W, dW, rate)
        return adjusted


@pure
@dataclass(frozen=True)
class SGD(StandardOptimizer):
    """Gradient descent: v ← momentum · v + dW, and W ← W − lr · v.

    The equations are PyTorch's. The name "sgd" gives the defaults.

    Parameters
    ----------
    lr : float or schedule, default=1e-3
        The learning rate.
    momentum : float, default=0.0
        The share of v that each step keeps.
    nesterov : bool, default=False
        Look one step ahead, and go along dW + momentum · v. It needs a momentum above 0.
    weight_decay : float or schedule, default=0.0
        Adds weight_decay · W to the gradient, after clipping.
    clip_norm : float, optional
        Shrinks all gradients alike where their joint norm exceeds it.
    no_decay : sequence of str, default=()
        The weights that decay spares, such as `["*.b", "*.gamma"]`.
    lr_factors : dict of str to float, default=()
        Factors on `lr` for some weights, such as `{"0.*": 0.0}`. See `StandardOptimizer`.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.Dense(1, 1, bias=False, init="zeros")])
    >>> trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(lr=0.5))
    >>> [float(trainer.step([[1.0]], [4.0])) for _ in range(3)]  # each step halves the error
    [8.0, 2.0, 0.5]
    """

    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.set_frozen(self, momentum=checks.number("momentum", self.momentum, "[0, 1]"))
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov=True needs a momentum above 0, such as momentum=0.9.")

    def initialize(self, W: np.ndarray) -> Arrays:
        return {"v": np.zeros_like(W)} if self.momentum else {}

    def update(self, xp: Namespace, W: Array, dW: Array, memory: Arrays, lr: Array, t: Array) -> tuple[Array, Arrays]:
        if not self.momentum:
            return W - lr * dW, {}
        v = self.momentum * memory["v"] + dW
        direction = dW + self.momentum * v if self.nesterov else v
        return W - lr * direction, {"v": v}


@pure
@dataclass(frozen=True)
class Adam(StandardOptimizer):
    """Steps along the running mean m of the gradient, divided by the root of its running mean square v.

    The equations are PyTorch's::

        m ← β₁ m + (1 − β₁) dW
        v ← β₂ v + (1 − β₂) dW²
        W ← W − lr · m̂ / (√v̂ + ε)

    Both means start at zero, and m̂ = m / (1 − β₁ᵗ) and v̂ = v / (1 − β₂ᵗ) make up for that. The name "adam" gives the
    defaults.

    Parameters
    ----------
    lr : float or schedule, default=1e-3
        The learning rate.
    betas : tuple of float, default=(0.9, 0.999)
        β₁ and β₂, the shares of Adam's two running means that each step keeps.
    eps : float, default=1e-8
        The ε that keeps Adam's divisor above 0.
    weight_decay : float or schedule, default=0.0
        Adds weight_decay · W to the gradient, after clipping.
    clip_norm : float, optional
        Shrinks all gradients alike where their joint norm exceeds it.
    no_decay : sequence of str, default=()
        The weights that decay spares, such as `["*.b", "*.gamma"]`.
    lr_factors : dict of str to float, default=()
        Factors on `lr` for some weights, such as `{"0.*": 0.0}`. See `StandardOptimizer`.

    Examples
    --------
    >>> net = xpnn.MLP([2, 1], init="zeros")
    >>> _ = xpnn.Trainer(net, "squared_error", xpnn.Adam(lr=0.1)).step([[1.0, 1000.0]], [1.0])
    >>> net.weights()["0.W"].round(3)  # the first step is lr, whatever the size of the gradient
    array([[0.1, 0.1]], dtype=float32)
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas must be a pair, such as (0.9, 0.999), but it is {self.betas!r}.")
        betas = tuple(checks.number("betas", beta, "[0, 1)") for beta in self.betas)
        checks.set_frozen(self, betas=betas, eps=checks.number("eps", self.eps, "(0, inf)"))

    def initialize(self, W: np.ndarray) -> Arrays:
        return {"m": np.zeros_like(W), "v": np.zeros_like(W)}

    def update(self, xp: Namespace, W: Array, dW: Array, memory: Arrays, lr: Array, t: Array) -> tuple[Array, Arrays]:
        return self._adam_at(xp, t)(W, dW, memory, lr)

    def _update_at(self, xp: Namespace, t: Array) -> Update:
        # All weights share the corrections, unless a subclass has its own `update`, which may pass any t.
        return self._adam_at(xp, t) if type(self).update is Adam.update else super()._update_at(xp, t)

    def _adam_at(self, xp: Namespace, t: Array) -> Update:
        beta1, beta2 = self.betas
        # The corrections are single numbers, so they go onto lr and ε and cost no pass over the matrices.
        root = xp.sqrt(one_minus_power(xp, beta2, t))
        factor, eps = root / one_minus_power(xp, beta1, t), self.eps * root

        def update(W: Array, dW: Array, memory: Arrays, lr: Array) -> tuple[Array, Arrays]:
            m = beta1 * memory["m"] + (1 - beta1) * dW
            v = beta2 * memory["v"] + (1 - beta2) * (dW * dW)
            return W - lr * factor * m / (xp.sqrt(v) + eps), {"m": m, "v": v}

        return update


@pure
@dataclass(frozen=True)
class AdamW(Adam):
    """`Adam` whose weight decay bypasses the running means.

    The equations are PyTorch's. The name "adamw" gives the defaults.

    Parameters
    ----------
    lr : float or schedule, default=1e-3
        The learning rate.
    betas : tuple of float, default=(0.9, 0.999)
        β₁ and β₂, the shares of Adam's two running means that each step keeps.
    eps : float, default=1e-8
        The ε that keeps Adam's divisor above 0.
    weight_decay : float or schedule, default=0.01
        Shrinks the weights directly: before each step, W ← W − lr · weight_decay · W.
    clip_norm : float, optional
        Shrinks all gradients alike where their joint norm exceeds it.
    no_decay : sequence of str, default=()
        The weights that decay spares, such as `["*.b", "*.gamma"]`.
    lr_factors : dict of str to float, default=()
        Factors on `lr` for some weights, such as `{"0.*": 0.0}`. See `StandardOptimizer`.

    Examples
    --------
    >>> net = xpnn.MLP([1, 1])
    >>> net.set_weights({"0.W": [[1.0]], "0.b": [1.0]})
    >>> optimizer = xpnn.AdamW(lr=0.5, weight_decay=0.5, no_decay=["*.b"])
    >>> _ = xpnn.Trainer(net, "squared_error", optimizer).step([[1.0]], [2.0])  # no error, so only the decay acts
    >>> {name: W.item() for name, W in net.weights().items()}
    {'0.W': 0.75, '0.b': 1.0}
    """

    _: KW_ONLY
    weight_decay: float | Schedule = 0.01
    decay_is_decoupled = True


@pure
@dataclass(frozen=True)
class RMSprop(StandardOptimizer):
    """Steps along the gradient, divided by the root of its running mean square v.

    The equations are PyTorch's::

        v ← α v + (1 − α) dW²
        m ← momentum · m + dW / (√v + ε)
        W ← W − lr · m

    The name "rmsprop" gives the defaults.

    Parameters
    ----------
    lr : float or schedule, default=1e-2
        The learning rate.
    alpha : float, default=0.99
        The share α of v that each step keeps.
    eps : float, default=1e-8
        The ε that keeps the divisor above 0.
    momentum : float, default=0.0
        The share of m that each step keeps.
    weight_decay : float or schedule, default=0.0
        Adds weight_decay · W to the gradient, after clipping.
    clip_norm : float, optional
        Shrinks all gradients alike where their joint norm exceeds it.
    no_decay : sequence of str, default=()
        The weights that decay spares, such as `["*.b", "*.gamma"]`.
    lr_factors : dict of str to float, default=()
        Factors on `lr` for some weights, such as `{"0.*": 0.0}`. See `StandardOptimizer`.

    Examples
    --------
    >>> net = xpnn.MLP([2, 1], init="zeros")
    >>> _ = xpnn.Trainer(net, "squared_error", xpnn.RMSprop(lr=0.01)).step([[1.0, 1000.0]], [1.0])
    >>> net.weights()["0.W"].round(3)  # v starts at 0, so the first step is lr / √(1 − α)
    array([[0.1, 0.1]], dtype=float32)
    """

    lr: float | Schedule = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    _: KW_ONLY
    momentum: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.set_frozen(
            self,
            alpha=checks.number("alpha", self.alpha, "[0, 1)"),
            eps=checks.number("eps", self.eps, "(0, inf)"),
            momentum=checks.number("momentum", self.momentum, "[0, 1]"),
        )

    def initialize(self, W: np.ndarray) -> Arrays:
        return {"v": np.zeros_like(W), "m": np.zeros_like(W)} if self.momentum else {"v": np.zeros_like(W)}

    def update(self, xp: Namespace, W: Array, dW: Array, memory: Arrays, lr: Array, t: Array) -> tuple[Array, Arrays]:
        v = self.alpha * memory["v"] + (1 - self.alpha) * (dW * dW)
        direction = dW / (xp.sqrt(v) + self.eps)
        if not self.momentum:
            return W - lr * direction, {"v": v}
        m = self.momentum * memory["m"] + direction
        return W - lr * m, {"v": v, "m": m}


def one_minus_power(xp: Namespace, beta: float, t: Array) -> Array:
    """1 − βᵗ, without the cancellation that costs float32 half of its digits when β is near 1."""
    return -xp.expm1(t * (math.log(beta) if beta else -math.inf))

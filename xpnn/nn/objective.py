"""A loss that is any function of the network and the data, derivatives included."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xpnn import checks
from xpnn.backend import Array, Arrays, Backend, to_numpy
from xpnn.compiler.purity import pure
from xpnn.nn.base import Loss


@pure
@dataclass(frozen=True)
class Objective(Loss):
    """A loss that is any function of the network, its derivatives and the data.

    Give it to a `Trainer` as the loss, or as one term in a dict of losses. See :doc:`/equations`.

    Parameters
    ----------
    function : callable
        `function(xp, net, X, ...)` gives the loss of each example, as a row or a vector, and the trainer takes the
        mean. `xp` is the array namespace. Arrays hold floats, have a column per example, and are in your own units.
        The function may take a `derivative`, and may call `net` any number of times on any inputs. Each call draws
        its own dropout masks. Unless the function is marked with `pure`, it is traced again in every call of the
        trainer.

        A further parameter without a default is an array that comes with X and has a row per example. Pass those in
        place of y, as a dict by name. If there is only one, you may pass it alone.
    learn : dict of float or list of float, default ()
        Maps further parameters of the function to starting values. These unknowns are trained with the weights, and
        `Trainer.learned` has their values. Each is a number or a flat list, and reaches the function as a column.

    See Also
    --------
    derivative : The derivative of an array with respect to an input.
    compose : Makes a network of the same kind of function, which then gives the loss of each point.

    Notes
    -----
    **Tracing.** The function must be traceable, even with `compile=False`. It cannot branch on an array's values or
    draw from `np.random`, so random numbers have to come from the network's layers. Under MPI, an objective cannot
    train a `BatchNorm`.

    **Unknowns.** Terms that learn the same name share that unknown, and no other term may have a default for it.
    Weight decay leaves unknowns alone. They belong to the trainer, so they are in its checkpoints and pickles, and
    `EarlyStopping` restores them, but `Network.save` does not store them. When you assign `trainer.loss`, an unknown
    with the same name and starting value keeps the value that it has learned.

    **Several terms.** With a dict of losses, the data is a dict with each term's `X`, `(X, y)` or
    `(X, {name: array})`. These may be arrays or memory maps, but not a series of chunks.

    - `history["start"]` is the term `"start"` without its weight, and `history["loss"]` is the weighted sum. Under
      balancing, the sums of all of a fit's epochs use the latest weights, so that you and early stopping can compare
      them.
    - A metric is named after its term, as in `"start_r2"`. Only terms with an array `y` have metrics.
    - `batch_size` counts the rows of the largest term, and None takes all. Every other term gives the same share of
      its rows, or all of them if it has fewer rows than the epoch has steps.
    - `validation`, `sample_weight`, `evaluate`, `step` and `gradients` take dicts by term too. The first three may
      cover only some of the terms.

    **Balancing.** A term's weight is 1 over the mean squared gradient of its residual with respect to the network's
    weights. That mean is the trace of the term's neural tangent kernel (Wang, Yu and Perdikaris, 2022). It is measured
    on 24 points: at the start, after 50 steps, and then less and less often.

    - A term with derivatives gets a quarter of that weight. It gains no weight while it is met far better than the
      other terms, because a constant network satisfies many equations.
    - Measurements count as noisy if their loss has stopped falling, outweighs that of the equations, and is unrelated
      between neighbouring points. Their weight then falls by a factor of up to 65,536.
    - A term that has been 0 on every point measured, such as a bound that holds, has the weight 1.
    - In float32, a residual of an order outside 1e-15 to 1e15 is refused. One below 1e-19 has the square 0, and so
      goes unseen. Use float64 for those.

    Examples
    --------
    Find the rate k in u′ = −k u from five values of u:

    >>> @xpnn.pure
    ... def decay(xp, net, t, k):
    ...     u = net(t)
    ...     return (xpnn.derivative(u, t, 0) + k * u) ** 2
    >>> t = np.linspace(0, 1, 21)[:, None]
    >>> losses = {"equation": xpnn.Objective(decay, learn={"k": 1.0}), "values": "squared_error"}
    >>> trainer = xpnn.Trainer(xpnn.MLP([1, 6, 1], "tanh", dtype="float64", seed=0), losses, "bfgs")
    >>> history = trainer.fit({"equation": t, "values": (t[::5], np.exp(-2 * t[::5]))}, epochs=100)
    >>> round(trainer.learned["k"], 1)
    2.0
    """

    function: Callable[..., Array]
    learn: "Mapping[str, ArrayLike] | tuple[tuple[str, ArrayLike], ...]" = ()

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise TypeError(f"An Objective takes a function of (xp, net, X), but it was given {self.function!r}.")
        if not isinstance(self.learn, Mapping | tuple):
            raise TypeError(f'learn must map names to starting values, as {{"nu": 0.1}} does, not {self.learn!r}.')
        named = [parameter.name for parameter in self._further_parameters()]
        for name in dict(self.learn):
            if name not in named:
                raise ValueError(
                    f"learn names {name!r}, but {self.name} has no such parameter after (xp, net, X). Add one."
                )
        checks.set_frozen(self, learn=tuple((name, _start(name, value)) for name, value in dict(self.learn).items()))

    def __repr__(self) -> str:
        return f"Objective({self.name}{f', learn={dict(self.learn)}' if self.learn else ''})"

    @property
    def name(self) -> str:
        """The name of the function, as messages give it."""
        function = getattr(self.function, "func", self.function)
        return str(getattr(function, "__name__", type(function).__name__))

    def _further_parameters(self) -> list[inspect.Parameter]:
        signature = inspect.signature(self.function)
        try:
            first = signature.bind_partial("xp", "net", "X").arguments
        except TypeError:
            raise TypeError(f"An Objective's function takes (xp, net, X), but {self.name} takes {signature}.") from None
        by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        return [each for each in signature.parameters.values() if each.name not in first and each.kind in by_name]

    def array_names(self) -> tuple[str, ...]:
        """Name the arrays that have to come with X.

        Returns
        -------
        tuple of str
            The function's further parameters that have no default and are not in `learn`.
        """
        needed = (each.name for each in self._further_parameters() if each.default is each.empty)
        return tuple(name for name in needed if name not in dict(self.learn))

    def settings(self) -> tuple[str, ...]:
        """Name the function's parameters that are fixed.

        Returns
        -------
        tuple of str
            Those that keep their default, or the value that a `functools.partial` gave them.
        """
        optional = (each.name for each in self._further_parameters() if each.default is not each.empty)
        return tuple(name for name in optional if name not in dict(self.learn))

    def unknowns(self) -> Arrays:
        """Give the starting values of the unknowns. Their present values are in `Trainer.learned`.

        Returns
        -------
        dict of numpy.ndarray
            A column for each name in `learn`.
        """
        return {name: np.reshape(start, (-1, 1)) for name, start in dict(self.learn).items()}


def _start(name: str, value: Any) -> float | tuple[float, ...]:
    label = f"learn[{name!r}]"
    array = to_numpy(checks.real_array(label, value, Backend()))
    if array.ndim > 1 or not array.size:
        raise ValueError(f"{label} has the shape {array.shape}, but an unknown is a number or a flat list of them.")
    numbers = tuple(checks.number(label, float(number), "(-inf, inf)") for number in array.ravel())
    return numbers if array.ndim else numbers[0]

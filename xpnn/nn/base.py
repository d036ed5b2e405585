"""What every activation and every loss does."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from xpnn import checks
from xpnn.backend import Array, Namespace
from xpnn.compiler.purity import pure
from xpnn.nn import derived


class ActivationFunction:
    """The base of activations, A = f(Z).

    A subclass needs only `forward`. To write the backward pass instead of having it derived, an elementwise activation
    defines `derivative`, and any other defines `backward`. See :doc:`/extending`.

    Attributes
    ----------
    init : str, default="glorot"
        The name of the initializer that a `Dense` with this activation takes by default.
    estimates : tuple of {"location", "scale"}, default=()
        What a last layer's outputs say about the targets, as blocks of one output per target. For means followed by
        deviations it is `("location", "scale")`. Set it if a network ends in this activation and its targets are to be
        standardized: locations are then scaled and shifted, and scales are only scaled.

    Notes
    -----
    A subclass that overrides `forward` but inherits a written backward pass raises `TypeError` when a gradient is
    needed. In the class, `backward = xpnn.ActivationFunction.backward` has it derived from the new `forward`, and
    naming the parent's method, as in `derivative = xpnn.activations.ReLU.derivative`, keeps that.

    Examples
    --------
    >>> class Cube(xpnn.ActivationFunction):
    ...     def forward(self, xp, Z):
    ...         return Z**3
    >>> net = xpnn.Network([xpnn.Dense(1, 1, Cube())])
    >>> net.set_weights({"0.W": [[1.0]]})
    >>> net.predict([[2.0]]).item(), net.jacobian([[2.0]]).item()  # z³, and the derived 3 z²
    (8.0, 12.0)
    """

    init: ClassVar[str] = "glorot"
    """The initializer that suits the weights in front of this activation."""
    estimates: ClassVar[tuple[Literal["location", "scale"], ...]] = ()
    """What a last layer's outputs say about the targets, as blocks of one output per target. `standardize` scales and
    shifts a block of locations, and only scales a block of scales. Empty where the outputs are not in those units."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        base = ActivationFunction
        if vars(cls).get("backward") is base.backward and "derivative" not in vars(cls):
            cls.derivative = base.derivative  # type: ignore[method-assign]
        derived.refuse_if_inherited(cls, base, "derivative" if cls.backward is base.backward else "backward")

    def forward(self, xp: Namespace, Z: Array) -> Array:
        """A = f(Z).

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        Z : array of shape (units, examples)
            The inputs.

        Returns
        -------
        array of shape (units, examples)
            The outputs A.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(xp, Z).")

    def derivative(self, xp: Namespace, Z: Array, A: Array) -> Array:
        """The slope f′(Z) of an elementwise activation. Unless it is written, it is derived from `forward`.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        Z, A : array of shape (units, examples)
            The inputs, and the outputs f(Z), from which the slope is often quicker to compute.

        Returns
        -------
        array of shape (units, examples)
            The slope at each entry of Z.
        """
        return derived.slope(xp, self, Z)

    def backward(self, xp: Namespace, Z: Array, A: Array, dA: Array) -> Array:
        """The chain rule, dZ = dA · f′(Z). Override it if f mixes the rows, as softmax does.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        Z, A : array of shape (units, examples)
            The inputs, and the outputs f(Z).
        dA : array of shape (units, examples)
            The gradient of the loss for A.

        Returns
        -------
        array of shape (units, examples)
            The gradient of the loss for Z.
        """
        if derived.is_written(self, ActivationFunction, "derivative"):
            return dA * self.derivative(xp, Z, A)
        return derived.gradient(xp, self, Z, dA)  # which is also right if f mixes the rows


@pure
@dataclass(frozen=True)
class PerBranch(ActivationFunction):
    """Stands for the final activations of a `Parallel`'s branches or a composition's parts, which apply them."""

    activations: tuple[ActivationFunction, ...]

    def forward(self, xp: Namespace, Z: Array) -> Array:
        return Z


class Loss:
    """The base of losses, ℓ(a, y) for an example's outputs a and targets y.

    A subclass needs only `forward`, which gives each example's loss. The trainer applies the sample weights and takes
    the mean. The built-in losses are sums over the outputs. See :doc:`/extending`.

    Attributes
    ----------
    takes_any_units : bool, default=True
        Set it to False if the targets must not be standardized, as with classes, probabilities and counts.

    Notes
    -----
    A subclass that overrides `forward` but inherits a written `backward` raises `TypeError` when a gradient is needed.
    In the class, `backward = xpnn.Loss.backward` has it derived from the new `forward`, and naming the parent's
    method, as in `backward = xpnn.losses.Huber.backward`, keeps that.

    Examples
    --------
    >>> class Quartic(xpnn.Loss):
    ...     def forward(self, xp, A, Y):
    ...         return xp.sum((A - Y) ** 4, axis=0, keepdims=True)
    >>> A, Y = np.array([[1.0, 2.0]]), np.zeros((1, 2))
    >>> Quartic().forward(np, A, Y)
    array([[ 1., 16.]])
    >>> Quartic().backward(np, A, Y)  # the derived 4 (a − y)³
    array([[ 4., 32.]])
    """

    takes_any_units: ClassVar[bool] = True
    """False where targets are classes, probabilities or counts, which cannot be standardized."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        derived.refuse_if_inherited(cls, Loss, "backward")

    @property
    def outputs_per_target(self) -> int:
        """How many estimates of each target's location this loss fits, as blocks of one output per target."""
        return 1

    def forward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        """The loss of each example.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        A : array of shape (outputs, examples)
            The network's outputs, or what comes before its final activation if the loss `absorbs` that.
        Y : array of shape (targets, examples)
            The targets. There is a row for each output, unless `check_targets` is overridden.

        Returns
        -------
        array of shape (1, examples)
            The losses, as a row.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(xp, A, Y).")

    def backward(self, xp: Namespace, A: Array, Y: Array) -> Array:
        """The gradient of each example's loss for its column of A. Unless it is written, it is derived from `forward`.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        A, Y : array
            As in `forward`.

        Returns
        -------
        array of shape (outputs, examples)
            The gradients, without the mean's division by the number of examples.
        """
        return derived.gradient(xp, self, A, 1, Y)

    def absorbs(self, activation: ActivationFunction) -> bool:
        """Whether this loss applies the network's final activation itself, as one that works on logits does.

        Parameters
        ----------
        activation : ActivationFunction
            The activation that the network ends in.

        Returns
        -------
        bool
            If True, `forward` and `backward` are given what comes before that activation. The default is False.
        """
        return False

    def check_targets(self, name: str, y: Array, dtype: str, outputs: int) -> Array:
        """Check a user's targets, and convert them for `forward`. By default there must be one for each output.

        Parameters
        ----------
        name : str
            What an error should call the targets, such as "y".
        y : array of shape (examples, targets)
            The targets, with a row per example.
        dtype : str
            The network's dtype.
        outputs : int
            The network's number of outputs.

        Returns
        -------
        array of shape (examples, targets)
            The array from which the batches are taken.

        Notes
        -----
        A large file is checked a window at a time. To name a bad row by its place in the whole file, raise
        `xpnn.checks.RowError("... row {row} ...", row)`.
        """
        return checks.targets(name, y, dtype, outputs)

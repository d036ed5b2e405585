"""What every layer does, and the layers that most networks are made of."""

import copy
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeAlias

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace
from xpnn.compiler import DefinitionError
from xpnn.compiler.purity import pure
from xpnn.nn import derived
from xpnn.nn.activations import ActivationFunction, ActivationName, Identity, Sine, as_activation
from xpnn.nn.context import Context
from xpnn.nn.derived import exact_backward
from xpnn.nn.initializers import Glorot, Initializer, InitializerName, Siren, as_initializer

Shapes: TypeAlias = dict[str, tuple[int, ...]]


class Layer:
    """The base of layers. A layer holds settings alone: the network keeps its weights, and hands them over by name.

    A subclass needs `forward`, and `initialize` if it has weights. The other methods have defaults. See
    :doc:`/extending`.

    Notes
    -----
    A derived backward pass takes `abs` and a norm to have the slope 0 at 0, and shares a tie of `maximum` or `minimum`
    equally. In `sign(x) * f(abs(x))` it takes the slope to the right of 0. A NaN that `forward` makes and then drops,
    with `xp.where` or a slice, does not reach the gradient. The same holds for activations and losses.

    A subclass that overrides `forward` but inherits a written `backward` raises `TypeError` when a gradient is needed.
    Say which you want in the class: `backward = xpnn.Layer.backward` derives it, and `backward = xpnn.Dense.backward`
    keeps that parent's.

    `predict` and `activations` divide the rows into batches for speed. If a layer mixes the examples when it predicts,
    or cannot be traced, they give it all rows at once instead. A file is still read in slices for a layer that cannot
    be traced.

    Examples
    --------
    >>> class Shift(xpnn.Layer):
    ...     def input_width(self):
    ...         return 1
    ...
    ...     def initialize(self, rng):
    ...         return {"c": np.zeros((1, 1))}
    ...
    ...     def forward(self, xp, params, X, context):
    ...         return X + params["c"]
    >>> net = xpnn.Network([Shift()])
    >>> _ = xpnn.Trainer(net, "squared_error", xpnn.SGD(0.5)).fit([[1.0], [2.0]], [4.0, 5.0], epochs=20)
    >>> net.weights()["0.c"].round(2)
    array([[3.]], dtype=float32)
    """

    def __init_subclass__(cls) -> None:
        # A subclass with weights of its own must not inherit the shapes of its parent's.
        if "initialize" in vars(cls) and "shapes" not in vars(cls):
            cls.shapes = Layer.shapes  # type: ignore[method-assign]
        derived.refuse_if_inherited(cls, Layer, "backward")

    def input_width(self) -> int | None:
        """How many rows X must have. Define it if no later layer tells the network's number of inputs.

        Returns
        -------
        int or None
            The number, or by default None, for a layer that takes any.
        """
        return None

    def initialize(self, rng: np.random.Generator) -> Arrays:
        """The starting weights.

        Parameters
        ----------
        rng : numpy.random.Generator
            The source of random numbers, which follows from the network's seed.

        Returns
        -------
        dict of str to numpy.ndarray
            A matrix for each weight, statistics included. By default there are none.
        """
        return {}

    def shapes(self) -> Shapes:
        """The shape of each weight. By default it calls `initialize`.

        Define it for a layer that can be large, so that a network that is too large is refused before it is allocated.

        Returns
        -------
        dict of str to tuple of int
            The shapes, by name.
        """
        return {name: np.shape(start) for name, start in self.initialize(np.random.default_rng(0)).items()}

    def statistics(self) -> tuple[str, ...]:
        """The weights that have no gradient, such as running means. `Context.update` replaces them.

        Returns
        -------
        tuple of str
            Their names. By default there are none.
        """
        return ()

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> Any:
        """The layer's output.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        params : dict of str to array
            The layer's weights, under the names that `initialize` gave them.
        X : array of shape (inputs, examples)
            The inputs, with a column per example.
        context : Context
            Tells whether this pass trains, and gives random numbers.

        Returns
        -------
        array of shape (outputs, examples), or tuple
            The output Y. A layer that writes its `backward` returns `(Y, saved)`, with whatever that will need.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(xp, params, X, context).")

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        """The gradients of the loss for X and for each weight. Unless it is written, it is derived from `forward`.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        params : dict of str to array
            The layer's weights, under the names that `initialize` gave them.
        saved : object
            The second result of `forward`.
        dY : array of shape (outputs, examples)
            The gradient of the loss for the output. It already holds the mean's division by the number of examples.
        context : Context
            As in `forward`, with the same series of random numbers.

        Returns
        -------
        dX : array of shape (inputs, examples) or None
            The gradient for X. It may be None unless `context.needs_dX`.
        grads : dict of str to array
            The gradient for each weight but the statistics, summed over the examples.
        """
        if not isinstance(saved, derived.Pass):
            raise DefinitionError(
                f"The backward of {type(self).__name__} is derived, which needs its input. Hold it in an "
                "xpnn.Container, and call it through bind()."
            )
        dX, grads = derived.layer_gradients(xp, self, params, saved.X, dY, context)
        return dX, grads

    def split_activation(self) -> tuple["Layer", ActivationFunction]:
        """This layer without its final activation, for a loss that works on logits.

        Returns
        -------
        layer : Layer
            What comes before the activation. By default it is the whole layer.
        activation : ActivationFunction
            The activation. By default it is the identity.
        """
        return self, Identity()

    def needs_graph(self) -> bool:
        """Whether `forward` can run only as a traced graph, as that of a composed network must.

        Returns
        -------
        bool
            False by default. A layer of your own need not define it.
        """
        return False

    def index_columns(self) -> tuple[int, ...]:
        """The inputs that are indices and not quantities. They are never standardized, and the layer must come first.

        Returns
        -------
        tuple of int
            Their columns in the user's data. By default there are none.
        """
        return ()

    def check_inputs(self, name: str, X: Array) -> None:
        """Raise an error for examples that this layer cannot take as the first of a network. By default it takes all.

        Parameters
        ----------
        name : str
            What an error should call the data, such as "X".
        X : array of shape (examples, inputs)
            The user's data, with a row per example.

        Notes
        -----
        A large file is checked a window at a time. To name a bad row by its place in the whole file, raise
        `xpnn.checks.RowError("... row {row} ...", row)`.
        """


@pure
@exact_backward
@dataclass(frozen=True, init=False)
class Dense(Layer):
    """A = f(W X + b), the fully connected layer.

    The weight "W" has the shape (outputs, inputs). The weight "b" has the shape (outputs, 1), and starts at zero.

    Parameters
    ----------
    inputs, outputs : int
        The number of inputs, and the number of units.
    activation : str or ActivationFunction, default="identity"
        The function f: "identity", "relu", "leaky_relu", "elu", "selu", "silu", "gelu", "softplus", "mish", "tanh",
        "sigmoid", "softmax", "exp", "sine" or "gaussian". To change a setting, pass one from `xpnn.activations`.
    bias : bool, default=True
        Whether there is a b.
    init : str or callable, optional
        How W is drawn: "he", "glorot", "lecun", "siren_first", "normal", "zeros", one of `xpnn.initializers`, or a
        function of a NumPy generator and the shape (outputs, inputs). The default suits the activation.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.Dense(2, 1, "relu")])
    >>> net.set_weights({"0.W": [[1.0, -1.0]], "0.b": [0.5]})
    >>> net.predict([[3.0, 1.0], [1.0, 3.0]])
    array([[2.5],
           [0. ]], dtype=float32)
    """

    inputs: int
    outputs: int
    activation: ActivationFunction
    _: KW_ONLY
    bias: bool = True
    init: Initializer = field(default=Glorot(), compare=False, repr=False)  # no part of the math
    init_is_default: bool = field(default=False, init=False, compare=False, repr=False)

    def __init__(
        self,
        inputs: int,
        outputs: int,
        activation: ActivationName | str | ActivationFunction = "identity",
        *,
        bias: bool = True,
        init: InitializerName | str | Initializer | None = None,
    ) -> None:
        activation = as_activation(activation)
        checks.set_frozen(
            self,
            inputs=checks.integer("inputs", inputs),
            outputs=checks.integer("outputs", outputs),
            activation=activation,
            bias=bool(bias),
            init=as_initializer(activation.init if init is None else init),
            init_is_default=init is None and type(self).initialize is Dense.initialize,
        )

    def input_width(self) -> int:
        return self.inputs

    def initialize(self, rng: np.random.Generator) -> Arrays:
        W = self.init(rng, (self.outputs, self.inputs))
        return {"W": W, "b": np.zeros((self.outputs, 1))} if self.bias else {"W": W}

    def _initialize_after(self, sine: Sine, rng: np.random.Generator) -> Arrays:
        """The weights that start otherwise when `sine` came earlier: those of another sine, or of a linear output."""
        own = self.activation
        if not (self.init_is_default and (isinstance(own, Sine) or own.estimates)):
            return {}
        return {"W": Siren((own if isinstance(own, Sine) else sine).frequency)(rng, (self.outputs, self.inputs))}

    def shapes(self) -> Shapes:
        return {"W": (self.outputs, self.inputs)} | ({"b": (self.outputs, 1)} if self.bias else {})

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        Z = params["W"] @ X + params["b"] if self.bias else params["W"] @ X
        A = self.activation.forward(xp, Z)
        return A, (X, Z, A)

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dA: Array, context: Context) -> tuple[Array, Arrays]:
        X, Z, A = saved
        dZ = self.activation.backward(xp, Z, A, dA)
        grads = {"W": dZ @ X.mT}
        if self.bias:
            grads["b"] = xp.sum(dZ, axis=1, keepdims=True)
        dX = params["W"].mT @ dZ if context.needs_dX else None
        return dX, grads

    def split_activation(self) -> tuple[Layer, ActivationFunction]:
        linear = copy.copy(self)
        checks.set_frozen(linear, activation=Identity())
        return linear, self.activation


@pure
@exact_backward
@dataclass(frozen=True, init=False)
class Activation(Layer):
    """A = f(Z) as a layer of its own, to follow a normalization or a residual sum.

    Parameters
    ----------
    activation : str or ActivationFunction
        The function f, as `Dense` takes it.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.LayerNorm(2), xpnn.Activation("relu")])
    >>> net.predict([[10.0, 30.0]]).round(2)  # the normalization gives −1 and 1
    array([[0., 1.]], dtype=float32)
    """

    activation: ActivationFunction

    def __init__(self, activation: ActivationName | str | ActivationFunction) -> None:
        checks.set_frozen(self, activation=as_activation(activation))

    def forward(self, xp: Namespace, params: Arrays, Z: Array, context: Context) -> tuple[Array, Any]:
        A = self.activation.forward(xp, Z)
        return A, (Z, A)

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dA: Array, context: Context) -> tuple[Array, Arrays]:
        Z, A = saved
        return self.activation.backward(xp, Z, A, dA), {}

    def split_activation(self) -> tuple[Layer, ActivationFunction]:
        return Activation(Identity()), self.activation


@pure
@exact_backward
@dataclass(frozen=True)
class Dropout(Layer):
    """While training, zeroes each input with probability `p` and divides the others by 1 − p. Otherwise Y = X.

    Parameters
    ----------
    p : float, default=0.5
        The probability, which is at least 0 and below 1.

    Examples
    --------
    >>> X = np.ones((1, 8))
    >>> training = xpnn.Context(training=True, key=np.ones((1, 1), np.uint32))
    >>> Y, _ = xpnn.Dropout(0.5).forward(np, {}, X, training)
    >>> np.unique(Y)
    array([0., 2.])
    >>> Y, _ = xpnn.Dropout(0.5).forward(np, {}, X, xpnn.Context(training=False))
    >>> np.unique(Y)
    array([1.])
    """

    p: float = 0.5

    def __post_init__(self) -> None:
        checks.set_frozen(self, p=checks.number("p", self.p, "[0, 1)"))

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        if not context.training or not self.p:
            return X, None
        mask = xp.astype(context.uniform(xp, X) >= self.p, X.dtype) * (1 / (1 - self.p))
        return X * mask, mask

    def backward(self, xp: Namespace, params: Arrays, mask: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        return dY if mask is None else dY * mask, {}

"""A network is its layers, their weights, and the back end that those live on."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from xpnn import checks, storage
from xpnn.backend import Array, Arrays, Backend, Namespace, choose_backend, like, to_numpy
from xpnn.data import windows as slices
from xpnn.data.scaling import Scaling
from xpnn.engines.runner import Options
from xpnn.engines.variables import Variables
from xpnn.network.assembly import checked_start, layer_widths, starting_weights
from xpnn.network.custody import Custody
from xpnn.network.description import describe
from xpnn.network.prediction import Inference
from xpnn.network.queries import Activations, Jacobian
from xpnn.network.summary import summary
from xpnn.nn.activations import ActivationFunction, as_activation
from xpnn.nn.initializers import Initializer
from xpnn.nn.layers import Dense, Dropout, Layer
from xpnn.nn.sequential import Sequential
from xpnn.system import require_memory

# The Jacobian repeats each example for each output, and this many numbers at a time.
REPEATED_INPUTS = 1 << 22


class Network:
    """A feed-forward network. Its methods take and give a row per example.

    `backend` is "numpy", "cupy", "auto" or an Array API namespace, and `device` one of its devices. `dtype` is
    "float32" or "float64". `precision` is "full", or "tf32" or "bf16" for faster and coarser matrix products.
    `compile` is "auto" to compile once the work repays it, True or False. `seed` fixes the starting weights.
    """

    def __init__(
        self,
        layers: Iterable[Layer],
        *,
        backend: str | Namespace = "numpy",
        device: Any = None,
        dtype: Any = "float32",
        precision: str = "full",
        compile: bool | Literal["auto"] = "auto",
        seed: int | None = None,
        _weights: Arrays | None = None,
    ) -> None:
        self.model = Sequential(layers)
        self.dtype = _checked_dtype(dtype)
        self.seed = None if seed is None else checks.integer("seed", seed, at_least=0)
        options = _checked_options(choose_backend(backend, device), compile, precision, self.dtype)
        if _weights is None:
            weights = starting_weights(self.model, self.seed, self.dtype)
        else:
            weights = {name: checked_start(name, W, self.dtype) for name, W in _weights.items()}
        self.scaling = Scaling()
        """The units that `standardize` found."""
        self.widths = layer_widths(self.model, weights, self.dtype)
        """The number of inputs, and then of each layer's outputs."""
        self.custody = Custody()
        self._place(weights, options)

    def _place(self, weights: Arrays, options: Options) -> None:
        self.options = options
        self.variables = Variables(options.backend, weights)
        """The weights themselves, which engines overwrite in place."""
        self._inference = Inference(self.model, self.widths, self.dtype, self.variables, options)
        self.inference_batch_size = self._inference.batch_size

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # The network's trainers share its options, which must suit a machine that may have no GPU.
        checks.set_frozen(self.options, precision=_precision_on(self.options.backend, self.options.precision))

    def __repr__(self) -> str:
        scaled = " and ".join(side for side, units in vars(self.scaling).items() if units is not None)
        title = f"{type(self).__name__} of {self.widths[0]} inputs, {self.dtype} on {self.backend}"
        title += f", with standardized {scaled}" if scaled else ""
        return f"{title}\n{summary(self.model, dict(self.variables), self.widths)}"

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.model.layers

    @property
    def backend(self) -> str:
        """The name of the array library that holds the weights."""
        return self.options.backend.name

    def predict(self, X: Any) -> Array:
        """The last layer's output, as a new array of the kind that X is. A file is read a slice at a time."""
        is_plain = type(X) is np.ndarray and self.scaling.inputs is None
        if is_plain and (A := self._inference.predict_directly(X)) is not None:
            return A if self.scaling.targets is None else self.scaling.restore(A)
        return slices.map_rows(self._predict, X) if slices.is_stored(X) else self._predict(X)

    def _predict(self, X: Any) -> Array:
        A = self._inference.predict(checked_inputs(self, "X", X, finite=False))
        with self.options.backend.active():
            return like(X, self.scaling.restore(A))

    def activations(self, X: Any) -> list[Array]:
        """Every layer's output. Where the targets are standardized, so is the last."""
        outputs = self._inference.run("activations", Activations(self.model), {"X": checked_inputs(self, "X", X)})
        return [like(X, A) for A in outputs.values()]

    def jacobian(self, X: Any) -> Array:
        """The exact derivatives of `predict`, in the shape (examples, outputs, inputs)."""
        rows, backend = checked_inputs(self, "X", X), self.options.backend
        (examples, inputs), outputs = rows.shape, self.widths[-1]
        require_memory("The Jacobian of this many rows", examples * outputs * inputs * np.dtype(self.dtype).itemsize)
        with backend.active():
            J = backend.xp.empty(
                (examples * outputs, inputs), dtype=getattr(backend.xp, self.dtype), device=backend.device
            )
            step = max(1, REPEATED_INPUTS // inputs)
            for start in range(0, J.shape[0], step):
                pairs = np.arange(start, min(start + step, J.shape[0]))
                dX = self._inference.run("jacobian", Jacobian(self.model), Jacobian.data(rows, pairs, outputs))["dX"]
                J[start : start + len(pairs), :] = dX
            return like(X, self.scaling.restore_jacobian(backend.xp.reshape(J, (examples, outputs, inputs))))

    def standardize(self, X: Any = None, y: Any = None) -> Self:
        """Learn in units in which each column of X, and of a regression's y, has a mean of 0 and a deviation of 1.

        Call it once, before training, with the training data. From then on `fit`, `predict`, `jacobian` and the files
        take and give your own units, and only the loss is in the standardized ones.
        """
        with self.custody.exclusive():
            scaling = self.scaling.fitted(X, y, self.model, self.widths, self.dtype)
            if self.custody.trained and scaling.arrays().keys() != self.scaling.arrays().keys():
                raise ValueError(
                    "The network has been trained or loaded without this scaling, which would change what it predicts. "
                    "Make a new network, and call standardize before training it."
                )
            self.scaling = scaling
        return self

    def save(self, path: storage.FilePath) -> None:
        """Write the layers, weights and scaling to a safetensors file, which `xpnn.load` opens on any machine."""
        document = {"layers": describe(self.layers), "dtype": self.dtype, "seed": self.seed}
        storage.write(path, "network", self.variables.to_numpy() | self.scaling.arrays(), document)

    def weights(self) -> Arrays:
        """Copies of the weights, on the back end, named by layer index: {"0.W": ..., "0.b": ...}."""
        return self.variables.copies()

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Overwrite any of the weights. A column, such as a bias, may be given flat. On an error none changes."""
        checked = {name: self._checked_weight(name, value) for name, value in weights.items()}
        with self.custody.exclusive():
            self.variables.assign(checked)
            self.custody.given.update(checked)

    def _checked_weight(self, name: str, value: Any) -> np.ndarray:
        shape = tuple(checks.choice("The name of a weight", name, self.variables).shape)
        array = to_numpy(checks.real_array(name, value, Backend()))
        if array.ndim < 2 and 1 in shape and array.size == max(shape):
            array = array.reshape(shape)
        if array.shape != shape:
            hint = " Pass its transpose: a weight matrix is (outputs, inputs)." if array.shape == shape[::-1] else ""
            raise ValueError(f"{name} has the shape {shape}, but the new value has {array.shape}.{hint}")
        array = checks.cast(array, self.dtype)
        checks.finite(name, array)
        return np.array(array)  # a copy, since it may be a view of another weight that this call overwrites

    def to(self, backend: str | Namespace, device: Any = None) -> Self:
        """Move the weights to another back end or device. The network's trainers follow it."""
        target = choose_backend(backend, device)
        options = Options(target, self.options.compile, _precision_on(target, self.options.precision))
        with self.custody.exclusive():
            self._place(self.variables.to_numpy(), options)
        return self


class MLP(Network):
    """A multilayer perceptron: one `Dense` layer from each of `widths` to the next. It takes a `Network`'s options.

    With `dropout` above 0, a `Dropout` follows each hidden layer, and counts in the numbering of the layers.
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: str | ActivationFunction = "relu",
        output_activation: str | ActivationFunction = "identity",
        *,
        dropout: float = 0.0,
        init: str | Initializer | None = None,
        **options: Any,
    ) -> None:
        if np.ndim(widths) != 1 or len(widths) < 2:
            raise ValueError(f"widths must list the inputs, any hidden layers and the outputs, but it is {widths!r}.")
        activation = as_activation(activation)  # a wrong name is an error even where there is no hidden layer
        *hidden, last = itertools.pairwise(checks.integer("A width", width) for width in widths)
        after = [Dropout(dropout)] if checks.number("dropout", dropout, "[0, 1)") else []
        layers = [layer for shape in hidden for layer in (Dense(*shape, activation, init=init), *after)]
        super().__init__([*layers, Dense(*last, output_activation, init=init)], **options)


def checked_inputs(net: Network, name: str, X: Any, *, finite: bool = True) -> Array:
    """A user's examples as a matrix that the engines can take, or an error that says why they are not."""
    with net.options.backend.active():
        X = net.scaling.standardized_inputs(name, X, net.options.backend, net.dtype, net.widths[0])
        if checks.is_sparse(X) and not isinstance(net.layers[0], Dense):
            raise TypeError(f"{name} is sparse, which needs a Dense first layer. Pass {name}.toarray().")
        if finite:
            checks.finite(name, X)
        net.model.check_inputs(name, X)
    return X


def _checked_dtype(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    return checks.choice("dtype", name, {"float32": "float32", "float64": "float64", "float": "float64"})


def _checked_options(backend: Backend, compile: Any, precision: str, dtype: str) -> Options:
    if not (isinstance(compile, bool) or compile == "auto"):
        raise ValueError(f'compile is {compile!r}. Choose "auto", True or False.')
    checks.choice("precision", precision, dict.fromkeys(("full", "tf32", "bf16")))
    if precision != "full" and (dtype != "float32" or compile is False):
        raise ValueError(f'precision="{precision}" needs dtype="float32" and compiled code, so not compile=False.')
    if precision == "tf32" and backend.name != "cupy":
        raise ValueError('precision="tf32" is a mode of NVIDIA\'s GPUs, so it needs backend="cupy".')
    return Options(backend, compile, precision)


def _precision_on(backend: Backend, precision: str) -> str:
    return "full" if precision == "tf32" and backend.name != "cupy" else precision

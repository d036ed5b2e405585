"""A network is its layers, their weights, and the back end that those live on."""

import contextlib
import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Backend, Namespace, choose_backend, like, to_numpy
from xpnn.engines.protocol import Function
from xpnn.engines.runner import Options, Runner
from xpnn.engines.variables import Variables
from xpnn.nn.activations import ActivationFunction
from xpnn.nn.context import Context
from xpnn.nn.inference import Activations, Predict
from xpnn.nn.initializers import Initializer
from xpnn.nn.layers import Dense, Layer
from xpnn.nn.sequential import Sequential, grouped

# How many activations a batch may hold when only outputs are wanted. A CPU wants them in its cache, a GPU wants many.
ACTIVATIONS_PER_BATCH = {"cupy": 1 << 25}
ACTIVATIONS_PER_CPU_BATCH = 1 << 17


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
    ) -> None:
        self.model = Sequential(_checked_layers(layers))
        self.dtype = _checked_dtype(dtype)
        self.seed = None if seed is None else checks.integer("seed", seed, at_least=0)
        options = _checked_options(choose_backend(backend, device), compile, precision, self.dtype)
        start = self.model.initialize(np.random.default_rng(self.seed))
        weights = {name: _checked_start(name, value, self.dtype) for name, value in start.items()}
        self.widths = _widths(self.model, weights, self.dtype)
        """The number of inputs, and then of each layer's outputs."""
        self.edits = 0
        """Counts changes to the weights, so that a trainer can tell whether they were all its own."""
        self._lock = threading.Lock()
        self._place(weights, options)

    def _place(self, weights: Arrays, options: Options) -> None:
        self.options = options
        self.variables = Variables(options.backend, weights)
        """The weights themselves, which engines overwrite in place."""
        self._runners: dict[str, Runner] = {}
        budget = ACTIVATIONS_PER_BATCH.get(options.backend.name, ACTIVATIONS_PER_CPU_BATCH)
        self.inference_batch_size = max(128, 1 << (budget // sum(self.widths)).bit_length() >> 1)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def layers(self) -> tuple[Layer, ...]:
        return self.model.layers

    @property
    def backend(self) -> str:
        """The name of the array library that holds the weights."""
        return self.options.backend.name

    def predict(self, X: Any) -> Array:
        """The last layer's output, as a new array of the kind that X is."""
        rows = self.check_inputs("X", X, finite=False)
        if checks.is_sparse(rows):
            checks.finite("X", rows)
            return like(X, self._infer("predict sparse", Predict(self.model), rows)["A"])
        return like(X, self._infer("predict", Predict(self.model, flags_bad_inputs=True), rows)["A"])

    def activations(self, X: Any) -> list[Array]:
        """Every layer's output."""
        outputs = self._infer("activations", Activations(self.model), self.check_inputs("X", X))
        return [like(X, A) for A in outputs.values()]

    def _infer(self, task: str, function: Function, X: Array) -> Arrays:
        if task not in self._runners:
            self._runners[task] = Runner(function, {"weights": self.variables}, self.options)
        outputs, finite = self._runners[task].run({"X": X}, self.inference_batch_size)
        if not finite:
            checks.finite("X", X)
            raise FloatingPointError(
                f"The network's output is not finite for this X: a value overflowed {self.dtype} on the way. "
                "Scale X as the training data was scaled."
            )
        return outputs

    def check_inputs(self, name: str, X: Any, *, finite: bool = True) -> Array:
        """A user's examples as a matrix that the engines can take, or an error that says why they are not."""
        with self.options.backend.active():
            X = checks.inputs(name, X, self.options.backend, self.dtype, self.widths[0])
            if checks.is_sparse(X) and not isinstance(self.layers[0], Dense):
                raise TypeError(f"{name} is sparse, which needs a Dense first layer. Pass {name}.toarray().")
            if finite:
                checks.finite(name, X)
            self.model.check_inputs(name, X)
        return X

    def weights(self) -> Arrays:
        """Copies of the weights, on the back end, named by layer index: {"0.W": ..., "0.b": ...}."""
        return self.variables.copies()

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Overwrite any of the weights. A column, such as a bias, may be given flat. On an error none changes."""
        checked = {name: self._checked_weight(name, value) for name, value in weights.items()}
        with self.exclusive():
            self.variables.assign(checked)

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
        return array.copy()  # it may be a view of another weight that this call overwrites

    def to(self, backend: str | Namespace, device: Any = None) -> Self:
        """Move the weights to another back end or device. The network's trainers follow it."""
        options = _checked_options(
            choose_backend(backend, device), self.options.compile, self.options.precision, self.dtype
        )
        with self.exclusive():
            self._place(self.variables.to_numpy(), options)
        return self

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the sole right to change the weights."""
        if not self._lock.acquire(blocking=False):
            raise RuntimeError("This network is being trained. Wait for that to end, or train a copy.deepcopy of it.")
        try:
            self.edits += 1
            yield
        finally:
            self._lock.release()


class MLP(Network):
    """A multilayer perceptron: one `Dense` layer from each of `widths` to the next. It takes a `Network`'s options."""

    def __init__(
        self,
        widths: Sequence[int],
        activation: str | ActivationFunction = "relu",
        output_activation: str | ActivationFunction = "identity",
        *,
        init: str | Initializer | None = None,
        **options: Any,
    ) -> None:
        if np.ndim(widths) != 1 or len(widths) < 2:
            raise ValueError(f"widths must list the inputs, any hidden layers and the outputs, but it is {widths!r}.")
        *hidden, last = itertools.pairwise(checks.integer("A width", width) for width in widths)
        layers = [Dense(inputs, outputs, activation, init=init) for inputs, outputs in hidden]
        super().__init__([*layers, Dense(*last, output_activation, init=init)], **options)


def _checked_layers(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    layers = tuple(layers)
    if not layers:
        raise ValueError("layers is empty, but a network needs at least one.")
    for index, layer in enumerate(layers):
        if not isinstance(layer, Layer):
            raise TypeError(f"Layer {index} is {layer!r}, which is not a Layer. To pass widths, use xpnn.MLP.")
    return layers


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


def _checked_start(name: str, value: Any, dtype: str) -> np.ndarray:
    if np.ndim(value) != 2 or np.size(value) == 0:
        raise ValueError(f"The weight {name} starts with the shape {np.shape(value)}, but each must be a matrix.")
    array: np.ndarray = checks.cast(np.asarray(value), dtype)
    checks.finite(f"The starting value of {name}", array)
    return array


def _widths(model: Sequential, weights: Arrays, dtype: str) -> tuple[int, ...]:
    """Send one example through the layers, which shows their widths and that they fit together."""
    inputs = model.input_width()
    if inputs is None:
        raise ValueError("No layer says how many inputs it takes. Add a Dense layer, or define input_width().")
    widths, X, own = [inputs], np.zeros((inputs, 1), dtype), grouped(weights)
    for index, layer in enumerate(model.layers):
        if layer.input_width() not in (None, len(X)):
            raise ValueError(f"Layer {index} takes {layer.input_width()} inputs, but {len(X)} reach it.")
        with np.errstate(all="ignore"):
            X, _ = layer.forward(np, own.get(str(index), {}), X, Context())
        if X.ndim != 2 or X.shape[1] != 1:
            raise ValueError(f"Layer {index} gives the shape {X.shape} for one example, but it must give one column.")
        widths.append(len(X))
    return tuple(widths)

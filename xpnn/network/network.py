"""A network is its layers, their weights, and the back end that those live on."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Backend, Namespace, choose_backend, like, nearest_backend, to_numpy
from xpnn.data import windows
from xpnn.data.columns import Names, in_order, names_of
from xpnn.data.scaling import Scaling
from xpnn.engines.options import Options
from xpnn.engines.variables import Variables, uninterrupted
from xpnn.network.assembly import checked_start, layer_widths, starting_weights
from xpnn.network.forward import Activations
from xpnn.network.lock import Lock
from xpnn.network.prediction import Predictor
from xpnn.network.probe import probe
from xpnn.network.scaling import fitted, stored_scaling
from xpnn.network.summary import summary
from xpnn.nn.activations import ActivationFunction, Gaussian, as_activation
from xpnn.nn.composition import Composition
from xpnn.nn.initializers import Initializer
from xpnn.nn.layers import Dense, Dropout, Layer
from xpnn.nn.sequential import Sequential, grouped, prefixed
from xpnn.serialization import storage
from xpnn.serialization.codec import Encoder
from xpnn.serialization.pickles import Picklable


class Origin(NamedTuple):
    """Where a network's present weights came from. By default they are all as they were drawn."""

    trained: bool = False
    """Whether they have learned, here or before they were loaded, and so mean something only in the present units."""
    given: frozenset[str] = frozenset()
    """Those that the user has set since they were drawn or trained."""
    checkpoint: tuple[str, ...] = ()
    """If a fit with a checkpoint left them so, the hashes of its start. The same fit may then be resumed."""


class Network(Picklable):
    """A feed-forward network. Its methods take and give a row per example.

    `backend` is "numpy", "cupy", "torch", "auto" or an Array API namespace, and `device` one of its devices. `dtype`
    is "float32" or "float64". `precision` is "full", or "tf32" or "bf16" for faster and coarser matrix products.
    `compile` is "auto" to compile once the work repays it, True or False. `seed` fixes the starting weights.
    """

    _internal_attributes = (
        *("model", "dtype", "seed", "widths", "columns", "_origin", "_lock"),
        *("variables", "options", "_scaling", "_predictor"),
    )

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
        options = Options.checked(choose_backend(backend, device), compile, precision, self.dtype)
        if _weights is None:
            weights = starting_weights(self.model, self.seed, self.dtype)
        else:
            weights = {name: checked_start(name, W, self.dtype) for name, W in _weights.items()}
        self.widths = layer_widths(self.model, weights, self.dtype)
        """The number of inputs, and then of each layer's outputs."""
        self.columns: dict[str, Names] = {}
        """The column names of "X" and "y", if the network was standardized or trained on tables that had any."""
        self._origin, self._lock = Origin(), Lock()
        self._bind(Variables(options.backend, weights), options, Scaling())

    def _bind(self, variables: Variables, options: Options, scaling: Scaling) -> None:
        if self.dtype != options.backend.finest(self.dtype):
            raise ValueError(
                f"The network is float64, but the device {options.backend.device} has no float64. "
                'Make it or load it with dtype="float32".'
            )
        self.variables = variables
        """The weights themselves, which engines overwrite in place."""
        self.options, self._scaling = options, scaling
        self._predictor = Predictor(self.model, self.widths, self.dtype, scaling, variables, options)

    def _portable_contents(self) -> dict[str, Any]:
        options, is_on_gpu = self.options, self.backend == "cupy"
        return {
            "layers": self.layers,
            "dtype": self.dtype,
            "seed": self.seed,
            "widths": self.widths,
            "columns": self.columns,
            "arrays": self.variables.to_numpy() | self.scaling.arrays(),
            "origin": (self._origin.trained, sorted(self._origin.given), self._origin.checkpoint),
            "backend": ("auto", None) if is_on_gpu else (self.backend, options.backend.device),
            "compile": options.compile,
            "precision": options.precision,
        }

    def _local_contents(self) -> dict[str, Any]:
        return {"backend": (self.backend, self.options.backend.device)}

    def _restore_contents(self, contents: dict[str, Any]) -> None:
        (library, device), (trained, given, checkpoint) = contents["backend"], contents["origin"]
        backend = nearest_backend(library, device)
        self.model, self.dtype, self.seed = Sequential(contents["layers"]), contents["dtype"], contents["seed"]
        self.widths, self.columns = contents["widths"], contents["columns"]
        self._origin, self._lock = Origin(trained, frozenset(given), checkpoint), Lock()
        weights = contents["arrays"]
        scaling = stored_scaling(weights, self.model)
        options = Options(backend, contents["compile"], contents["precision"]).on(backend)
        self._bind(Variables(backend, weights), options, scaling)

    def __copy__(self) -> Self:
        """It gets its own weights, as an array's copy does. Shared ones would outrun its scaling and its `origin`."""
        twin = super().__copy__()
        twin.columns, twin._lock = dict(self.columns), Lock()
        twin._bind(Variables(self.options.backend, self.variables.to_numpy()), self.options, self.scaling)
        return twin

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

    @property
    def scaling(self) -> Scaling:
        """The units that `standardize` found."""
        return self._scaling

    @scaling.setter
    def scaling(self, scaling: Scaling) -> None:
        self._bind(self.variables, self.options, scaling)

    @property
    def parts(self) -> dict[str, "Network"]:
        """Copies of the networks that `compose` made this one of, as they are now. A lone one is called "net"."""
        layer, *others = self.layers
        if others or not isinstance(layer, Composition):
            return {}
        own, parts = grouped(grouped(self.variables.to_numpy()).get("0", {})), {}
        for name, part in layer.parts:
            weights = own.get(name, {})
            parts[name] = net = Network(part.layers, dtype=self.dtype, seed=self.seed, _weights=weights)
            net._bind(Variables(self.options.backend, weights), self.options, part.scaling)
            net.columns, net._origin = dict(part.columns), Origin(trained=True)
        return parts

    def __getitem__(self, layers: slice) -> "Network":
        """A copy of some layers in a row. It has the inputs' scaling if it has the first, and the targets' the last."""
        if not isinstance(layers, slice) or layers.step not in (None, 1):
            raise TypeError(f"A network takes a slice without a step, as in net[:-1], not {layers!r}. See net.layers.")
        kept, own = range(len(self.layers))[layers], grouped(self.variables.to_numpy())
        if not kept:
            raise ValueError(f"The slice holds none of the network's {len(self.layers)} layers.")
        weights = {name: W for new, old in enumerate(kept) for name, W in prefixed(new, own.get(str(old), {})).items()}
        part = Network(self.layers[layers], dtype=self.dtype, seed=self.seed, _weights=weights)
        if part.widths[0] != self.widths[kept.start]:
            raise ValueError(f"Layer {kept.start} does not say how many inputs it takes, so it cannot come first.")
        has_first, has_last = kept.start == 0, kept.stop == len(self.layers)
        scaling = Scaling(self.scaling.inputs if has_first else None, self.scaling.targets if has_last else None)
        part._bind(Variables(self.options.backend, weights), self.options, scaling)
        part.columns = {key: names for key, names in self.columns.items() if (has_first if key == "X" else has_last)}
        part._origin = Origin(self._origin.trained, given=frozenset(weights))
        return part

    def predict(self, X: Any) -> Array:
        """The last layer's output, as a new array of the kind that X is. A file is read a slice at a time."""
        if (A := self._predictor.try_predict(X)) is not None:
            return A
        if not windows.is_stored(X):
            return self._predict(X)
        return self._predict(to_numpy(X[:])) if self._predictor.mixes_examples() else windows.map_rows(self._predict, X)

    def _predict(self, X: Any) -> Array:
        table, backend = X, self.options.backend
        if names_of(X) is not None:
            with backend.active():
                table = checks.real_array("X", in_order("X", X, self.columns.get("X"), backend), backend)
            if (A := self._predictor.try_predict(table)) is not None:
                return A
        return like(X, self._predictor.predict(checked_inputs(self, "X", table)))

    def activations(self, X: Any) -> list[Array]:
        """Every layer's output. Where the targets are standardized, so is the last."""
        outputs = self._predictor.run(checked_inputs(self, "X", X), Activations)
        return [like(X, A) for A in outputs.values()]

    def jacobian(self, X: Any) -> Array:
        """The exact derivatives of `predict`, in the shape (examples, outputs, inputs)."""
        if (J := self._predictor.try_jacobian(X)) is not None:
            return J
        return like(X, self._predictor.jacobian(checked_inputs(self, "X", X)))

    def standardize(self, X: Any = None, y: Any = None) -> Self:
        """Learn in units in which each column of X, and of a regression's y, has a mean of 0 and a deviation of 1.

        Call it once, before training, with the training data. From then on `fit`, `predict`, `jacobian` and the files
        take and give your own units, and only the loss is in the standardized ones.
        """
        self._lock.run(self._standardize, X, y)
        return self

    def _standardize(self, X: Any, y: Any) -> None:
        scaling, columns = fitted(self.scaling, self.columns, X, y, self.model, self.widths, self.dtype)
        if self._origin.trained and scaling.arrays().keys() != self.scaling.arrays().keys():
            raise ValueError(
                "The network has been trained or loaded without this scaling, which would change what it predicts. "
                "Make a new network, and call standardize before training it."
            )
        self.scaling, self.columns = scaling, columns

    def save(self, path: storage.FilePath) -> None:
        """Write the layers, weights and scaling to a safetensors file, which `xpnn.load` opens on any machine."""
        storage.write(path, "network", *self._file_contents())

    def _file_contents(self) -> tuple[Arrays, dict[str, Any]]:
        document = {"layers": Encoder().encode(self.layers, "layers"), "dtype": self.dtype, "seed": self.seed}
        document |= {"columns": self.columns, "weights": list(self.variables)}
        weights = self.variables.to_numpy()
        if self.model.needs_graph():
            document["probe"] = probe(self.model, weights)
        return weights | self.scaling.arrays(), document

    def weights(self) -> Arrays:
        """Copies of the weights, on the back end, named by layer index: {"0.W": ..., "0.b": ...}."""
        return self.variables.copies()

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """Overwrite any of the weights. A column, such as a bias, may be given flat. On an error none changes."""
        checked = {name: self._checked_weight(name, value) for name, value in weights.items()}

        def assign() -> None:
            self._origin = Origin(self._origin.trained, self._origin.given.union(checked))
            self.variables.assign(checked)

        self._lock.run(uninterrupted, assign)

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
        options = self.options.on(choose_backend(backend, device))
        self._lock.run(lambda: self._bind(Variables(options.backend, self.variables.to_numpy()), options, self.scaling))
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
        if isinstance(activation, Gaussian):
            raise ValueError('"gaussian" gives means and deviations, so pass it as output_activation.')
        *hidden, last = itertools.pairwise(checks.integer("A width", width) for width in widths)
        after = [Dropout(dropout)] if checks.number("dropout", dropout, "[0, 1)") else []
        layers = [layer for shape in hidden for layer in (Dense(*shape, activation, init=init), *after)]
        super().__init__([*layers, Dense(*last, output_activation, init=init)], **options)


def checked_inputs(net: Network, name: str, X: Any) -> Array:
    """A user's examples as a matrix that the engines can take, or an error that says why they are not."""
    with net.options.backend.active():
        X = in_order(name, X, net.columns.get("X"), net.options.backend)
        X = net.scaling.standardized_inputs(name, X, net.options.backend, net.dtype, net.widths[0])
        if checks.is_sparse(X) and not isinstance(net.layers[0], Dense):
            raise TypeError(f"{name} is sparse, which needs a Dense first layer. Pass {name}.toarray().")
        checks.finite(name, X)
        net.model.check_inputs(name, X)
    return X


def _checked_dtype(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    return checks.choice("dtype", name, {"float32": "float32", "float64": "float64", "float": "float64"})

"""A network is its layers, their weights, and the back end that those live on."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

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
from xpnn.network.options import BackendName, Compile, FloatType, Precision
from xpnn.network.prediction import Predictor
from xpnn.network.probe import probe
from xpnn.network.scaling import fitted, stored_scaling
from xpnn.network.summary import summary
from xpnn.nn.activations import ActivationFunction, ActivationName, Gaussian, as_activation
from xpnn.nn.composition import Composition
from xpnn.nn.initializers import Initializer, InitializerName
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
    """A feed-forward network: a list of layers with their weights.

    Its methods take and give a row per example. Data may be an array of any library, a list or a numeric DataFrame,
    and X may be a SciPy sparse matrix if the first layer is dense. A `Trainer` trains the network.

    Parameters
    ----------
    layers : iterable of Layer
        The layers, from the inputs to the outputs.
    backend : {"numpy", "cupy", "torch", "auto"} or Array API namespace, default "numpy"
        The array library that holds the weights and computes. `"auto"` is CuPy if a GPU answers, and NumPy otherwise,
        while `"cupy"` without a GPU is an error. PyTorch and other namespaces run eagerly. See :doc:`/backends`.
    device : int, str or device, optional
        A device of that back end, such as a GPU's number or `"mps"`. PyTorch's default is the CPU. CuPy's is its
        current GPU, or under `mpiexec` or `srun` the GPU of the local rank.
    dtype : {"float32", "float64"} or dtype, default "float32"
        The type of the weights and of the arithmetic. float64 needs a device that has it.
    precision : {"full", "tf32", "bf16"}, default "full"
        `"tf32"` and `"bf16"` make matrix products coarser, for speed. Both need float32 and always compile, and
        `"tf32"` needs the CuPy back end.
    compile : "auto" or bool, default "auto"
        Whether the math runs as compiled code. `"auto"` compiles once the work repays it. See :doc:`/performance`.
    seed : int, optional
        Fixes the starting weights on every back end, and by default also a trainer's shuffles and dropout masks.

    Attributes
    ----------
    widths : tuple of int
        The number of inputs, followed by the number of outputs of each layer.
    columns : dict of tuple of str
        The column names of the tables that the network was standardized or trained on, such as
        `{"X": ("a", "b"), "y": ("u",)}`. Later tables are matched to them by name, and arrays go by position.
    dtype : str
        `"float32"` or `"float64"`.
    seed : int or None
        The seed that was given.

    See Also
    --------
    MLP : A network of dense layers, made from their widths.
    compose : A network made from a function of networks.

    Notes
    -----
    `print(net)` shows the layers with their shapes and parameter counts.

    A slice such as `net[:-1]` is a new network with copies of those layers' weights. It has the scaling of the inputs
    if it starts at layer 0, and the scaling of the targets if it reaches the end.

    A network can be pickled and copied. Even `copy.copy` gives it weights of its own.

    Examples
    --------
    >>> net = xpnn.Network([xpnn.Dense(3, 8, "tanh"), xpnn.LayerNorm(8), xpnn.Dense(8, 2)], seed=0)
    >>> print(net)
    Network of 3 inputs, float32 on numpy
       Layer                  Outputs  Weights              Parameters
    0  Dense(3, 8, tanh)            8  W 8x3, b 8x1                 32
    1  LayerNorm(8)                 8  gamma 8x1, beta 8x1          16
    2  Dense(8, 2, identity)        2  W 2x8, b 2x1                 18
       Total                                                        66
    >>> net.predict(np.ones((5, 3))).shape
    (5, 2)

    Without its last layer, it gives the features that this layer sees:

    >>> net[:-1].predict(np.ones((5, 3))).shape
    (5, 8)
    """

    _internal_attributes = (
        *("model", "dtype", "seed", "widths", "columns", "_origin", "_lock"),
        *("variables", "options", "_scaling", "_predictor"),
    )

    def __init__(
        self,
        layers: Iterable[Layer],
        *,
        backend: BackendName | Namespace = "numpy",
        device: object = None,
        dtype: FloatType = "float32",
        precision: Precision = "full",
        compile: Compile = "auto",
        seed: int | None = None,
    ) -> None:
        self._assemble(layers, None, backend, device, dtype, precision, compile, seed)

    @classmethod
    def _with_weights(cls, layers: Iterable[Layer], weights: Arrays, **options: Any) -> Self:
        """A network that starts with these NumPy matrices, and so draws none."""
        net = object.__new__(cls)
        net._assemble(layers, weights, **options)
        return net

    def _assemble(
        self,
        layers: Iterable[Layer],
        start: Arrays | None,
        backend: BackendName | Namespace = "numpy",
        device: object = None,
        dtype: FloatType = "float32",
        precision: Precision = "full",
        compile: Compile = "auto",
        seed: int | None = None,
    ) -> None:
        self.model = Sequential(layers)
        self.dtype = _checked_dtype(dtype)
        self.seed = None if seed is None else checks.integer("seed", seed, at_least=0)
        options = Options.checked(choose_backend(backend, device), compile, precision, self.dtype)
        if start is None:
            weights = starting_weights(self.model, self.seed, self.dtype)
        else:
            weights = {name: checked_start(name, W, self.dtype) for name, W in start.items()}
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
        """The layers, as a tuple."""
        return self.model.layers

    @property
    def backend(self) -> str:
        """The name of the array library that holds the weights, such as `"numpy"`."""
        return self.options.backend.name

    @property
    def scaling(self) -> Scaling:
        """The units that `standardize` found.

        `scaling.inputs` and `scaling.targets` are None where that side is not standardized. Otherwise each has a
        `center` and a `spread`, which are NumPy arrays of one row.
        """
        return self._scaling

    @scaling.setter
    def scaling(self, scaling: Scaling) -> None:
        self._bind(self.variables, self.options, scaling)

    @property
    def parts(self) -> dict[str, Network]:
        """Copies of the networks that `compose` made this one of, by name, with their present weights.

        A network that was not given in a dict is called `"net"`. The dict is empty unless this network is composed.
        """
        layer, *others = self.layers
        if others or not isinstance(layer, Composition):
            return {}
        own, parts = grouped(grouped(self.variables.to_numpy()).get("0", {})), {}
        for name, part in layer.parts:
            weights = own.get(name, {})
            parts[name] = net = Network._with_weights(part.layers, weights, dtype=self.dtype, seed=self.seed)
            net._bind(Variables(self.options.backend, weights), self.options, part.scaling)
            net.columns, net._origin = dict(part.columns), Origin(trained=True)
        return parts

    def __getitem__(self, layers: slice) -> Network:
        """A copy of some layers in a row. It has the inputs' scaling if it has the first, and the targets' the last."""
        if not isinstance(layers, slice) or layers.step not in (None, 1):
            raise TypeError(f"A network takes a slice without a step, as in net[:-1], not {layers!r}. See net.layers.")
        kept, own = range(len(self.layers))[layers], grouped(self.variables.to_numpy())
        if not kept:
            raise ValueError(f"The slice holds none of the network's {len(self.layers)} layers.")
        weights = {name: W for new, old in enumerate(kept) for name, W in prefixed(new, own.get(str(old), {})).items()}
        part = Network._with_weights(self.layers[layers], weights, dtype=self.dtype, seed=self.seed)
        if part.widths[0] != self.widths[kept.start]:
            raise ValueError(f"Layer {kept.start} does not say how many inputs it takes, so it cannot come first.")
        has_first, has_last = kept.start == 0, kept.stop == len(self.layers)
        scaling = Scaling(self.scaling.inputs if has_first else None, self.scaling.targets if has_last else None)
        part._bind(Variables(self.options.backend, weights), self.options, scaling)
        part.columns = {key: names for key, names in self.columns.items() if (has_first if key == "X" else has_last)}
        part._origin = Origin(self._origin.trained, given=frozenset(weights))
        return part

    def predict(self, X: ArrayLike | Array) -> Array:
        """Compute the outputs, with dropout off and batch norm on its running statistics.

        Parameters
        ----------
        X : array-like of shape (examples, inputs)
            The inputs, in your units. A table's columns are matched to `columns` by name. An array that is stored in
            a file is read a slice at a time.

        Returns
        -------
        array of shape (examples, outputs)
            The last layer's output, in your units. It is a new array of the kind that X is, or a NumPy array if X is
            a list, a table or a sparse matrix.

        Raises
        ------
        ValueError
            If X has the wrong columns, or holds a NaN or an infinity.
        FloatingPointError
            If an output is not finite.

        Examples
        --------
        >>> net = xpnn.MLP([2, 1])
        >>> net.set_weights({"0.W": [[1, 10]], "0.b": [0.5]})
        >>> net.predict([[1, 2], [3, 4]])
        array([[21.5],
               [43.5]], dtype=float32)
        """
        if (A := self._predictor.try_predict(X)) is not None:
            return A
        return self._predict_stored(X) if windows.is_stored(X) else self._predict(X)

    def _predict_stored(self, X: Any) -> Array:
        if self._predictor.mixes_examples():
            return self._predict(to_numpy(X[:]))
        return windows.map_rows(self._predict, X)

    def _predict(self, X: Any) -> Array:
        table, backend = X, self.options.backend
        if names_of(X) is not None:
            with backend.active():
                table = checks.real_array("X", in_order("X", X, self.columns.get("X"), backend), backend)
            if (A := self._predictor.try_predict(table)) is not None:
                return A
        return like(X, self._predictor.predict(checked_inputs(self, "X", table)))

    def activations(self, X: ArrayLike | Array) -> list[Array]:
        """Compute the output of every layer.

        Parameters
        ----------
        X : array-like of shape (examples, inputs)
            The inputs, as for `predict`.

        Returns
        -------
        list of arrays
            One for each layer, with a row per example. If the targets are standardized, the last is in the
            standardized units, and so differs from `predict`.

        Examples
        --------
        >>> net = xpnn.MLP([3, 8, 4, 2])
        >>> [A.shape for A in net.activations(np.ones((5, 3)))]
        [(5, 8), (5, 4), (5, 2)]
        """
        outputs = self._predictor.run(checked_inputs(self, "X", X), Activations)
        return [like(X, A) for A in outputs.values()]

    def jacobian(self, X: ArrayLike | Array) -> Array:
        """Compute the exact derivatives of `predict` with respect to the inputs.

        Parameters
        ----------
        X : array-like of shape (examples, inputs)
            The points at which to differentiate, as for `predict`.

        Returns
        -------
        array of shape (examples, outputs, inputs)
            The derivatives, in your units. The inputs are in the network's order, whatever order a table has. The
            array may be a transposed view, so call `np.ascontiguousarray` before you hand its memory to other code.

        Raises
        ------
        ValueError
            If a layer mixes the examples while it predicts.

        Notes
        -----
        Your own layers are differentiated too. The derivative for a category column is 0, and the Jacobian of a ReLU
        network is piecewise constant.

        It costs about one pass through the network for each input or for each output, whichever are fewer. If a layer
        or an activation has a `backward` of your own, it takes one pass for each output. Large inputs are worked
        through in pieces, so the memory stays in proportion to the result. With `compile="auto"`, the work of
        repeated calls adds up until it repays compiling. `compile=True` compiles in the first call.

        Examples
        --------
        The slopes of tanh(2 a − 3 b) at the origin:

        >>> net = xpnn.MLP([2, 1], output_activation="tanh")
        >>> net.set_weights({"0.W": [[2, -3]]})
        >>> net.jacobian([[0, 0]])
        array([[[ 2., -3.]]], dtype=float32)
        """
        if (J := self._predictor.try_jacobian(X)) is not None:
            return J
        return like(X, self._predictor.jacobian(checked_inputs(self, "X", X)))

    def standardize(self, X: ArrayLike | Array | None = None, y: ArrayLike | Array | None = None) -> Self:
        """Let the layers work on columns with a mean of 0 and a standard deviation of 1.

        Call it once, before training. From then on `fit`, `predict`, `jacobian`, metrics, files and exports take and
        give your own units. The loss, the weights and `activations` are in the standardized units.
        See :doc:`/units`.

        Parameters
        ----------
        X : array-like of shape (examples, inputs), optional
            The training inputs, or a sample of them. It may not be sparse. An `Embedding`'s category columns stay as
            they are.
        y : array-like of shape (examples,) or (examples, targets), optional
            The targets of a regression, or a sample of them. Leave it out for classes and counts.

        Returns
        -------
        Network
            This network.

        Raises
        ------
        ValueError
            If the network has been trained or loaded without this scaling, or is standardized for other data, since
            its weights mean something only in the units that they were trained in. Also if the network is composed,
            or if y is given and the last activation is neither `"identity"` nor `"gaussian"`.

        Notes
        -----
        The mean is subtracted before the cast to the network's dtype. A float32 network therefore learns from float64
        values such as 1e9 ± 1, which float32 cannot tell apart. If y was float64, so are the predictions.

        A column that is constant, or that varies only by rounding errors as `0.1 + 0.2` and `0.3` do, is shifted to 0
        and is not magnified. This applies if its range is at most 2.3e-13 of its size in float64, or 4.8e-7 in float32.

        To give the outputs in your units, xpnn has to know what each output means. With standardized targets, it
        accepts these combinations, and training refuses any other:

        - No last activation, with the squared, absolute or Huber loss, or with a loss of your own that has one output
          per target. The outputs are scaled and shifted.
        - No last activation, with the `Quantile` loss and one output per level and target. These too are scaled and
          shifted.
        - The activation `"gaussian"` with the `Gaussian` loss. The means are scaled and shifted, and the deviations
          are only scaled.

        An `Objective` calls the network in your units, so its loss is in your units too.

        Examples
        --------
        >>> X, y = [[2e5, 1e-6], [4e5, 3e-6]], [290.0, 310.0]
        >>> net = xpnn.MLP([2, 8, 1], seed=0).standardize(X, y)
        >>> net.scaling.targets.center, net.scaling.targets.spread
        (array([[300.]]), array([[10.]]))

        Even before training, the prediction has the size of the targets:

        >>> net.predict([[3e5, 2e-6]]).round()
        array([[300.]])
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
        """Write the network to a safetensors file, which `load` opens on any machine.

        The file holds the layers, the weights, batch norm's running statistics, the scaling, the column names, the
        dtype and the seed. It does not hold `backend`, `device`, `precision`, `compile` or a dense layer's `init`.
        See :doc:`/files`.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. An existing file is replaced only once the new one is whole.

        Raises
        ------
        TypeError
            If a layer of your own has an attribute that cannot be stored, such as a function. The message names it.
            Attributes may be numbers, text, None, dates, NumPy arrays, layers, activations, losses and dataclasses,
            or tuples, lists, sets and dicts of those.

        Examples
        --------
        >>> net = xpnn.MLP([3, 8, 2])
        >>> net.save("net.safetensors")
        >>> xpnn.load("net.safetensors").widths
        (3, 8, 2)
        """
        storage.write(path, "network", *self._file_contents())

    def _file_contents(self) -> tuple[Arrays, dict[str, Any]]:
        document = {"layers": Encoder().encode(self.layers, "layers"), "dtype": self.dtype, "seed": self.seed}
        document |= {"columns": self.columns, "weights": list(self.variables)}
        weights = self.variables.to_numpy()
        if self.model.needs_graph():
            document["probe"] = probe(self.model, weights)
        return weights | self.scaling.arrays(), document

    def weights(self) -> Arrays:
        """Copy the weights.

        Returns
        -------
        dict of arrays
            Matrices on the network's back end, named by the layer's number. For a dense layer 0, `"0.W"` has the
            shape (outputs, inputs) and `"0.b"` has the shape (outputs, 1). To change them, use `set_weights`.

        Examples
        --------
        >>> {name: W.shape for name, W in xpnn.MLP([3, 8, 2]).weights().items()}
        {'0.W': (8, 3), '0.b': (8, 1), '1.W': (2, 8), '1.b': (2, 1)}
        """
        return self.variables.copies()

    def set_weights(self, weights: Mapping[str, ArrayLike | Array]) -> None:
        """Overwrite some of the weights, or all of them.

        Parameters
        ----------
        weights : dict of array-like
            The new values, with the names and shapes that the method `weights` gives. A single column or row, such as
            a bias, may be flat.

        Raises
        ------
        ValueError
            If a name is unknown, a shape is wrong or a value is not finite. No weight has changed then.
        RuntimeError
            If another thread is training the network.

        Examples
        --------
        >>> net = xpnn.MLP([3, 2])
        >>> net.set_weights({"0.b": [1, -1]})
        >>> net.predict([[0, 0, 0]])
        array([[ 1., -1.]], dtype=float32)
        """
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

    def to(self, backend: BackendName | Namespace, device: object = None) -> Self:
        """Move the network to another back end or device, in place. Its trainers follow it.

        Parameters
        ----------
        backend : {"numpy", "cupy", "torch", "auto"} or Array API namespace
            The array library. On any but CuPy, the precision `"tf32"` becomes `"full"`.
        device : int, str or device, optional
            A device of that back end, as in `Network`.

        Returns
        -------
        Network
            This network.

        Examples
        --------
        Use a GPU if there is one, and come back to the CPU:

        >>> net = xpnn.MLP([3, 8, 2]).to("auto")
        >>> net.to("numpy").backend
        'numpy'
        """
        options = self.options.on(choose_backend(backend, device))
        self._lock.run(lambda: self._bind(Variables(options.backend, self.variables.to_numpy()), options, self.scaling))
        return self


class MLP(Network):
    """A multilayer perceptron: a `Network` with one `Dense` layer from each width to the next.

    Parameters
    ----------
    widths : sequence of int
        The number of inputs, the width of each hidden layer, and the number of outputs.
    activation : str or ActivationFunction, default "relu"
        The activation of the hidden layers: a name such as `"tanh"` or `"silu"`, or an instance of a class in
        `xpnn.activations`.
    output_activation : str or ActivationFunction, default "identity"
        The activation of the last layer, such as `"softmax"` for class probabilities.
    dropout : float, default 0.0
        If it is above 0, a `Dropout` with this probability follows each hidden layer. Those count in the numbering of
        the layers, and so in the names of the weights.
    init : str or callable, optional
        How every layer draws its starting weights, as in `Dense`. The default suits each layer's activation.
    backend : {"numpy", "cupy", "torch", "auto"} or Array API namespace, default "numpy"
        The array library that holds the weights and computes. `"auto"` is CuPy if a GPU answers, and NumPy otherwise,
        while `"cupy"` without a GPU is an error. PyTorch and other namespaces run eagerly. See :doc:`/backends`.
    device : int, str or device, optional
        A device of that back end, such as a GPU's number or `"mps"`. PyTorch's default is the CPU. CuPy's is its
        current GPU, or under `mpiexec` or `srun` the GPU of the local rank.
    dtype : {"float32", "float64"} or dtype, default "float32"
        The type of the weights and of the arithmetic. float64 needs a device that has it.
    precision : {"full", "tf32", "bf16"}, default "full"
        `"tf32"` and `"bf16"` make matrix products coarser, for speed. Both need float32 and always compile, and
        `"tf32"` needs the CuPy back end.
    compile : "auto" or bool, default "auto"
        Whether the math runs as compiled code. `"auto"` compiles once the work repays it. See :doc:`/performance`.
    seed : int, optional
        Fixes the starting weights on every back end, and by default also a trainer's shuffles and dropout masks.

    Attributes
    ----------
    widths : tuple of int
        The number of inputs, followed by the number of outputs of each layer.
    columns : dict of tuple of str
        The column names of the tables that the network was standardized or trained on, such as
        `{"X": ("a", "b"), "y": ("u",)}`. Later tables are matched to them by name, and arrays go by position.
    dtype : str
        `"float32"` or `"float64"`.
    seed : int or None
        The seed that was given.

    Examples
    --------
    >>> net = xpnn.MLP([4, 16, 3], "tanh", output_activation="softmax", seed=0)
    >>> print(net)
    MLP of 4 inputs, float32 on numpy
       Layer                  Outputs  Weights         Parameters
    0  Dense(4, 16, tanh)          16  W 16x4, b 16x1          80
    1  Dense(16, 3, softmax)        3  W 3x16, b 3x1           51
       Total                                                  131
    >>> round(float(net.predict([[5.1, 3.5, 1.4, 0.2]]).sum()), 3)
    1.0
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: ActivationName | ActivationFunction = "relu",
        output_activation: ActivationName | ActivationFunction = "identity",
        *,
        dropout: float = 0.0,
        init: InitializerName | Initializer | None = None,
        backend: BackendName | Namespace = "numpy",
        device: object = None,
        dtype: FloatType = "float32",
        precision: Precision = "full",
        compile: Compile = "auto",
        seed: int | None = None,
    ) -> None:
        if np.ndim(widths) != 1 or len(widths) < 2:
            raise ValueError(f"widths must list the inputs, any hidden layers and the outputs, but it is {widths!r}.")
        activation = as_activation(activation)  # a wrong name is an error even where there is no hidden layer
        if isinstance(activation, Gaussian):
            raise ValueError('"gaussian" gives means and deviations, so pass it as output_activation.')
        *hidden, last = itertools.pairwise(checks.integer("A width", width) for width in widths)
        after = [Dropout(dropout)] if checks.number("dropout", dropout, "[0, 1)") else []
        layers = [layer for shape in hidden for layer in (Dense(*shape, activation, init=init), *after)]
        layers.append(Dense(*last, output_activation, init=init))
        super().__init__(
            layers, backend=backend, device=device, dtype=dtype, precision=precision, compile=compile, seed=seed
        )


def require_network(net: object) -> None:
    """Refuse what is not a network."""
    if not isinstance(net, Network):
        remedy = " Pass its network_." if hasattr(type(net), "network_") else ""
        raise TypeError(f"net must be a Network or an MLP, but it is {type(net).__name__}.{remedy}")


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

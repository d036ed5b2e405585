"""Opens the file of a network or of an estimator."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any

from xpnn.backend import Namespace
from xpnn.network.files import network_from
from xpnn.network.options import UNSET, BackendName, Compile, FloatType, Precision, Unset, given_options
from xpnn.serialization import storage
from xpnn.serialization.classes import register


def load(
    path: storage.FilePath,
    classes: Iterable[Callable[..., Any]] = (),
    *,
    backend: BackendName | Namespace | Unset = UNSET,
    device: object = UNSET,
    dtype: FloatType | Unset = UNSET,
    precision: Precision | Unset = UNSET,
    compile: Compile | Unset = UNSET,
    seed: int | Unset | None = UNSET,
) -> Any:  # the file decides, and a union would make every caller narrow it
    """Open the network or the estimator that `save` wrote.

    It runs no code from the file, and imports none that the file names. See :doc:`/files`.

    Parameters
    ----------
    path : str or os.PathLike
        The file.
    classes : list of classes and functions, default ()
        Your own classes that the model uses, such as layers, activations, losses or a subclass of an estimator. For a
        composed network, also list its function and those of any compositions inside it. Each is found by its name,
        so no two may share one. An instance gets its attributes back without a call of its constructor.
    backend : {"numpy", "cupy", "torch", "auto"} or Array API namespace, optional
        As in `Network`. The default is `"numpy"` for a network, and the saved parameter for an estimator.
    device : int, str or device, optional
        As in `Network`. An MLP estimator takes it only together with `backend`, and keeps its saved device if both are
        left out. The tabular estimators do not take it.
    dtype : {"float32", "float64"} or dtype, optional
        For a network only. It defaults to the saved dtype.
    precision : {"full", "tf32", "bf16"}, optional
        For a network only. It defaults to `"full"`.
    compile : "auto" or bool, optional
        As in `Network`. The default is `"auto"` for a network, and the saved parameter for an estimator.
    seed : int or None, optional
        For a network only: the default seed of its trainers. It defaults to the saved seed.

    Returns
    -------
    Network or estimator
        What was saved. An `MLP` comes back as a `Network` with the same layers.

    Raises
    ------
    FileFormatError
        If the file is truncated, damaged, of another kind or from a newer xpnn.
    ValueError
        If `classes` lacks a class or a function that the file needs, or holds a function that has changed.

    Notes
    -----
    **The function of a composed network** is checked on eight stored examples. It is refused if an output differs
    from the stored one by more than 1e-5 of itself plus rounding. That finds a wrong or edited function, or one that
    reads a value which has changed, but not a change that affects only other inputs. To change the function, load
    the file with the old one and compose its `parts` anew.

    The arguments of a `functools.partial` are in the file, so pass the function that it wraps. For a lambda, pass one
    that computes the same. All lambdas share a name, so a saved network may hold only one.

    **Sizes that a file merely claims** are never allocated. `load` draws no starting weights, and it checks the
    layers' widths with a batch of no examples. It refuses a network in which one example would take more than about
    4 million numbers plus 16 for each weight. The `forward` of your own layer does run, with the attributes from the
    file, so let it check any attribute that sets the size of an array.

    Examples
    --------
    >>> def doubled(xp, net, X):
    ...     return 2 * net(X)
    >>> xpnn.compose(doubled, xpnn.MLP([3, 8, 2])).save("doubled.safetensors")
    >>> net = xpnn.load("doubled.safetensors", classes=[doubled], dtype="float64")
    >>> net.widths, net.dtype
    ((3, 2), 'float64')
    """
    classes = [classes] if callable(classes) or isinstance(classes, str) else list(classes)
    if any(isinstance(each, functools.partial) for each in classes):
        raise TypeError("classes holds a functools.partial. Pass the function itself: the file has its arguments.")
    if not all(isinstance(each, type | types.FunctionType) for each in classes):
        raise TypeError(f"classes must list classes or functions, as in classes=[MyLayer], but it is {classes!r}.")
    named: dict[str, Any] = {}
    for cls in classes:
        register(cls, named)
    given = given_options(backend=backend, device=device, dtype=dtype, precision=precision, compile=compile, seed=seed)
    arrays, document = storage.read(path, "network", "estimator")
    if isinstance(document, dict) and "estimator" in document:
        from xpnn.estimators.files import estimator_from  # it needs scikit-learn

        named = {name: cls for name, cls in named.items() if isinstance(cls, type)}
        return estimator_from(path, named, arrays, document, **given)
    return network_from(path, named, arrays, document, **given)

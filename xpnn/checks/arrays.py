"""A user's data in any container, made into a matrix with a row per example."""

import decimal
import numbers
import sys
from typing import Any

import array_api_compat
import numpy as np

from xpnn.backend import Array, Backend, is_on_gpu, namespace, to_numpy
from xpnn.checks.errors import RowTypeError

# The methods by which lazy frames and queries are run: Polars' and Arrow's, Spark's, DuckDB's and Ibis'.
WAYS_TO_LOAD = ("toPandas", "fetchdf", "to_table", "read_all", "collect", "to_pandas")


def is_sparse(array: object) -> bool:
    """Whether `array` is one of SciPy's sparse arrays or matrices."""
    return hasattr(array, "tocsr") and "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(array)


def scipy_if_sparse(name: str, value: Any) -> Any:
    """A sparse matrix of CuPy, PyTorch or PyData as SciPy's, on the host. Anything else stays as it is."""
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "tocsr") and hasattr(value, "get") and not is_sparse(value):
        return value.get()
    is_torch = array_api_compat.is_torch_array(value) and "sparse" in str(value.layout)
    if not (is_torch or array_api_compat.is_pydata_sparse_array(value)):
        return value
    if value.ndim != 2 or (is_torch and value.dense_dim()):
        return value.to_dense() if is_torch else value.todense()
    from scipy.sparse import coo_array

    if is_torch:
        entries = value.detach().to_sparse_coo().coalesce()
        return coo_array((to_numpy(entries.values()), tuple(to_numpy(entries.indices()))), shape=tuple(value.shape))
    if value.fill_value != 0:
        raise ValueError(f"{name} is sparse with the fill value {value.fill_value}, not 0. Pass {name}.todense().")
    return value.asformat("coo").tocsr()


def real_array(name: str, value: Any, backend: Backend) -> Array:
    """`value` as an array of real numbers. What is on the back end's device stays there, and the rest is NumPy's."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    value = scipy_if_sparse(name, value)
    if backend.name != "numpy" and (backend.holds(value) or (backend.name == "cupy" and is_on_gpu(value))):
        array = backend.asarray(value)
    else:
        array = _host_array(name, value)
    if not namespace(array).isdtype(array.dtype, ("bool", "integral", "real floating")):
        raise TypeError(f"{name} holds values of type {array.dtype}, but a network takes real numbers.")
    return array


def sparse_or_real(name: str, value: Any, backend: Backend) -> Array:
    """`real_array`, but what is sparse stays so."""
    value = scipy_if_sparse(name, value)
    return value if is_sparse(value) else real_array(name, value, backend)


def refuse_lazy(name: str, value: Any) -> None:
    """Refuse a lazy frame, a query or a reader, none of which holds its rows."""
    if hasattr(value, "__array__"):
        return
    for load in WAYS_TO_LOAD:
        if hasattr(type(value), load):
            raise TypeError(f"{name} is a {type(value).__name__}, which has not loaded its rows. Pass {name}.{load}().")


def _host_array(name: str, value: Any) -> np.ndarray:
    refuse_lazy(name, value)
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill them or drop their rows.")
    if is_sparse(value):
        value = value.toarray()
    try:
        array = np.asarray(to_numpy(value))
    except ValueError as error:
        raise ValueError(f"{name} is not a table of numbers with rows of one length: {error}") from error
    if array.dtype.names:
        raise TypeError(f"{name} is a structured array. Use numpy.lib.recfunctions.structured_to_unstructured({name}).")
    if array.dtype.kind not in "OUST":
        return array
    if not array.ndim and not _is_real(type(array.item())):
        raise TypeError(f"{name} is a {type(value).__name__}, but it must be an array, a data frame or a list of rows.")
    # A table that mixes bool and float columns arrives as objects, so only their few types are looked at in Python.
    if wrong := {kind for kind in set(map(type, array.flat)) if not _is_real(kind)}:
        position, entry = next(found for found in np.ndenumerate(array) if type(found[1]) in wrong)
        shown = entry.item() if isinstance(entry, np.generic) else entry
        raise RowTypeError(
            f"{name} holds {shown!r} (row {{row}}), which is not a real number. Encode text as numbers and fill gaps, "
            "or use TabularClassifier or TabularRegressor, which do both.",
            position[0],
        )
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        raise ValueError(f"{name} holds a number that is too large for float64. Rescale its column.") from error


def _is_real(kind: type) -> bool:
    return kind is not np.timedelta64 and issubclass(kind, numbers.Real | decimal.Decimal | np.bool_)


def cast(array: Array, dtype: str) -> Array:
    """A matrix in `dtype`, with each row contiguous and aligned. It is copied only if it is not that already."""
    if not isinstance(array, np.ndarray):
        xp = namespace(array)
        return xp.astype(array, getattr(xp, dtype), copy=False)
    if array.dtype == dtype and array.strides[1] == array.itemsize and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):  # what overflows is infinite, and `finite` names it
        return np.array(array, dtype=dtype, order="C")


def inputs(name: str, value: Any, backend: Backend, dtype: str, width: int) -> Array:
    """Examples as a matrix with a row each, dense or CSR. Their values are left for `finite` to check."""
    if type(value) is np.ndarray and value.shape[1:] == (width,) and value.size and value.dtype.kind == "f":
        return cast(value, dtype)  # for a small batch, the questions below take as long as its step
    X = sparse_or_real(name, value, backend)
    if X.ndim and X.shape[0] == 0:
        raise ValueError(f"{name} is empty: its shape is {tuple(X.shape)}. Pass at least one example.")
    if X.ndim == 1:
        raise ValueError(
            f"{name} has the shape {tuple(X.shape)}, but it needs a row per example. Use {name}.reshape(1, -1) "
            f"for one example, or {name}.reshape(-1, 1) for one feature."
        )
    if X.ndim != 2:
        raise ValueError(
            f"{name} has the shape {tuple(X.shape)}, but it needs a row per example. "
            f"Use {name}.reshape(len({name}), -1) to flatten each example."
        )
    if X.shape[1] != width:
        hint = f" If its examples are columns, pass {name}.T." if X.shape[0] == width else ""
        raise ValueError(f"{name} has {X.shape[1]} columns, but the network takes {width} inputs.{hint}")
    return _csr(name, X, dtype) if is_sparse(X) else cast(X, dtype)


def _csr(name: str, X: Any, dtype: str) -> Any:
    from scipy.sparse import csr_array

    if X.dtype.kind not in "biuf":
        raise TypeError(f"{name} holds values of type {X.dtype}, but a network takes real numbers.")
    try:
        with np.errstate(over="ignore"):
            rows = csr_array(X, dtype=dtype)  # a new shell, so that the check below changes nothing of the user's
        rows.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from error
    return rows


def per_example(name: str, value: Any, backend: Backend, examples: int) -> Array:
    """Targets or weights as a matrix with a row per example, in the dtype that they came in."""
    array = real_array(name, value, backend)
    if array.ndim not in (1, 2) or array.shape[0] != examples or 0 in array.shape:
        raise ValueError(
            f"{name} has the shape {tuple(array.shape)}, but it needs a value or a row for each of the "
            f"{examples} examples."
        )
    return array if array.ndim == 2 else array[:, None]

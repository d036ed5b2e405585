"""An estimator's input: scikit-learn checks what is on the host, and what is on a device stays there."""

import numbers
from typing import Any, TypeAlias

import array_api_compat
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, csr_matrix
from sklearn.base import RegressorMixin
from sklearn.model_selection import train_test_split
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from xpnn import checks
from xpnn.backend import Array, Arrays, Backend, is_on_gpu, like, to_numpy
from xpnn.data.columns import labels_of

Data: TypeAlias = ArrayLike | Array
"""What a user passes as X, y or weights: a list, a table, a sparse matrix or any library's array."""

SMALL_TABLE = 1024  # A larger one is left to scikit-learn if it is all sparse, or would turn into an array of objects.


def is_on_device(mlp: Any, value: Any) -> bool:
    """Whether `value` is an array that scikit-learn's checks would refuse, or fetch from the back end."""
    if isinstance(value, np.ndarray):
        return False
    return is_on_gpu(value) or (mlp.backend != "numpy" and array_api_compat.is_array_api_obj(value))


def on_host(mlp: Any, *values: Any) -> list[Any]:
    """The values as scikit-learn's metrics take them."""
    return [to_numpy(value) if is_on_device(mlp, value) else value for value in values]


def row_major(answer: Array) -> Array:
    """Laid out as scikit-learn's answers are, whichever engine ran. Typed Cython code refuses anything else."""
    return np.ascontiguousarray(answer) if isinstance(answer, np.ndarray) else answer


def _readable(mlp: Any, name: str, value: Any) -> Any:
    """Another library's tensor or sparse matrix as scikit-learn reads it, which NumPy alone cannot do for bfloat16."""
    checks.refuse_lazy(name, value)
    value = checks.scipy_if_sparse(name, value)
    is_tensor = array_api_compat.is_torch_array(value) or array_api_compat.is_jax_array(value)
    return to_numpy(value) if is_tensor and not is_on_device(mlp, value) else value


def _routine(mlp: Any, X: Any, reset: bool) -> Array | None:
    """X as an array or a CSR matrix, if it is floats in the expected columns.

    scikit-learn's checks can take longer than the network does, and could then find nothing that the network's miss.
    """
    names = None if reset else vars(mlp).get("feature_names_in_")
    if names is not None:
        if not (hasattr(X, "to_numpy") and labels_of(X) == list(names)):
            return None
        if len(X) > SMALL_TABLE and (hasattr(X, "sparse") or X.head(1).to_numpy().dtype.char not in "fd"):
            return None
        X = X.to_numpy()
    if type(X) not in (np.ndarray, csr_array, csr_matrix) or X.ndim != 2 or X.dtype.char not in "fd" or 0 in X.shape:
        return None
    if reset:
        mlp.n_features_in_ = X.shape[1]
        mlp.__dict__.pop("feature_names_in_", None)
    return X if X.shape[1] == vars(mlp).get("n_features_in_") else None


def inputs(mlp: Any, X: Any, *, reset: bool = False) -> Array:
    """X as an array or a CSR matrix, with its columns noted or compared. The network will check its values."""
    if (array := _routine(mlp, X, reset)) is not None:
        return array
    X = _readable(mlp, "X", X)
    if is_on_device(mlp, X):
        if X.ndim != 2:
            raise ValueError(f"X has the shape {tuple(X.shape)}. Reshape your data so that it has a row per example.")
        return validate_data(mlp, X, reset=reset, skip_check_array=True)
    return validate_data(mlp, X, reset=reset, accept_sparse="csr", dtype=(np.float64, np.float32))


def checked_examples(mlp: Any, X: Any, y: Any, backend: Backend, *, reset: bool) -> tuple[Array, Array]:
    """X, and a y that is flat or has several columns."""
    numeric = isinstance(mlp, RegressorMixin)
    is_flat = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in ("biuf" if numeric else "biuU")
    array = _routine(mlp, X, reset) if is_flat else None
    if array is not None and array.shape[0] == len(y):
        return array, y
    X, y = _readable(mlp, "X", X), _readable(mlp, "y", y)
    if is_on_device(mlp, y):
        X, y = inputs(mlp, X, reset=reset), checks.real_array("y", y, backend)
    elif is_on_device(mlp, X):
        X, y = inputs(mlp, X, reset=reset), check_array(y, input_name="y", ensure_2d=False, dtype=None)
    else:
        options = {"accept_sparse": "csr", "dtype": (np.float64, np.float32), "multi_output": True}
        X, y = validate_data(mlp, X, y, reset=reset, y_numeric=numeric, **options)
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0] if is_on_device(mlp, y) else column_or_1d(y, warn=True)
    return X, y


def checked_weights(name: str, sample_weight: Any, backend: Backend, count: int) -> Array | None:
    """A float64 column that is not negative, or None. One number stands for all."""
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(count, sample_weight)
    return None if sample_weight is None else checks.sample_weights(name, sample_weight, backend, count)


def with_some_weight(name: str, data: Arrays) -> Arrays:
    """`data`, unless its weights are all zero."""
    if "weight" in data and not checks.namespace(data["weight"]).any(data["weight"] > 0):
        raise ValueError(f"The weights of {name} are all zero. At least one must be a non-zero number.")
    return data


def with_mean_one(data: Arrays) -> Arrays:
    """`data` with its weights scaled so that a plain mean of weighted losses is their weighted mean."""
    if "weight" not in data:
        return data
    return data | {"weight": data["weight"] / checks.namespace(data["weight"]).mean(data["weight"])}


def hold_out(data: Arrays, fraction: float, random: Any, stratify: bool) -> tuple[np.ndarray, Arrays]:
    """The rows to train on, and a copy of the others."""
    rows = np.arange(data["X"].shape[0], dtype=np.int64)
    # These are the names that scikit-learn's errors give to the two classes.
    strata = np.where(to_numpy(data["y"])[:, 0], "True", "False") if stratify else None
    kept, held = train_test_split(rows, random_state=random, test_size=fraction, stratify=strata)
    if len(held) < 2:
        raise ValueError("The validation set is too small. Increase 'validation_fraction' or the size of your dataset.")
    return kept, {name: _take(array, held) for name, array in data.items()}


def _take(array: Array, rows: np.ndarray) -> Array:
    return array[rows] if checks.is_sparse(array) else checks.namespace(array).take(array, like(array, rows), axis=0)

"""Between a classifier's labels and a network's targets and outputs. Labels on a GPU stay there."""

from typing import Any

import numpy as np
from sklearn.utils.multiclass import unique_labels

from xpnn import checks
from xpnn.backend import Array, dtype_name, like, scatter_add, to_numpy


def find_classes(y: Array) -> np.ndarray:
    """The sorted labels of a checked y. An indicator matrix has a class per column."""
    if y.ndim == 2:
        return np.arange(y.shape[1])
    if not isinstance(y, np.ndarray):
        y = to_numpy(checks.namespace(y).unique_values(y))
    # Floats and objects may be no labels at all, which scikit-learn can tell.
    return np.unique(y) if y.dtype.kind in "biuU" else np.asarray(unique_labels(y))


def listed_classes(classes: Any) -> np.ndarray:
    """The `classes` of `partial_fit`, which may be a list of labels or a whole y."""
    listed = to_numpy(classes)
    return find_classes(listed if listed.ndim == 2 and listed.shape[1] > 1 else listed.ravel())


def indicators(name: str, y: Array, classes: np.ndarray) -> Array:
    """A multilabel y, once it is seen to hold a column of 0 and 1 for each class."""
    xp = checks.namespace(y)
    if not xp.isdtype(y.dtype, "bool") and (y.dtype == object or not xp.all((y == 0) | (y == 1))):
        raise ValueError(
            f"Multioutput target data is not supported with label binarization. {name} has several columns, so it "
            "must hold 0 or 1 for each label. For a class per column, use sklearn.multioutput.MultiOutputClassifier."
        )
    if y.shape[1] != len(classes):
        raise ValueError(f"{name} has {y.shape[1]} columns of labels, but the model has {len(classes)}.")
    return y


def class_indices(name: str, y: Array, classes: np.ndarray) -> Array:
    """Where each label of y stands in `classes`."""
    xp, known = checks.namespace(y), like(y, classes)
    try:
        indices = xp.searchsorted(known, y) % len(classes)
        if xp.all(xp.take(known, indices) == y):
            return indices
    except TypeError:  # text against numbers
        pass
    raise ValueError(
        f"`{name}` has classes not in `self.classes_`. `self.classes_` has {classes}. '{name}' has {find_classes(y)}."
    )


def labels_at(classes: np.ndarray, indices: Array) -> Array:
    """The inverse of `class_indices`. Only NumPy can hold text, and numbers that the device would change."""
    if not isinstance(indices, np.ndarray) and classes.dtype.kind in "biuf":
        known = like(indices, classes)
        if dtype_name(known.dtype) == classes.dtype.name or np.array_equal(to_numpy(known), classes):
            return checks.namespace(indices).take(known, indices)
    return classes[to_numpy(indices)]


def class_factors(class_weight: Any, classes: np.ndarray, indices: Array, weights: Array | None) -> np.ndarray:
    """A factor for each class. "balanced" gives every class the same share of the total of `weights`, a column."""
    if class_weight == "balanced":
        xp = checks.namespace(indices)
        row = xp.ones_like(indices, dtype=xp.float64)[None, :] if weights is None else like(indices, weights).mT
        totals = to_numpy(scatter_add(xp, row, indices, len(classes)))[0]
        share = totals.sum() / max(1, np.count_nonzero(totals))
        return np.array([share / total if total else 1.0 for total in totals])
    if isinstance(class_weight, str):
        raise ValueError(f'class_weight is {class_weight!r}. Choose "balanced", a dict from label to weight, or None.')
    labels = classes.tolist()
    # A fold may lack a class, so a spare key is taken for a mistake only if some class goes without one.
    spare = class_weight.keys() - labels
    if spare and not class_weight.keys() >= set(labels):
        raise ValueError(f"class_weight has the keys {list(spare)}, which are not among the classes {labels}.")
    return np.array([checks.number(f"class_weight[{label!r}]", class_weight.get(label, 1.0)) for label in labels])

"""Input in any form trains as clean input does, and what is wrong with it is named before a weight changes."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import xpnn
from xpnn.backend import to_numpy

# Small whole numbers, which every dtype holds exactly.
RNG = np.random.default_rng(0)
X = RNG.integers(0, 4, (11, 5)).astype(np.float32)
CLASSES = RNG.integers(0, 3, 11)
WEIGHTS = RNG.integers(0, 3, 11).astype(np.float64)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def in_records(array):
    """Rows that lie an odd number of bytes apart, as a field of a binary file's records does."""
    records = np.zeros(len(array), [("tag", "u1"), ("values", array.dtype, array.shape[1:])])
    records["values"] = array
    return records["values"]


FORMS = {
    "every other row": lambda a: np.repeat(a, 2, axis=0)[::2],
    "every other column": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "some columns of a wider table": lambda a: np.column_stack([a, a, a])[:, 5:10] if a.ndim == 2 else a,
    "backwards": lambda a: a[::-1].copy()[::-1],
    "Fortran": np.asfortranarray,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "read-only": read_only,
    "unaligned": unaligned,
    "records": in_records,
    **{name: lambda a, name=name: a.astype(name) for name in ("uint8", "int64", "uint64", "float16", "longdouble")},
    "objects": lambda a: a.astype(object),
    "decimals": np.vectorize(lambda x: decimal.Decimal(int(x))),
    "lists": lambda a: a.tolist(),
    "a tuple of rows": tuple,
    "masked, with nothing masked": np.ma.masked_invalid,
    "pandas": lambda a: (pd.DataFrame if a.ndim == 2 else pd.Series)(a, index=range(len(a), 0, -1)),
    "pandas, nullable": lambda a: pd.DataFrame(a).convert_dtypes(),
    "polars": lambda a: pl.DataFrame(a) if a.ndim == 2 else pl.Series(a),
}


def new_trainer(options, loss="cross_entropy", outputs=3):
    return xpnn.Trainer(xpnn.MLP([5, 6, outputs], "tanh", seed=0, **options), loss, xpnn.SGD(0.1), batch_size=4)


def weights_of(net):
    return {name: to_numpy(W) for name, W in net.weights().items()}


def outcome(trainer, X, y, sample_weight=None):
    history = trainer.fit(X, y, 2, sample_weight=sample_weight, validation=(X, y))
    return history, to_numpy(trainer.net.predict(X)), weights_of(trainer.net)


def assert_close(actual, expected):
    """For outcomes whose sums may have been taken in another order."""
    for a, b in zip(actual, expected, strict=True):
        for name in a if isinstance(a, dict) else [...]:
            np.testing.assert_allclose(a[name], b[name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_any_form_of_the_data_trains_and_predicts_as_the_clean_one_does(engine, form):
    given = [form(array) for array in (X, CLASSES, WEIGHTS)]
    assert_close(outcome(new_trainer(engine), *given), outcome(new_trainer(engine), X, CLASSES, WEIGHTS))
    for array, clean in zip(given, (X, CLASSES, WEIGHTS), strict=True):
        np.testing.assert_array_equal(np.asarray(array, float).reshape(clean.shape), clean)


def test_booleans_and_repeated_rows_train_as_floats_do(engine):
    mixed = pd.DataFrame(X > 1).astype({0: float})  # as one-hot columns beside a number are
    repeated = np.broadcast_to(X[:1], X.shape)
    for given in (X > 1, mixed, repeated):
        clean = np.array(given, np.float32)
        assert_close(outcome(new_trainer(engine), given, CLASSES), outcome(new_trainer(engine), clean, CLASSES))


def test_arrays_of_the_back_end_train_as_numpys_do(engine, xp, device):
    strided = xp.asarray(np.repeat(X, 2, axis=1), device=device)[:, ::2]
    y, weights = xp.asarray(CLASSES, device=device), xp.asarray(WEIGHTS, device=device)
    assert_close(outcome(new_trainer(engine), strided, y, weights), outcome(new_trainer(engine), X, CLASSES, WEIGHTS))


@pytest.mark.parametrize(("loss", "outputs"), [("squared_error", 1), ("binary_cross_entropy", 1), ("cross_entropy", 3)])
def test_a_vector_of_targets_and_a_column_mean_the_same(engine, loss, outputs):
    flat, column = (outcome(new_trainer(engine, loss, outputs), X, y > 0) for y in (CLASSES, CLASSES[:, None]))
    np.testing.assert_equal(flat, column)


def test_class_indices_and_one_hot_rows_mean_the_same(engine):
    assert_close(outcome(new_trainer(engine), X, np.eye(3)[CLASSES]), outcome(new_trainer(engine), X, CLASSES))


def with_split_and_unsorted_entries(X):
    rows = scipy.sparse.csr_array(X[:, ::-1])
    return scipy.sparse.csr_array((np.repeat(rows.data / 2, 2), np.repeat(4 - rows.indices, 2), 2 * rows.indptr))


def with_long_indices(X):
    rows = scipy.sparse.csr_array(X)
    rows.indices, rows.indptr = rows.indices.astype(np.int64), rows.indptr.astype(np.int64)
    return rows


@pytest.mark.parametrize(
    "form",
    [
        scipy.sparse.csr_array,
        scipy.sparse.csc_matrix,
        scipy.sparse.lil_array,
        lambda X: scipy.sparse.coo_array(X.astype(np.int8)),
        with_split_and_unsorted_entries,
        with_long_indices,
    ],
)
def test_sparse_data_trains_as_dense_data_does(engine, form):
    dense = X * (X > 1) * (np.arange(len(X)) % 5 > 0)[:, None].astype(np.float32)  # some rows are empty
    sparse = form(dense)
    before = sparse.copy()
    assert_close(outcome(new_trainer(engine), sparse, CLASSES), outcome(new_trainer(engine), dense, CLASSES))
    for part in {"data", "indices", "indptr"} & vars(sparse).keys():
        np.testing.assert_array_equal(getattr(sparse, part), getattr(before, part))


def test_sparse_data_without_an_entry_gives_the_biases(engine):
    net = new_trainer(engine).net
    np.testing.assert_array_equal(net.predict(scipy.sparse.csr_array(X.shape)), net.predict(0 * X))


def with_entry(array, value, dtype=np.float64):
    changed = array.astype(dtype)
    changed[(9, 2)[: array.ndim]] = value
    return changed


def with_stray_index():
    rows = scipy.sparse.csr_array(X)
    rows.indices[-1] = 5
    return rows


BAD_X = [
    (X[0], r"X has the shape \(5,\).*X.reshape\(1, -1\)"),
    (X[:, :, None], r"reshape\(len\(X\), -1\)"),
    (3.0, r"X has the shape \(\)"),
    (X[:, :4], "X has 4 columns, but the network takes 5"),
    (X.T, "pass X.T"),
    (X[:0], "X is empty"),
    ([], "X is empty"),
    ([[1, 2, 3, 4, 5], [1, 2]], "X is not a table of numbers"),
    (with_entry(X, np.nan), r"X holds NaN \(row 9, column 2\)"),
    (with_entry(X, -np.inf), r"X holds infinity.*\(row 9, column 2\)"),
    (with_entry(X, 1e39), r"too large for float32 \(row 9, column 2\)"),
    (with_entry(X, 10**400, object), r"X holds.*too large"),
    (with_entry(X, None, object), r"X holds None \(row 9\)"),
    (with_entry(X, "n/a", object), r"X holds 'n/a' \(row 9\)"),
    (with_entry(X, np.complex64(1j), object), r"X holds 1j \(row 9\)"),
    (X.astype(str), "X holds '.*not a real number"),
    (X.astype(complex), "X holds values of type complex128"),
    (X.astype(int).astype("datetime64[D]"), "X holds values of type datetime64"),
    (X.astype(int).astype("timedelta64[s]"), "X holds values of type timedelta64"),
    (np.zeros(11, [("a", float), ("b", float)]), "X is a structured array"),
    (np.ma.masked_equal(X, 0), "X has masked entries"),
    (pd.DataFrame(with_entry(X, np.nan)).convert_dtypes(), r"X holds <NA> \(row 9\)"),
    (scipy.sparse.csr_array(with_entry(X, np.nan)), r"X holds NaN \(row 9, column 2\)"),
    (scipy.sparse.csr_array(X[:, :4]), "X has 4 columns"),
    (with_stray_index(), "X is not a valid sparse matrix"),
]
BAD_REST = [
    ({"y": CLASSES[:-1]}, r"y has the shape \(10,\).*11 examples"),
    ({"y": CLASSES[None]}, r"y has the shape \(1, 11\)"),
    ({"y": with_entry(CLASSES, 3, int)}, r"y holds the class 3 \(row 9\).*from 0 to 2"),
    ({"y": with_entry(CLASSES, -1, int)}, r"y holds the class -1 \(row 9\)"),
    ({"y": with_entry(CLASSES, 2**32, int)}, "y holds the class 4294967296"),
    ({"y": with_entry(CLASSES, 0.5)}, r"y holds 0.5 \(row 9\), but classes are whole"),
    ({"y": with_entry(CLASSES, np.nan)}, r"y holds NaN \(row 9"),
    ({"y": list("abcabcabcab")}, "y holds 'a'"),
    ({"y": np.eye(4)[CLASSES]}, "y has 4 columns"),
    ({"y": np.ones((11, 3))}, "y.*sum"),
    ({"sample_weight": WEIGHTS[:-1]}, r"sample_weight has the shape \(10,\)"),
    ({"sample_weight": np.ones((11, 2))}, "one weight per example"),
    ({"sample_weight": with_entry(WEIGHTS, -1)}, r"sample_weight holds -1 \(row 9\)"),
    ({"sample_weight": with_entry(WEIGHTS, np.inf)}, "sample_weight holds infinity"),
    ({"sample_weight": 0 * WEIGHTS}, "sample_weight.*(zero|0)"),
    ({"validation": (with_entry(X, np.nan), CLASSES)}, "X_val holds NaN"),
    ({"validation": (X, CLASSES + 1)}, "y_val holds the class 3"),
    ({"validation": X}, "validation"),
    ({"epochs": -1}, "epochs must be at least 0"),
    ({"epochs": 1.5}, "epochs must be an integer"),
]


@pytest.mark.parametrize(("bad", "message"), BAD_X, ids=[message for _, message in BAD_X])
def test_bad_examples_are_named_wherever_they_are_passed(engine, bad, message):
    trainer = new_trainer(engine)
    net, before = trainer.net, weights_of(trainer.net)
    for method in (trainer.fit, trainer.step, trainer.gradients, trainer.evaluate):
        with pytest.raises((TypeError, ValueError), match=message):
            method(bad, CLASSES)
    for method in (net.predict, net.activations, net.jacobian):
        with pytest.raises((TypeError, ValueError), match=message):
            method(bad)
    np.testing.assert_equal(weights_of(net), before)


@pytest.mark.parametrize(("bad", "message"), BAD_REST, ids=[message for _, message in BAD_REST])
def test_a_bad_argument_of_fit_is_named_before_a_weight_changes(on_backend, bad, message):
    trainer = new_trainer(on_backend)
    before = weights_of(trainer.net)
    with pytest.raises((TypeError, ValueError), match=message):
        trainer.fit(**{"X": X, "y": CLASSES} | bad)
    np.testing.assert_equal(weights_of(trainer.net), before)


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("squared_error", CLASSES, "y has 1 columns, but the network's outputs call for 3"),
        ("squared_error", np.full((11, 3), 1e39), "too large for float32"),
        ("binary_cross_entropy", 2 * np.eye(3)[CLASSES] - 1, "y holds -1.*between 0 and 1"),
    ],
)
def test_targets_must_suit_the_loss(on_backend, loss, y, message):
    with pytest.raises(ValueError, match=message):
        new_trainer(on_backend, loss).fit(X, y)


def test_a_gap_far_into_a_large_array_is_found_at_its_row(on_backend):
    large = np.zeros((200_000, 5), np.float32)
    large[-2, 3] = np.nan
    with pytest.raises(ValueError, match=r"row 199998, column 3"):
        new_trainer(on_backend).fit(large, np.zeros(len(large)))

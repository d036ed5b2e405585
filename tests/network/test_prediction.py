"""Predicting a few rows again and again takes a shortcut, which must notice all that the long way does."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnn
from tests.export.formulas import every_layer
from xpnn.data import windows
from xpnn.export.traced import traced

X = np.random.default_rng(0).normal(size=(40, 4))


def warmed(net, *arrays):
    for array in arrays or (X[:1], X[:1].astype(np.float32)):
        for _ in range(3):
            net.predict(array)
    return net


@pytest.fixture
def net(engine):
    return warmed(xpnn.MLP([4, 5, 2], "tanh", seed=0, **engine))


def assert_predicts_as_for_lists(net, rows=X[1:2]):
    """A list never takes the shortcut."""
    for array in (rows, rows.astype(np.float32), rows):
        np.testing.assert_allclose(net.predict(array), net.predict(rows.tolist()), 1e-5, 1e-6, strict=True)


def test_each_answer_is_a_new_array(net):
    answers = [net.predict(x[None]) for x in X]
    np.testing.assert_allclose(np.concatenate(answers), net.predict(X.tolist()), atol=1e-6)


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [(np.nan, "float32", "NaN"), (np.inf, "float32", "infinity"), (1e39, "float64", "too large for float32")],
)
def test_a_bad_value_is_named_though_tanh_would_hide_it(net, value, dtype, message):
    with pytest.raises(ValueError, match=rf"{message}.*row 0, column 2"):
        net.predict(np.array([[0, 0, value, 0]], dtype))
    assert_predicts_as_for_lists(net)


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.set_weights({"1.b": [5, 6]}),
        lambda net: xpnn.Trainer(net, "squared_error", xpnn.SGD(0.5)).step(X, X[:, :2]),
        lambda net: net.standardize(X=3 * X + 1),
        lambda net: net.standardize(y=3 * X[:, :2] + 1),
        lambda net: net.to("numpy").set_weights({"1.b": [5, 6]}),
    ],
    ids=["set_weights", "step", "standardize X", "standardize y", "to"],
)
def test_a_change_to_the_network_shows_at_once(net, change):
    before = net.predict(X[1:2])
    change(net)
    assert not np.allclose(net.predict(X[1:2]), before)
    assert_predicts_as_for_lists(net)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_predicts_with_its_own_weights(net, duplicate):
    before, twin = net.predict(X[:1]), duplicate(net)
    twin.set_weights({"1.b": [5, 6]})
    np.testing.assert_allclose(warmed(twin).predict(X[:1]), before + np.array([5, 6]), atol=1e-5)
    np.testing.assert_array_equal(net.predict(X[:1]), before)


def test_rows_of_one_shape_in_other_layouts(net):
    rows = X[:4]
    layouts = [rows, rows.T, X[:8:2], rows[::-1], rows[:, ::-1], np.broadcast_to(X[0], (4, 4)), rows.astype(">f8")]
    for array in layouts:
        assert_predicts_as_for_lists(warmed(net, array), array)


def test_categories_are_checked_every_time(engine):
    embedding = xpnn.Embedding(2, {0: 3}, size=2)
    for first in (embedding, xpnn.Sequential([embedding])):
        net = warmed(xpnn.Network([first, xpnn.Dense(3, 1)], **engine), np.array([[1.0, 0.5]]))
        with pytest.raises(ValueError, match="3"):
            net.predict(np.array([[3.0, 0.5]]))


def test_threads_get_their_own_answers(net):
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: net.predict(X[n % 40][None]), range(2000), timeout=120))
    np.testing.assert_allclose(np.concatenate(answers), np.tile(net.predict(X.tolist()), (50, 1)), atol=1e-6)


def in_odd_layouts(rows):
    """The same rows: in a wider table, backwards, and at strides and addresses that are no whole numbers."""
    wider = np.full((len(rows), rows.shape[1] + 3), np.nan, rows.dtype)
    wider[:, 1:-2] = rows
    records = np.zeros(len(rows), [("flag", "u1"), ("x", rows.dtype, rows.shape[1])])
    records["x"] = rows
    return [rows, wider[:, 1:-2], rows[::-1].copy()[::-1], records["x"]]


@pytest.mark.parametrize("density", [0.1, 1.0])
def test_many_rows_are_read_where_they_lie_in_any_layout(engine, density):
    rng = np.random.default_rng(1)
    rows = (rng.normal(size=(2100, 203)) * (rng.random((2100, 203)) < density)).astype(np.float32)
    net = xpnn.MLP([203, 90, 3], "tanh", seed=0, **engine)
    W = {name: np.asarray(xpnn.backend.to_numpy(W), np.float64) for name, W in net.weights().items()}
    for array in in_odd_layouts(rows) * 2:
        np.testing.assert_allclose(net.predict(array), np.tanh(rows @ W["0.W"].T) @ W["1.W"].T, atol=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("weight", [0.0, 1.0])
@pytest.mark.parametrize("hidden", [1, 5])
def test_a_bad_value_is_named_whatever_it_is_multiplied_by(engine, value, weight, hidden):
    net = xpnn.MLP([4, hidden, 2], **engine)
    net.set_weights({"0.W": np.full((hidden, 4), weight)})
    for rows in (1, 40):
        bad = X[:rows].astype(np.float32)
        bad[-1, 3] = value
        with pytest.raises(ValueError, match=f"row {rows - 1}, column 3"):
            net.predict(bad)


@pytest.mark.parametrize(("inputs", "dtype"), [(2, "float64"), (19, "float32"), (70, "float64")])
def test_columns_that_lie_in_one_piece_give_the_bits_of_rows_that_do(engine, inputs, dtype):
    net = xpnn.MLP([inputs, 300, 2], "tanh", seed=0, **engine)
    columns = np.random.default_rng(0).normal(size=(2 * inputs, 1203)).astype(dtype)
    for table in (columns[:inputs].T, columns[::-2, 5:38].T, columns[:inputs, :3].T, columns[::2, ::2].T):
        rows = np.ascontiguousarray(table)
        np.testing.assert_array_equal(net.predict(table), net.predict(rows))
        np.testing.assert_array_equal(net.jacobian(table[:33]), net.jacobian(rows[:33]))
    columns[1, 1202] = np.inf
    with pytest.raises(ValueError, match=r"infinity.*row 1202, column 1"):
        net.predict(columns[:inputs].T)


@pytest.mark.parametrize("compile", [False, True])
def test_a_data_frame_of_floats_is_not_copied(compile):
    pd = pytest.importorskip("pandas")
    frame, net = pd.DataFrame(np.ones((50_000, 100))), xpnn.MLP([100, 1], compile=compile)
    expected = net.predict(frame.to_numpy().copy())
    tracemalloc.start()
    try:
        predicted = net.predict(frame)
        assert tracemalloc.get_traced_memory()[1] < frame.size * 8 / 4
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(predicted, expected)


class Centered(xpnn.Layer):
    def input_width(self):
        return 200

    def forward(self, xp, params, X, context):
        return X - xp.mean(X, axis=1, keepdims=True)


class CenteredIfFinite(Centered):
    """Its `if` cannot be traced."""

    def forward(self, xp, params, X, context):
        return super().forward(xp, params, X, context) if xp.all(xp.isfinite(X)) else X


class CenteredActivation(xpnn.ActivationFunction):
    def forward(self, xp, Z):
        return Z - xp.mean(Z, axis=1, keepdims=True)


RISING = np.arange(1500.0)[:, None] * np.ones(200)


@pytest.mark.parametrize("layers", [[Centered()], [xpnn.Scale(200), xpnn.Activation(CenteredActivation())]])
def test_a_layer_that_mixes_the_examples_sees_them_all(layers, engine):
    net = xpnn.Network(layers, dtype="float64", **engine)
    net._predictor.batch_size = 512  # a GPU's would hold all rows
    for found in (net.predict(RISING), net.predict(RISING), net.predict(RISING.tolist()), net.activations(RISING)[-1]):
        np.testing.assert_allclose(found, RISING - 749.5)


def test_a_layer_that_cannot_be_traced_sees_all_examples():
    net = xpnn.Network([CenteredIfFinite()], dtype="float64", compile=False)
    np.testing.assert_allclose(net.predict(RISING), RISING - 749.5)


def test_a_layer_that_mixes_the_examples_sees_all_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "VALUES_PER_WINDOW", 10_000)
    np.save(tmp_path / "X.npy", RISING)
    net = xpnn.Network([Centered()], dtype="float64", compile=False)
    np.testing.assert_allclose(net.predict(np.load(tmp_path / "X.npy", mmap_mode="r")), RISING - 749.5)


def test_built_in_layers_are_not_traced_to_learn_that_none_mixes_the_examples(monkeypatch):
    net, rows = every_layer(2, "float64")
    assert not traced(net, "float64", jacobian=False).graph.mixes_examples
    monkeypatch.delattr("xpnn.engines.mixing.graph_of")
    repeats = net._predictor.batch_size // len(rows) + 1
    np.testing.assert_allclose(net.predict(np.tile(rows, (repeats, 1))), np.tile(net.predict(rows), (repeats, 1)))

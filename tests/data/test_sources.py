"""Data that is not in memory: memory maps, arrays that are read by slices, and chunks."""

import contextlib
import threading
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr

import xpnn
from xpnn.data import sources

ROWS = 3000
rng = np.random.default_rng(0)
y = np.sort(rng.integers(5, size=ROWS))
X = np.round(rng.uniform(size=(ROWS, 8)) * 3 + 2 * np.eye(8)[y]).astype(np.float32)  # exact in every dtype

mixed = rng.permutation(ROWS)


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    """Windows of about 450 rows. No test may leave a thread that reads."""
    monkeypatch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 4096)
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("xpnn-reader")]


@pytest.fixture
def store(tmp_path):
    """Writes an array to a file of some kind, and gives what reads it."""
    with h5py.File(tmp_path / "data.h5", "w") as file:

        def stored(array, kind="float32", name="X"):
            if kind == "h5py":
                return file.create_dataset(name, data=array)
            if kind == "zarr":
                return zarr.create_array(tmp_path / name, data=array, chunks=(50, *array.shape[1:]))
            path = tmp_path / f"{name}-{kind.strip('>')}.npy"
            np.save(path, array.astype(kind))
            return np.load(path, mmap_mode="r")

        yield stored


class Chunks:
    """Can be read again and again, but only in order. It hands out the same buffer each time."""

    def __init__(self, X, y, rows=70, fails_at=None):
        self.X, self.y, self.rows, self.fails_at = X, y, rows, fails_at

    def __iter__(self):
        buffer = np.empty((self.rows, self.X.shape[1]), np.float32)
        for number, start in enumerate(range(0, len(self.X) + self.rows, self.rows)):  # the last one is empty
            if number == self.fails_at:
                raise OSError("bad sector")
            piece = self.X[start : start + self.rows]
            buffer[: len(piece)] = piece
            yield buffer[: len(piece)], self.y[start : start + self.rows]


@contextlib.contextmanager
def tracing_memory():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def as_list(X, y, pieces=100):
    return list(zip(np.split(X, pieces), np.split(y, pieces), strict=True))


def new_trainer(options=(), **settings):
    net = xpnn.MLP([8, 16, 5], dropout=0.1, seed=0, **dict(options))
    return xpnn.Trainer(net, "cross_entropy", xpnn.Adam(0.01), **{"batch_size": 64, "metrics": "accuracy"} | settings)


def trained(*data, options=(), shuffle=True, **arguments):
    trainer = new_trainer(options, shuffle=shuffle)
    trainer.fit(*data, epochs=2, **arguments)
    return trainer.net.predict(X)


KINDS = ["float32", "float64", "float16", "uint8", ">i2", "h5py", "zarr"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_in_order_trains_evaluates_and_predicts_as_the_array_does(store, kind):
    stored, trainer = (store(X, kind), store(y, kind, "y")), new_trainer()
    weights = np.arange(ROWS) ** 2
    np.testing.assert_array_equal(trained(*stored, shuffle=False), trained(X, y, shuffle=False))
    assert trainer.evaluate(*stored, weights) == pytest.approx(trainer.evaluate(X, y, weights))
    np.testing.assert_allclose(trainer.net.predict(stored[0]), trainer.net.predict(X), atol=1e-5)


def test_a_file_shuffles_alike_whether_it_is_copied_or_read_in_place(store, engine):
    in_place = trained(store(X), y, options=engine)
    np.testing.assert_array_equal(trained(store(X, "uint8"), y, options=engine), in_place)
    np.testing.assert_array_equal(trained(store(X, "h5py"), y.tolist(), options=engine), in_place)


def test_a_file_that_fits_a_window_trains_as_the_array_does(store):
    np.testing.assert_array_equal(trained(store(X[::10], "zarr"), y[::10]), trained(X[::10], y[::10]))


def test_weights_are_scaled_over_the_whole_file(store):
    weights = np.arange(ROWS) ** 2.0
    from_file = trained(store(X), y, shuffle=False, sample_weight=store(weights, "h5py"))
    np.testing.assert_allclose(from_file, trained(X, y, shuffle=False, sample_weight=weights), atol=1e-4)


def test_chunks_in_order_train_as_the_array_does(engine):
    expected = trained(X, y, options=engine, shuffle=False)
    np.testing.assert_array_equal(trained(Chunks(X, y), options=engine, shuffle=False), expected)


def test_sparse_chunks_train_as_dense_ones_do():
    sparse = [(scipy.sparse.coo_matrix(X), y) for X, y in as_list(X, y)]
    np.testing.assert_allclose(trained(sparse, shuffle=False), trained(X, y, shuffle=False), atol=1e-4)


def test_wide_sparse_chunks_mix_as_far_as_their_entries_allow():
    def chunks_at_the_start(y, predictions):
        return len(np.unique(y[:100]))

    chunks = [(scipy.sparse.eye_array(50, 5000), np.full(50, number)) for number in range(20)]
    trainer = xpnn.Trainer(xpnn.MLP([5000, 1], compile=False, seed=0), "squared_error", metrics=chunks_at_the_start)
    assert trainer.fit(chunks)["chunks_at_the_start"][0] > 15


@pytest.mark.parametrize("kind", ["float32", "uint16", "list", "iterable"])
def test_each_epoch_has_every_row_once_in_whole_batches_and_in_a_new_order(store, kind):
    seen, numbers = [], np.arange(ROWS, dtype=np.float32)
    table = np.column_stack([numbers] * 8)
    chunked = {"list": (as_list(table, numbers),), "iterable": (Chunks(table, numbers),)}
    net = xpnn.MLP([8, 1], seed=0)
    net.set_weights({"0.W": np.eye(1, 8)})

    def record(y, predictions):
        np.testing.assert_array_equal(predictions, y)
        seen.append(y[:, 0])
        return 0

    trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(0.0), batch_size=64, metrics=record)
    trainer.fit(*chunked.get(kind) or (store(table, kind), numbers), epochs=2)
    assert trainer._learner.state.steps == 2 * -(-ROWS // 64)
    np.testing.assert_array_equal(np.sort(seen), [numbers, numbers])
    assert np.mean(seen[0] == seen[1]) < 0.05
    assert np.mean(np.diff(seen[0]) == 1) < 0.05


@pytest.mark.parametrize("kind", ["float32", "list"])
def test_data_sorted_by_class_learns_as_well_as_shuffled_data(store, kind):
    def loss(*data, **settings):
        trainer = new_trainer(**settings)
        trainer.fit(*data, epochs=4)
        return trainer.evaluate(X, y)["loss"]

    data = (as_list(X, y, 500),) if kind == "list" else (store(X, kind), y)
    assert loss(*data) < 1.1 * loss(X, y) < 0.7 * loss(X, y, shuffle=False)


@pytest.mark.parametrize("kind", ["float32", "h5py"])
def test_a_window_of_a_sorted_file_holds_most_classes_however_many_there_are(store, kind, monkeypatch):
    def classes_at_the_start(y, predictions):
        return len(np.unique(y[:2000]))

    monkeypatch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 2 * 2000)
    labels = np.arange(6000) // 10
    trainer = xpnn.Trainer(xpnn.MLP([1, 600], compile=False, seed=0), "cross_entropy", batch_size=500)
    trainer.metrics = classes_at_the_start
    assert trainer.fit(store(np.ones((6000, 1)), kind), labels)["classes_at_the_start"][0] > 590


@pytest.mark.parametrize("rows", [2310, 2500, 2745])
@pytest.mark.parametrize("kind", ["float32", "list"])
def test_an_epoch_of_sorted_data_ends_on_a_fair_sample_however_the_windows_fall(store, kind, rows):
    def classes_at_the_end(y, predictions):
        return len(np.unique(y[-48:]))

    labels = np.arange(rows) * 5 // rows
    data = (as_list(X[:rows], labels, rows // 5),) if kind == "list" else (store(X[:rows]), labels)
    history = new_trainer(batch_size=8, metrics=classes_at_the_end).fit(*data, epochs=2)
    assert history["classes_at_the_end"] == [5, 5]


@pytest.mark.parametrize("kind", ["uint8", "h5py", "chunks"])
def test_ten_times_the_rows_take_no_more_memory(store, kind, monkeypatch):
    monkeypatch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 1 << 16)

    def peak(rows):
        table, labels = np.ones((rows, 512), np.uint8), np.zeros(rows, np.int64)
        data = (Chunks(table, labels),) if kind == "chunks" else (store(table, kind, f"X{rows}"), labels)
        trainer = xpnn.Trainer(xpnn.MLP([512, 2], compile=False), "cross_entropy")
        with tracing_memory():
            if kind != "chunks":
                trainer.net.standardize(data[0])
            trainer.fit(*data)
            trainer.evaluate(*data)
            return tracemalloc.get_traced_memory()[1]

    assert peak(4000) < 1.5 * peak(400)


def test_a_metric_never_holds_the_predictions_of_all_rows():
    trainer = xpnn.Trainer(xpnn.MLP([8, 1000], compile=False), "cross_entropy", metrics="accuracy")
    with tracing_memory():
        trainer.fit(X, y, validation=(X, y))
        assert tracemalloc.get_traced_memory()[1] < ROWS * 1000 * 4 / 2


@pytest.mark.parametrize("kind", ["uint8", "float64", "zarr"])
def test_a_file_standardizes_as_the_array_does(store, kind):
    from_file = xpnn.MLP([8, 8], seed=0).standardize(store(X, kind), store(X[:, ::-1], kind, "y"))
    from_array = xpnn.MLP([8, 8], seed=0).standardize(X, X[:, ::-1])
    np.testing.assert_allclose(from_file.predict(X), from_array.predict(X), atol=1e-5)


def test_chunks_serve_for_validation_and_resume_from_a_checkpoint(tmp_path):
    def history(chunks, epochs, checkpoint):
        return new_trainer().fit(chunks, epochs=epochs, validation=as_list(X, y), checkpoint=checkpoint)

    history(Chunks(X, y), 1, tmp_path / "fit")
    assert history(Chunks(X, y), 2, tmp_path / "fit") == history(Chunks(X, y), 2, None)
    with pytest.raises(xpnn.CheckpointError, match="training data"):
        history(Chunks(X[:-1], y[:-1]), 2, tmp_path / "fit")


def test_a_generator_serves_for_one_epoch_only():
    trainer = new_trainer()
    chunks = Chunks(X[mixed], y[mixed])
    with pytest.raises(ValueError, match="can be read only once"):
        trainer.fit(iter(chunks), epochs=2)
    assert trainer._learner.state.steps == 0
    assert trainer.fit(iter(chunks)) == new_trainer().fit(chunks)

    class SameGenerator:
        def __iter__(self, chunks=iter(chunks)):  # noqa: B008
            return chunks

    with pytest.raises(ValueError, match="each pass must start anew"):
        trainer.fit(SameGenerator(), epochs=2)


def test_the_next_chunks_are_read_while_the_trainer_works():
    has_read_on = threading.Event()

    def chunks():
        yield X[mixed[:1024]], y[mixed[:1024]]
        has_read_on.set()
        yield X[mixed[1024:]], y[mixed[1024:]]

    class Waiting(xpnn.Metric):
        name, combine = "overlapped", staticmethod(all)

        def summarize(self, *_):
            return has_read_on.wait(10)

    assert new_trainer(metrics=Waiting()).fit(chunks())["overlapped"] == [True]


def test_a_chunk_that_fails_to_read_raises_in_the_caller():
    with pytest.raises(OSError, match="bad sector"):
        new_trainer().fit(Chunks(X, y, fails_at=20))


def test_an_error_in_training_ends_the_reading_of_endless_chunks():
    def endless():
        yield X * 1e30, y
        while True:
            yield X[:0], y[:0]

    with pytest.raises(xpnn.DivergenceError):
        new_trainer().fit(endless())


@pytest.mark.parametrize("kind", ["float32", "float64", "h5py"])
def test_a_bad_value_is_named_by_its_row_in_the_file(store, kind):
    broken = X.copy()
    broken[2345, 6] = np.nan
    stored, trainer = store(broken, kind), new_trainer()
    for call in (trainer.fit, trainer.evaluate, lambda X, y: trainer.net.predict(X), trainer.net.standardize):
        with pytest.raises(ValueError, match=r"X holds NaN \(row 2345, column 6\)"):
            call(stored, y)


@pytest.mark.parametrize(
    ("loss", "value"), [("cross_entropy", 0.5), ("binary_cross_entropy", 2), ("poisson", -1), ("huber", np.inf)]
)
def test_a_bad_target_or_weight_is_named_by_its_row_in_the_file(store, loss, value):
    targets, trainer = np.eye(5)[y], xpnn.Trainer(xpnn.MLP([8, 5]), loss)
    with pytest.raises(ValueError, match="sample_weight holds -1 .row 2345"):
        trainer.fit(store(X, "h5py"), targets, sample_weight=1 - 2.0 * (np.arange(ROWS) == 2345))
    targets[2345] = value
    with pytest.raises(ValueError, match=r"[Rr]ow 2345\b"):
        trainer.fit(store(X, "uint8"), targets)


def test_gaps_that_a_store_masks_are_refused():
    class Variable:  # as in netCDF
        shape, dtype = X.shape, X.dtype

        def __getitem__(self, rows):
            return np.ma.masked_array(X, np.eye(ROWS, 8, k=-2345))[rows]

    trainer = new_trainer()
    for call in (trainer.fit, trainer.evaluate, lambda X, y: trainer.net.predict(X)):
        with pytest.raises(ValueError, match="X has masked entries"):
            call(Variable(), y)


def test_labels_in_a_store_are_read_once_and_not_for_each_block(store):
    class Labels:
        shape, dtype, reads = y.shape, y.dtype, 0

        def __getitem__(self, rows):
            self.reads += 1
            return y[rows]

    new_trainer().fit(store(X, "uint8"), labels := Labels())
    assert labels.reads == 1


def test_a_store_whose_chunks_make_shuffling_slow_is_pointed_out():
    with pytest.warns(RuntimeWarning, match="chunks of 1000 rows"):
        new_trainer().fit(zarr.create_array({}, data=X[:1000], chunks=(1000, 8)), y[:1000])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"X": X}, TypeError, "y is missing"),
        ({"X": X.tolist()}, TypeError, "a series of .X, y. pairs"),
        ({"X": []}, ValueError, "holds no examples"),
        ({"X": [(X, y), (X[:, 1:], y)], "epochs": 1}, ValueError, "X of chunk 1 has 7 columns"),
        ({"X": [(X, y), (X, np.eye(5)[y])]}, ValueError, "Give it in one way"),
        ({"X": [(X[:0], y)]}, ValueError, "X of chunk 0 is empty"),
        ({"X": [(X, y, y)]}, TypeError, "item 0 is a tuple of length 3"),
        ({"X": [(X, y)], "sample_weight": y}, TypeError, "Chunks take no sample_weight"),
        ({"X": zarr.create_array({}, data=X), "y": y[1:]}, ValueError, r"y has the shape \(2999,\)"),
        ({"X": X, "y": y, "validation": X}, TypeError, "validation must be"),
    ],
)
def test_data_of_the_wrong_form_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        new_trainer().fit(**arguments)


def test_millions_of_rows_are_shuffled_evenly_and_anew_by_each_seed():
    rows = 1_100_000
    order, again, other = (sources.shuffled(rows, np.random.default_rng(seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(np.sort(order), np.arange(rows))
    np.testing.assert_array_equal(order, again)
    for unrelated in (np.arange(rows), other, np.roll(order, 1)):
        assert abs(np.corrcoef(order, unrelated)[0, 1]) < 0.005

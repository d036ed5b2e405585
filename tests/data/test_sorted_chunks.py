"""Chunks that are sorted train as shuffled rows do, by way of a temporary file."""

import errno
import io
import tempfile
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import xpnn

ROWS = 3000
rng = np.random.default_rng(0)
y = np.sort(rng.integers(5, size=ROWS))
X = (rng.uniform(size=(ROWS, 8)) * 3 + 2 * np.eye(8)[y]).astype(np.float32)
mixed = rng.permutation(ROWS)


@pytest.fixture(autouse=True)
def files(monkeypatch, tmp_path):
    """The temporary files that were made, with windows of about 450 rows. No test may leave one."""
    made, make = [], tempfile.TemporaryFile
    monkeypatch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 4096)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **options: made.append(make(**options)) or made[-1])
    yield made
    assert all(file.closed for file in made)
    assert not list(tmp_path.iterdir())


class InOrder:
    def __init__(self, chunks):
        self.chunks = chunks

    def __iter__(self):
        return iter(self.chunks)


def split(X, y, pieces=10):
    return list(zip(np.split(X, pieces), np.split(y, pieces), strict=True))


def new_trainer(outputs=5, loss="cross_entropy", **settings):
    return xpnn.Trainer(xpnn.MLP([8, 16, outputs], compile=False, seed=0), loss, xpnn.Adam(0.01), **settings)


def loss_after(*data, epochs=1, **settings):
    trainer = new_trainer(**settings)
    trainer.fit(*data, epochs=epochs)
    return trainer.evaluate(X, y)["loss"]


SORTED = {
    "list": split(X, y),
    "iterable": InOrder(split(X, y, 100)),
    "two chunks": split(X, y, 2),
    "probabilities": split(X, np.eye(5)[y]),
    "sparse": [(scipy.sparse.coo_matrix(rows), labels) for rows, labels in split(X, y)],
}


@pytest.mark.parametrize("epochs", [1, 3])
@pytest.mark.parametrize("kind", SORTED)
def test_sorted_chunks_learn_as_well_as_shuffled_rows(kind, epochs):
    shuffled = loss_after(X, y, epochs=epochs)
    assert loss_after(SORTED[kind], epochs=epochs) < 1.1 * shuffled < 0.7 * loss_after(X, y, shuffle=False)


@pytest.mark.parametrize("as_matrix", [np.asarray, scipy.sparse.csr_array])
def test_every_row_comes_back_from_the_file_once_and_with_its_target(as_matrix, files):
    seen, numbers = [], np.arange(ROWS, dtype=np.float32)
    table = np.eye(8, dtype=np.float32)[mixed % 8] * numbers[:, None]
    net = xpnn.MLP([8, 1], compile=False)
    net.set_weights({"0.W": np.ones(8)})

    def record(y, predictions):
        np.testing.assert_array_equal(predictions, y)
        seen.append(y[:, 0])
        return 0

    chunks = [(as_matrix(rows), targets) for rows, targets in split(table, numbers)]
    xpnn.Trainer(net, "squared_error", xpnn.SGD(0.0), metrics=record, seed=0).fit(chunks, epochs=2)
    assert files
    np.testing.assert_array_equal(np.sort(seen), [numbers, numbers])
    assert np.mean(seen[0] == seen[1]) < 0.05
    np.testing.assert_allclose(np.reshape(seen, (-1, 500)).mean(axis=1), ROWS / 2, rtol=0.1)


@pytest.mark.parametrize(
    "targets",
    [np.arange(ROWS) >= 0.97 * ROWS, np.column_stack([mixed, np.arange(ROWS)]) / ROWS],
    ids=["a rare class", "the second target"],
)
def test_other_ways_to_be_sorted_are_noticed(targets, files):
    new_trainer(targets.size // ROWS, "squared_error").fit(split(X, targets))
    assert files


@pytest.mark.parametrize("container", [list, InOrder, iter])
@pytest.mark.parametrize("targets", [y[mixed], mixed % 1000, X[mixed, :5]], ids=["classes", "1000 classes", "numbers"])
def test_chunks_of_shuffled_rows_need_no_file(container, targets, files):
    trainer = new_trainer(1000) if targets.ndim == 1 else new_trainer(5, "squared_error")
    trainer.fit(container(split(X[mixed], targets)))
    assert not files


@pytest.mark.parametrize("container", [list, iter])
def test_without_shuffling_sorted_chunks_keep_their_order(container, files):
    assert loss_after(container(split(X, y)), shuffle=False) == loss_after(X, y, shuffle=False)
    assert not files


def test_a_sorted_iterator_is_refused():
    with pytest.raises(ValueError, match="chunks are sorted.*Pass a list.*shuffle=False"):
        new_trainer().fit(iter(split(X, y)))


def test_a_full_disk_is_named_before_any_weight_changes(monkeypatch, tmp_path, files):
    class SmallDisk(io.BytesIO):
        def write(self, contents):
            if self.tell() >= 20_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(contents[:1000])

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: files.append(SmallDisk()) or files[-1])
    trainer = new_trainer()
    with pytest.raises(OSError, match="temporary copy.*No space left.*TMPDIR") as caught:
        trainer.fit(split(X, y))
    assert caught.value.errno == errno.ENOSPC
    assert str(tmp_path) in str(caught.value)
    np.testing.assert_array_equal(trainer.net.predict(X), new_trainer().net.predict(X))


def test_a_fit_that_diverges_leaves_no_file(files):
    with pytest.raises(xpnn.DivergenceError):
        new_trainer(1, "squared_error").fit(split(X * 1e30, y))
    assert files


def test_a_fit_on_sorted_chunks_resumes_to_the_same_result(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "fit"
    new_trainer().fit(split(X, y), epochs=1, checkpoint=path)
    assert new_trainer().fit(split(X, y), epochs=2, checkpoint=path) == new_trainer().fit(split(X, y), epochs=2)


def test_ten_times_the_sorted_chunks_take_no_more_memory(monkeypatch, files):
    monkeypatch.setattr("xpnn.data.windows.VALUES_PER_WINDOW", 1 << 16)
    table = np.ones((200, 512), np.float32)

    def peak(count):
        chunks = [(table, np.full(200, 2 * number // count)) for number in range(count)]
        trainer = xpnn.Trainer(xpnn.MLP([512, 2], compile=False), "cross_entropy")
        tracemalloc.start()
        try:
            trainer.fit(chunks)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40) < 1.5 * peak(4)
    assert len(files) == 4

"""What a GPU adds to the math: streams, threads, its memory, and sizes that fill it."""

import _thread
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpnn
from tests.engines.cuda import simulator
from xpnn.backend import to_numpy


def examples(rows, widths):
    rng = np.random.default_rng(0)
    return rng.standard_normal((rows, widths[0]), np.float32), rng.integers(0, widths[-1], rows)


def train(widths, X, y, batch_size, **options):
    net = xpnn.MLP(widths, "tanh", seed=0, **({"backend": "cupy", "compile": True} | options))
    xpnn.Trainer(net, "cross_entropy", xpnn.SGD(0.05, momentum=0.9), batch_size).fit(X, y, epochs=2)
    return {name: to_numpy(W) for name, W in net.weights().items()}


@pytest.fixture
def limit_memory(gpu):
    """`limit_memory(size)` leaves CuPy that many bytes more than it uses."""
    pool = gpu.get_default_memory_pool()

    def limit(size):
        pool.free_all_blocks()
        pool.set_limit(size=pool.total_bytes() + size)

    yield limit
    pool.set_limit(size=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("widths", "batch_size"),
    [
        ([784, 10, 2], 1),
        ([54, 100, 7], 200),
        ([785, 513, 300, 10], 250),
        ([1000, 2050, 1030, 3], 1100),
        ([9, 65, 2], 20_000),
    ],
    ids=["online", "small", "medium", "wide", "large batch"],
)
def test_real_sizes_agree_with_numpy_and_repeat_bit_for_bit(gpu, widths, batch_size, dtype, request):
    if max(widths) >= 1000:
        request.getfixturevalue("real_gpu")
    X, y = examples(int(3.5 * batch_size), widths)
    first, again = (train(widths, X, y, batch_size, dtype=dtype) for _ in range(2))
    np.testing.assert_equal(again, first)
    for name, W in train(widths, X, y, batch_size, dtype=dtype, backend="numpy", compile=False).items():
        np.testing.assert_allclose(first[name], W, atol=1e-5 if dtype == "float32" else 1e-13)


@pytest.mark.parametrize("precision", ["tf32", "bf16"], indirect=True)
def test_tensor_cores_train_almost_as_full_precision_does(real_gpu, precision):
    widths = [1000, 1030, 1030, 3]
    X, y = examples(4096, widths)
    coarse, full = train(widths, X, y, 1024, precision=precision), train(widths, X, y, 1024)
    assert 1e-7 < np.abs(coarse["1.W"] - full["1.W"]).max() < 1e-3


@pytest.mark.parametrize("way", ["chosen", "cublas"])
def test_work_waits_for_the_current_stream(gpu, force, way):
    force(way)
    net, (X, _) = xpnn.MLP([5, 3], backend="cupy", compile=True, seed=0), examples(64, [5, 3])
    expected, real, given = net.predict(X), gpu.asarray(X), gpu.zeros(X.shape, "float32")
    slow = gpu.ones((1, 1) if simulator.is_attached() else (4096, 4096), "float32")  # simulated work always waits
    gpu.cuda.Device().synchronize()
    with gpu.cuda.Stream(non_blocking=True):
        for _ in range(10):
            slow @ slow
        given[...] = real
        np.testing.assert_array_equal(net.predict(given).get(), expected)


@pytest.mark.parametrize("series", [list, iter])
def test_chunks_are_read_after_the_current_stream_has_written_them(gpu, series):
    X, y = examples(64, [5, 3])
    trainer = xpnn.Trainer(xpnn.MLP([5, 3], backend="cupy", compile=True, seed=0), "cross_entropy")
    expected, real, given = trainer.evaluate(X, y), gpu.asarray(X), gpu.zeros(X.shape, X.dtype)
    gpu.cuda.Device().synchronize()
    with gpu.cuda.Stream(non_blocking=True):
        given[...] = real
        found = trainer.evaluate(series([(given[:32], y[:32]), (given[32:], y[32:])]))
    assert found == pytest.approx(expected)


def test_threads_may_predict_at_once(gpu):
    net, (X, _) = xpnn.MLP([5, 3], backend="cupy", compile=True, seed=0), examples(64 * 40, [5, 3])
    expected = [net.predict(part) for part in np.split(X, 40)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(net.predict, np.split(X, 40))), expected)


def test_data_that_does_not_fit_is_streamed_to_the_same_result(gpu, limit_memory):
    widths = [500, 2]
    X, y = examples(100_000, widths)
    expected = train(widths, X, y, 256)
    limit_memory(X.nbytes * 3 // 4)
    np.testing.assert_equal(train(widths, X, y, 256), expected)


@pytest.mark.parametrize("compile", [False, True])
def test_running_out_of_memory_names_the_remedy_and_spares_the_weights(gpu, limit_memory, compile):
    net = xpnn.MLP([4, 2000, 3], backend="cupy", compile=compile, seed=0)
    trainer, before = xpnn.Trainer(net, "cross_entropy", batch_size=100_000), net.variables.to_numpy()
    X, y = examples(100_000, [4, 3])
    limit_memory(100 << 20)
    with pytest.raises(MemoryError, match=r"allocating [\d,]+ bytes.*GiB free. Lower batch_size"):
        trainer.fit(X, y)
    np.testing.assert_equal(net.variables.to_numpy(), before)
    trainer.batch_size = 500
    assert np.isfinite(trainer.fit(X[:1000], y[:1000])["loss"][0])


def test_ctrl_c_stops_a_long_epoch_part_of_the_way(gpu):
    trainer = xpnn.Trainer(xpnn.MLP([2, 8, 2], backend="cupy", compile=True, seed=0), "cross_entropy", batch_size=1)
    X, y = examples(3_000_000, [2, 2])
    trainer.fit(X[:2], y[:2])

    def interrupt():
        while trainer._learner.state.steps <= 2:
            time.sleep(0.01)
        _thread.interrupt_main()

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(X, y)
    assert 2 < trainer._learner.state.steps < len(X)


def test_a_gpu_can_be_chosen_by_its_number(gpu):
    last = gpu.cuda.runtime.getDeviceCount() - 1
    X, y = examples(64, [5, 3])
    np.testing.assert_allclose(train([5, 3], X, y, 16, device=last)["0.W"], train([5, 3], X, y, 16)["0.W"], atol=1e-6)
    assert xpnn.MLP([5, 3], backend="cupy", device=last).weights()["0.W"].device.id == last
    assert gpu.cuda.runtime.getDevice() == 0
    with pytest.raises(ValueError, match=f"numbered from 0 to {last}"):
        xpnn.MLP([5, 3], backend="cupy", device=last + 1)

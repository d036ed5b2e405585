"""Other libraries' arrays on the GPU come in and go out through DLPack."""

from types import SimpleNamespace

import numpy as np
import pytest

import xpnn
from tests.engines.cuda import simulator

X = np.random.default_rng(0).standard_normal((64, 5), np.float32)
y = np.arange(64) % 3


class Foreign:
    """An array of a library that offers only DLPack, and that works on a stream of its own."""

    def __init__(self, source):
        import cupy

        self.stream = cupy.cuda.Stream(non_blocking=True)
        with self.stream:
            self._array = cupy.from_dlpack(source).copy()
        self.shape, self.ndim, self.dtype = self._array.shape, self._array.ndim, self._array.dtype
        self.device, self._source = self._array.device, source

    def __dlpack__(self, **options):
        with self.stream:
            return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __array_namespace__(self, api_version=None):
        return SimpleNamespace(__name__="foreign", from_dlpack=Foreign, asarray=lambda array, device: array)


@pytest.fixture(params=["cupy", "torch", "jax", "foreign"])
def convert(request, gpu, monkeypatch):
    """Makes a NumPy array one of the library's, on the GPU."""
    from_dlpack = Foreign
    if request.param in ("torch", "jax") and simulator.is_attached():
        pytest.skip("needs a real GPU")
    if request.param != "foreign":
        monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        from_dlpack = pytest.importorskip({"jax": "jax.numpy"}.get(request.param, request.param)).from_dlpack
    return lambda array: from_dlpack(gpu.asarray(array))


def test_a_prediction_goes_out_in_kind(gpu, engine, convert):
    net, given = xpnn.MLP([5, 3], seed=0, **engine), convert(X)
    answer = net.predict(given)
    assert type(answer) is type(given)
    np.testing.assert_allclose(gpu.from_dlpack(answer).get(), xpnn.MLP([5, 3], seed=0).predict(X), atol=1e-6)


def test_training_gives_the_weights_that_numpys_arrays_give(engine, convert):
    def weights(X, y):
        net = xpnn.MLP([5, 3], seed=0, **engine)
        xpnn.Trainer(net, "cross_entropy", batch_size=16, seed=0).fit(X, y)
        return net.weights()["0.W"].get()

    np.testing.assert_array_equal(weights(convert(X), convert(y.astype(np.int32))), weights(X, y))


def test_data_on_the_gpu_is_not_copied(gpu, convert):
    class Allocations(gpu.cuda.MemoryHook):
        largest = 0

        def malloc_preprocess(self, size, **others):
            self.largest = max(self.largest, size)

    net, wide = xpnn.MLP([500, 1], backend="cupy", compile=True), np.ones((16_384, 500), np.float32)
    trainer, given = xpnn.Trainer(net, "squared_error", batch_size=64), convert(wide)
    with Allocations() as allocations:
        trainer.fit(given, wide[:, :1])
    assert 0 < allocations.largest < wide.nbytes / 2

"""Choosing a back end, and moving arrays to it and from it."""

import sys
import types

import numpy as np
import pytest

import xpnn
from xpnn.backend import choose_backend, is_on_gpu, like, to_numpy


def no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


def cupy_whose_count_is(count, version="14.0.0"):
    cuda = types.SimpleNamespace(runtime=types.SimpleNamespace(getDeviceCount=count))
    return types.SimpleNamespace(cuda=cuda, __version__=version)


@pytest.mark.parametrize(
    ("cupy", "cause"),
    [
        (None, r"CuPy 14 or later, but it is not installed.*xpnn\[cuda12\]"),
        (cupy_whose_count_is(lambda: 1, "13.6.0"), r"CuPy 14 or later, but 13.6.0 is installed.*xpnn\[cuda12\]"),
        (cupy_whose_count_is(lambda: 0), "there is no GPU"),
        (cupy_whose_count_is(no_driver), "cudaErrorInsufficientDriver"),
    ],
)
def test_without_a_gpu_cupy_is_an_error_and_auto_is_numpy(monkeypatch, cupy, cause):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    net = xpnn.MLP([2, 1], backend="auto")
    assert net.backend == "numpy"
    for ask in (lambda: xpnn.MLP([2, 1], backend="cupy"), lambda: net.to("cupy")):
        with pytest.raises(RuntimeError, match=f'{cause}.*pass backend="auto"'):
            ask()
    monkeypatch.undo()  # array-api-compat looks for the array class in whatever is called cupy
    assert net.predict([[0, 0]]).tolist() == [[0]]


def test_a_namespace_chooses_the_back_end_that_holds_the_weights(xp, device):
    W = xpnn.MLP([2, 1], backend=xp, device=device).weights()["0.W"]
    own = xp.zeros(1, device=device)
    assert (type(W), W.device) == (type(own), own.device)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "cuda"}, "backend is 'cuda'. Choose"),
        ({"backend": None}, "backend is None"),
        ({"backend": sys}, "Array API namespace"),
        ({"device": "cuda:0"}, "NumPy has only the CPU"),
    ],
)
def test_an_unknown_back_end_or_device_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        xpnn.MLP([2, 1], **options)


def test_jax_is_refused_with_what_it_lacks():
    jnp = pytest.importorskip("jax.numpy")
    with pytest.raises(ValueError, match="jax.numpy.*lacks.*int64.*arrays that can be written to"):
        xpnn.MLP([2, 1], backend=jnp)


@pytest.mark.parametrize(
    ("change", "lacked"),
    [
        ({"expm1": None}, "the functions expm1"),
        ({"asarray": lambda array, device: np.broadcast_to(array, array.shape)}, "arrays that can be written to"),
        ({"int64": np.int32}, "the dtype int64"),
        ({"__name__": "elsewhere"}, "a name under which it can be imported"),
    ],
)
def test_a_namespace_is_refused_with_what_it_lacks(monkeypatch, change, lacked):
    library = types.ModuleType("library")
    names = vars(np) | {"__name__": "library", "__getattr__": None} | change
    vars(library).update({name: value for name, value in names.items() if value is not None})
    monkeypatch.setitem(sys.modules, "library", library)
    with pytest.raises(ValueError, match=f"lacks what a network needs: {lacked}"):
        xpnn.MLP([2, 1], backend=library)


def test_any_librarys_device_without_float64_trains_in_float32():
    strict = pytest.importorskip("array_api_strict", "2.6")
    X = np.random.default_rng(0).normal(size=(20, 2))

    def losses(**options):
        net = xpnn.MLP([2, 4, 2], dropout=0.2, seed=0, **options).standardize(X)
        trainer = xpnn.Trainer(net, "cross_entropy", xpnn.Adam(xpnn.schedules.Cosine(0.1, 9)), batch_size=8, seed=0)
        return trainer.fit(X, X[:, 0] > 0, epochs=3)["loss"]

    np.testing.assert_allclose(losses(backend=strict, device=strict.Device("no_float64")), losses(), rtol=1e-5)


def test_arrays_come_back_from_the_back_end_as_they_went(on_backend):
    host = np.arange(6, dtype=np.float32).reshape(2, 3)
    placed = choose_backend(**on_backend).asarray(host)
    np.testing.assert_array_equal(to_numpy(placed), host, strict=True)
    np.testing.assert_array_equal(like([], placed), host, strict=True)
    assert (type(like(placed, host)), like(placed, host).device) == (type(placed), placed.device)


def test_scatter_add_sums_the_columns_that_share_an_index(xp, device):
    values = xp.asarray([[1.0, 2.0, 4.0, 8.0], [0.5, 0.0, 0.25, 1.0]], device=device)
    sums = xpnn.scatter_add(xp, values, xp.asarray([2, 0, 2, -1], device=device), 5)
    assert to_numpy(sums).tolist() == [[2, 0, 5, 0, 8], [0, 0, 0.75, 0, 1]]
    assert sums.device == values.device


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("library", ["torch", "jax.numpy", "ml_dtypes"])
def test_a_dtype_that_numpy_lacks_is_widened(library, dtype):
    module, X = pytest.importorskip(library), np.array([[0.5, -3.0], [1.25, 0.0]], np.float32)
    narrow = (np if library == "ml_dtypes" else module).asarray(X, dtype=getattr(module, dtype))
    np.testing.assert_array_equal(to_numpy(narrow), X, strict=True)


def test_narrow_integers_stay_integers():
    narrow = np.array([15, 0], pytest.importorskip("ml_dtypes").uint4)
    np.testing.assert_array_equal(to_numpy(narrow), np.array([15, 0], np.int8), strict=True)


@pytest.mark.parametrize("labels", [["cat", "dog"], [False, True]])
@pytest.mark.parametrize("name", ["MLPClassifier", "TabularClassifier"])
@pytest.mark.filterwarnings("ignore:.*Maximum iterations")
def test_arrow_labels_that_dlpack_cannot_describe_are_labels(name, labels):
    """With pyarrow 18, asking where such an array lies raises."""
    arrow = pytest.importorskip("pyarrow")
    pytest.importorskip("sklearn")
    X, y = np.linspace(-1, 1, 40)[:, None], np.repeat(labels, 20)
    options = {"max_iter": 3} if name == "MLPClassifier" else {"n_members": 2, "max_epochs": 1}
    model = getattr(xpnn, name)(random_state=0, compile=False, **options).fit(X, arrow.array(y.tolist()))
    assert model.classes_.tolist() == labels
    assert model.score(X, arrow.array(y.tolist())) == np.mean(model.predict(X) == y)


def test_an_array_whose_device_cannot_be_asked_for_is_on_the_host(on_backend):
    class Booleans(list):
        def __dlpack_device__(self):
            raise TypeError("Bit-packed boolean data type not supported by DLPack.")

    trainer = xpnn.Trainer(xpnn.MLP([1, 2], seed=0, **on_backend), "cross_entropy")
    X, y = np.array([[0.0], [1.0]]), Booleans([False, True])
    assert not is_on_gpu(y)
    assert trainer.evaluate(X, y) == trainer.evaluate(X, [0, 1])

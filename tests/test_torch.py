"""PyTorch as a back end: NumPy's results, tensors in and out, its global state, and the traffic with a device."""

import contextlib
import copy
import pickle
import sys

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

rng = np.random.default_rng(0)
X = np.column_stack([rng.integers(5, size=96), rng.normal(size=(96, 3))]).astype(np.float32)
CLASSES, Y = rng.integers(3, size=96), rng.normal(size=(96, 3)).astype(np.float32)
CLOSE = {"rtol": 2e-4, "atol": 2e-5}


@pytest.fixture(autouse=True)
def torch(backend_name):
    if backend_name != "torch":
        pytest.skip("needs --backend torch")
    import torch

    return torch


@pytest.fixture
def gpu(torch):
    """The device without float64, whichever of PyTorch's the run is for."""
    from tests import without_float64

    return without_float64


def every_layer(**options):
    first = [xpnn.Embedding(4, {0: 5}, 2), xpnn.Scale(5), xpnn.PiecewiseLinear(5, {2: [-1, 0, 1]}), xpnn.Periodic(7, 1)]
    block = xpnn.Residual([xpnn.LayerNorm(6), xpnn.Dense(6, 6, "gelu"), xpnn.Dropout(0.3)])
    heads = xpnn.Parallel([xpnn.Dense(2, 2, "elu"), xpnn.Interpolation([4])], inputs=[[5, 0], [1]])
    layers = [*first, xpnn.Dense(14, 6, "leaky_relu", bias=False), xpnn.BatchNorm(6), block, heads, xpnn.Dense(3, 3)]
    return xpnn.Network(layers, seed=0, **options)


def trained(net, X=X, y=CLASSES, loss="cross_entropy", optimizer=None, **fit):
    schedule = xpnn.schedules.Warmup(xpnn.schedules.Cosine(0.05, 6), 2)
    optimizer = optimizer or xpnn.SGD(schedule, momentum=0.9, weight_decay=0.01, clip_norm=1.0)
    history = xpnn.Trainer(net, loss, optimizer, batch_size=40, seed=1).fit(X, y, epochs=2, **fit)
    return {"loss": history["loss"]} | {name: to_numpy(W) for name, W in net.weights().items()}


def assert_same(found, expected, **tolerance):
    for name, wanted in expected.items():
        np.testing.assert_allclose(found[name], wanted, **(tolerance or {"rtol": 0}), err_msg=name)


def test_a_fit_of_every_layer_has_numpys_start_shuffles_and_masks(on_backend):
    weights = np.linspace(0, 2, 96)
    found, expected = (trained(every_layer(**o), sample_weight=weights) for o in (on_backend, {"compile": False}))
    assert_same(found, expected, **CLOSE)


@pytest.mark.parametrize("optimizer", [xpnn.Adam(0.01), xpnn.Muon(0.01), xpnn.RMSprop(), xpnn.BFGS(), xpnn.LBFGS()])
def test_an_objective_with_an_unknown_is_trained_as_on_numpy(on_backend, optimizer):
    def decay(xp, net, X, rate):
        u = net(X)
        return (xpnn.derivative(u, X, 0) + rate * u) ** 2 + xp.abs(u - 1.0) ** 2.5

    def fit(**options):
        net = xpnn.MLP([3, 4, 1], "tanh", seed=0, **options).standardize(points := X[:, 1:].astype(np.float64))
        return trained(net, points, None, xpnn.Objective(decay, learn={"rate": 0.5}), optimizer)

    assert_same(fit(**on_backend), fit(compile=False), **CLOSE)


def test_a_float64_network_keeps_all_its_digits_in_constants_that_name_no_dtype(torch):
    class Slope(xpnn.ActivationFunction):
        def forward(self, xp, Z):
            return Z * xp.where(Z > 0, 1.0, 0.1) * xp.asarray([[0.3]]) + xp.ones((1, 1)) / 3 + xp.full((1, 1), 0.7)

    for dtype, rtol in (("float64", 1e-14), ("float32", 1e-5)):
        nets = (xpnn.MLP([4, 5, 1], Slope(), dtype=dtype, seed=0, backend=each) for each in (torch, "numpy"))
        np.testing.assert_allclose(*(net.predict(X) for net in nets), rtol=rtol, atol=rtol)


def test_a_tensor_that_requires_grad_gives_a_plain_tensor_on_its_device(torch, on_backend, device):
    net, plain = every_layer(**on_backend), every_layer(**on_backend)
    given = torch.asarray(X, device=device).requires_grad_()
    assert_same(trained(net, given, torch.asarray(CLASSES, device=device)), trained(plain))
    for rows in (given, torch.asarray(X).double().requires_grad_()):
        for answer in (net.predict(rows), net.jacobian(rows), *net.activations(rows)):
            assert (answer.device, answer.requires_grad) == (rows.device, False)
        np.testing.assert_array_equal(to_numpy(net.predict(rows)), plain.predict(X))
    assert given.grad is None
    np.testing.assert_array_equal(to_numpy(given), X)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint16", "uint32", "uint64", "float16", "bfloat16"])
def test_tensors_of_any_real_dtype_are_data(torch, on_backend, dtype):
    bits, labels = X > 0, CLASSES > 0
    given = (torch.asarray(array).to(getattr(torch, dtype)) for array in (bits, labels))
    nets = [xpnn.MLP([4, 300], seed=0, **on_backend).standardize(bits) for _ in range(2)]
    assert_same(trained(nets[0], *given), trained(nets[1], bits, labels), **CLOSE)


def test_numpy_arrays_that_pytorch_cannot_share_are_data(on_backend):
    net, frozen = xpnn.MLP([4, 2], seed=0, **on_backend), X.copy()
    frozen.flags.writeable = False
    for rows in (frozen, X[::-1], X.astype(">f4"), np.broadcast_to(X[:1], X.shape)):
        np.testing.assert_array_equal(net.predict(rows), net.predict(np.array(rows, np.float32, order="C")))


@contextlib.contextmanager
def default_float64(torch):
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "default dtype": default_float64,
    "default device": lambda torch: torch.device("meta"),
    "no_grad": lambda torch: torch.no_grad(),
    "inference_mode": lambda torch: torch.inference_mode(),
    "autocast": lambda torch: torch.autocast("cpu"),
}


@pytest.mark.parametrize("mode", MODES)
def test_pytorchs_global_state_neither_matters_nor_changes(torch, mode):
    def state():
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu")
        return torch.get_default_dtype(), torch.get_default_device(), modes, torch.get_rng_state().tolist()

    def use(net):
        return trained(net, given) | {"A": to_numpy(net.predict(given)), "J": to_numpy(net.jacobian(given))}

    given, plain = torch.asarray(X), every_layer(backend="torch")
    with MODES[mode](torch):
        before = state()
        found = use(net := every_layer(backend="torch"))
        assert state() == before
    assert_same(found, use(plain))
    assert_same(use(net), use(plain))  # what was made in that mode can be trained outside it


def test_a_device_that_pytorch_lacks_is_named(torch):
    for device in ("vulkan", "meta", "gpu", 1.5):
        with pytest.raises(ValueError, match=f"device is {device!r}, on which PyTorch cannot compute"):
            xpnn.MLP([2, 1], backend="torch", device=device)
    assert xpnn.MLP([2, 1], backend=torch, device=torch.device("cpu")).backend == "torch"


def test_a_float64_network_is_refused_on_a_device_without_it_and_stays_where_it_is(gpu):
    net = xpnn.MLP([4, 1], dtype="float64")
    for ask in (
        lambda: xpnn.MLP([4, 1], dtype="float64", backend="torch", device=gpu.NAME),
        lambda: net.to("torch", gpu.NAME),
    ):
        with pytest.raises(ValueError, match='has no float64.*dtype="float32"'):
            ask()
    assert (net.backend, net.predict(X).dtype) == ("numpy", np.float64)


def test_an_objective_is_refused_where_float32_would_swallow_its_signal(gpu):
    net = xpnn.MLP([3, 1], backend="torch", device=gpu.NAME).standardize(points := X[:, 1:] + np.array([0, 1e9, 0]))
    with pytest.raises(ValueError, match=r"Column 1 of the inputs varies by .* around 1e\+09.*Subtract that offset"):
        xpnn.Trainer(net, xpnn.Objective(lambda xp, net, X: net(X) ** 2)).fit(points, epochs=1)


def test_a_pickle_opens_where_the_device_or_pytorch_is_missing(gpu, monkeypatch):
    net = xpnn.MLP([4, 3], seed=0, backend="torch", device=gpu.NAME)
    pickled = pickle.dumps(net)
    for twin in (pickle.loads(pickled), copy.deepcopy(net)):
        assert str(twin.weights()["0.W"].device) == gpu.DEVICE
    on_cpu = pickle.loads(pickled.replace(gpu.DEVICE.encode(), b"vulkan:10"))
    assert str(on_cpu.weights()["0.W"].device) == "cpu"
    with monkeypatch.context() as patch:
        patch.setattr(sys.modules["torch"], "__version__", "1.0")
        on_numpy = pickle.loads(pickled)
    assert on_numpy.backend == "numpy"
    np.testing.assert_allclose(on_numpy.predict(X), net.predict(X), **CLOSE)


def test_a_trainer_moves_between_back_ends_in_the_middle_of_a_fit(gpu):
    def fit(*moves):
        trainer = xpnn.Trainer(every_layer(compile=False), "cross_entropy", xpnn.SGD(0.05, momentum=0.9), 40, seed=1)
        for move in moves:
            trainer.net.to(*move)
            trainer.fit(X, CLASSES, epochs=1)
            trainer = pickle.loads(pickle.dumps(trainer))
        return trainer.net.weights()

    assert_same(fit(["torch", gpu.NAME], ["torch"], ["numpy"]), fit(*[["numpy"]] * 3), **CLOSE)


def test_further_steps_cost_a_device_no_wait_and_no_upload(gpu):
    def traffic(batch_size):
        net = xpnn.MLP([4, 8, 3], dropout=0.1, seed=0, backend="torch", device=gpu.NAME)
        gpu.counts.clear()
        xpnn.Trainer(net, "cross_entropy", xpnn.Adam(), batch_size, seed=0).fit(X, CLASSES, epochs=1)
        return gpu.counts["waits"], gpu.counts["uploads"]

    assert traffic(4) == traffic(48)


def test_the_device_without_float64_refuses_what_mps_does(torch, gpu):
    ones = torch.ones(2, device=gpu.NAME)
    for refused in (ones.double, lambda: ones.sum(dtype=torch.float64), lambda: np.asarray(ones)):
        with pytest.raises(TypeError):
            refused()
    with pytest.raises(RuntimeError, match="same device"):
        ones + torch.ones(2)


@pytest.mark.filterwarnings("ignore:.*(Maximum iterations|lbfgs failed)")
class TestEstimators:
    @pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
    def test_float64_data_trains_in_float32_on_a_device_without_it(self, gpu, solver):
        options = {"solver": solver, "max_iter": 4, "random_state": 0, "class_weight": "balanced", "compile": False}
        labels = np.array(["b", "c", "a"])[CLASSES]
        ours = xpnn.MLPClassifier(5, **options, backend="torch", device=gpu.NAME).fit(X.astype(np.float64), labels)
        plain = xpnn.MLPClassifier(5, **options).fit(X, labels)
        assert (ours.network_.dtype, str(ours.coefs_[0].device)) == ("float32", gpu.DEVICE)
        np.testing.assert_allclose(ours.predict_proba(X), plain.predict_proba(X), **CLOSE)

    @pytest.mark.parametrize("labels", [CLASSES > 0, CLASSES * 2.0, CLASSES + 2.0**24, CLASSES.astype(np.uint16)])
    def test_labels_in_tensors_come_back_as_they_were(self, torch, on_backend, device, labels):
        mlp, plain = (xpnn.MLPClassifier(5, max_iter=2, random_state=0, **options) for options in (on_backend, {}))
        given = torch.asarray(X, device=device).requires_grad_()
        mlp.fit(given, torch.asarray(np.column_stack([labels, labels]))[:, 0])
        np.testing.assert_array_equal(to_numpy(mlp.predict(given)), plain.fit(X, labels).predict(X))

    def test_files_and_pickles_keep_the_device_and_go_on_training(self, torch, gpu, tmp_path):
        mlp = xpnn.MLPRegressor(hidden_layer_sizes=5, dropout=0.2, random_state=0, backend=torch, device=gpu.NAME)
        mlp.partial_fit(X, Y).save(path := tmp_path / "mlp.safetensors")
        twins = [xpnn.load(path), pickle.loads(pickle.dumps(mlp)), xpnn.load(path, backend="torch", device=gpu.NAME)]
        on_numpy, expected = xpnn.load(path, backend="numpy"), mlp.partial_fit(X, Y).predict(X)
        for twin in twins:
            assert str(twin.coefs_[0].device) == gpu.DEVICE
            np.testing.assert_array_equal(twin.partial_fit(X, Y).predict(X), expected)
        np.testing.assert_allclose(on_numpy.partial_fit(X, Y).predict(X), expected, **CLOSE)

"""The --backend option, and the fixtures that run one test on every back end and engine."""

import importlib
import os
import signal
import tempfile
from pathlib import Path

import hypothesis
import pytest

from tests.engines.cuda import simulator

BACKENDS = ("numpy", "array-api-strict", "cupy", "torch", "torch-without-float64")
COMPILING_BACKENDS = ("numpy", "cupy")
# These compare with float64's digits, but make no network of that dtype, which a device without it would refuse.
NEED_FLOAT64 = (
    *("tests/compiler/", "tests/engines/test_agreement.py::test_a_random_graph", "::test_an_interpreted_graph"),
    *("::test_every_back_end_and_engine", "::test_sparse_input", "::test_arrays_of_the_back_end_go_in_and_come_out"),
    *("::test_a_batch_whose_weights_are_all_zero", "::test_the_written_backward_of_each_activation_and_loss"),
)

# A fixture here only names a back end, so examples may share it. Compiling makes an example slow, not wrong.
hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[
        hypothesis.HealthCheck.too_slow,
        hypothesis.HealthCheck.function_scoped_fixture,
    ],
)
hypothesis.settings.load_profile("repeatable")


def lacks_float64(config):
    return config.getoption("backend") == "torch-without-float64"


def pytest_addoption(parser):
    parser.addoption("--backend", choices=BACKENDS, default="numpy", help="the array library to test on")


def pytest_configure(config):
    """Keep compiled code out of the user's cache, from before any test module imports xpnn."""
    folder = tempfile.TemporaryDirectory(prefix="xpnn-cache-")
    environment = pytest.MonkeyPatch()
    environment.setenv("XPNN_CACHE", folder.name)
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(environment.undo)


def pytest_generate_tests(metafunc):
    if "engine_name" in metafunc.fixturenames:
        compiles = metafunc.config.getoption("backend") in COMPILING_BACKENDS
        metafunc.parametrize("engine_name", ["eager", "compiled"] if compiles else ["eager"])


def pytest_collection_modifyitems(config, items):
    """Leave the tests that ask for no back end to the NumPy run."""
    if config.getoption("backend") != "numpy":
        config.hook.pytest_deselected(items=[item for item in items if "backend_name" not in item.fixturenames])
        items[:] = [item for item in items if "backend_name" in item.fixturenames]
    if lacks_float64(config):
        for item in items:
            if any(part in item.nodeid for part in NEED_FLOAT64):
                item.add_marker(pytest.mark.skip(reason="needs float64"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """On a device without float64, skip the tests that are refused for the lack of it."""
    try:
        return (yield)
    except ValueError as error:
        if lacks_float64(item.config) and "has no float64" in str(error):
            pytest.skip("needs float64")
        raise


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session", autouse=True)
def _hear_ctrl_c():
    """A shell starts a background job with SIGINT ignored, and the processes that tests start would inherit that."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


@pytest.fixture(scope="session")
def backend_name(request):
    """The library that --backend names. A test runs on every back end if it uses this fixture, however indirectly."""
    return request.config.getoption("backend").removesuffix("-without-float64")


@pytest.fixture(scope="session")
def compiles(backend_name):
    """Whether the back end has a compiler."""
    return backend_name in COMPILING_BACKENDS


@pytest.fixture(scope="session")
def xp(request, backend_name):
    """The back end's Array API namespace. On PyTorch it is the one that a network hands to its pieces."""
    if backend_name == "torch":
        from xpnn.backend import choose_backend

        return choose_backend("torch", request.getfixturevalue("device")).xp
    modules = {
        "numpy": "array_api_compat.numpy",
        "array-api-strict": "array_api_strict",
        "cupy": "array_api_compat.cupy",
    }
    return importlib.import_module(modules[backend_name])


@pytest.fixture(scope="session")
def device(request, backend_name):
    """The device for arrays of `xp`. array-api-strict's second one refuses to mix with host arrays, as a GPU does."""
    if lacks_float64(request.config):
        return importlib.import_module("tests.without_float64").DEVICE
    if backend_name == "array-api-strict":
        return importlib.import_module("array_api_strict").Device("device1")
    return None


@pytest.fixture
def on_backend(backend_name, xp, device):
    """The keyword arguments that put a `Network` or an `MLP` on the back end."""
    backend = xp if backend_name == "array-api-strict" else backend_name
    return {"backend": backend} if device is None else {"backend": backend, "device": device}


@pytest.fixture
def engine(on_backend, engine_name):
    """`on_backend` with `compile`: the test runs once eagerly and, where the back end has a compiler, once compiled."""
    return {**on_backend, "compile": engine_name == "compiled"}


@pytest.fixture(scope="session")
def mnist():
    """`xpnn.datasets.mnist()`, read-only because tests share it. Skips where loading it would download."""
    from xpnn import datasets

    if simulator.is_attached():
        pytest.skip("too much work for the simulated GPU")
    root = os.environ.get("XPNN_DATA")
    if not root or not all(any(Path(root, "mnist").glob(f"{name}*")) for name in datasets.MNIST_SHA256):
        pytest.skip("the four MNIST files are not in $XPNN_DATA/mnist")
    splits = datasets.mnist()
    for X, y in splits:
        X.flags.writeable = y.flags.writeable = False
    return splits

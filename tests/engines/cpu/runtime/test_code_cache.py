"""Kernels take their sizes at run time, so what has been compiled serves other shapes, and what repeats costs once."""

import numpy as np
import pytest

import xpnn
from tests.engines.cpu.machines import sharing_small_work, use_threads
from tests.engines.random_programs import assert_agree
from xpnn.engines.cpu.runtime import code_cache, jit

pytestmark = pytest.mark.usefixtures("no_cached_code")


@pytest.fixture
def compiled(monkeypatch):
    """The modules that LLVM has been given."""
    texts, machine_code = [], jit.machine_code
    monkeypatch.setattr(jit, "machine_code", lambda text, target: texts.append(text) or machine_code(text, target))
    use_threads(monkeypatch, 1)
    return texts


def fit(inputs, compile=True):
    rng = np.random.default_rng(0)
    layers = [xpnn.Dense(inputs, 48, "tanh"), xpnn.Dropout(0.1), xpnn.Dense(48, 3)]
    net = xpnn.Network(layers, compile=compile, seed=0)
    xpnn.Trainer(net, "cross_entropy", xpnn.SGD(0.1)).fit(rng.normal(size=(50, inputs)), np.arange(50) % 3)
    return net.weights()


def test_a_network_with_other_inputs_compiles_nothing_and_gives_the_eager_result(compiled):
    with sharing_small_work(parts=0, skips=False):
        fit(41)
        assert compiled
        compiled.clear()
        assert_agree(fit(45), fit(45, compile=False))
    assert not compiled


def test_kernels_from_the_disk_give_the_same_bits(compiled):
    with sharing_small_work(parts=0, skips=False):
        fit(41)
        code_cache._machine_code.cache_clear()
        code_cache._library.cache_clear()
        compiled.clear()
        from_the_disk = fit(45)
        assert not compiled
        code_cache._program.cache_clear()
        code_cache._machine_code.cache_clear()
        code_cache._library.cache_clear()
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(code_cache.disk_cache, "remembered", lambda key, make: make())
            np.testing.assert_equal(fit(45), from_the_disk)
        assert compiled


def test_a_thousand_columns_of_categories_take_little_more_code_than_a_hundred(compiled):
    lines = []
    for columns in (100, 1000):
        counts = {column: 3 + column % 7 for column in range(columns)}
        net = xpnn.Network([xpnn.Embedding(columns, counts, size=2)], compile=True, seed=0)
        X = np.random.default_rng(0).integers(3, size=(20, columns))
        expected = np.hstack([net.weights()[f"0.E{column}"][:, X[:, column]].T for column in range(columns)])
        np.testing.assert_array_equal(net.predict(X), expected)
        lines.append(sum(text.count("\n") for text in compiled))
    assert lines[1] < 2 * lines[0]


def test_networks_that_differ_only_in_a_setting_do_not_share_a_trace():
    X = np.array([[-1.0, 2.0]])
    for slope in (0.5, 0.25, 0.5):
        net = xpnn.Network([xpnn.Scale(2), xpnn.Activation(xpnn.activations.LeakyReLU(slope))], compile=True)
        np.testing.assert_array_equal(net.predict(X), [[-slope, 2.0]])


def test_a_new_network_sees_a_method_that_was_replaced_in_a_built_in_class(monkeypatch):
    def predict():
        return xpnn.Network([xpnn.Scale(2), xpnn.Activation("relu")], compile=True).predict([[-1.0, 2.0]]).tolist()

    assert predict() == [[0, 2]]
    monkeypatch.setattr(xpnn.activations.ReLU, "forward", lambda self, xp, Z: xp.maximum(Z, 0.5 * Z))
    assert predict() == [[-0.5, 2]]

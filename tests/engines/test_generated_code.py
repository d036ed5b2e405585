"""No name that a user chose reaches the text that LLVM or NVRTC compiles."""

import numpy as np
import pytest

import xpnn


class Scale(xpnn.Layer):
    def input_width(self):
        return 3

    def initialize(self, rng):
        return {"zebra_weight": np.ones((3, 1)), "zebra_statistic": np.zeros((3, 1))}

    def statistics(self):
        return ("zebra_statistic",)

    def forward(self, xp, params, X, context):
        return params["zebra_weight"] * X + params["zebra_statistic"]


def zebra_function(xp, net, X, y, zebra_array, zebra_unknown):
    return (xpnn.derivative(net(X), X, 0) - zebra_unknown * zebra_array - y) ** 2


@pytest.fixture
def compiled_texts(backend_name, monkeypatch):
    if backend_name == "numpy":
        from xpnn.engines.cpu.runtime import jit as module

        name = "machine_code"
    elif backend_name == "cupy":
        from xpnn.engines.cuda import gpu as module

        name = "kernel"
    else:
        pytest.skip("this back end has no compiler")
    texts, compile = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda text, *rest, **more: texts.append(text) or compile(text, *rest, **more))
    return texts


def test_names_of_terms_arrays_weights_and_unknowns_stay_out(backend_name, compiled_texts):
    net = xpnn.Network([Scale(), xpnn.Dense(3, 1, "tanh")], backend=backend_name, compile=True, seed=0)
    losses = {"zebra_term": xpnn.Objective(zebra_function, learn={"zebra_unknown": 1.0}), "zebra ×": "squared_error"}
    X = np.random.default_rng(0).normal(size=(4, 3))
    data = {"zebra_term": (X, {"y": X[:, 0], "zebra_array": X[:, 1]}), "zebra ×": (X, X[:, 2])}
    xpnn.Trainer(net, losses, xpnn.SGD(0.1)).fit(data)
    assert compiled_texts
    assert not [line for text in compiled_texts for line in text.splitlines() if "zebra" in line.lower()]

"""Dropout, the normalizations, embeddings and residual blocks, against hand calculations and finite differences."""

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(11, 4)) * [1, 2, 3, 4] + 1, RNG.normal(size=(11, 4))
CODED = np.column_stack([np.arange(11) % 3, X[:, 1:3], np.arange(11) % 4])


def weights_of(net):
    return {name: to_numpy(W) for name, W in net.weights().items()}


def every_layer(**options):
    embedding = xpnn.Embedding(4, {0: 3, 3: 6}, size={0: 2, 3: 3})
    inner = xpnn.Residual([xpnn.Dense(5, 5, "mish")])
    block = xpnn.Residual([xpnn.LayerNorm(5), xpnn.Dense(5, 5, "gelu"), xpnn.Dropout(0.3), inner])
    layers = [embedding, xpnn.Dense(embedding.outputs, 5), xpnn.BatchNorm(5), xpnn.Activation("elu"), block]
    net = xpnn.Network([*layers, xpnn.Dense(5, 4)], seed=0, **options)
    rng = np.random.default_rng(1)
    net.set_weights({name: W + rng.uniform(0, 0.5, W.shape) for name, W in weights_of(net).items()})
    return net


@pytest.mark.parametrize("rows", [1, 2, 11])
def test_every_layer_passes_the_gradient_check(rows):
    errors = xpnn.check_gradients(every_layer(), "squared_error", CODED[:rows], Y[:rows], np.arange(rows) + 1)
    assert {"0.E0", "0.E3", "2.gamma", "4.0.beta", "4.3.0.W"} <= set(errors)
    assert not {"2.mean", "2.variance"} & set(errors)


def test_every_engine_trains_alike_through_a_last_batch_of_one_and_weights_of_zero(engine):
    nets = [every_layer(dtype="float64", **options) for options in (engine, {"compile": False})]
    for net in nets:
        trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(1e-3), batch_size=5, shuffle=False)
        trainer.fit(CODED, Y, epochs=3, sample_weight=np.arange(11) >= 5)
    for name, W in weights_of(nets[0]).items():
        assert np.isfinite(W).all()
        np.testing.assert_allclose(W, nets[1].weights()[name], rtol=1e-9, atol=1e-12)


def test_dropout_zeroes_its_share_and_scales_the_rest_only_while_training(engine):
    net = xpnn.Network([xpnn.Dense(1, 4000, init="zeros"), xpnn.Dropout(0.2)], seed=0, **engine)
    net.set_weights({"0.b": np.ones(4000)})
    trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(0.0))
    masks = []
    for _ in range(2):
        db = to_numpy(trainer.gradients([[0.0]], np.zeros((1, 4000)))["0.b"])
        np.testing.assert_allclose(np.unique(db), [0, 1 / 0.8**2], rtol=1e-6)  # once forward and once backward
        masks.append(db == 0)
        trainer.step([[0.0]], np.zeros((1, 4000)))
    assert np.mean(masks) == pytest.approx(0.2, abs=0.015)
    assert np.mean(masks[0] & masks[1]) == pytest.approx(0.04, abs=0.01)
    assert (net.predict([[0.0]]) == 1).all()


def test_mlp_puts_dropout_after_each_hidden_layer():
    hidden = xpnn.Dense(2, 2, "relu"), xpnn.Dropout(0.1)
    assert xpnn.MLP([2, 2, 2, 1], dropout=0.1).layers == (*hidden, *hidden, xpnn.Dense(2, 1))


def test_layer_norm_standardizes_each_example(engine):
    net = xpnn.Network([xpnn.LayerNorm(4, eps=0.1)], **engine)
    net.set_weights({"0.gamma": [1, 2, 3, 4], "0.beta": [0, 1, 0, -1]})
    N = (X - X.mean(axis=1, keepdims=True)) / np.sqrt(X.var(axis=1, keepdims=True) + 0.1)
    np.testing.assert_allclose(net.predict(X), N * [1, 2, 3, 4] + [0, 1, 0, -1], atol=1e-5)


def test_batch_norm_trains_on_the_batch_and_predicts_from_its_running_statistics(engine):
    net = xpnn.Network([xpnn.BatchNorm(4, momentum=0.25)], dtype="float64", **engine)
    trainer = xpnn.Trainer(net, "squared_error", xpnn.SGD(0.0), batch_size=10, shuffle=False)
    (loss,) = trainer.fit(X, Y)["loss"]

    mean, variance = 0.25 * X[:10].mean(axis=0), 0.75 + 0.25 * X[:10].var(axis=0, ddof=1)
    frozen = (X - mean) / np.sqrt(variance + 1e-5)
    in_batch = (X[:10] - X[:10].mean(axis=0)) / np.sqrt(X[:10].var(axis=0) + 1e-5)
    assert loss == pytest.approx(np.sum((np.vstack([in_batch, frozen[10:]]) - Y) ** 2) / 22)  # the last row is alone
    np.testing.assert_allclose(net.predict(X), frozen)
    np.testing.assert_allclose(weights_of(net)["0.mean"][:, 0], mean)
    np.testing.assert_allclose(weights_of(net)["0.variance"][:, 0], variance)


def test_embedding_looks_up_categories_in_place_and_learns_only_those_seen(engine):
    net = xpnn.Network([xpnn.Embedding(4, {3: 3, 0: 2}, size=2)], **engine)
    net.set_weights({"0.E0": [[1, 2], [3, 4]], "0.E3": [[10, 20, 30], [40, 50, 60]]})
    rows = [[1, 0.5, -1.5, 2], [0, 7, 8, 2]]
    assert net.predict(rows).tolist() == [[2, 4, 0.5, -1.5, 30, 60], [1, 3, 7, 8, 30, 60]]
    grads = xpnn.Trainer(net, "squared_error").gradients(rows, np.zeros((2, 6)))
    assert to_numpy(grads["0.E3"]).tolist() == [[0, 0, 30], [0, 0, 60]]


@pytest.mark.parametrize("wrong", [-1, 3, 0.5, 1e30, np.nan, np.inf])
def test_embedding_refuses_what_is_no_category(on_backend, xp, device, wrong):
    net = xpnn.Network([xpnn.Sequential([xpnn.Embedding(2, {1: 3})]), xpnn.Dense(9, 1)], **on_backend)
    rows = xp.asarray([[9.5, 2], [9.5, wrong]], device=device)
    for call in (net.predict, net.jacobian, lambda rows: xpnn.Trainer(net, "huber").fit(rows, [0, 1])):
        with pytest.raises(ValueError, match=r"row 1, column 1"):
            call(rows)


def test_residual_adds_its_input_even_before_a_cross_entropy(on_backend):
    net = xpnn.Network([xpnn.Residual([xpnn.Dense(4, 4, "softmax")])], dtype="float64", seed=0, **on_backend)
    E = np.exp(X @ weights_of(net)["0.0.W"].T)
    logits = X + E / E.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(net.predict(X), logits)
    loss = xpnn.Trainer(net, "cross_entropy").step(X, np.zeros(11))
    assert loss == pytest.approx(np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[:, 0]))


def test_a_final_activation_layer_trains_as_the_logits_do():
    nets = [xpnn.Network([xpnn.Dense(4, 3), *end], seed=0) for end in ([], [xpnn.Activation("softmax")])]
    for net in nets:
        xpnn.Trainer(net, "cross_entropy").fit(X, CODED[:, 0])
    np.testing.assert_array_equal(*(net.weights()["0.W"] for net in nets))


def test_a_subclass_of_dense_may_have_its_own_constructor_and_weights():
    class Gated(xpnn.Dense):
        def __init__(self, width):
            super().__init__(width, width, "softmax")

        def initialize(self, rng):
            return super().initialize(rng) | {"gate": np.ones((1, 1))}

        def statistics(self):
            return ("gate",)

    assert Gated(4).shapes() == {"W": (4, 4), "b": (4, 1), "gate": (1, 1)}
    assert np.isfinite(xpnn.Trainer(xpnn.Network([Gated(4)]), "cross_entropy").step(X, CODED[:, 0]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [xpnn.Dropout(1.0)], "p must lie"),
        (lambda: [xpnn.Dense(2, 3), xpnn.LayerNorm(1)], "Layer 1 takes 1 inputs, but 3"),
        (lambda: [xpnn.Residual([xpnn.Dense(2, 3), xpnn.Dense(4, 2)])], "Layer 0.1 takes 4 inputs, but 3"),
        (lambda: [xpnn.Residual([xpnn.Dense(2, 1)])], "2 inputs into 1"),
        (lambda: [xpnn.Residual([])], "empty"),
        (lambda: [xpnn.Dropout(0.1), xpnn.Residual([xpnn.Embedding(1, {0: 2}, 1)])], "only the first layer"),
        (lambda: [xpnn.Embedding(2, {2: 5})], "column 2"),
        (lambda: [xpnn.Embedding(2, {0: 2**24 + 1})], "Group them"),
        (lambda: [xpnn.Embedding(2, {0: 5}, size={1: 3})], "size names"),
        (lambda: [xpnn.Embedding(1000, 8)], "must map columns"),
    ],
)
def test_layers_that_cannot_work_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xpnn.Network(make())

"""Branches side by side, and a user's own layer that holds layers."""

from dataclasses import dataclass

import numpy as np
import pytest

import xpnn
from xpnn.backend import to_numpy
from xpnn.nn.parallel import Parallel
from xpnn.nn.sequential import Container

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 5)) * 3 + 1, RNG.normal(size=(12, 3))
CODED = np.column_stack([X[:, :3], np.arange(12) % 4, X[:, 4]])


def towers_and_heads(**options):
    left = [xpnn.Embedding(2, {0: 4}, size=3), xpnn.Dense(4, 3, "tanh"), xpnn.Dropout(0.3)]
    right = [xpnn.Dense(3, 2, bias=False), xpnn.BatchNorm(2)]
    towers = Parallel([left, right, xpnn.Activation("tanh")], inputs=[[3, 0], range(3), np.array([4])])
    middle = Parallel([xpnn.Dense(3, 2, "gelu"), xpnn.Dense(3, 2, "tanh")], inputs=[[5, 0, 3], [0, 1, 3]])
    return xpnn.Network([towers, middle, Parallel([xpnn.Dense(4, 1), [xpnn.Dense(4, 2)]])], seed=0, **options)


@pytest.mark.parametrize("inputs", [None, [[0, 1], [2, 3, 4]], [[4, 0], [0, 2, 2]]])
def test_outputs_and_slopes_are_those_of_the_branches_stacked(engine, inputs):
    columns = inputs or [range(5)] * 2
    net = xpnn.Network([Parallel([xpnn.Dense(len(each), 2) for each in columns], inputs)], dtype="float64", **engine)
    W = np.vstack([to_numpy(net.weights()[f"0.{i}.W"]) @ np.eye(5)[list(each)] for i, each in enumerate(columns)])
    np.testing.assert_allclose(net.predict(X), X @ W.T)
    np.testing.assert_allclose(net.jacobian(X[:1])[0], W, atol=1e-14)


def test_towers_and_heads_pass_the_gradient_check_and_train_alike_on_every_engine(engine):
    nets = [towers_and_heads(dtype="float64", **options) for options in (engine, {"compile": False})]
    assert {"0.0.0.E0", "0.1.1.gamma", "1.1.W", "2.1.0.b"} < set(xpnn.check_gradients(nets[1], "huber", CODED, Y))
    for net in nets:
        xpnn.Trainer(net, "huber", xpnn.SGD(0.1), batch_size=6, seed=0).fit(CODED, Y, epochs=2)
    assert nets[1].weights()["0.1.1.mean"].all()
    for name, W in nets[1].weights().items():
        np.testing.assert_allclose(to_numpy(nets[0].weights()[name]), W, atol=1e-10)


def test_a_category_in_a_branch_is_checked_and_never_scaled(on_backend):
    far = CODED * [100, 1, 1, 1, 1] + [1000, 0, 0, 0, 0]
    standard = np.where(np.arange(5) == 3, far, (far - far.mean(axis=0)) / far.std(axis=0))
    net, plain = towers_and_heads(**on_backend).standardize(far, Y), towers_and_heads()
    np.testing.assert_allclose(net.predict(far), plain.predict(standard) * Y.std(axis=0) + Y.mean(axis=0), atol=1e-5)
    far[7, 3] = 4
    with pytest.raises(ValueError, match=r"X\[:, \[3, 0\]\] holds 4 \(row 7, column 0\)"):
        net.predict(far)


def test_branches_are_saved_and_exported(tmp_path):
    net = towers_and_heads()
    xpnn.Trainer(net, "huber").fit(CODED, Y)
    net.save(tmp_path / "net")
    loaded = xpnn.load(tmp_path / "net")
    assert loaded.layers == net.layers
    np.testing.assert_array_equal(loaded.predict(CODED), net.predict(CODED))

    runtime = pytest.importorskip("onnxruntime")
    xpnn.to_onnx(net, tmp_path / "net.onnx")
    (output,) = runtime.InferenceSession(tmp_path / "net.onnx").run(None, {"X": CODED.astype("float32")})
    np.testing.assert_allclose(output, net.predict(CODED), atol=1e-5)


def test_a_loss_never_takes_the_probabilities_of_heads_for_logits():
    def heads(*ends):
        return xpnn.Network([Parallel([xpnn.Dense(5, 2, end) for end in ends])], seed=0)

    net, labels = heads("sigmoid", "sigmoid"), X[:, :4] > 0
    expected = -np.log(np.where(labels, net.predict(X), 1 - net.predict(X))).sum() / 12
    assert xpnn.Trainer(net, "binary_cross_entropy").step(X, labels) == pytest.approx(expected, rel=1e-3)
    for ends, loss in [(("softmax", "softmax"), "cross_entropy"), (("sigmoid", "identity"), "binary_cross_entropy")]:
        with pytest.raises(ValueError, match="probabilities for logits"):
            xpnn.Trainer(heads(*ends), loss)
    with pytest.raises(ValueError, match="Softplus"):
        heads("identity", "softplus").standardize(X, X[:, :4])


@dataclass(frozen=True, slots=True)
class Product(Container):
    """Y = left(X) · right(X)."""

    left: xpnn.Layer
    right: xpnn.Layer

    def input_width(self):
        return self.left.input_width()

    def forward(self, xp, params, X, context):
        (L, left), (R, right) = (layer.forward(X) for layer in self.bind(xp, params, context).values())
        return L * R, (L, left, R, right)

    def backward(self, xp, params, saved, dY, context):
        (L, left, R, right), inner = saved, self.bind(xp, params, context)
        dX_left, left_grads = inner["left"].backward(left, dY * R)
        dX_right, right_grads = inner["right"].backward(right, dY * L)
        return dX_left + dX_right, left_grads | right_grads


def test_a_container_of_ones_own_needs_only_its_math(engine, tmp_path):
    product = Product(xpnn.Dense(3, 3, "tanh"), xpnn.Sequential([xpnn.BatchNorm(3), xpnn.Dropout(0.2)]))
    assert product.statistics() == ("right.0.mean", "right.0.variance")
    assert product.shapes()["left.W"] == (3, 3)
    net = xpnn.Network([xpnn.Dense(5, 3), product], seed=0, **engine)
    xpnn.check_gradients(net, "squared_error", X, Y)
    xpnn.Trainer(net, "squared_error").fit(X, Y)
    assert to_numpy(net.weights()["1.right.0.mean"]).all()
    net.save(tmp_path / "net")
    np.testing.assert_allclose(xpnn.load(tmp_path / "net", classes=[Product]).predict(X), net.predict(X), atol=1e-5)


DENSE, EMBEDDING = xpnn.Dense(2, 2), xpnn.Embedding(2, {0: 3}, size=1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [Parallel([])], "branches is empty"),
        (lambda: [Parallel(DENSE)], "branches must be a list"),
        (lambda: [Parallel([DENSE, "relu"])], "Branch 1 must be a list"),
        (lambda: [Parallel([DENSE, DENSE], [0, 1])], r"inputs\[0\] must be a list"),
        (lambda: [Parallel([DENSE, DENSE], [[0, 1]])], "one for each of the 2 branches"),
        (lambda: [Parallel([DENSE], [[0, -1]])], "at least 0"),
        (lambda: [Parallel([DENSE], [[True, False]])], "must be an integer"),
        (lambda: [Parallel([DENSE], [[0, 1, 2]])], r"Branch 0 takes 2 inputs, but inputs\[0\] lists 3"),
        (lambda: [Parallel([DENSE, xpnn.Dense(3, 1)])], "Layer 0.1 takes 3 inputs, but 2"),
        (lambda: [DENSE, Parallel([DENSE], [[0, 2]])], "Layer 1 takes 3 inputs, but 2"),
        (lambda: [DENSE, Parallel([EMBEDDING])], "only the first layer"),
        (lambda: [Product(DENSE, EMBEDDING)], "right of Product reads indices"),
    ],
)
def test_branches_that_cannot_work_are_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xpnn.Network(make())

"""A piece with the mark `xpnn.pure` is traced once, and any other in every call."""

import functools

import numpy as np
import pytest

import xpnn

X = np.random.default_rng(0).normal(size=(4, 2)).astype(np.float32)
CALLS = []


@xpnn.pure
class Marked(xpnn.ActivationFunction):
    def __init__(self, inner=None):
        self.inner = inner

    def forward(self, xp, Z):
        CALLS.append(None)
        return 2.0 * (Z if self.inner is None else self.inner.forward(xp, Z))


class Subclass(Marked):
    pass


def is_traced_again(call):
    call(), CALLS.clear(), call()
    return bool(CALLS)


@pytest.mark.parametrize("use", ["predict", "jacobian", "step"])
@pytest.mark.parametrize(("activation", "again"), [(Marked(), False), (Subclass(), True), (Marked(Subclass()), True)])
def test_only_a_marked_class_that_holds_marked_pieces_is_traced_once(use, activation, again):
    net = xpnn.MLP([2, 3, 2], activation, compile=True).standardize(X, X)
    call = functools.partial(xpnn.Trainer(net, "huber").step, y=X) if use == "step" else getattr(net, use)
    assert is_traced_again(lambda: call(X)) == again


@xpnn.pure
def falling(xp, steps, start=0.1):
    CALLS.append(None)
    return start / (1.0 + steps)


@functools.wraps(falling)
def wrapped(xp, steps):
    return falling(xp, steps)


@pytest.mark.parametrize(
    ("schedule", "again"), [(falling, False), (functools.partial(falling, start=0.2), False), (wrapped, True)]
)
def test_a_marked_function_is_traced_once_but_its_wrapper_is_not(schedule, again):
    trainer = xpnn.Trainer(xpnn.MLP([2, 2], compile=True), "huber", xpnn.SGD(schedule))
    assert is_traced_again(lambda: trainer.step(X, X)) == again


def test_an_instance_cannot_be_marked():
    with pytest.raises(TypeError, match="class or a function"):
        xpnn.pure(Subclass())

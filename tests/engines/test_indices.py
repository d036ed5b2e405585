"""An index means what it means in NumPy, and one that is out of range raises, whatever runs it."""

from types import SimpleNamespace

import numpy as np
import pytest

import xpnn
from tests.engines.random_programs import run_function
from xpnn.backend import choose_backend
from xpnn.compiler.interpreted import Interpreted
from xpnn.engines.indices import IndexWatcher

W = np.array([[10.0, 11.0, 12.0], [20.0, 21.0, 22.0]])

# Each looks into an axis of length 3, with a row I that holds an index for each example.
LOOKUPS = {
    "take": lambda xp, W, I: xp.take(W, I[0, :], axis=1),
    "take along": lambda xp, W, I: xp.take_along_axis(W[:1, :].mT, xp.concat([0 * I, I]), axis=0),
    "scatter": lambda xp, W, I: (
        xp.ones((2, I.shape[1]), device=I.device)
        * xp.sum(W * xpnn.scatter_add(xp, xp.ones((1, I.shape[1]), device=I.device), I[0, :], 3))
    ),
    "one for all": lambda xp, W, I: xp.take(W, xp.min(I, axis=1), axis=1) + 0 * xp.astype(I, W.dtype),
}


def function_of(lookup):
    return lambda xp, state, batch: ({}, {"A": LOOKUPS[lookup](xp, state["weights"]["W"], batch["I"])})


@pytest.mark.parametrize("lookup", LOOKUPS)
@pytest.mark.parametrize("wrap", [lambda function: function, Interpreted], ids=["as it is", "interpreted"])
def test_a_computed_index(engine, lookup, wrap):
    def run(*indices):
        backend, data = choose_backend(engine["backend"], engine.get("device")), {"I": np.array(indices)[:, None]}
        function = wrap(function_of(lookup))
        return run_function(function, {"weights": {"W": W}}, data, 4, None, backend, compile=engine["compile"])

    found = run(-3, 2, 0, -1)
    assert found.keys() == {"A", "W"}
    np.testing.assert_array_equal(found["A"].T, LOOKUPS[lookup](np, W, np.array([[-3, 2, 0, -1]])))
    for index in (3, 7, -4, 2**32, -(2**32)):
        with pytest.raises(IndexError):
            run(0, 1, 2, 0, index)


@xpnn.pure
class Lookup(xpnn.Layer):
    def __init__(self, constant=None):
        self.constant = constant

    def input_width(self):
        return 1

    def forward(self, xp, params, X, context):
        table = xp.asarray(W, dtype=X.dtype, device=X.device)
        if self.constant is None:
            return xp.take(table, xp.astype(X[0, :], xp.int32), axis=1), None
        return X + xp.take(table, xp.asarray([self.constant], device=X.device), axis=1), None


def test_a_users_layer_that_takes_index_7_of_3(engine):
    net = xpnn.Network([Lookup()], **engine)
    for _ in range(3):  # later calls take a shorter way
        assert net.predict(np.array([[-1.0]])).tolist() == [[12, 22]]
        with pytest.raises(IndexError):
            net.predict(np.array([[7.0]]))
    with pytest.raises(IndexError):
        xpnn.Network([Lookup(7)], **engine).predict(np.zeros((2, 1)))


@pytest.mark.parametrize("lookup", ["take", "take along", "one for all"])
def test_a_library_that_wraps_indices_around_is_checked(lookup):
    wrapping = SimpleNamespace(**vars(np))
    wrapping.take = lambda x, index, axis: np.take(x, index % 3, axis)
    wrapping.take_along_axis = lambda x, index, axis: np.take_along_axis(x, index % 3, axis)
    step, state, xp = function_of(lookup), {"weights": {"W": W}}, IndexWatcher(wrapping)
    I = np.array([[-3, 2]])
    np.testing.assert_array_equal(step(xp, state, {"I": I})[1]["A"], LOOKUPS[lookup](np, W, I))
    xp.check()
    for index in (3, -4):
        xp = IndexWatcher(wrapping)
        step(xp, state, {"I": np.array([[index]])})
        step(xp, state, {"I": I})
        with pytest.raises(IndexError, match="axis of length 3"):
            xp.check()

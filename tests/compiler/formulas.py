"""Evaluates many formulas in one graph, so that they share one compilation."""

import numpy as np

from tests.engines.random_programs import run_function
from xpnn.backend import choose_backend
from xpnn.compiler.derivatives import derivative, stop_gradient
from xpnn.compiler.interpreted import Interpreted


def evaluate(engine, X, formulas, use=lambda xp, X, array: array(), **names):
    """For each formula in X and its rows x and t, `use(xp, X, array)`, where each `array(**names)` evaluates it anew.

    X and the results have a column per example. Formulas in one string are separated by semicolons.
    """
    formulas = [each.strip() for each in formulas.split(";")] if isinstance(formulas, str) else formulas
    names |= {"np": np, "derivative": derivative, "stop_gradient": stop_gradient}

    def function(xp, state, batch):
        def result(formula):
            def array(X=batch["X"], **more):
                return eval(formula, names | {"xp": xp, "X": X, "x": X[:1], "t": X[-1:]} | more)

            return use(xp, batch["X"], array)

        return {}, {formula: result(formula) for formula in formulas}

    backend = choose_backend(engine["backend"], engine.get("device"))
    data = {"X": X.T.copy()}
    found = run_function(Interpreted(function), {}, data, X.shape[1], None, backend, compile=engine["compile"])
    return {formula: result.T for formula, result in found.items()}

"""Where a tabular fit trains and judges its members, and how many programs it compiles at once."""

import threading

import numpy as np
import pytest

import xpnn
from tests.engines.cuda.test_planning import H100

pytest.importorskip("sklearn")


class ChosenError(Exception):
    """Ends a fit that has made its choice."""


def table(rows):
    X = np.random.default_rng(0).normal(size=(rows, 16))
    return X, X[:, 0] * X[:, 1] + X[:, 2]


@pytest.fixture
def cores(monkeypatch):
    return lambda count: monkeypatch.setattr("xpnn.estimators.tabular.ensembling.thread_limit", lambda: count)


@pytest.mark.parametrize(
    ("rows", "count", "parameters", "expected"),
    [
        (300, 1, {}, "numpy"),
        (8000, 16, {}, "numpy"),
        (30_000, 2, {}, "cupy"),
        (30_000, 2, {"max_epochs": 1}, "numpy"),
        (30_000, 2, {"time_limit": 2}, "numpy"),
    ],
    ids=["small", "many cores", "large", "short", "no time to compile"],
)
def test_auto_takes_the_gpu_only_where_it_is_sooner_done(gpu, monkeypatch, cores, rows, count, parameters, expected):
    def new_network(layers, **options):
        raise ChosenError(options["backend"])

    cores(count)
    monkeypatch.setattr("xpnn.engines.cuda.gpu.machine", lambda capacity: H100)
    monkeypatch.setattr("xpnn.estimators.tabular.member.Network", new_network)
    with pytest.raises(ChosenError, match=expected):
        xpnn.TabularRegressor(backend="auto", random_state=0, **parameters).fit(*table(rows))


def test_each_core_compiles_a_recipe_and_the_cpu_judges_a_small_table(gpu, monkeypatch, cores):
    from xpnn.engines.cuda import engine

    programs, both_compiling = [], threading.Barrier(2, timeout=50)
    source = engine.source

    def meet(plan):
        program = source(plan)
        if program.text not in programs:
            programs.append(program.text)
            both_compiling.wait()
        return program

    cores(2)
    monkeypatch.setattr(engine, "source", meet)
    X, y = table(60)
    options = {"n_members": 2, "max_epochs": 2, "random_state": 0}
    with gpu.cuda.Stream(non_blocking=True):  # which the members' threads do not have
        on_gpu = xpnn.TabularRegressor(backend="cupy", compile=True, **options).fit(X[:, :3], y)
    on_cpu = xpnn.TabularRegressor(compile=False, **options).fit(X[:, :3], y)
    assert len(programs) == 2
    np.testing.assert_allclose(on_gpu.oof_prediction_, on_cpu.oof_prediction_, atol=1e-3)

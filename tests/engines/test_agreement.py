"""Compiled code gives what the eager engine gives, on random graphs and random networks."""

import pytest

from tests.engines.random_programs import assert_agree, run_large_network, run_random_function, run_random_network
from xpnn.backend import choose_backend


@pytest.fixture
def options(on_backend, compiles):
    """Where a back end has no compiler, its own eager run is held against NumPy's."""
    return {**on_backend, "compile": compiles}


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph(options, seed):
    backend = choose_backend(options["backend"], options.get("device"))
    assert_agree(
        run_random_function(seed, backend, compile=options["compile"]), run_random_function(seed, compile=False)
    )


@pytest.mark.parametrize("seed", range(40))
def test_an_interpreted_graph(options, seed):
    backend = choose_backend(options["backend"], options.get("device"))
    assert_agree(
        run_random_function(seed, backend, interpreted=True, compile=False), run_random_function(seed, compile=False)
    )


@pytest.mark.parametrize("seed", range(6))
def test_a_large_random_network(options, seed):
    assert_agree(run_large_network(seed, **options), run_large_network(seed, compile=False))


@pytest.mark.parametrize("seed", range(20))
def test_a_random_network(options, seed):
    assert_agree(run_random_network(seed, **options), run_random_network(seed, compile=False))

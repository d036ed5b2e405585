"""Fixtures for the compiler's tests."""

import pytest

from tests.engines.random_programs import run_function
from xpnn.backend import choose_backend


@pytest.fixture
def run(engine):
    """Calls a function of (xp, state, batch) once, on all of the data."""
    backend = choose_backend(engine["backend"], engine.get("device"))
    return lambda function, data, **groups: run_function(
        function, groups, data, len(data["X"]), None, backend, compile=engine["compile"]
    )

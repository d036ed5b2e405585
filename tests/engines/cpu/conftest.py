"""Fixtures for the tests of the CPU engine."""

import pytest

from tests.engines.cpu.machines import forget_programs


@pytest.fixture
def no_cached_code(monkeypatch, tmp_path):
    """The test's programs are compiled, whichever of them the tests before it could run on this processor."""
    monkeypatch.setenv("XPNN_CACHE", str(tmp_path))
    forget_programs()
    yield
    forget_programs()  # nor do later tests get what this one may have tampered with

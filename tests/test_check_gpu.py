"""The script for a GPU machine survives what hangs, and reports what it found until then."""

import sys
import time

import pytest

from tests import check_gpu

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")

HANGS_IN_NATIVE_CODE = """
import ctypes, signal

def pytest_addoption(parser):
    parser.addoption("--backend")

def test_hangs():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    ctypes.CDLL(None).pause()

def test_passes():
    pass
"""


def test_a_test_that_hangs_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(check_gpu, "SECONDS_PER_TEST", 1)
    monkeypatch.setattr(check_gpu, "MOST_WORKERS", 1)
    (tests := tmp_path / "conftest.py").write_text(HANGS_IN_NATIVE_CODE)
    assert check_gpu.Check(tmp_path, seconds=200).test("Tests", "tests", [str(tests)], end=1) == 1
    assert "test_hangs`\n\n1 failed, 1 passed." in (tmp_path / "report.md").read_text()


def test_a_step_that_ignores_ctrl_c_is_killed_at_its_deadline(tmp_path, monkeypatch):
    monkeypatch.setattr(check_gpu, "SECONDS_TO_WIND_UP", 0.1)
    check, lines = check_gpu.Check(tmp_path, seconds=1), []
    deaf = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); print('begun'); time.sleep(100)"
    assert check.run("step", ["-S", "-c", deaf], 1, lines.append) is None
    assert lines == ["begun"]
    assert time.monotonic() - check.start < 100

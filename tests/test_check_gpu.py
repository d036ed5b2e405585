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


def test_what_needs_a_missing_package_is_skipped_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(check_gpu, "MOST_WORKERS", 1)
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser):\n    parser.addoption('--backend')")
    (tmp_path / "test_imports.py").write_text("import no_such_package")
    (tmp_path / "test_calls.py").write_text(
        "def test_mpi():\n    raise RuntimeError('cannot load MPI library')\n"
        "def test_ours():\n    import xpnn.no_such_module\n"
    )
    check_gpu.Check(tmp_path, seconds=200).test("Tests", "tests", [str(tmp_path)], end=1)
    assert "1 failed, 2 skipped in" in (tmp_path / "tests.log").read_text()
    assert "test_ours" in (tmp_path / "report.md").read_text()


def test_xpnn_is_timed_alone_if_a_peer_crashes_the_benchmark(tmp_path, monkeypatch):
    script = tmp_path / "script.py"
    script.write_text("import os, sys\nos._exit(139) if 'jax' in sys.argv else print('timed')")
    monkeypatch.setattr(check_gpu, "BENCHMARK", str(script))
    monkeypatch.setattr(check_gpu, "PEER_PROBES", {("jax",): "pass"})
    assert check_gpu.Check(tmp_path, seconds=200).benchmark() == 0
    assert "without the peers:\n\ntimed" in (tmp_path / "report.md").read_text()


def test_an_old_pytest_is_refused_with_the_remedy(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(check_gpu, "NEEDED", "numpy")
    monkeypatch.setattr("importlib.metadata.version", lambda package: "8.4.2")
    monkeypatch.setattr(sys, "argv", ["check_gpu.py", f"--output={tmp_path}"])
    assert check_gpu.main() == 2
    assert 'pytest 8.4.2. Run: pip install "pytest>=9"' in capsys.readouterr().out

"""The GPU benchmark's peers learn what xpnn learns, and one that fails costs only its own figure."""

import contextlib
import gc
import importlib
import json
import runpy
import sys
import weakref
from pathlib import Path
from unittest import mock

import pytest

BENCHMARKS = Path(__file__).parents[3] / "examples/benchmarks"


@pytest.fixture
def job(backend_name, monkeypatch):
    """A case with one step to an epoch, so that no library's shuffles matter, and its data."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    cases = importlib.import_module("cases")
    case = cases.Case("small", (8, 8, 3), batch=20, rows=20, epochs=1)
    return case, *cases.synthetic_data(case)


def loss_of_xpnn(job, epochs):
    (fit,) = importlib.import_module("contenders.with_xpnn").prepare(*job, compile=False).values()
    return fit(epochs)


def test_pytorch_takes_the_steps_that_xpnn_takes(job):
    pytest.importorskip("torch")
    from contenders.gpu_peers import torch_fit

    assert torch_fit(*job, "full", in_graph=False, device="cpu")(30) == pytest.approx(loss_of_xpnn(job, 30), rel=1e-4)


def test_jax_takes_the_steps_that_xpnn_takes(job):
    jax = pytest.importorskip("jax")
    pytest.importorskip("optax")
    from contenders.gpu_peers import jax_fits

    before = jax.config.jax_default_matmul_precision
    (fit,) = jax_fits(*job, "full", device="cpu").values()
    loss = fit(30)
    jax.config.update("jax_default_matmul_precision", before)
    assert loss == pytest.approx(loss_of_xpnn(job, 30), rel=1e-4)


@pytest.mark.usefixtures("job")
def test_no_garbage_is_collected_during_pytorchs_capture(monkeypatch):
    from contenders.gpu_peers import captured

    events = []

    @contextlib.contextmanager
    def capture(graph):
        events.append("begin")
        yield
        events.append("end")

    def steps():
        """It leaves a cycle, as an earlier contender does, and makes enough objects to start the collector."""
        cycle = type("Cycle", (), {})()
        cycle.itself = cycle
        weakref.finalize(cycle, events.append, "collected")
        del cycle
        return [[] for _ in range(100_000)] if "begin" in events else None

    torch = mock.MagicMock()
    torch.cuda.graph = capture
    monkeypatch.setitem(sys.modules, "torch", torch)
    captured(steps)()
    assert events[:3] == ["collected", "begin", "end"]
    assert gc.isenabled()
    torch.cuda.CUDAGraph().replay.assert_called_once()


def test_peers_that_fail_in_any_way_leave_the_others_timed(gpu, job, monkeypatch, tmp_path, capsys):
    import cases
    import timing
    from contenders import on_gpu

    def prepare(library, case, X, y, precision):
        if library == "jax":
            raise RuntimeError("no memory")
        losses = {"torch eager": lambda epochs: 1 / 0, "torch graph": lambda epochs: 99.0}
        return {"way": losses.get(library, lambda epochs: 0.1)}

    monkeypatch.setattr(on_gpu, "prepare", prepare)
    monkeypatch.setattr(cases, "CASES", {"small": job[0]})
    monkeypatch.setattr(timing, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--cases=small", "--rounds=1", f"--json={tmp_path / 'out.json'}"])
    runpy.run_path(str(BENCHMARKS / "gpu.py"), run_name="__main__")
    (result,) = json.loads((tmp_path / "out.json").read_text())["cases"]
    assert set(result["timings"]) == {"xpnn", "xpnn graph"}
    printed = capsys.readouterr().out
    for cause in ("jax failed with RuntimeError('no memory')", "eager failed with ZeroDivision", "graph did not learn"):
        assert cause in printed

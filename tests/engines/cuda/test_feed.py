"""Rows from the host are uploaded while the kernels read earlier ones, and neither overtakes the other."""

import numpy as np
import pytest

from tests.engines.cuda import simulator
from xpnn.compiler.trace import trace
from xpnn.engines import transfer
from xpnn.engines.cuda.machine import Tuning
from xpnn.engines.variables import Variables

X = np.arange(1.0, 193.0).reshape(48, 4)


def double(xp, state, batch):
    return {}, {"Y": 2 * batch["X"]}


@pytest.fixture
def new_engine(cuda):
    """Each batch of 4 examples is a segment."""
    from xpnn.engines.cuda.engine import CudaEngine

    return lambda **tuning: CudaEngine(
        trace(double, {}, {"X": X}), {}, cuda, 4, "full", Tuning(**{"segment_bytes": 1} | tuning)
    )


@pytest.mark.parametrize(("tuning", "step"), [({}, "resident"), ({"resident_cycles": 0}, "replay")])
def test_each_batch_is_uploaded_on_a_stream_of_its_own(machine, new_engine, tuning, step):
    engine = new_engine(**tuning)
    with simulator.recording() as log:
        outputs, _ = engine.run({"X": X}, 4, None)
    assert [entry for entry in log if entry.startswith(("upload", step))] == ["upload-aside", step] * 12
    np.testing.assert_array_equal(outputs["Y"].get(), 2 * X)


def test_an_upload_does_not_wait_for_the_kernel_before_it(machine, new_engine):
    engine = new_engine()
    engine.run({"X": X}, 4, None)
    outputs, _ = engine.queue({"X": -X}, 4, None)
    engine._feed._stream.synchronize()  # the simulator now runs what the last upload waits for, and no more
    with engine._feed._stream:
        so_far = outputs["Y"].get()
    np.testing.assert_array_equal(so_far[:-8], -2 * X[:-8])
    assert not np.array_equal(so_far[-8:-4], -2 * X[-8:-4])


def test_a_new_buffer_waits_for_the_kernels_that_had_its_memory(gpu, new_engine):
    engine = new_engine()
    gpu.get_default_memory_pool().free_all_blocks()
    for scratch in [gpu.empty(512, "uint8") for _ in range(64)]:
        scratch.fill(0)
    del scratch
    np.testing.assert_array_equal(engine.run({"X": X}, 4, None).outputs["Y"].get(), 2 * X)


@pytest.mark.parametrize(
    ("wait", "without"),
    [("_Buffer.release", lambda buffer: None), ("Feed.retire", lambda feed, most=0: feed._in_flight.clear())],
    ids=["for the kernels", "for the upload"],
)
def test_the_simulated_gpu_notices_a_missing_wait(machine, new_engine, monkeypatch, wait, without):
    engine = new_engine()
    engine.run({"X": X}, 4, None)  # so that no kernel finds addresses that were never written
    monkeypatch.setattr(f"xpnn.engines.cuda.feed.{wait}", without)
    assert not np.array_equal(engine.run({"X": -X}, 4, None).outputs["Y"].get(), -2 * X)


def test_small_runs_are_queued_without_a_wait(machine, new_engine):
    engine = new_engine(segment_bytes=1 << 20)
    with simulator.recording() as log:
        outputs = [engine.queue({"X": k * X}, 4, None)[0]["Y"] for k in range(20)]
    assert "wait" not in log
    np.testing.assert_array_equal([Y.get() for Y in outputs], [2 * k * X for k in range(20)])


def test_neighbouring_variables_cross_in_one_copy_and_without_a_kernel(machine, cuda):
    values = {"a": X[:5], "b": np.array([[7]]), "c": X[:1].astype("float32"), "d": X.T}
    with simulator.recording() as log:
        variables = Variables(cuda, values)
        variables.assign({"d": -values["d"], "a": -values["a"]})
        on_host = variables.to_numpy()
    assert (log.count("upload"), log.count("download")) == (2, 1)
    assert set(log) <= {"clear", "upload", "copy", "download", "wait"}
    np.testing.assert_equal(on_host, values | {"a": -values["a"], "d": -values["d"]})
    np.testing.assert_array_equal(variables["d"].get(), -values["d"])


@pytest.mark.parametrize("tuning", [{}, {"resident_cycles": 0}], ids=["resident", "graph"])
def test_a_run_that_repeats_the_last_uploads_nothing(machine, gpu, new_engine, tuning):
    engine, data = new_engine(segment_bytes=1 << 20, **tuning), {"X": gpu.asarray(X)}
    engine.run(data, 4, None)
    data["X"][...] = gpu.asarray(-X)
    with simulator.recording() as log:
        outputs, _ = engine.run(data, 4, None)
    assert not any(entry.startswith("upload") for entry in log)
    np.testing.assert_array_equal(outputs["Y"].get(), -2 * X)


def test_one_flag_may_cover_several_runs(new_engine):
    engine = new_engine()
    engine.queue({"X": X * np.inf}, 4, None)
    assert engine.queue({"X": X}, 4, None, keeps_flag=True)[1].get() == 1
    assert engine.queue({"X": X}, 4, None)[1].get() == 0


def test_any_arrays_cross_with_one_wait_and_groups_with_one_upload(machine, gpu, cuda):
    first, second = Variables(cuda, {"a": X, "b": X.T}), Variables(cuda, {"c": X[:3]})
    others = [gpu.asarray(X)[::-2, 1:], gpu.asarray(np.uint8([1])), gpu.empty((0, 2)), X]
    with simulator.recording() as log:
        Variables.assign_together([(first, {"b": -X.T}), (second, {"c": X[3:6]})])
        arrays = transfer.download(cuda, [*others, *first.values(), second["c"]])
    assert (log.count("upload"), log.count("wait")) == (1, 1)
    assert set(log) == {"upload", "copy", "download", "wait"}
    np.testing.assert_equal(arrays, [X[::-2, 1:], [1], np.empty((0, 2)), X, X, -X.T, X[3:6]])

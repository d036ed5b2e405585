"""What the engine asks of the GPU, and how often."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

import xpnn
from tests.engines.cuda import simulator
from xpnn.engines.cuda import cublas


def fit_twice(widths, examples):
    """What the engine asked of the GPU in a second epoch, in batches of 4, before it fetched any result."""
    net = xpnn.MLP(widths, backend="cupy", compile=True, seed=0)
    trainer = xpnn.Trainer(net, "cross_entropy", xpnn.Adam(), batch_size=4)
    X, y = np.random.default_rng(0).normal(size=(examples, widths[0])), np.arange(examples) % widths[-1]
    trainer.fit(X, y)
    with simulator.recording() as log:
        trainer.fit(X, y)
    start = log.index("clear")
    return log[start : log.index("download", start)]


@pytest.mark.parametrize("layers", [1, 3])
def test_a_step_has_at_most_six_nodes_a_layer_and_two(machine, force, layers):
    force("cublas")  # the plan with the most nodes
    log = fit_twice([8] * layers + [3], examples=20)
    assert 3 * layers - 1 < machine.graph_nodes <= 6 * layers + 2
    assert log == ["clear", "upload-aside", *["replay"] * 5]


def test_an_epoch_of_a_small_network_is_one_kernel(machine):
    assert fit_twice([8, 8, 3], examples=22) == ["clear", "upload-aside", "resident"]


def test_a_long_run_is_cut_up_so_that_ctrl_c_is_heard(machine, force):
    force(segment_cycles=1)
    log = fit_twice([8, 8, 3], examples=22)
    assert log.count("resident") == 6
    assert "resident" * 4 not in "".join(entry for entry in log if entry in ("resident", "wait"))


def test_the_benchmark_times_xpnn_with_and_without_the_resident_kernel(machine, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples/benchmarks")
    import cases
    from contenders import on_gpu

    case, launched = cases.Case("small", (8, 8, 3), batch=4, rows=20, epochs=1), {}
    for library in ("xpnn", "xpnn graph"):
        (fit,) = on_gpu.prepare(library, case, *cases.synthetic_data(case), "full").values()
        with simulator.recording() as log:
            fit(1)
        launched[library] = {"resident", "replay"}.intersection(log)
    assert launched == {"xpnn": {"resident"}, "xpnn graph": {"replay"}}


def header(name):
    nvidia = pytest.importorskip("nvidia")
    found = [path for folder in nvidia.__path__ for path in Path(folder).glob(f"*/include/{name}")]
    return found[0].read_text() if found else pytest.skip(f"needs {name}")


@pytest.mark.parametrize("name", cublas.SIGNATURES)
def test_cublas_is_called_as_its_header_declares(gpu, name):
    def c_type(parameter):
        kind = parameter.strip().rpartition(" ")[0]
        if "*" in kind or kind in ("cublasHandle_t", "cudaStream_t"):
            return ctypes.c_void_p
        enumerations = ("cublasOperation_t", "cudaDataType", "cublasComputeType_t", "cublasGemmAlgo_t")
        return {"size_t": ctypes.c_size_t, **dict.fromkeys(("int", *enumerations), ctypes.c_int)}[kind]

    parameters = re.search(rf"CUBLASWINAPI\s+{name}\((.*?)\);", header("cublas_api.h"), re.DOTALL)[1].split(",")
    assert list(getattr(cublas.load(), name).argtypes) == list(map(c_type, parameters))


def test_the_constants_of_cublas_are_those_of_its_headers(gpu):
    declared = dict(re.findall(r"(\w+)\s*=\s*(-?\d+)", header("cublas_api.h") + header("library_types.h")))
    ours = {name: value for name, value in vars(cublas).items() if name.startswith(("CUBLAS_", "CUDA_"))}
    ours |= {"CUBLAS_OP_N": int(False), "CUBLAS_OP_T": int(True)}
    assert ours == {name: int(declared[name]) for name in ours}

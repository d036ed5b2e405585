"""Kernels compile through CuPy's own path to NVRTC, in a user's new process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engines.cuda import simulator

PREDICT = """
import locale, xpnn
xpnn.MLP([3, 4, 2], backend="cupy", compile=True).predict([[1, 2, 3]])
print(locale.getencoding())
"""

FIRST_FIT = """
import numpy as np, xpnn
from cupy_backends.cuda.libs import nvrtc
from tests.engines.cuda import simulator

def create_program(source, *others, create=nvrtc.createProgram):
    print(*simulator.build.KERNEL_NAME.findall(source))
    return create(source, *others)

simulator.machine().processors = 132  # an H100's
nvrtc.createProgram = create_program
X, y = np.random.default_rng(0).random((64, 784)), np.arange(64) % 10
xpnn.Trainer(xpnn.MLP([784, 128, 10], backend="cupy", compile=True), "cross_entropy", batch_size=64).fit(X, y)
"""


def test_a_first_fit_compiles_at_most_five_kernels(machine):
    """CuPy's own count too."""
    environment = os.environ | {"CUPY_CACHE_IN_MEMORY": "1"}
    root = Path(__file__).parents[3]
    kernels = subprocess.check_output([sys.executable, "-c", FIRST_FIT], env=environment, cwd=root, text=True).split()
    assert "resident" in kernels
    assert len(kernels) <= 5, kernels


@pytest.mark.skipif(sys.platform != "linux", reason="the name of the locale is Linux's")
def test_kernels_compile_in_an_ascii_locale(gpu, tmp_path):
    """CuPy writes the source to a file in the locale's encoding, and NVRTC before 12.9 refuses a repeated option."""
    in_ascii = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environment = os.environ | in_ascii | {"CUPY_CACHE_DIR": str(tmp_path), "CUPY_CACHE_IN_MEMORY": "0"}
    job = subprocess.run([sys.executable, "-c", PREDICT], env=environment, capture_output=True, text=True, check=False)
    assert job.stdout == "ANSI_X3.4-1968\n", job.stderr


@pytest.mark.usefixtures("machine")
def test_the_resident_kernel_compiles_for_a_p100(gpu):
    if 60 not in gpu.cuda.nvrtc.getSupportedArchs():
        pytest.skip("CUDA 13 has dropped that GPU")
    environment = os.environ | {simulator.ARCHITECTURE: "60"}
    job = subprocess.run([sys.executable, "-c", PREDICT], env=environment, capture_output=True, text=True, check=False)
    assert job.returncode == 0, job.stderr


@pytest.mark.usefixtures("machine")
@pytest.mark.parametrize("architecture", ["70", "75"], ids=["V100", "T4"])
def test_a_gpu_before_ampere_refuses_bfloat16_whatever_cublas_would_do(architecture):
    environment = os.environ | {simulator.ARCHITECTURE: architecture}
    script = PREDICT.replace("compile=True", 'precision="bf16"')
    job = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False)
    assert re.search(f"CompileError: .*needs an Ampere GPU.*has 7.{architecture[1]}", job.stderr), job.stderr


def test_the_digits_are_learned_compiled(gpu):
    pytest.importorskip("sklearn")
    example = Path(__file__).parents[3] / "examples/digits.py"
    printed = subprocess.check_output([sys.executable, example, "--backend", "cupy"], text=True)
    assert "Trained compiled on cupy." in printed
    assert float(re.search(r"unseen digits: (.*)%", printed)[1]) > 96

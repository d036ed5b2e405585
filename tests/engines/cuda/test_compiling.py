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


def test_the_digits_are_learned_compiled(gpu):
    pytest.importorskip("sklearn")
    example = Path(__file__).parents[3] / "examples/digits.py"
    printed = subprocess.check_output([sys.executable, example, "--backend", "cupy"], text=True)
    assert "Trained compiled on cupy." in printed
    assert float(re.search(r"unseen digits: (.*)%", printed)[1]) > 96

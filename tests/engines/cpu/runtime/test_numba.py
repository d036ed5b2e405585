"""numba compiles through the same LLVM in the same process, and neither disturbs the other."""

import importlib.util
import subprocess
import sys

import pytest

IN_TURN = """
import sys, numpy as np

X = np.linspace(-1, 1, 60).reshape(20, 3)

def with_numba(power):
    import numba

    assert np.allclose(numba.njit(lambda x: x**power)(X), X**power)

def with_xpnn(width):
    import xpnn

    compiled, eager = (xpnn.MLP([3, width, 2], compile=compile, seed=0).predict(X) for compile in (True, False))
    assert np.allclose(compiled, eager, atol=1e-5)

for number, name in enumerate(sys.argv[1:] * 2, 2):
    globals()["with_" + name](number)
"""


@pytest.mark.skipif(not importlib.util.find_spec("numba"), reason="numba is not installed")
@pytest.mark.usefixtures("no_cached_code")
@pytest.mark.parametrize("order", [("numba", "xpnn"), ("xpnn", "numba")], ids="-".join)
def test_both_compile_in_turn(order):
    run = subprocess.run([sys.executable, "-c", IN_TURN, *order], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr

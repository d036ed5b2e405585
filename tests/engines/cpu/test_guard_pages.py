"""Native code stays inside its buffers and the user's arrays."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it needs mprotect")

# Tells the engine of one row more than the array has.
OVERRUN = """
import resource, numpy as np, xpnn
from tests.engines.cpu.guard_pages import fenced

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
X = fenced(10 * 3 * 4, at_end=True).view(np.float32).reshape(10, 3)
net = xpnn.MLP([3, 2], compile=True)
print(len(net.predict(X)), flush=True)
net.predict(np.lib.stride_tricks.as_strided(X, (11, 3)))
"""


@pytest.fixture
def python(pytestconfig):
    options = {"cwd": pytestconfig.rootpath, "capture_output": True, "text": True}
    return lambda *arguments: subprocess.run([sys.executable, *arguments], check=False, **options)


def test_random_programs_touch_no_guard_page(python):
    run = python("-m", "tests.engines.cpu.guard_pages", "1000", "1029")
    assert run.returncode == 0, run.stdout + run.stderr
    assert len(run.stdout.splitlines()) == 30


def test_the_guard_pages_do_catch_an_overrun(python):
    run = python("-c", OVERRUN)
    assert run.stdout == "10\n"
    assert -run.returncode in (signal.SIGSEGV, signal.SIGBUS)

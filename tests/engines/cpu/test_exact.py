"""Where nothing is rounded, compiled code equals the eager engine, in any dtype and however the work is shared."""

import numpy as np
import pytest

from tests.engines.cpu.machines import sharing_small_work, use_threads
from tests.engines.exact_programs import run_exact_function


@pytest.mark.parametrize("seed", range(45))
def test_a_random_program_on_whole_numbers(monkeypatch, seed):
    use_threads(monkeypatch, (1, 2, 3, 8)[seed % 4])
    with sharing_small_work(parts=(0, 2, 8)[seed % 3], skips=seed % 2 == 0 or None, strip=seed % 5):
        compiled = run_exact_function(seed, compile=True)
    for name, wanted in run_exact_function(seed, compile=False).items():
        np.testing.assert_array_equal(compiled[name], wanted, err_msg=name, strict=True)

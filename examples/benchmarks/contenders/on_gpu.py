"""The contenders on a GPU, each with the data already there, and with products in the same precision."""

import functools
from unittest import mock

import cupy
import numpy as np
from cases import Case

from contenders import Ways, contender
from contenders.gpu_peers import jax_fits, torch_fit
from xpnn.engines.cuda import verify
from xpnn.engines.cuda.machine import Tuning

NOT_RESIDENT = "xpnn graph"
"""xpnn with a CUDA graph for each step, even where it would choose the resident kernel."""


def prepare(library: str, case: Case, X: np.ndarray, y: np.ndarray, precision: str) -> Ways:
    if library == "jax":
        return jax_fits(case, X, y, precision)
    if library.startswith("torch"):
        return {"fused": torch_fit(case, X, y, precision, in_graph=library == "torch graph")}
    ways = contender("xpnn").prepare(case, cupy.asarray(X), cupy.asarray(y), backend="cupy", precision=precision)
    if library == NOT_RESIDENT:  # users have no option for this
        build = functools.partial(verify.verified_engine, tuning=Tuning(resident_cycles=0))
        return {way: mock.patch.object(verify, "verified_engine", build)(fit) for way, fit in ways.items()}
    return ways

"""The contenders on a GPU, each with the data already there, and with products in the same precision."""

import functools
from unittest import mock

import cupy
import numpy as np
from cases import LEARNING_RATE, Case

from contenders import Fit, Ways, contender
from xpnn.engines.cuda import verify
from xpnn.engines.cuda.machine import Tuning

NOT_RESIDENT = "xpnn graph"
"""xpnn with a CUDA graph for each step, even where it would choose the resident kernel."""
MOST_STEPS_PER_GRAPH = 50
SCAN_UNROLL = 5  # XLA replays the body of a loop as one CUDA graph, so a longer body has fewer gaps.


def torch_fit(case: Case, X: np.ndarray, y: np.ndarray, precision: str, captured: bool) -> Fit:
    """Fused Adam, and no wait for the GPU before the end. A graph holds many steps, and gathers their rows at once."""
    import torch

    torch.set_float32_matmul_precision("highest" if precision == "full" else "high")
    net = contender("torch").network(case).cuda()
    optimizer = torch.optim.Adam(net.parameters(), LEARNING_RATE, fused=True, capturable=captured)
    inputs, targets = torch.from_numpy(X).cuda(), torch.from_numpy(y).cuda()
    steps = max(count for count in range(1, MOST_STEPS_PER_GRAPH + 1) if case.steps % count == 0)
    rows, total = torch.arange(steps * case.batch, device="cuda"), torch.zeros((), device="cuda")

    def some_steps() -> None:
        losses = []
        for X_batch, y_batch in zip(inputs[rows].split(case.batch), targets[rows].split(case.batch), strict=True):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(net(X_batch), y_batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        total.add_(torch.stack(losses).sum())

    if captured:
        warm_up = torch.cuda.Stream()
        warm_up.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(warm_up):
            some_steps()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            some_steps()

    def fit(epochs: int) -> float:
        for _ in range(epochs):
            total.zero_()
            for part in torch.randperm(case.rows, device="cuda").split(len(rows)):
                rows.copy_(part)
                graph.replay() if captured else some_steps()
        return total.item() / case.steps

    return fit


def jax_fits(case: Case, X: np.ndarray, y: np.ndarray, precision: str) -> Ways:
    import jax

    jax.config.update("jax_default_matmul_precision", "highest" if precision == "full" else "tensorfloat32")
    data = jax.device_put((X, y.astype(np.int32)), jax.devices("gpu")[0])
    unrolls = sorted({1, min(SCAN_UNROLL, case.steps)})
    return {f"unrolled {n} times": contender("jax").scanned(case, *data, gather_first=True, unroll=n) for n in unrolls}


def prepare(library: str, case: Case, X: np.ndarray, y: np.ndarray, precision: str) -> Ways:
    if library == "jax":
        return jax_fits(case, X, y, precision)
    if library.startswith("torch"):
        return {"fused": torch_fit(case, X, y, precision, captured=library == "torch graph")}
    ways = contender("xpnn").prepare(case, cupy.asarray(X), cupy.asarray(y), backend="cupy", precision=precision)
    if library == NOT_RESIDENT:  # users have no option for this
        build = functools.partial(verify.verified_engine, tuning=Tuning(resident_cycles=0))
        return {way: mock.patch.object(verify, "verified_engine", build)(fit) for way, fit in ways.items()}
    return ways

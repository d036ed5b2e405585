"""PyTorch and JAX on a GPU, with the data already there. On another device, the tests can run the same code."""

import gc
from collections.abc import Callable

import numpy as np
from cases import LEARNING_RATE, Case

from contenders import Fit, Ways, contender

MOST_STEPS_PER_GRAPH = 50
SCAN_UNROLL = 5  # XLA replays the body of a loop as one CUDA graph, so a longer body has fewer gaps.


def torch_fit(case: Case, X: np.ndarray, y: np.ndarray, precision: str, in_graph: bool, device: str = "cuda") -> Fit:
    """Fused Adam, and no wait for the GPU before the end. A graph holds many steps, and gathers their rows at once."""
    import torch

    torch.set_float32_matmul_precision("highest" if precision == "full" else "high")
    net = contender("torch").network(case).to(device)
    optimizer = torch.optim.Adam(net.parameters(), LEARNING_RATE, fused=True, capturable=in_graph)
    inputs, targets = torch.from_numpy(X).to(device), torch.from_numpy(y).to(device)
    steps = max(count for count in range(1, MOST_STEPS_PER_GRAPH + 1) if case.steps % count == 0)
    rows, total = torch.arange(steps * case.batch, device=device), torch.zeros((), device=device)

    def some_steps() -> None:
        losses = []
        for X_batch, y_batch in zip(inputs[rows].split(case.batch), targets[rows].split(case.batch), strict=True):
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(net(X_batch), y_batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        total.add_(torch.stack(losses).sum())

    run = captured(some_steps) if in_graph else some_steps

    def fit(epochs: int) -> float:
        for _ in range(epochs):
            total.zero_()
            for part in torch.randperm(case.rows, device=device).split(len(rows)):
                rows.copy_(part)
                run()
        return total.item() / case.steps

    return fit


def jax_fits(case: Case, X: np.ndarray, y: np.ndarray, precision: str, device: str = "gpu") -> Ways:
    import jax

    jax.config.update("jax_default_matmul_precision", "highest" if precision == "full" else "tensorfloat32")
    data = jax.device_put((X, y.astype(np.int32)), jax.devices(device)[0])
    unrolls = sorted({1, min(SCAN_UNROLL, case.steps)})
    return {f"unrolled {n} times": contender("jax").scanned(case, *data, gather_first=True, unroll=n) for n in unrolls}


def captured(steps: Callable[[], None]) -> Callable[[], None]:
    """A function that replays what `steps` asks of PyTorch, as one CUDA graph."""
    import torch

    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        steps()
    graph = torch.cuda.CUDAGraph()
    gc.collect()
    gc.disable()  # to destroy an earlier contender's graph would abort the capture
    try:
        with torch.cuda.graph(graph):
            steps()
    finally:
        gc.enable()

    def replay(steps: Callable[[], None] = steps) -> None:  # the graph holds only the addresses of what they hold
        graph.replay()

    return replay

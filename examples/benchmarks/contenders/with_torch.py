"""PyTorch with its fused optimizers, indexing the tensors directly, since a `DataLoader` is far slower."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from cases import CLIP_NORM, COSINE_STEPS, DROPOUT, LEARNING_RATE, VARIANTS, WEIGHT_DECAY, Case, first_weights
from torch import nn

from contenders import Fit, Ways, piece_sizes, stepped

THREADS = torch.get_num_threads()
SMOOTH = {"tanh": nn.Tanh, "silu": nn.SiLU, "gelu": partial(nn.GELU, approximate="tanh")}


def linear(W: np.ndarray) -> nn.Linear:
    layer = nn.Linear(W.shape[1], W.shape[0])
    layer.load_state_dict({"weight": torch.from_numpy(W), "bias": torch.zeros(len(W))})
    return layer


def hidden_layer(variant: str, W: np.ndarray) -> list[nn.Module]:
    if variant == "layernorm":
        return [linear(W), nn.LayerNorm(len(W)), nn.ReLU(inplace=True), nn.Dropout(DROPOUT)]
    if variant == "batchnorm":
        return [linear(W), nn.BatchNorm1d(len(W)), nn.ReLU(inplace=True)]
    return [linear(W), SMOOTH[variant]() if variant in SMOOTH else nn.ReLU(inplace=True)]


def network(case: Case) -> nn.Module:
    torch.manual_seed(0)
    *hidden, last = first_weights(case)
    net = nn.Sequential(*(module for W in hidden for module in hidden_layer(case.variant, W)), linear(last))
    return net.to(getattr(torch, case.dtype))


def tensors(case: Case, X: np.ndarray, y: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(X), torch.from_numpy(y.astype(X.dtype)[:, None] if case.widths[-1] == 1 else y)


def stepper(case: Case) -> Callable[[torch.Tensor, torch.Tensor], float]:
    net = network(case)
    params = list(net.parameters())
    criterion = nn.functional.binary_cross_entropy_with_logits if case.widths[-1] == 1 else nn.functional.cross_entropy

    if case.variant == "adamw":
        optimizer = torch.optim.AdamW(params, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, COSINE_STEPS)

        def update() -> None:
            nn.utils.clip_grad_norm_(params, CLIP_NORM, foreach=True)
            optimizer.step()
            schedule.step()
    else:
        optimizer = torch.optim.Adam(params, LEARNING_RATE, fused=True)
        update = optimizer.step

    def step(X: torch.Tensor, y: torch.Tensor) -> float:
        optimizer.zero_grad()
        loss = criterion(net(X), y)
        loss.backward()
        update()
        return loss.item()

    return step


def shuffled(case: Case, X: np.ndarray, y: np.ndarray) -> Fit:
    step, (inputs, targets) = stepper(case), tensors(case, X, y)

    def fit(epochs: int) -> float:
        for _ in range(epochs):
            batches = torch.randperm(case.rows).split(case.batch)
            total = sum(step(inputs.index_select(0, rows), targets.index_select(0, rows)) for rows in batches)
        return total / case.steps

    return fit


def on_one_thread_and_all(name: str, make: Callable[[], Callable]) -> Ways:
    def call_on(threads: int, call: Callable, *arguments):
        torch.set_num_threads(threads)
        torch.set_flush_denormal(True)  # as JAX and xpnn do for the length of a call
        result = call(*arguments)
        torch.set_flush_denormal(False)
        torch.set_num_threads(THREADS)
        return result

    return {f"{name}, {threads} threads": partial(call_on, threads, make()) for threads in sorted({1, THREADS})}


def prepare(case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    return on_one_thread_and_all("fused", lambda: shuffled(case, X, y)) if case.variant in (*VARIANTS, *SMOOTH) else {}


def prepare_steps(case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    return on_one_thread_and_all("fused", lambda: stepped(stepper(case), case, *tensors(case, X, y)))


def evaluators(case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    net, (inputs, targets) = network(case).eval(), tensors(case, X, y)

    @torch.inference_mode()
    def evaluate(rows: int) -> float:
        return nn.functional.cross_entropy(torch.cat([net(piece) for piece in inputs.split(rows)]), targets).item()

    ways: Ways = {}
    for rows in piece_sizes(X):
        ways |= on_one_thread_and_all(f"{rows} rows", lambda rows=rows: partial(evaluate, rows))
    return ways


def files(case: Case, X: np.ndarray, y: np.ndarray, path: Path):
    """The file holds only the weights, so the network that takes them is built beforehand."""
    net = network(case)

    def save() -> None:
        with path.open("wb") as stream:
            torch.save(net.state_dict(), stream)
            stream.flush()
            os.fsync(stream.fileno())

    return save, lambda: net.load_state_dict(torch.load(path), assign=True)


def first_epoch(case: Case, X: np.ndarray, y: np.ndarray) -> float:
    return shuffled(case, X, y)(1)

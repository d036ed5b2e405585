"""PyTorch with its fused optimizers, indexing the tensors directly, since a `DataLoader` is far slower."""

import numpy as np
import torch
from cases import CLIP_NORM, COSINE_STEPS, DROPOUT, LEARNING_RATE, WEIGHT_DECAY, Case, first_weights
from torch import nn

from contenders import Fit


def linear(W: np.ndarray) -> nn.Linear:
    layer = nn.Linear(W.shape[1], W.shape[0])
    layer.load_state_dict({"weight": torch.from_numpy(W), "bias": torch.zeros(len(W))})
    return layer


def hidden_layer(variant: str, W: np.ndarray) -> list[nn.Module]:
    if variant == "layernorm":
        return [linear(W), nn.LayerNorm(len(W)), nn.ReLU(inplace=True), nn.Dropout(DROPOUT)]
    if variant == "batchnorm":
        return [linear(W), nn.BatchNorm1d(len(W)), nn.ReLU(inplace=True)]
    return [linear(W), nn.ReLU(inplace=True)]


def prepare(case: Case, X: np.ndarray, y: np.ndarray) -> dict[str, Fit]:
    torch.manual_seed(0)
    *hidden, last = first_weights(case)
    net = nn.Sequential(*(module for W in hidden for module in hidden_layer(case.variant, W)), linear(last))
    params = list(net.parameters())
    inputs, targets, criterion = torch.from_numpy(X), torch.from_numpy(y), nn.functional.cross_entropy
    if case.widths[-1] == 1:
        targets, criterion = targets.float()[:, None], nn.functional.binary_cross_entropy_with_logits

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

    def fit(epochs: int) -> float:
        torch.set_flush_denormal(True)  # as JAX and xpnn do for the length of a call
        for _ in range(epochs):
            total = 0.0
            for rows in torch.randperm(case.rows).split(case.batch):
                optimizer.zero_grad()
                loss = criterion(net(inputs.index_select(0, rows)), targets.index_select(0, rows))
                loss.backward()
                update()
                total += loss.item()
        torch.set_flush_denormal(False)
        return total / case.steps

    return {"fused": fit}

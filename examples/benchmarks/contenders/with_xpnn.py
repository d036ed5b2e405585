"""xpnn, through `Trainer.fit` as a user calls it: checking the data is part of every timed call."""

from itertools import pairwise

import numpy as np
from cases import CLIP_NORM, COSINE_STEPS, DROPOUT, LEARNING_RATE, WEIGHT_DECAY, Case, first_weights

import xpnn
from contenders import Fit


def hidden_layer(variant: str, inputs: int, outputs: int) -> list:
    if variant == "layernorm":
        return [xpnn.Dense(inputs, outputs), xpnn.LayerNorm(outputs), xpnn.Activation("relu"), xpnn.Dropout(DROPOUT)]
    if variant == "batchnorm":
        return [xpnn.Dense(inputs, outputs), xpnn.BatchNorm(outputs), xpnn.Activation("relu")]
    return [xpnn.Dense(inputs, outputs, "relu")]


def prepare(case: Case, X: np.ndarray, y: np.ndarray, **options) -> dict[str, Fit]:
    *hidden, last = pairwise(case.widths)
    layers = [layer for shape in hidden for layer in hidden_layer(case.variant, *shape)] + [xpnn.Dense(*last)]
    net = xpnn.Network(layers, compile=True, seed=0, **options)
    names = [f"{index}.W" for index, layer in enumerate(layers) if isinstance(layer, xpnn.Dense)]
    net.set_weights(dict(zip(names, first_weights(case), strict=True)))

    if case.variant == "adamw":
        rate = xpnn.schedules.Cosine(LEARNING_RATE, steps=COSINE_STEPS)
        optimizer = xpnn.AdamW(rate, weight_decay=WEIGHT_DECAY, clip_norm=CLIP_NORM)
    else:
        optimizer = xpnn.Adam(LEARNING_RATE)
    loss = "binary_cross_entropy" if case.widths[-1] == 1 else "cross_entropy"
    trainer = xpnn.Trainer(net, loss=loss, optimizer=optimizer, batch_size=case.batch, seed=0)
    return {"fit": lambda epochs: trainer.fit(X, y, epochs=epochs, progress=False)["loss"][-1]}

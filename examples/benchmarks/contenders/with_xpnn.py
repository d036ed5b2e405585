"""xpnn as a user calls it: checking the data is part of every timed call."""

import time
from pathlib import Path

import cases
import numpy as np
from cases import Case

import xpnn
from contenders import Ways, stepped
from xpnn.training.inputs import data

OPTIMIZERS = {
    "adamw": xpnn.AdamW(
        xpnn.schedules.Cosine(cases.LEARNING_RATE, steps=cases.COSINE_STEPS),
        weight_decay=cases.WEIGHT_DECAY,
        clip_norm=cases.CLIP_NORM,
    ),
    "sgd": xpnn.SGD(cases.SGD_RATE),
    "momentum": xpnn.SGD(cases.SGD_RATE, cases.SGD_MOMENTUM),
    "nesterov": xpnn.SGD(cases.SGD_RATE, cases.SGD_MOMENTUM, nesterov=True),
    "rmsprop": xpnn.RMSprop(cases.LEARNING_RATE),
}
LOSSES = {name: name for name in cases.LOSSES} | {"quantile": xpnn.losses.Quantile(cases.QUANTILE)}


def dense(W: np.ndarray, activation: str = "identity") -> xpnn.Dense:
    return xpnn.Dense(W.shape[1], W.shape[0], activation, init=lambda rng, shape: W)


def hidden_layer(variant: str, W: np.ndarray) -> list[xpnn.Layer]:
    if variant == "layernorm":
        return [dense(W), xpnn.LayerNorm(len(W)), xpnn.Activation("relu"), xpnn.Dropout(cases.DROPOUT)]
    if variant == "batchnorm":
        return [dense(W), xpnn.BatchNorm(len(W)), xpnn.Activation("relu")]
    if variant == "dropout":
        return [dense(W, "relu"), xpnn.Dropout(cases.DROPOUT)]
    if variant == "residual" and W.shape[0] == W.shape[1]:
        return [xpnn.Residual([dense(W, "relu")])]
    return [dense(W, variant if variant in cases.ACTIVATIONS else "relu")]


def network(case: Case, output: str = "identity", compile: bool | str = True, **options) -> xpnn.Network:
    *hidden, last = cases.first_weights(case)
    layers = [layer for W in hidden for layer in hidden_layer(case.variant, W)] + [dense(last, output)]
    if case.variant == "embedding":
        categories = dict.fromkeys(range(cases.EMBEDDED_COLUMNS), cases.CATEGORIES)
        layers.insert(0, xpnn.Embedding(case.widths[0], categories, cases.EMBEDDING_SIZE))
    return xpnn.Network(layers, dtype=case.dtype, compile=compile, seed=0, **options)


def new_trainer(case: Case, **options) -> xpnn.Trainer:
    loss = LOSSES.get(case.variant, "binary_cross_entropy" if case.widths[-1] == 1 else "cross_entropy")
    optimizer = OPTIMIZERS.get(case.variant, xpnn.Adam(cases.LEARNING_RATE))
    return xpnn.Trainer(network(case, **options), loss, optimizer, case.batch)


def prepare(case: Case, X: np.ndarray, y: np.ndarray, **options) -> Ways:
    trainer = new_trainer(case, **options)
    return {"fit": lambda epochs: trainer.fit(X, y, epochs=epochs, progress=False)["loss"][-1]}


def prepare_steps(case: Case, X: np.ndarray, y: np.ndarray, **options) -> Ways:
    return {"step": stepped(new_trainer(case, **options).step, case, X, y)}


def evaluators(case: Case, X: np.ndarray, y: np.ndarray) -> Ways:
    trainer = new_trainer(case)
    return {"evaluate": lambda: trainer.evaluate(X, y)["loss"]}


def predictors(case: Case, X: np.ndarray) -> Ways:
    net = network(case, output="softmax")
    return {"predict": lambda: net.predict(X)}


def files(case: Case, X: np.ndarray, y: np.ndarray, path: Path):
    net = network(case)
    return lambda: net.save(path), lambda: xpnn.load(path)


def first_epoch(case: Case, X: np.ndarray, y: np.ndarray, compile: bool | str = "auto") -> float:
    return prepare(case, X, y, compile=compile)["fit"](1)


def compile_seconds(case: Case, X: np.ndarray, y: np.ndarray) -> float:
    """The time to trace the step and get its machine code, without running it. The first also loads the compiler."""
    trainer = new_trainer(case)
    checked = data.prepare(trainer.net, trainer.loss, X, y)
    start = time.perf_counter()
    trainer._learner.stepper.runners({"loss": False})["loss"].engine(checked, case.batch)
    return time.perf_counter() - start

"""The table that `print(net)` shows."""

import dataclasses
import math
from collections.abc import Iterator

from xpnn.backend import Arrays
from xpnn.nn.activations import ACTIVATIONS, ActivationFunction
from xpnn.nn.composition import Composition, NetworkPart
from xpnn.nn.embedding import Embedding
from xpnn.nn.layers import Layer
from xpnn.nn.sequential import Container, Sequential, grouped

SHAPES_SHOWN = 4


def summary(model: Sequential, weights: Arrays, widths: tuple[int, ...]) -> str:
    """A line for each layer, with its outputs, its weights' shapes and how many numbers it learns, and the total."""
    rows = [("", "Layer", "Outputs", "Weights", "Parameters"), *_rows(model, weights, widths[1:], "")]
    rows.append(("", "Total", "", "", f"{_parameters(model, weights):,}"))
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{side}{size}}" for cell, side, size in zip(row, "<<><>", sizes, strict=True)).rstrip()
        for row in rows
    )


def _rows(model: Container, weights: Arrays, widths: tuple[int, ...], prefix: str) -> Iterator[tuple[str, ...]]:
    groups = grouped(weights)
    for index, (key, layer) in enumerate(model.sublayers().items()):
        inside, name = groups.get(key, {}), f"{prefix}{key}"
        title, outputs = "  " * prefix.count(".") + _title(layer), str(widths[index]) if widths else ""
        sublayers = layer.sublayers() if isinstance(layer, Container) else {}
        own = {weight: W for weight, W in inside.items() if weight.partition(".")[0] not in sublayers}
        shapes = [f"{weight} {W.shape[0]}x{W.shape[1]}" for weight, W in own.items()]
        shown = shapes if len(shapes) <= SHAPES_SHOWN else [*shapes[:SHAPES_SHOWN], "..."]
        yield name, title, outputs, ", ".join(shown), f"{_parameters(layer, own):,}" if own or not sublayers else ""
        if isinstance(layer, Container):
            yield from _rows(layer, inside, (), f"{name}.")


def _parameters(layer: Layer, weights: Arrays) -> int:
    statistics = layer.statistics()
    return sum(math.prod(W.shape) for name, W in weights.items() if name not in statistics)


def _title(layer: Layer) -> str:
    """The layer's class and the settings that are not at their defaults."""
    if isinstance(layer, Composition):
        return f"Composition({layer.name})"
    if isinstance(layer, NetworkPart):
        traits = {"standardized": layer.input_units or layer.target_units, "frozen": layer.frozen}
        return f"Part({', '.join(trait for trait, has in traits.items() if has)})".removesuffix("()")
    if isinstance(layer, Container | Embedding) or not dataclasses.is_dataclass(layer):
        return type(layer).__name__
    settings = []
    for position, field in enumerate(dataclasses.fields(layer)):
        value = getattr(layer, field.name, None)
        if field.repr and isinstance(value, int | float | str | ActivationFunction):
            if position and value == field.default:
                continue
            text = next((name for name, known in ACTIVATIONS.items() if known == value), _text(value))
            is_optional = position and field.default is not dataclasses.MISSING
            settings.append(f"{field.name}={text}" if is_optional else text)
    return f"{type(layer).__name__}({', '.join(settings)})"


def _text(setting: object) -> str:
    """Python's own text for an object gives only its address."""
    return type(setting).__name__ if type(setting).__repr__ is object.__repr__ else str(setting)

"""Tells the layers and activations of this library from a user's own."""

from xpnn.nn import activations, embedding, encodings, features, layers, normalization, parallel, sequential

MODULES = (activations, embedding, encodings, features, layers, normalization, parallel, sequential)
CLASSES = frozenset(value for module in MODULES for value in vars(module).values() if isinstance(value, type))


def is_built_in(model: layers.Layer) -> bool:
    """Whether all of its layers and their activations are. A user's subclass of one is not."""
    parts = [layer for _, layer in sequential.walk(model, "")]
    functions = [layer.activation for layer in parts if isinstance(layer, layers.Dense | layers.Activation)]
    return all(type(piece) in CLASSES for piece in (*parts, *functions))

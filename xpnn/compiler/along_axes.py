"""The composites that move or combine elements along an axis. Only the norm can run along the examples."""
# ruff: noqa: N805 (as in composites.py, the namespace is called xp)

import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from xpnn.backend import Array, Namespace
from xpnn.compiler.builder import refuse


class AlongAxes:
    """More of the tracing namespace that needs nothing but the rest of it."""

    def flip(xp: Namespace, x: Array, axis: Any = None) -> Array:
        x = xp.asarray(x)
        for each in _axes(x, axis):
            x = _part(x, each, slice(_length("flip", x, each), None, -1))
        return xp.asarray(x, copy=True)

    def roll(xp: Namespace, x: Array, shift: Any, axis: Any = None) -> Array:
        if axis is None:
            return xp.reshape(xp.roll(xp.reshape(x, -1), shift, axis=0), x.shape)
        x = xp.asarray(x, copy=True)
        for places, each in np.broadcast(shift, axis):
            cut = int(-places % _length("roll", x, each))
            if cut:
                x = xp.concat([_part(x, each, slice(cut, None)), _part(x, each, slice(cut))], axis=each)
        return x

    def diff(xp: Namespace, x: Array, axis: int = -1, n: int = 1, prepend: Array = None, append: Array = None) -> Array:
        x = xp.asarray(x)
        _length("diff", x, axis)
        if n < 0:
            raise ValueError(f"n is {n}, but the order of a difference cannot be negative.")
        if n:
            parts = [xp.asarray(part) for part in (prepend, x, append) if part is not None]
            edge = _part(x, axis, slice(1)).shape
            x = xp.concat([part if part.ndim else xp.broadcast_to(part, edge) for part in parts], axis=axis)
        for _ in range(n):
            later, earlier = _part(x, axis, slice(1, None)), _part(x, axis, slice(-1))
            x = later != earlier if x.dtype.kind == "b" else later - earlier
        return x

    def cumulative_sum(
        xp: Namespace, x: Array, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Array:
        x = xp.astype(x, xp.sum(x, dtype=dtype).dtype)
        if axis is None and x.ndim > 1:
            raise ValueError("cumulative_sum needs an axis for a matrix.")
        axis, reach = axis or 0, 1
        while reach < _length("cumulative_sum", x, axis):  # each round doubles the terms that an element holds
            sums = _part(x, axis, slice(reach, None)) + _part(x, axis, slice(-reach))
            x, reach = xp.concat([_part(x, axis, slice(reach)), sums], axis=axis), 2 * reach
        return xp.concat([xp.zeros_like(_part(x, axis, slice(1))), x], axis=axis) if include_initial else x

    def prod(xp: Namespace, x: Array, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
        x = xp.astype(x, xp.sum(x, dtype=dtype).dtype)
        axes = _axes(x, axis)
        for each in axes:
            odd_ones = []
            while (length := _length("prod", x, each)) > 1:  # one half times the other
                if length % 2:
                    odd_ones.append(_part(x, each, slice(-1, None)))
                x = _part(x, each, slice(length // 2)) * _part(x, each, slice(length // 2, length // 2 * 2))
            x = math.prod(odd_ones, start=x)
        return x if keepdims else xp.asarray(xp.squeeze(x, axis=axes), copy=True)

    @property
    def linalg(xp: Namespace) -> SimpleNamespace:
        return SimpleNamespace(vector_norm=xp._vector_norm)

    def _vector_norm(xp: Namespace, x: Array, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Array:
        x = xp.asarray(x)
        x, along = x if x.dtype.kind == "f" else xp.astype(x, xp.float64), {"axis": axis, "keepdims": keepdims}
        if ord == 2:
            return xp.sqrt(xp.sum(x * x, **along))
        if math.isinf(ord):
            return (xp.max if ord > 0 else xp.min)(xp.abs(x), **along)
        if ord == 0:
            return xp.sum(xp.astype(x != 0, x.dtype), **along)
        if ord == 1:
            return xp.sum(xp.abs(x), **along)
        total = xp.sum(xp.abs(x) ** ord, axis=axis, keepdims=True)
        norm = xp.where(total == 0, 0 if ord > 0 else math.inf, total ** (1 / ord))  # so the gradient at 0 is 0
        norm = xp._marked("vector_norm", norm, x)
        return norm if keepdims else xp.asarray(xp.squeeze(norm, axis=_axes(x, axis)), copy=True)


def _axes(x: Array, axis: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)


def _length(function: str, x: Array, axis: int) -> int:
    length = x.shape[normalize_axis_index(axis, x.ndim)]
    if not isinstance(length, int):
        raise refuse(f"it applies xp.{function} along the examples")
    return length


def _part(x: Array, axis: int, part: slice) -> Array:
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (part, ...)]

"""The layer that turns columns of category numbers into learned vectors."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpnn import checks
from xpnn.backend import Array, Arrays, Namespace, scatter_add
from xpnn.compiler.purity import pure
from xpnn.nn.context import Context
from xpnn.nn.derived import exact_backward
from xpnn.nn.layers import Layer, Shapes

MOST_CATEGORIES = 1 << 24  # they arrive as floats, and float32 has no larger run of whole numbers


@pure
@exact_backward
@dataclass(frozen=True, init=False)
class Embedding(Layer):
    """Replaces each category by a learned vector, and passes the other inputs on. It must be the first layer.

    The outputs keep the order of the inputs. The weight "E3" has a column for each category of column 3 of the data,
    and starts standard normal.

    Parameters
    ----------
    inputs : int
        The number of columns of the data.
    categories : dict of int to int
        For each column that holds the categories 0, 1, 2, ..., how many there are, as in `{0: 12, 3: 500}`. A column
        may have up to 2²⁴.
    size : int or dict of int to int, default=8
        The length of the vectors, for all of those columns or for each.

    Examples
    --------
    >>> embedding = xpnn.Embedding(2, categories={0: 3}, size=2)
    >>> embedding.outputs
    3
    >>> net = xpnn.Network([embedding])
    >>> net.set_weights({"0.E0": [[10, 11, 12], [20, 21, 22]]})
    >>> net.predict([[2, 0.5]])  # category 2, and a number
    array([[12. , 22. ,  0.5]], dtype=float32)
    """

    inputs: int
    categories: tuple[tuple[int, int], ...]
    size: tuple[tuple[int, int], ...]

    def __init__(self, inputs: int, categories: Mapping[int, int], size: int | Mapping[int, int] = 8) -> None:
        inputs = checks.integer("inputs", inputs)
        counts = _by_column("categories", categories)
        for column, count in counts:
            if column >= inputs:
                raise ValueError(f"categories names column {column}, but {inputs} inputs run from 0 to {inputs - 1}.")
            if count > MOST_CATEGORIES:
                raise ValueError(f"Column {column} has {count} categories. Group them into {MOST_CATEGORIES} at most.")
        sizes = _by_column("size", size if isinstance(size, Mapping | tuple) else dict.fromkeys(dict(counts), size))
        if dict(sizes).keys() != dict(counts).keys():
            raise ValueError(f"size names the columns {list(dict(sizes))}, but categories names {list(dict(counts))}.")
        checks.set_frozen(self, inputs=inputs, categories=counts, size=sizes)

    @property
    def outputs(self) -> int:
        """How many inputs the next layer takes."""
        return self.inputs + sum(size - 1 for _, size in self.size)

    def input_width(self) -> int:
        return self.inputs

    def shapes(self) -> Shapes:
        return {
            f"E{column}": (size, count) for (column, count), (_, size) in zip(self.categories, self.size, strict=True)
        }

    def initialize(self, rng: np.random.Generator) -> Arrays:
        return {name: rng.standard_normal(shape) for name, shape in Embedding.shapes(self).items()}

    def forward(self, xp: Namespace, params: Arrays, X: Array, context: Context) -> tuple[Array, Any]:
        parts, indices = [], {}
        for name, rows, _ in self._parts():
            if name is None:
                parts.append(X[rows, :])
            else:
                indices[name] = xp.astype(X[rows.start, :], xp.int32)
                parts.append(xp.take(params[name], indices[name], axis=1))
        return xp.concat(parts), indices

    def backward(self, xp: Namespace, params: Arrays, saved: Any, dY: Array, context: Context) -> tuple[Array, Arrays]:
        parts, grads = [], {}
        for name, _, rows in self._parts():
            if name is None:
                parts.append(dY[rows, :])
            else:
                grads[name] = scatter_add(xp, dY[rows, :], saved[name], params[name].shape[1])
                parts.append(xp.zeros_like(dY[:1, :]))  # a category cannot change by a little
        return xp.concat(parts) if context.needs_dX else None, grads

    def _parts(self) -> Iterator[tuple[str | None, slice, slice]]:
        """Each category column and each run of other columns: its weight if any, its rows of X and its rows of Y."""
        sizes, output = dict(self.size), 0
        for start, stop in itertools.pairwise(sorted({0, self.inputs, *sizes, *(column + 1 for column in sizes)})):
            width = sizes.get(start, stop - start)
            yield f"E{start}" if start in sizes else None, slice(start, stop), slice(output, output + width)
            output += width

    def index_columns(self) -> tuple[int, ...]:
        return tuple(column for column, _ in self.categories)

    def check_inputs(self, name: str, X: Array) -> None:
        xp = checks.namespace(X)
        columns = xp.asarray(self.index_columns(), device=X.device)
        counts = xp.asarray([count for _, count in self.categories], dtype=X.dtype, device=X.device)

        def is_no_category(xp: Namespace, rows: Array) -> Array:
            codes = xp.take(rows, columns, axis=1)
            return (codes != xp.floor(codes)) | (codes < 0) | (codes >= counts)

        if found := checks.first_where(X, is_no_category):
            row, (column, count) = found[0], self.categories[found[1]]
            raise checks.RowError(
                f"{name} holds {float(X[row, column]):g} (row {{row}}, column {column}), but that column's categories "
                f"are the whole numbers from 0 to {count - 1}. Keep one of them for what is missing or new.",
                row,
            )


def _by_column(name: str, numbers: Any) -> tuple[tuple[int, int], ...]:
    try:
        pairs = dict(numbers).items()
    except (TypeError, ValueError):
        raise TypeError(
            f"{name} must map columns to numbers, as {{0: 12, 3: 500}} does, but it is {numbers!r}."
        ) from None
    if not pairs:
        raise ValueError(f"{name} is empty. Without categories, leave the Embedding out.")
    return tuple(sorted((checks.integer(f"A column of {name}", c, 0), checks.integer(name, n)) for c, n in pairs))

"""Which columns of a table drive a model's predictions: on the whole, and for one row."""

import reprlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from xpnn import checks
from xpnn.backend import to_numpy
from xpnn.plot.arguments import SIGNED_COLOURS, axes, plain

LONGEST_LABEL = 28  # characters of a name or a value
LOWERS, RAISES = mpl.colormaps[SIGNED_COLOURS]([0.15, 0.85])

Rows: TypeAlias = ArrayLike | Mapping[Any, Any] | Sequence[Any]


class TabularModel(Protocol):
    """A fitted `TabularClassifier` or `TabularRegressor`, which this package may not import."""

    column_kinds_: dict[Hashable, str]
    feature_importances_: np.ndarray


def importances(model: TabularModel, *, limit: int = 15, ax: Axes | None = None) -> Axes:
    """Draw a tabular estimator's `feature_importances_` as bars, from the largest down.

    Parameters
    ----------
    model : TabularClassifier or TabularRegressor
        A fitted estimator.
    limit : int, default=15
        How many columns get a bar of their own. The rest share one.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> X = [{"area": area, "city": city} for area in range(20, 120) for city in ("Bonn", "Paris")]
    >>> rent = [area * rate for area in range(20, 120) for rate in (20, 22)]
    >>> quick = {"n_members": 1, "max_epochs": 20, "distill": False, "compile": False}
    >>> model = xpnn.TabularRegressor(**quick, random_state=0).fit(X, rent)
    >>> ax = xpnn.plot.importances(model)
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['area', 'city']
    """
    _require_tabular(model)
    labels, shares = _largest([_short(name) for name in model.column_kinds_], model.feature_importances_, limit)
    ax = axes(ax)
    bars = ax.barh(range(len(shares)), shares, color=LOWERS)
    ax.bar_label(bars, [plain(f"{share:.1%}") for share in shares], padding=3)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0 if shares.max() > 0.1 else None))
    ax.set_xlabel("share of the mean absolute Shapley values")
    return _finished(ax, labels)


def explanation(
    model: TabularModel,
    row: Rows,
    *,
    background: Rows | None = None,
    output: Hashable | None = None,
    limit: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Draw one row's Shapley values as a waterfall, from the background's mean prediction to the row's own.

    The values are those of `model.explain`. A red bar raises the prediction, and a blue one lowers it.

    Parameters
    ----------
    model : TabularClassifier or TabularRegressor
        A fitted estimator.
    row : DataFrame, Series, dict or array-like
        One row, such as `X[:1]`.
    background : DataFrame, array, dict or list of dicts, default=None
        The rows to compare with. By default they are the model's own made-up ones.
    output : label or int, default=None
        The label of the class, or the position of the target, to explain. By default it is `classes_[1]` of two
        classes, the most probable of more, and a regressor's first target.
    limit : int, default=10
        How many columns get a bar of their own. The rest share one.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. By default a new figure is made.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> X = [{"area": area, "city": city} for area in range(20, 120) for city in ("Bonn", "Paris")]
    >>> rent = [area * rate for area in range(20, 120) for rate in (20, 22)]
    >>> quick = {"n_members": 1, "max_epochs": 20, "distill": False, "compile": False}
    >>> model = xpnn.TabularRegressor(**quick, random_state=0).fit(X, rent)
    >>> ax = xpnn.plot.explanation(model, {"area": 110, "city": "Bonn"})
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['area = 110', 'city = Bonn']
    """
    _require_tabular(model)
    record = _record(row, list(model.column_kinds_))
    # A table goes to the model as it is, since one that was fitted on an array reads its columns by position.
    title, prediction, values = _explained(model, row if hasattr(row, "columns") else [record], background, output)
    labels, values = _largest([f"{_short(name)} = {_shown(value)}" for name, value in record.items()], values, limit)
    # Read from the bottom up, each bar starts where the last one ended.
    ends = prediction - np.r_[0, np.cumsum(values)]
    decimals = _decimals(np.abs(values).max())
    ax = axes(ax)
    bars = ax.barh(range(len(values)), values, left=ends[1:], color=np.where(values[:, None] < 0, LOWERS, RAISES))
    ax.bar_label(bars, [f"{value:+z,.{decimals}f}" for value in values], padding=3)
    ax.vlines(ends, np.arange(len(ends)) - 1.0, np.arange(len(ends)), color="gray", linewidth=0.8, zorder=0)
    for text, x, y in (("prediction", ends[0], -1), ("background", ends[-1], len(values))):
        ax.text(x, y, f"{text} {x:z,.{decimals}f}", ha="center", va="bottom" if y < 0 else "top", weight="bold")
    ax.use_sticky_edges = False
    ax.locator_params(axis="x", nbins=5)  # a price's digits would run into the next label
    ax.set_xlabel(title)
    _finished(ax, labels).set_ylim(len(values) + 0.8, -1.8)
    return ax


def _require_tabular(model: Any) -> None:
    if not hasattr(model, "explain"):
        raise TypeError(f"model must be a TabularClassifier or a TabularRegressor, but it is a {type(model).__name__}.")
    if not hasattr(model, "column_kinds_"):
        raise ValueError("model is not fitted yet. Call its fit first.")


def _record(row: Any, names: list[Hashable]) -> Mapping[Any, Any]:
    """One row in any of its forms, as the value for each name."""
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "columns"):
        import narwhals as nw  # which comes with the estimators

        rows = nw.from_native(row, eager_only=True).rows(named=True)
    elif hasattr(row, "to_dict"):
        rows = [row.to_dict()]
    else:
        rows = np.atleast_2d(np.array(row, object) if isinstance(row, list | tuple) else to_numpy(row)).tolist()
        rows = rows[0] if len(rows) == 1 and rows[0] and isinstance(rows[0][0], Mapping) else rows
    if len(rows) != 1:
        raise ValueError(f"row must be one row, but it has {len(rows)}. Pass one, such as X[:1].")
    if isinstance(rows[0], Mapping):
        return rows[0]
    if len(rows[0]) != len(names):
        raise ValueError(f"row has {len(rows[0])} values, but the model was fitted on {len(names)} columns.")
    return dict(zip(names, rows[0], strict=True))


def _explained(model: Any, row: Any, background: Any, output: Any) -> tuple[str, float, np.ndarray]:
    """What is predicted, its value, and each column's part in it."""
    values = np.atleast_3d(model.explain(row, background=background))[0]
    if not hasattr(model, "classes_"):
        predictions = model.predict(row).ravel()
        index = _position(output, list(range(len(predictions))), 0)
        return "prediction" if len(predictions) == 1 else f"target {index}", predictions[index], values[:, index]
    labels, chances = model.classes_.tolist(), model.predict_proba(row)[0]
    index = _position(output, labels, 1 if len(labels) == 2 else chances.argmax())
    values = np.hstack([-values, values]) if len(labels) == 2 else values
    return f"probability of {_short(labels[index])}", chances[index], values[:, index]


def _position(output: Any, choices: list[Any], usual: int) -> int:
    if output is not None and output not in choices:
        raise ValueError(f"output is {output!r}, which is not one of {reprlib.repr(choices)}.")
    return usual if output is None else choices.index(output)


def _largest(labels: list[str], values: np.ndarray, limit: int) -> tuple[list[str], np.ndarray]:
    """From the largest down, with the sum of the rest in the last place."""
    limit, order = checks.integer("limit", limit), np.argsort(-np.abs(values), kind="stable")
    shown, rest = np.split(order, [limit if len(order) > limit + 1 else len(order)])
    labels = [labels[index] for index in shown]
    if len(rest):
        return [*labels, f"{len(rest):,} other columns"], np.r_[values[shown], values[rest].sum()]
    return labels, values[shown]


def _decimals(size: float) -> int:
    """As many as give a number of that size three digits."""
    return max(0, 2 - int(np.floor(np.log10(size or 1))))


def _shown(value: Any) -> str:
    if value is None or str(value) in ("nan", "NaT", "<NA>"):
        return "missing"
    if isinstance(value, float | np.floating):
        return f"{value:.6g}" if abs(float(value)) < 1e5 else f"{value:,.0f}"
    return _short(str(value).removesuffix(" 00:00:00"))


def _short(value: Any) -> str:
    text = " ".join(str(value).split())
    return plain(text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 1]}…")


def _finished(ax: Axes, labels: list[str]) -> Axes:
    ax.set_yticks(range(len(labels)), labels)
    ax.yaxis.set_inverted(True)
    ax.margins(x=0.25, y=0.02)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    return ax

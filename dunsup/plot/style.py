"""What all the plots share: figures, colours, and text that stays text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dunsup.base import estimators_of
from dunsup.evaluate.inspection import Inspection, inspect
from dunsup.kernels.jit import Array
from dunsup.steps import own_part

#: Okabe and Ito's colours, which stay apart for colour-blind readers. Markers tell later rounds.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#C9B800", "#333333"]
MARKERS = "os^DvP"
#: Past this many clusters their looks repeat, and only the first get a key or a number.
LOOKS = len(COLOURS) * len(MARKERS)
BLUE, ORANGE, RED = COLOURS[0], COLOURS[1], COLOURS[3]
GREY = "#777777"
_SAMPLE_ROWS = 3000
_offscreen = ContextVar("offscreen", default=False)


@contextmanager
def offscreen() -> Iterator[None]:
    """Make figures that pyplot never hears of, so that no window or notebook shows them."""
    token = _offscreen.set(True)
    try:
        yield
    finally:
        _offscreen.reset(token)


class _ShownOnce(Figure):
    """A notebook shows a cell's value, and then every figure that pyplot still holds."""

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> None:
        from matplotlib import pyplot

        if "inline" in pyplot.get_backend():
            pyplot.close(self)


def panels(
    rows: int, columns: int, width: float, height: float, **options: Any
) -> tuple[Figure, Any]:
    """A new figure, and its (rows, columns) axes."""
    if _offscreen.get():
        figure = Figure((width, height), layout="constrained")
    else:
        from matplotlib import pyplot

        figure = pyplot.figure(
            figsize=(width, height), layout="constrained", FigureClass=_ShownOnce
        )
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for ax in axes.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def panel(ax: Any, width: float = 7.5, height: float = 4.6) -> tuple[Figure, Any]:
    """The given axes and their figure, or new ones."""
    if ax is not None:
        return ax.figure, ax
    figure, axes = panels(1, 1, width, height)
    return figure, axes[0, 0]


def text(value: object, most: int = 28) -> str:
    """A name from the data, shortened, with no control characters and no `$` to start a formula."""
    plain = re.sub(r"[\x00-\x1f\x7f\ufffe\uffff]", " ", str(value))
    plain = plain if len(plain) <= most else f"{plain[: most // 2]}…{plain[-(most // 2) + 1 :]}"
    return plain.replace("$", r"\$")


def colour(cluster: int) -> str:
    """A cluster's colour, the same in every plot."""
    return COLOURS[cluster % len(COLOURS)]


def marker(cluster: int) -> str:
    """A cluster's marker, which changes each time that the colours run out."""
    return MARKERS[cluster // len(COLOURS) % len(MARKERS)]


def dots(count: int, scale: float = 1.0) -> dict[str, Any]:
    """The look of so many points: smaller and fainter as there are more."""
    size, alpha = np.clip(9000 / count, 5, 24) * scale, np.clip(500 / count, 0.45, 0.85)
    return {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > 300}


def scatter(ax: Any, points: Array, clusters: Array, scale: float = 1.0) -> None:
    """(m, 2) points by cluster."""
    for cluster in np.unique(clusters % LOOKS):
        x, y = points[clusters % LOOKS == cluster].T
        ax.scatter(x, y, color=colour(cluster), marker=marker(cluster), **dots(len(points), scale))


def cluster_legend(figure: Any, names: Sequence[str]) -> None:
    """A key to the clusters' colours, beside the axes."""
    keys = [
        Line2D([], [], color=colour(c), marker=marker(c), linestyle="")
        for c in range(min(len(names), LOOKS))
    ]
    options = {"title": "Cluster", "frameon": False, "ncols": 1 + (len(keys) - 1) // 24}
    figure.legend(keys, map(text, names[: len(keys)]), loc="outside right upper", **options)


def strongest(strengths: Any, top: int) -> Array:
    """The positions of the `top` largest, in their own order. A tie goes to the first."""
    return np.sort(np.argsort(-np.asarray(strengths), kind="stable")[:top])


def having(model: Any, attribute: str, what: str) -> Any:
    """The last estimator of a model or Pipeline that has this attribute."""
    for estimator in reversed(estimators_of(model)):
        if hasattr(estimator, attribute):
            return estimator
    raise TypeError(f"This plot needs {what}.")


def sample_of(
    model: Any, data: Any, labels: str | None = None, columns: Any = (), size: int = _SAMPLE_ROWS
) -> Inspection:
    """A bounded sample of the data with its clusters, from one pass."""
    if isinstance(data, Inspection):
        return data
    if data is None:
        data = getattr(model[0] if hasattr(model, "steps") else model, "sample_", None)
    if data is None:
        raise TypeError("This plot shows rows, so it needs the data as well as the model.")
    return inspect(*own_part(model, data), size, columns, labels)


def assigned(found: Inspection) -> tuple[Array, Array, Array]:
    """The sampled rows that the model could use: their cleaned values, clusters and names."""
    rows = found.groups > 0
    return found.values[rows], found.groups[rows] - 1, found.names[rows]


def up_to(model: Any, estimator: Any) -> Any:
    """A Pipeline cut off after one of its steps."""
    steps = estimators_of(model)
    return (
        model
        if estimator is steps[-1]
        else model[: [s for _, s in model.steps].index(estimator) + 1]
    )

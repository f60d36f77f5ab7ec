"""Plots of rows and their clusters."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FixedFormatter, FixedLocator, MaxNLocator

from dunsup.base import estimators_of
from dunsup.describe import titles
from dunsup.evaluate.distinctions import contrasts
from dunsup.evaluate.inspection import require_clusterer
from dunsup.kernels.jit import Array
from dunsup.pca.estimator import PCA
from dunsup.plot import style
from dunsup.plot.colouring import scatter_by
from dunsup.plot.names import name_rows, spread
from dunsup.plot.plane import plane_of
from dunsup.plot.style import panel, panels, text
from dunsup.prepare.recipe import signed_exp, signed_log


def clusters(
    model: Any,
    data: Any = None,
    labels: str | None = None,
    ax: Any = None,
    color: str | None = None,
) -> Figure:
    """Rows in the colours of their clusters, with each cluster's number at its centre.

    Parameters
    ----------
    model : fitted clusterer or Pipeline
        A Pipeline must end in a clusterer.
    data : any input, optional
        By default, the sample that a tree, medoids or fuzzy clustering keep.
    labels : str, optional
        The column that names the rows. Of over 80 rows, it names the outermost. By default, the index names
        up to 80.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    color : str, optional
        A column of numbers, times or categories to colour the rows by.
    """
    estimator = require_clusterer(model, "This plot")
    found = style.sample_of(model, data, labels, () if color is None else color)
    (_, groups, names), plane = style.assigned(found), plane_of(found)
    figure, ax = panel(ax, 7.5, 5.8)
    if color is None:
        style.scatter(ax, plane.points, groups)
    else:
        scatter_by(ax, plane.points, found)
    own, rings = estimator._centers(), []
    for cluster in np.unique(groups)[: style.LOOKS]:
        spot = plane.points[groups == cluster].mean(axis=0)
        if own is not None and plane.axes is not None and not estimator._recipe.normalize:
            spot = (estimator._recipe.from_original(own[cluster]) - plane.origin) @ plane.axes
        ring = {
            "boxstyle": "circle,pad=0.25",
            "facecolor": "white",
            "edgecolor": style.colour(cluster) if color is None else "black",
            "linewidth": 1.8,
        }
        rings.append(
            ax.text(*spot, str(cluster), ha="center", va="center", weight="bold", size=9, bbox=ring)
        )
    if "cluster_names_" in vars(estimator) and color is None:
        style.cluster_legend(figure, titles(estimator))
    ax.set(xlabel=plane.labels[0], ylabel=plane.labels[1])
    if not plane.labels[1]:
        ax.set(yticks=[], ylim=(-3, 3))
    spread(ax, name_rows(ax, plane.points, names, labels is not None), rings)
    return figure


def _log_ticks(axis: Any, logs: Array) -> None:
    """Mark an axis of signed logarithms with round values in the column's own units."""
    low, high = signed_exp(np.array([np.nanmin(logs), np.nanmax(logs)]))
    powers = 10.0 ** np.arange(np.log10(max(-low, high, 1)) + 1)
    ticks = np.concatenate([-powers[::-1], [0], powers])
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    if len(ticks) < 2:
        ticks = np.array(MaxNLocator(3).tick_values(low, high))
    ticks = ticks[:: (len(ticks) + 3) // 4]
    axis.set_major_locator(FixedLocator(signed_log(ticks).tolist()))
    axis.set_major_formatter(FixedFormatter(list(map(EngFormatter(sep=""), ticks))))


def pairs(model: Any, data: Any = None, columns: Any = None, top: int = 6) -> Figure:
    """A scatter-plot matrix of `columns`, or of the `top` features that most tell clusters apart.

    Given data alone, as `pairs(data)`, it has no colours.

    Parameters
    ----------
    model : fitted clusterer or Pipeline, or data
        Columns in its `log` get a log scale.
    data : any input, optional
        By default, the sample that a tree, medoids or fuzzy clustering keep.
    columns : names or globs, optional
        Up to 12 numeric columns. By default, some of the model's.
    top : int, default=6
        How many to choose, without `columns`.
    """
    if not hasattr(model, "fit"):
        model, data = PCA(1, columns=columns, scale=True, missing="mean").fit(model), model
    first = estimators_of(model)[0]._recipe
    inputs = [name for name in first.inputs if name not in first.levels]
    found = style.sample_of(model, data, columns=inputs if columns is None else columns)
    if not found.numeric:
        raise ValueError("A scatter-plot matrix needs numeric columns.")
    strength = found.sizes[1:] @ contrasts(found).best[1:] ** 2
    shown = style.strongest(strength.round(9), top if columns is None else 12)
    rows = found.groups > 0
    values, groups, count = found.numbers[rows][:, shown], found.groups[rows] - 1, len(shown)
    is_logged = np.isin(shown, found.logged)
    values[:, is_logged] = signed_log(values[:, is_logged])
    figure, axes = panels(count, count, 2.4 + 1.4 * count, 1.2 + 1.4 * count, sharex="col")
    for (i, j), ax in np.ndenumerate(axes):
        ax.set_visible(j <= i)
        if j < i:
            style.scatter(ax, values[:, [j, i]], groups, 0.5)
        elif j == i:
            present, weights = np.isfinite(values[:, j]), found.weights[rows]
            parts = [present & (groups == cluster) for cluster in range(groups.max() + 1)]
            colours = list(map(style.colour, range(len(parts))))
            given = {
                "weights": [weights[part] for part in parts],
                "color": colours,
                "histtype": "stepfilled",
            }
            ax.hist([values[part, j] for part in parts], 20, stacked=True, **given)
            ax.set_yticks([])
        for axis, column in [(ax.xaxis, j), (ax.yaxis, i)][: 1 + (j < i)] if j <= i else ():
            if is_logged[column]:
                _log_ticks(axis, values[:, column])
        ax.tick_params(labelsize=7, labelleft=j == 0 and i > 0)
        ax.set_xlabel(text(found.numeric[shown[j]].name, 20) if i == count - 1 else "", size=9)
        ax.set_ylabel(text(found.numeric[shown[i]].name, 20) if j == 0 and i else "", size=9)
    if len(found.sizes) > 2:
        style.cluster_legend(figure, titles(found.estimator))
    return figure

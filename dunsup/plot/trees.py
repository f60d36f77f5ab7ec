"""The dendrogram."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from dunsup.data.inputs import as_source
from dunsup.data.select import match_columns
from dunsup.errors import DataError
from dunsup.kernels.jit import Array
from dunsup.pairwise.tree import leaf_order
from dunsup.plot import style
from dunsup.plot.style import GREY, RED, panel, text
from dunsup.prepare.fetching import column_of


def _names(estimator: Any, data: Any, labels: Any) -> Any:
    sample = estimator.sample_
    if labels is None:
        return sample.index
    if not isinstance(labels, str):
        labels, rows = np.asarray(labels, object), estimator.n_samples_ + estimator.n_dropped_
        if len(labels) != len(sample) and len(labels) < rows:
            raise DataError(f"There are {len(labels):,} labels, and the data had {rows:,} rows.")
        return labels if len(labels) == len(sample) else labels[estimator.sample_indices_]
    if data is None:
        if labels not in sample:
            raise DataError(f"The model does not hold the column {labels!r}. Pass the data too.")
        return sample[labels].to_numpy()
    source = as_source(data)
    column, *_ = match_columns(source, labels, "labels")
    return column_of(source, column, estimator._recipe, sample, estimator.sample_indices_)


def dendrogram(
    model: Any, data: Any = None, labels: Any = None, leaves: int = 60, ax: Any = None
) -> Figure:
    """The tree, with its cut and the clusters' colours. Past `leaves`, branches show their row counts.

    Parameters
    ----------
    model : fitted AgglomerativeClustering or DivisiveClustering
        Or a Pipeline that has one.
    data : any input, optional
        Needed only if `labels` is a column that is no feature.
    labels : column name or sequence, optional
        Names the rows, and a branch by one of its rows. By default, the index.
    leaves : int, default=60
        The most leaves to draw.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    estimator = style.having(model, "linkage_matrix_", "a hierarchical clustering")
    linkage, label_of_center, k = (
        estimator.linkage_matrix_,
        estimator._model.label_of_center,
        estimator.n_clusters_,
    )
    n, names = len(linkage) + 1, _names(estimator, data, labels)
    hidden = max(n - max(leaves, min(2 * k, 150)), 0)  # the first merges, which are drawn as leaves
    order, joins = leaf_order(linkage)
    slots = np.empty(2 * n - 1)
    slots[order] = np.append(0, np.cumsum(joins >= hidden))
    heights, owners = np.zeros(2 * n - 1), np.append(label_of_center, np.zeros(n - 1, int))
    lines, colours = [], []
    for step, (a, b) in enumerate(linkage[:, :2].astype(int).tolist()):
        node = n + step
        slots[node] = (slots[a] + slots[b]) / 2
        owners[node] = owners[a] if owners[a] == owners[b] else -1
        if step >= hidden:
            top = heights[node] = linkage[step, 2]
            for child in (a, b):
                lines.append(
                    [(slots[child], heights[child]), (slots[child], top), (slots[node], top)]
                )
                is_whole = owners[node] >= 0 or (owners[child] >= 0 and heights[child] == 0)
                colours.append(style.colour(owners[child]) if is_whole else GREY)
    count = n - hidden
    figure, ax = panel(ax, float(np.clip(2 + 0.15 * count, 6, 12)), 5.2)
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=1.3))
    _, firsts, sizes = np.unique(slots[:n], return_index=True, return_counts=True)
    ticks = [
        text(names[row], 20) * bool(size == 1 or labels is not None)
        + f" ({size:,})" * bool(size > 1)
        for row, size in zip(firsts, sizes, strict=True)
    ]
    ax.set_xticks(range(count), map(str.lstrip, ticks), rotation=90, size=8 if count <= 60 else 6)
    ax.tick_params(axis="x", length=0)
    if k > 1 or estimator.height is not None:
        ax.axhline(
            _cut_height(linkage, k, estimator.height), color=RED, linestyle="--", linewidth=1
        )
    ax.set(xlim=(-0.7, count - 0.3), ylim=(0, heights.max() * 1.05 or 1), ylabel="Height")
    ax.set_xlabel(
        f"The top of a tree of {n:,} rows; brackets count the rows in a branch" * bool(hidden)
    )
    return figure


def _cut_height(linkage: Array, k: int, height: float | None) -> float:
    if height is not None:
        return height
    return float(np.append(0, linkage[:, 2])[-k:][:2].mean())

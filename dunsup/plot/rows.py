"""Plots of rows and their clusters."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dunsup.base import estimators_of
from dunsup.describe import figure as number
from dunsup.describe import titles
from dunsup.evaluate.inspection import Inspection, require_clusterer
from dunsup.evaluate.profiles import contrasts, means_and_spreads
from dunsup.pca.estimator import PCA
from dunsup.plot import style
from dunsup.plot.plane import plane_of
from dunsup.plot.style import panel, panels, text


def clusters(model: Any, data: Any = None, labels: str | None = None, ax: Any = None) -> Figure:
    """Rows in the colours of their clusters, with each cluster's number at its centre.

    `labels` is the column that names the rows, by default the index. Names show for up to 80 rows.
    """
    estimator = require_clusterer(model, "This plot")
    found = style.sample_of(model, data, labels)
    (_, groups, names), plane = style.assigned(found), plane_of(found)
    figure, ax = panel(ax, 7.5, 5.8)
    style.scatter(ax, plane.points, groups)
    style.name_points(ax, plane.points, names)
    own = estimator._centers()
    for cluster in np.unique(groups)[: style.LOOKS]:
        spot = plane.points[groups == cluster].mean(axis=0)
        if own is not None and plane.axes is not None and not estimator._recipe.normalize:
            spot = (estimator._recipe.from_original(own[cluster]) - plane.origin) @ plane.axes
        ring = {
            "boxstyle": "circle,pad=0.25",
            "facecolor": "white",
            "edgecolor": style.colour(cluster),
            "linewidth": 1.8,
        }
        ax.text(*spot, str(cluster), ha="center", va="center", weight="bold", size=9, bbox=ring)
    if "cluster_names_" in vars(estimator):
        style.cluster_legend(figure, titles(estimator))
    ax.set(xlabel=plane.labels[0], ylabel=plane.labels[1])
    if not plane.labels[1]:
        ax.set(yticks=[], ylim=(-3, 3))
    return figure


def pairs(model: Any, data: Any = None, columns: Any = None, top: int = 6) -> Figure:
    """A scatter-plot matrix of `columns`, or of the `top` features that most tell clusters apart.

    Given data alone, as `pairs(data)`, it has no colours.
    """
    if not hasattr(model, "fit"):
        model, data = PCA(1, columns=columns, scale=True, missing="mean").fit(model), model
    first = estimators_of(model)[0]._recipe
    inputs = [name for name in first.inputs if name not in first.levels]
    found = style.sample_of(model, data, columns=inputs if columns is None else columns)
    if not found.numeric:
        raise ValueError("A scatter-plot matrix needs numeric columns.")
    strength = found.sizes[1:] @ contrasts(found)[1:] ** 2
    shown = np.sort(np.argsort(-strength.round(9), kind="stable")[: top if columns is None else 12])
    rows = found.groups > 0
    values, groups, count = found.numbers[rows][:, shown], found.groups[rows] - 1, len(shown)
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
        ax.tick_params(labelsize=7, labelleft=j == 0 and i > 0)
        ax.set_xlabel(text(found.numeric[shown[j]].name, 20) if i == count - 1 else "", size=9)
        ax.set_ylabel(text(found.numeric[shown[i]].name, 20) if j == 0 and i else "", size=9)
    if len(found.sizes) > 2:
        style.cluster_legend(figure, titles(found.estimator))
    return figure


def plain_numbers(found: Inspection) -> list[int]:
    """The numeric columns that are not times, and that vary."""
    spreads = means_and_spreads(found)[1][-1]
    return [
        j for j, feature in enumerate(found.numeric) if feature.kind == "number" and spreads[j] > 0
    ]


def centers(
    model: Any, data: Any = None, columns: Any = None, top: int = 25, ax: Any = None
) -> Figure:
    """Each cluster's mean of the `top` variables that differ most, coloured by how far it stands out.

    Without `data`, it shows the model's own centres, or the means of its sample.
    """
    estimator = require_clusterer(model, "This plot")
    if data is None and (means := estimator._centers()) is not None:
        names = list(estimator.feature_names_)
        sizes = estimator.cluster_sizes_
        unit = "of the centres"
        gaps = means - np.average(means, 0, sizes)
        scores = gaps / np.sqrt(np.average(gaps**2, 0, sizes) + 1e-300)
        strength = np.average(gaps**2, 0, sizes) * estimator._recipe.factor**2
    else:
        if columns is None and not isinstance(data, Inspection):
            columns = list(estimators_of(model)[0]._recipe.inputs)
        found = style.sample_of(model, data, columns=columns)
        plain = plain_numbers(found)
        names, sizes, unit = [found.numeric[j].name for j in plain], found.sizes[1:], "of all rows"
        means, scores = means_and_spreads(found)[0][1:-1, plain], contrasts(found)[1:, plain]
        strength = sizes @ scores**2
    if not names:
        raise ValueError("This plot needs numeric columns. For categories, see `profile`.")
    shown, k = np.sort(np.argsort(-strength, kind="stable")[:top]), len(sizes)
    figure, ax = panel(ax, min(3.6 + 0.75 * k, 11), 1.5 + 0.32 * len(shown))
    image = ax.imshow(
        scores[:, shown].T, cmap="RdBu_r", vmin=-2.5, vmax=2.5, aspect="auto", interpolation="none"
    )
    for (row, cluster), score in np.ndenumerate(scores[:, shown].T) if k <= 12 else ():
        shade = "white" if abs(score) > 1.5 else "black"
        ax.text(
            cluster,
            row,
            number(means[cluster, shown[row]]),
            ha="center",
            va="center",
            size=8,
            color=shade,
            in_layout=False,
        )
    ax.set_xticks(
        range(0, k, k // 40 + 1),
        [text(name, 16) for name in titles(estimator)[:: k // 40 + 1]],
        size=9 if k < 20 else 7,
        rotation=30 * ("cluster_names_" in vars(estimator)),
    )
    ax.set_yticks(range(len(shown)), [text(names[j]) for j in shown])
    ax.set(
        xlabel="Cluster",
        title=f"The {len(shown)} of {len(names):,} variables that differ most"
        * (len(shown) < len(names)),
    )
    bar = figure.colorbar(image, ax=ax, extend="both")
    bar.set_label(f"From the mean, in standard\ndeviations {unit}", size=8)
    return figure


def probabilities(model: Any, top: int = 30, ax: Any = None) -> Figure:
    """A latent class model's chance of each level in each class, for the `top` levels that differ most."""
    classes = style.having(model, "probabilities_", "a LatentClass")
    if not classes.probabilities_:
        raise ValueError("This plot needs categorical columns. For numbers, see `centers`.")
    table = pd.concat(classes.probabilities_, axis=1).T
    spread = np.ptp(table.to_numpy(), axis=1)
    shown, k = table.iloc[np.sort(np.argsort(-spread, kind="stable")[:top])], table.shape[1]
    figure, ax = panel(ax, min(3.6 + 0.6 * k, 11), 1.3 + 0.26 * len(shown))
    image = ax.imshow(shown, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for (row, c), share in np.ndenumerate(shown.to_numpy()) if k <= 12 else ():
        shade = "white" if share > 0.6 else "black"
        ax.text(
            c, row, f"{share:.0%}", ha="center", va="center", size=8, color=shade, in_layout=False
        )
    ax.set_xticks(
        range(0, k, k // 40 + 1), [text(name, 12) for name in titles(classes)[:: k // 40 + 1]]
    )
    ax.set_yticks(range(len(shown)), [text(f"{column}: {level}") for column, level in shown.index])
    ax.set(
        xlabel="Class",
        title=f"The {top} of {len(table):,} levels that differ most" * (top < len(table)),
    )
    figure.colorbar(image, ax=ax, label="Probability")
    return figure

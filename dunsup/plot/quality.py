"""Plots of how good a clustering is, and of how it was chosen."""

from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from dunsup.evaluate.choice import REPLICATES, Choice
from dunsup.evaluate.silhouettes import Silhouette, silhouette_of
from dunsup.mixture.models import MODELS
from dunsup.plot import style
from dunsup.plot.style import BLUE, GREY, RED, panel, panels

_CURVES = {
    "variance_explained": "Variance explained",
    "dissimilarity_explained": "Dissimilarity explained",
    "silhouette": "Average silhouette",
    "gap": "Gap statistic",
    "stability": "Prediction strength",
    "smallest_share": "Smallest cluster",
}


def choice(result: Any, ax: Any = None) -> Figure:
    """The curves of `choose_k`, from its result or its best estimator. On `ax`, the deciding one.

    Parameters
    ----------
    result : Choice, or its `best_estimator`
        From `choose_k`.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    estimator = style.having(
        result.best_estimator if isinstance(result, Choice) else result,
        "choice_",
        "a choose_k result",
    )
    table, method = estimator.choice_.dropna(axis=1, how="all"), estimator.choice_method_
    curves = [name for name in _CURVES if name in table]
    deciding = method if method in curves else curves[0]
    figure, axes = (
        (ax.figure, np.array([ax])) if ax else panels(1, len(curves), 3.1 * len(curves), 3.2)
    )
    shown = [deciding] if ax else curves
    for ax, name in zip(axes.flat, shown, strict=True):
        errors = table["gap_se"] if name == "gap" else None
        ax.errorbar(
            table.index,
            table[name],
            errors,
            marker="o",
            markersize=4,
            color=BLUE if name == deciding else GREY,
        )
        ax.axvline(len(estimator.cluster_sizes_), color=RED, linestyle="--", linewidth=1)
        ax.set(xlabel="Clusters (k)", title=_CURVES[name])
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        if name.endswith(("explained", "share")):
            ax.yaxis.set_major_formatter(PercentFormatter(1))
        if name == "stability":
            ax.axhline(REPLICATES, color=GREY, linestyle=":")
    return figure


def silhouette(model: Any, data: Any = None, ax: Any = None) -> Figure:
    """Each cluster's widths from best to worst, from a `silhouette` result or a model and data.

    Parameters
    ----------
    model : Silhouette, or fitted clusterer or Pipeline
        What to draw.
    data : any input, optional
        Needed with a model that keeps no sample.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    result = model if isinstance(model, Silhouette) else silhouette_of(style.sample_of(model, data))
    count = len(result.by_cluster)
    figure, ax = panel(ax, 7.5, float(np.clip(2 + 0.25 * count, 4, 9)))
    shares = result.weights.groupby(result.labels).sum() / result.weights.sum()
    bands = np.maximum(shares, 0.6 / count)  # a small cluster still gets room to be seen
    tops = np.cumsum(bands + 0.1 / count) - bands
    order = np.lexsort((-result.widths, result.labels))
    firsts = np.flatnonzero(np.diff(result.labels.to_numpy()[order])) + 1
    bars = []
    for top, band, widths in zip(
        tops, bands, np.split(result.widths.to_numpy()[order], firsts), strict=True
    ):
        shown = widths[np.linspace(0, len(widths) - 1, min(len(widths), 150)).round().astype(int)]
        edges = top + np.linspace(0, band, len(shown) + 1)
        bars.append(np.column_stack([np.concatenate([[0], shown.repeat(2), [0]]), edges.repeat(2)]))
    colours = list(map(style.colour, shares.index))
    ax.add_collection(PolyCollection(bars, facecolors=colours, linewidths=0))
    step = count // 40 + 1
    ticks = [f"{cluster}: {width:.2f}" for cluster, width in result.by_cluster.items()]
    ax.set_yticks((tops + bands / 2)[::step], ticks[::step], size=9)
    ax.axvline(result.average, color=RED, linestyle="--", linewidth=1)
    ax.set(xlabel=f"Silhouette width (average {result.average:.2f})", ylabel="Cluster: its average")
    ax.set(xlim=(min(result.widths.min(), 0) - 0.02, 1), ylim=((tops + bands).max() + 0.01, 0))
    return figure


def bic(model: Any, criterion: str | None = None, ax: Any = None) -> Figure:
    """The search of a mixture: a line for each covariance model. Hollow points are from a sample.

    Parameters
    ----------
    model : fitted GaussianMixture or LatentClass
        Or a Pipeline that has one.
    criterion : {"bic", "icl", "aic"}, optional
        By default, the model's own.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    estimator = style.having(model, "selection_", "a GaussianMixture")
    table, criterion = estimator.selection_, criterion or estimator.criterion
    figure, ax = panel(ax, 7.5, 5)
    for j, name in enumerate(name for name in MODELS if name in set(table["covariance_type"])):
        own = table[table["covariance_type"] == name].sort_values("n_components")
        look = {"color": style.colour(j), "marker": style.MARKERS[j % 5], "markersize": 5}
        ax.plot(
            own["n_components"],
            own[criterion],
            linestyle="-" if j < 8 else "--",
            linewidth=1,
            label=name,
            markerfacecolor="white",
            **look,
        )
        ax.plot(
            own["n_components"][own["all_rows"]],
            own[criterion][own["all_rows"]],
            linestyle="",
            **look,
        )
    best = table.iloc[0]
    ax.plot(
        best["n_components"], best[criterion], "o", markersize=14, markerfacecolor="none", color=RED
    )
    ax.set(xlabel="Components", ylabel=f"{criterion.upper()} (larger is better)")
    ax.set_title(f"Best: {best['covariance_type']} with {best['n_components']}", size=10)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return figure

"""Plots of a PCA."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dunsup.engine.resources import require_memory
from dunsup.kernels.sparse import dense
from dunsup.plot import style
from dunsup.plot.colouring import scatter_by
from dunsup.plot.names import name_points, name_rows, spread
from dunsup.plot.style import BLUE, GREY, ORANGE, RED, panel, panels, text


def _pca(model: Any) -> Any:
    return style.having(model, "explained_variance_ratio_", "a PCA")


def component_label(pca: Any, j: int) -> str:
    """A component's name, with its share of the variance."""
    return f"PC{j + 1} ({pca.explained_variance_ratio_[j]:.1%})"


def _numbers(pca: Any, components: Sequence[int]) -> list[int]:
    if not all(1 <= number <= pca.n_components_ for number in components):
        raise ValueError(
            f"components must lie from 1 to {pca.n_components_}, not {list(components)}."
        )
    return [number - 1 for number in components]


def scree(model: Any, ax: Any = None) -> Figure:
    """Each component's share of the variance, and the cumulative share.

    Parameters
    ----------
    model : fitted PCA, FAMD or MCA
        Or a Pipeline that has one.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    shares = _pca(model).explained_variance_ratio_
    figure, ax = panel(ax)
    numbers = np.arange(1, len(shares) + 1)
    ax.bar(numbers, shares, 0.8 if len(shares) < 60 else 1.0, color=BLUE, label="Share")
    # Beside a line that climbs to 100%, small shares would be too flat to read.
    line = ax.twinx() if shares.max() < 0.15 else ax
    line.plot(
        numbers,
        np.cumsum(shares),
        color=ORANGE,
        marker="o" * (len(shares) < 40),
        label="Cumulative",
    )
    ax.set(
        xlabel="Component",
        ylabel="Variance explained",
        xlim=(0.4, len(shares) + 0.6),
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    line.set(ylim=(0, 1.03), ylabel="Variance explained" if line is ax else "Cumulative")
    for each in (ax, line):
        each.yaxis.set_major_formatter(PercentFormatter(1))
    line.legend(handles=[ax.containers[0], *line.lines], frameon=False, loc="center right")
    return figure


def loadings(model: Any, components: int | Sequence[int] = 4, top: int = 20) -> Figure:
    """A panel for each of the first `components`, or for those listed, with its `top` loadings.

    Parameters
    ----------
    model : fitted PCA, FAMD or MCA
        Or a Pipeline that has one.
    components : int or list of int, default=4
        How many, or which, counted from 1.
    top : int, default=20
        The most features in a panel.
    """
    pca = _pca(model)
    first = (
        range(1, min(components, pca.n_components_) + 1)
        if isinstance(components, int)
        else components
    )
    chosen, names = _numbers(pca, first), pca._recipe.names
    shown, across = min(top, len(names)), min(len(chosen), 2 if len(names) > top else 4)
    down = -(-len(chosen) // across)
    figure, axes = panels(
        down, across, 9, down * (1.1 + 0.22 * shown), sharex=True, sharey=shown == len(names)
    )
    for ax, j in zip(axes.flat, chosen, strict=False):
        vector = pca.components_[j]
        rows = np.arange(shown) if shown == len(names) else np.argsort(-np.abs(vector))[:shown]
        ax.barh(range(shown), vector[rows], color=np.where(vector[rows] > 0, BLUE, ORANGE))
        ax.set_yticks(range(shown), [text(names[row]) for row in rows])
        ax.set(title=component_label(pca, j), ylim=(shown - 0.5, -0.5))
        ax.axvline(0, color=GREY, linewidth=0.8)
    for ax in axes.flat[len(chosen) :]:
        ax.set_visible(False)
    figure.supxlabel(
        "Loading" + f" (the largest {shown} of {len(names):,})" * (shown < len(names)),
        size="medium",
    )
    return figure


def biplot(
    model: Any,
    data: Any,
    labels: str | None = None,
    components: Sequence[int] = (1, 2),
    top: int = 12,
    ax: Any = None,
    color: str | None = None,
) -> Figure:
    """Rows on two components, with an arrow for each of the `top` features that load most.

    Parameters
    ----------
    model : fitted PCA, FAMD or MCA
        Or a Pipeline that has one.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    labels : str, optional
        The column that names the rows. Of over 80 rows, it names the outermost. By default, the index names
        up to 80.
    components : (int, int), default=(1, 2)
        Those on the two axes, counted from 1.
    top : int, default=12
        The most arrows.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    color : str, optional
        A column of numbers, times or categories to colour the rows by.
    """
    pca = _pca(model)
    pair = _numbers(pca, components)
    found = style.sample_of(style.up_to(model, pca), data, labels, () if color is None else color)
    values, _, names = style.assigned(found)
    scores, vectors = pca._model.scores(values)[:, pair], pca.components_[pair].T
    figure, ax = panel(ax, 7.5, 6.5)
    if color is None:
        style.scatter(ax, scores, np.zeros(len(scores), int))
    else:
        scatter_by(ax, scores, found)
    lengths = np.hypot(*vectors.T)
    reach = np.quantile(np.hypot(*scores.T), 0.95) or 1.0
    shown = np.argsort(-lengths)[:top]
    tips = vectors[shown] * reach / lengths.max()
    for tip in tips:
        ax.annotate(
            "",
            tip,
            (0, 0),
            arrowprops={"arrowstyle": "->", "color": RED, "shrinkA": 0, "shrinkB": 0},
        )
    ax.update_datalim(tips * [1.3, 1.1])
    ax.axhline(0, color=GREY, linewidth=0.5)
    ax.axvline(0, color=GREY, linewidth=0.5)
    ax.set(xlabel=component_label(pca, pair[0]), ylabel=component_label(pca, pair[1]))
    ax.set_aspect("equal", "datalim")
    ax.autoscale_view()
    box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0}
    features = name_points(ax, tips, [pca._recipe.names[j] for j in shown], color=RED, bbox=box)
    spread(ax, features + name_rows(ax, scores, names, labels is not None))
    return figure


def levels(model: Any, components: Sequence[int] = (1, 2), top: int = 30, ax: Any = None) -> Figure:
    """The `top` levels that contribute most to two components of an FAMD or MCA, coloured by column.

    Parameters
    ----------
    model : fitted FAMD or MCA
        Or a Pipeline that has one.
    components : (int, int), default=(1, 2)
        Those on the two axes, counted from 1.
    top : int, default=30
        The most levels.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    mixed = style.having(model, "level_coordinates_", "an FAMD or an MCA")
    pair = _numbers(mixed, components)
    strength = mixed.level_contributions_.to_numpy()[:, pair] @ mixed.eigenvalues_[pair]
    if not len(strength):
        raise ValueError("This plot needs categorical columns. For numbers, see `loadings`.")
    shown = mixed.level_coordinates_.iloc[style.strongest(strength, top), pair]
    figure, ax = panel(ax, 8, 6)
    for number, (column, own) in enumerate(shown.groupby(level="column", sort=False)):
        ax.scatter(*own.to_numpy().T, color=style.colour(number), label=text(column), zorder=3)
    ax.axhline(0, color=GREY, linewidth=0.5)
    ax.axvline(0, color=GREY, linewidth=0.5)
    ax.margins(0.1)
    ax.set(xlabel=component_label(mixed, pair[0]), ylabel=component_label(mixed, pair[1]))
    ax.set_title(
        f"The {top} of {len(strength):,} levels that contribute most" * (top < len(strength)),
        size=10,
    )
    ax.legend(handles=ax.collections, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    spread(ax, name_points(ax, shown.to_numpy(), shown.index.get_level_values("level"), size=8))
    return figure


def boxplot(model: Any, data: Any, top: int = 25) -> Figure:
    """Box plots of the centred, scaled features beside those of the scores, on one axis.

    Parameters
    ----------
    model : fitted PCA, FAMD or MCA
        Or a Pipeline that has one.
    data : any input
        A path, a `Dataset`, a Dask collection, a frame or an array.
    top : int, default=25
        The most features and scores.
    """
    pca = _pca(model)
    values, _, _ = style.assigned(style.sample_of(style.up_to(model, pca), data))
    require_memory(
        24 * len(values) * values.shape[1], "A box plot of every feature", "See `loadings`."
    )
    placed = (pca._model.completed(dense(values)) - pca._model.mean) * pca._model.factor
    shown = style.strongest(placed.var(axis=0), top)
    scores = placed @ pca.components_[:top].T
    figure, axes = panels(1, 2, 9, 1.6 + 0.24 * len(shown), sharex=True)
    sides = [
        (placed[:, shown], pca.feature_names_[shown], "Features", BLUE),
        (scores, [f"PC{j + 1}" for j in range(scores.shape[1])], "Scores", ORANGE),
    ]
    for ax, (columns, names, title, colour) in zip(axes.flat, sides, strict=True):
        ax.boxplot(
            columns,
            orientation="horizontal",
            tick_labels=[text(name) for name in names],
            widths=0.6,
            patch_artist=True,
            boxprops={"facecolor": colour, "alpha": 0.6},
            medianprops={"color": "black"},
            flierprops={"markersize": 2, "markeredgecolor": GREY, "rasterized": True},
        )
        ax.set(title=title, ylim=(len(names) + 0.5, 0.5))
    if len(shown) < placed.shape[1]:
        axes[0, 0].set_title(f"Features ({len(shown)} of {placed.shape[1]:,})")
    return figure

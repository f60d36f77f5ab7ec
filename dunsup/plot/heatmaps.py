"""Tables drawn in colour."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dunsup.base import estimators_of
from dunsup.describe import figure as number
from dunsup.describe import percentage, titles
from dunsup.evaluate.distinctions import contrasts, level_contrasts
from dunsup.evaluate.inspection import Inspection, require_clusterer
from dunsup.evaluate.profiles import profile_size
from dunsup.kernels.jit import Array
from dunsup.plot import style
from dunsup.plot.style import panel, text

#: Cells have room for their numbers up to this many columns, and the axis for this many names.
_MOST_WRITTEN, _MOST_TICKS = 12, 40
#: A column shows medians if they say more for the clusters of over one row in this many.
_MEDIAN_ONE_IN = 12
_SHARES = {"cmap": "Blues", "vmin": 0, "vmax": 1}
_CONTRASTS = {"cmap": "RdBu_r", "vmin": -2.5, "vmax": 2.5}


def _heatmap(
    ax: Any,
    shades: Array,
    cell: Callable[[int, int], str],
    rows: Sequence[str],
    columns: Sequence[Any],
    scale: dict[str, Any],
) -> Any:
    image = ax.imshow(shades, aspect="auto", interpolation="none", **scale)
    for (i, j), shade in np.ndenumerate(shades) if len(columns) <= _MOST_WRITTEN else ():
        ink = "white" if abs(shade) > 0.6 * scale["vmax"] else "black"
        ax.text(j, i, cell(i, j), ha="center", va="center", size=8, color=ink, in_layout=False)
    step = len(columns) // _MOST_TICKS + 1
    names = [text(name, 18) for name in columns[::step]]
    slant = {"rotation": 30, "ha": "right"} if max(map(len, names)) > 5 else {}
    ax.set_xticks(range(0, len(columns), step), names, size=9 if len(columns) < 20 else 7, **slant)
    ax.set_yticks(range(len(rows)), [text(name, 36) for name in rows])
    return image


class _Trait(NamedTuple):
    name: str
    values: Array  # (clusters,)
    scores: Array
    written: Callable[[Any], str]


def _plain_numbers(found: Inspection) -> list[int]:
    spreads = found.moments.spreads()[-1]
    return [j for j, x in enumerate(found.numeric) if x.kind == "number" and spreads[j] > 0]


def has_traits(found: Inspection) -> bool:
    """Whether `centers` has anything to show."""
    return bool(_plain_numbers(found)) or any(len(own.listed()) > 1 for own in found.levels)


def _traits(found: Inspection) -> list[_Trait]:
    numeric, means, traits = contrasts(found), found.moments.means(), []
    for j in _plain_numbers(found):
        name = found.numeric[j].name
        if found.sizes @ numeric.by_median[:, j] > found.sizes.sum() / _MEDIAN_ONE_IN:
            own = f"{name} (median)", found.medians[1:-1, j], numeric.of_medians[1:, j]
        else:
            own = name, means[1:-1, j], numeric.of_means[1:, j]
        traits.append(_Trait(*own, number))
    for feature, counted in zip(found.categorical, found.levels, strict=True):
        levels = counted.listed()
        if len(counted.levels) == len(levels) == 2:  # one says it all
            levels = [min(levels, key=lambda pair: pair[1][-1])]
        traits += [
            _Trait(
                f"{feature.name}: {level}", shares[1:-1], level_contrasts(shares)[1:], percentage
            )
            for level, shares in levels
            if shares[-1] < 1
        ]
    return traits


def centers(
    model: Any, data: Any = None, columns: Any = None, top: int = 25, ax: Any = None
) -> Figure:
    """Each cluster's averages and shares of levels, coloured by how far they stand out.

    Without `data`, it shows the model's own centres, or the means of its sample.

    Parameters
    ----------
    model : fitted clusterer or Pipeline
        A Pipeline must end in a clusterer.
    data : any input, optional
        The rows to describe.
    columns : names or globs, optional
        Numbers or categories, features or not. By default, the model's.
    top : int, default=25
        The most lines. Those that differ most are shown.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    estimator = require_clusterer(model, "This plot")
    if data is None and columns is None and (means := estimator._centers()) is not None:
        sizes, recipe, unit = estimator.cluster_sizes_, estimator._recipe, "of the centres"
        gaps = recipe.from_original(means)
        gaps -= np.average(gaps, 0, sizes)
        spreads = np.sqrt(np.average(gaps**2, 0, sizes) + 1e-300)
        count, traits = recipe.width, []
        for j in style.strongest(spreads * recipe.factor, top):
            name = recipe.names[j] + " (geometric)" * (recipe.origins[j] in recipe.logged)
            traits.append(_Trait(name, means[:, j], gaps[:, j] / spreads[j], number))
    else:
        if columns is None and not isinstance(data, Inspection):
            columns = list(estimators_of(model)[0]._recipe.inputs)
        found = style.sample_of(model, data, None, columns, profile_size(estimator))
        unit = "of all rows"
        count = len(traits := _traits(found))
        traits = [
            traits[j] for j in style.strongest([found.sizes[1:] @ x.scores**2 for x in traits], top)
        ]
    if not traits:
        raise ValueError("This plot needs numbers or categories that vary.")
    names, scores = titles(estimator), np.array([x.scores for x in traits])
    figure, ax = panel(ax, min(4 + 0.75 * len(names), 11), 1.7 + 0.3 * len(traits))
    image = _heatmap(
        ax,
        scores,
        lambda i, c: traits[i].written(traits[i].values[c]),
        [x.name for x in traits],
        names,
        _CONTRASTS,
    )
    ax.set(
        xlabel="Cluster", title=f"The {top} of {count:,} traits that differ most" * (top < count)
    )
    bar = figure.colorbar(image, ax=ax, extend="both")
    bar.set_label(f"From the average, in standard\ndeviations {unit}", size=8)
    return figure


def probabilities(model: Any, top: int = 30, ax: Any = None) -> Figure:
    """A latent class model's chance of each level in each class, for the `top` levels that differ most.

    Parameters
    ----------
    model : fitted LatentClass
        Or a Pipeline that has one.
    top : int, default=30
        The most levels.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    classes = style.having(model, "probabilities_", "a LatentClass")
    if not classes.probabilities_:
        raise ValueError("This plot needs categorical columns. For numbers, see `centers`.")
    table = pd.concat(classes.probabilities_, axis=1).T
    shown = table.iloc[style.strongest(np.ptp(table.to_numpy(), axis=1), top)]
    figure, ax = panel(ax, min(3.6 + 0.6 * table.shape[1], 11), 1.3 + 0.26 * len(shown))
    rows, shares = [f"{column}: {level}" for column, level in shown.index], shown.to_numpy()
    image = _heatmap(ax, shares, lambda i, c: f"{shares[i, c]:.0%}", rows, titles(classes), _SHARES)
    ax.set(
        xlabel="Class",
        title=f"The {top} of {len(table):,} levels that differ most" * (top < len(table)),
    )
    figure.colorbar(image, ax=ax, label="Probability")
    return figure


def comparison(result: Any, top: int = 30, ax: Any = None) -> Figure:
    """The table of `compare` for the `top` largest clusters of each side, shaded by the share of its line.

    Parameters
    ----------
    result : Comparison
        From `compare`.
    top : int, default=30
        The most clusters of each side.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    """
    table = result.table
    rows, columns = (style.strongest(table.sum(axis=axis), top) for axis in (1, 0))
    shown = table.iloc[rows, columns].rename(index=result.titles[0], columns=result.titles[1])
    shares = shown.to_numpy() / table.to_numpy().sum(axis=1, keepdims=True)[rows]
    figure, ax = panel(ax, min(3.5 + 0.7 * len(columns), 11), 2 + 0.35 * len(rows))
    image = _heatmap(
        ax, shares, lambda i, j: f"{shown.iat[i, j]:,}", shown.index, shown.columns, _SHARES
    )
    ax.set(
        xlabel="Second clustering" if table.columns.name == "b" else text(table.columns.name),
        ylabel="First clustering" if table.index.name == "a" else text(table.index.name),
        title=f"Adjusted Rand index {result.adjusted_rand:.2f}",
    )
    figure.colorbar(image, ax=ax, label="Share of the line")
    return figure

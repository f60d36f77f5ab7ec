"""Points in the colours of a column."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.ticker import FuncFormatter

from dunsup.describe import figure
from dunsup.errors import DataError
from dunsup.evaluate.inspection import Inspection, in_units
from dunsup.kernels.jit import Array
from dunsup.plot import style

_PALE = "#c8c8c8"
#: The colours span these quantiles, so that a few outliers do not leave all the rest one shade.
_SPAN = 0.02, 0.98


def scatter_by(ax: Any, points: Array, found: Inspection) -> None:
    """(m, 2) the assigned rows, by the one column that the inspection describes."""
    if len(features := [*found.numeric, *found.categorical]) != 1:
        raise DataError("color must name one column of numbers, times or categories.")
    feature, rows = features[0], found.groups > 0
    values, title = pd.Series(found.column(feature)[rows]), style.text(feature.name)
    counts, look = values.value_counts(), style.dots(len(points))
    if found.numeric and len(counts) > len(style.COLOURS):
        numbers = found.numbers[rows, 0]
        is_shown, scale = np.isfinite(numbers), Normalize(*np.nanquantile(numbers, _SPAN))
        dots = ax.scatter(*points[is_shown].T, c=numbers[is_shown], norm=scale, **look)
        ticks = FuncFormatter(lambda value, _: figure(in_units(np.array([value]), feature)[0]))
        ax.figure.colorbar(dots, ax=ax, label=title, extend="both", format=ticks).solids.set_alpha(
            1
        )
        keys = {}
    else:
        levels = sorted(counts.index[: len(style.COLOURS)])
        is_shown = values.isin(levels).to_numpy()
        keys = {
            style.text(figure(level)): ax.scatter(
                *points[values == level].T, color=style.colour(j), **look
            )
            for j, level in enumerate(levels)
        }
    if not is_shown.all():
        rest = "(other)" if values[~is_shown].notna().any() else "(missing)"
        keys[rest] = ax.scatter(*points[~is_shown].T, color=_PALE, zorder=0.5, **look)
    if keys:
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(keys) > 1 else {}
        key = ax.legend(keys.values(), keys, title=title, frameon=False, **place)
        for handle in key.legend_handles:
            handle.set(alpha=1, sizes=[30])

"""Names beside points, placed so that none covers another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dunsup.kernels.jit import Array
from dunsup.plot.style import GREY, text

#: More names than this cannot be read.
MOST_NAMES = 80
#: Of more rows than that, this many are named if names were asked for.
_OUTERMOST = 20
#: The gaps from its point at which a name is tried, in points. Past the second it gets a line.
_GAPS = np.array([3, 6, 12, 18, 26, 36, 48, 64])
_ANGLES = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 20, 160, 340, 200, 70, 110, 290, 250])
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def name_rows(ax: Any, points: Array, names: Array, are_wanted: bool) -> list[Any]:
    """Name every row if they are few, and else the outermost if names were asked for."""
    if len(points) > MOST_NAMES:
        if not are_wanted:
            return []
        reach = np.hypot(*((points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300)).T)
        rows = np.argsort(-reach)[:_OUTERMOST]
        points, names = points[rows], names[rows]
        ax.set_title(f"The {_OUTERMOST} outermost rows are named", loc="right", size=8, color=GREY)
    return name_points(ax, points, names, size=7, color="#444444")


def name_points(ax: Any, points: Array, names: Sequence[object] | Array, **look: Any) -> list[Any]:
    """A name at each point, for `spread` to move."""
    line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.4, "shrinkA": 0, "shrinkB": 2}
    options = {"textcoords": "offset points", "ha": "center", "va": "center", "in_layout": False}
    return [
        ax.annotate(text(name, 24), point, (0, 0), arrowprops=dict(line), **options, **look)
        for point, name in zip(points, names, strict=True)
    ]


def _overlaps(centers: Array, half: Array, boxes: Array) -> Array:
    """(places,) the area that a box at each place shares with the (n, 2, 2) others."""
    low = np.maximum((centers - half)[:, None], boxes[:, 0])
    high = np.minimum((centers + half)[:, None], boxes[:, 1])
    return np.asarray((high - low).clip(0).prod(axis=2).sum(axis=1))


def spread(ax: Any, labels: Sequence[Any], fixed: Sequence[Any] = ()) -> None:
    """Move each label in turn to the nearest free place. Call it last, since it needs the final layout."""
    if not labels:
        return
    figure = ax.get_figure(root=True)
    for label in labels:
        label.arrow_patch.set_visible(False)
    figure.draw_without_rendering()
    unit = figure.dpi / 72
    anchors = ax.transData.transform([label.xy for label in labels]) / unit
    dots, frame = np.stack([anchors - 2, anchors + 2], 1), ax.bbox.get_points()[None] / unit
    taken = [each.get_window_extent().padded(3 * unit).get_points() / unit for each in fixed]
    for label, anchor in zip(labels, anchors, strict=True):
        half = label.get_window_extent().size / unit / 2 + 0.5
        edges = _DIRECTIONS / np.abs(_DIRECTIONS / half).max(axis=1, keepdims=True)
        places = (anchor + edges + _GAPS[:, None, None] * _DIRECTIONS).reshape(-1, 2)
        outside = 4 * half.prod() - _overlaps(places, half, frame)
        covered = _overlaps(places, half, np.reshape(taken, (-1, 2, 2)))
        # Covering a name is worst, then leaving the axes, then hiding a point, and then being far.
        costs = 1e4 * covered + 100 * outside + _overlaps(places, half, dots)
        best = np.argmin(costs.round(3) + _GAPS.repeat(len(_DIRECTIONS)) / 3)
        label.xyann = tuple(places[best] - anchor)
        label.arrow_patch.set_visible(best >= 2 * len(_DIRECTIONS))
        taken.append([places[best] - half, places[best] + half])

"""Probability ellipses."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from dunsup.base import estimators_of
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import dense
from dunsup.mixture.estimator import GaussianMixture
from dunsup.pca.base import ComponentTransformer
from dunsup.plot import style
from dunsup.plot.names import name_rows, spread
from dunsup.plot.plane import linear_view
from dunsup.plot.style import GREY, RED, panel


def _gaussians(estimator: Any) -> tuple[Array, Array, Array]:
    """Weights, means and covariances in cleaned units."""
    recipe = estimator._recipe
    back = reciprocal(recipe.factor)
    if isinstance(estimator, ComponentTransformer):
        axes = estimator.components_ * back
        return (
            np.ones(1),
            estimator._model.mean[None],
            (axes.T * estimator.explained_variance_ @ axes)[None],
        )
    if not isinstance(estimator, GaussianMixture):
        raise TypeError("This plot needs a GaussianMixture, a PCA, or a mean and a covariance.")
    model = estimator._model
    means = model.means[np.argsort(model.label_of_center)] * back + model.frame[0, : recipe.width]
    slopes = recipe.slopes(means)
    slopes[slopes == 0] = 1
    return (
        estimator.weights_,
        means,
        estimator.covariances_ / slopes[:, :, None] / slopes[:, None, :],
    )


def _draw(ax: Any, mean: Array, covariance: Array, levels: Sequence[float], colour: str) -> None:
    sizes, vectors = np.linalg.eigh(covariance)
    angle = np.degrees(np.arctan2(vectors[1, 0], vectors[0, 0]))
    for level in levels:
        width, height = 2 * np.sqrt(-2 * np.log(1 - level) * np.maximum(sizes, 0))
        ax.add_patch(
            Ellipse(
                tuple(mean),
                width,
                height,
                angle=angle,
                fill=False,
                color=colour,
                linewidth=2.2 - 1.3 * level,
            )
        )
    ax.plot(*mean, "+", color=colour, markersize=9)


def _draw_axes(ax: Any, pca: Any, center: Array, view: Array, level: float) -> None:
    """Arrows along the first two components, out to the ellipse at `level`."""
    reaches = np.sqrt(-2 * np.log(1 - level) * pca.explained_variance_[:2, None])
    tips = center + reaches * pca.components_[:2] * reciprocal(pca._recipe.factor) @ view
    arrow = {"arrowstyle": "->", "color": RED, "shrinkA": 0, "shrinkB": 0}
    for number, tip in enumerate(tips, 1):
        ax.annotate("", tip, center, arrowprops=arrow)
        ax.annotate(f"PC{number}", tip, (4, 4), textcoords="offset points", color=RED)


def ellipses(
    model: Any = None,
    data: Any = None,
    labels: str | None = None,
    levels: Sequence[float] = (0.5, 0.95),
    ax: Any = None,
    *,
    mean: Any = None,
    covariance: Any = None,
) -> Figure:
    """The regions that hold these shares of each Gaussian, over the rows if `data` is given.

    It takes a mixture, a PCA (and adds its axes), or a `mean` and `covariance` of two variables,
    which may also come first, as `ellipses(mean, covariance)`.

    Parameters
    ----------
    model : fitted GaussianMixture or PCA, optional
        Or a Pipeline that ends in one.
    data : any input, optional
        Rows to draw underneath.
    labels : str, optional
        The column that names the rows. Of over 80 rows, it names the outermost. By default, the index names
        up to 80.
    levels : list of float, default=(0.5, 0.95)
        The share that each ellipse holds.
    ax : Axes, optional
        Where to draw. By default, on a new figure.
    mean : array of shape (2,), optional
        In place of a model.
    covariance : array of shape (2, 2), optional
        With `mean`.
    """
    if not all(0 < level < 1 for level in levels):
        raise ValueError(f"levels must lie between 0 and 1, not {levels}.")
    if labels is not None and (data is None or not hasattr(model, "fit")):
        raise TypeError("labels names rows, so this plot then needs a model and the data.")
    named = []
    if not hasattr(model, "fit"):
        mean, covariance = (
            np.asarray(x, float) for x in ((mean, covariance) if model is None else (model, data))
        )
        if mean.shape != (2,) or covariance.shape != (2, 2):
            raise ValueError("Give a mean of 2 values, and a 2 by 2 covariance.")
        figure, ax = panel(ax, 6.5, 5.5)
        _draw(ax, mean, covariance, levels, style.BLUE)
    else:
        estimator = estimators_of(model)[-1]
        weights, means, covariances = _gaussians(estimator)
        if means.shape[1] < 2:
            raise ValueError("Ellipses need at least two features.")
        gaps = means - weights @ means
        whole = np.tensordot(weights, covariances, 1) + gaps.T * weights @ gaps
        names, origin, axes = linear_view(estimator, whole, weights @ means)
        figure, ax = panel(ax, 7.5, 5.8)
        if data is not None:
            values, groups, rows = style.assigned(style.sample_of(model, data, labels))
            values = np.where(np.isnan(values := dense(values)), means[groups], values)
            points = (values - origin) @ axes
            style.scatter(ax, points, groups)
            named = name_rows(ax, points, rows, labels is not None)
        for c, (center, matrix) in enumerate(
            zip((means - origin) @ axes, covariances, strict=True)
        ):
            _draw(ax, center, axes.T @ matrix @ axes, levels, style.colour(c))
            ax.annotate(
                str(c) * (len(means) > 1), center, (5, 5), textcoords="offset points", weight="bold"
            )
        if isinstance(estimator, ComponentTransformer):
            _draw_axes(ax, estimator, (means[0] - origin) @ axes, axes, max(levels))
        ax.set(xlabel=names[0], ylabel=names[1])
    ax.set_title(
        f"Ellipses hold {' and '.join(f'{level:.0%}' for level in levels)}", color=GREY, size=10
    )
    ax.autoscale_view()
    spread(ax, named)
    return figure

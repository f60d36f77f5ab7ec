"""A flat view of a sample, in which to draw its clusters."""

from typing import Any, NamedTuple

import numpy as np

from dunsup.engine.batch import row_draws
from dunsup.evaluate.inspection import Inspection
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import dense
from dunsup.plot.style import text

_LANDMARKS = 400


class Plane(NamedTuple):
    """Sampled rows in two dimensions. For a linear view, cleaned rows go to `(x - origin) @ axes`."""

    points: Array  # (m, 2)
    labels: tuple[str, str]
    origin: Array | None = None
    axes: Array | None = None  # (d, 2)


def linear_view(
    estimator: Any, covariance: Array, mean: Array
) -> tuple[tuple[str, str], Array, Array]:
    """The features themselves if there are two, and else the leading axes of the clustered space."""
    recipe, d = estimator._recipe, len(mean)
    if d <= 2:
        names = [
            text(f"log1p({n})" if j in recipe.logged else n, 40)
            for j, n in zip(recipe.origins, recipe.names, strict=True)
        ]
        return (names[0], names[1] if d == 2 else ""), np.zeros(d), np.eye(d, 2)
    values, vectors = np.linalg.eigh(covariance * np.outer(recipe.factor, recipe.factor))
    vectors, shares = vectors[:, :-3:-1], values[::-1] / max(values.sum(), 1e-300)
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), [0, 1]])
    first, second = (f"Principal axis {j + 1} ({shares[j]:.0%} of the variance)" for j in (0, 1))
    return (first, second), mean, vectors * recipe.factor[:, None]


def plane_of(found: Inspection) -> Plane:
    """The view of an inspection's assigned rows that best keeps the model's own dissimilarities."""
    rows = found.groups > 0
    values = found.values[rows].astype(float)
    weights = found.weights[rows]
    fitted_metric = found.estimator._fitted_metric()
    if fitted_metric.name == "euclidean" and values.shape[1] <= 1000:
        values = dense(values)
        mean = np.average(values, 0, weights)
        covariance = (values - mean).T * weights @ (values - mean)
        labels, origin, axes = linear_view(found.estimator, covariance, mean)
        points = (values - origin) @ axes
        if values.shape[1] == 1:  # a strip, spread out so that rows do not hide each other
            points[:, 1] = row_draws(0).uniform(-1, 1, len(points))
        return Plane(points, labels, origin, axes)
    # Classical scaling of some landmark rows, and the rest placed from their dissimilarities.
    marks = np.arange(0, len(values), len(values) // _LANDMARKS + 1)
    squares = (
        fitted_metric.between(
            values, fitted_metric.points(values, found.positions[rows])[marks], 1.0
        )
        ** 2
    )
    centred = squares - squares[marks].mean(axis=0)
    centred = -0.5 * (centred - centred.mean(axis=1, keepdims=True))
    sizes, vectors = np.linalg.eigh(centred[marks])
    points = centred @ (vectors / np.sqrt(np.maximum(sizes, 1e-300)))[:, [-1, -min(2, len(marks))]]
    return Plane(points, (f"Map of {fitted_metric.name} dissimilarities, axis 1", "Axis 2"))

"""The fills, bounds and scales of a recipe, from summaries of the data."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dunsup.engine.batch import Batch
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.errors import DataError, listed
from dunsup.kernels.jit import Array
from dunsup.kernels.ranks import quantiles
from dunsup.prepare.moments import Moments
from dunsup.prepare.recipe import Recipe


def present_sums(batch: Batch) -> tuple[Array, Array, int]:
    """Each column's sum and weight over the values that are there, and the weightless rows."""
    present = ~np.isnan(batch.values)
    return (
        batch.weights @ np.where(present, batch.values, 0),
        batch.weights @ present,
        batch.weightless,
    )


def check_present(names: Sequence[str], weights: Array) -> None:
    """Refuse a column that has no values."""
    if empty := [repr(names[j]) for j in np.flatnonzero(weights == 0).tolist()]:
        raise DataError(f"There are no values to take a mean of in {listed(empty)}. Leave it out.")


def with_fill(recipe: Recipe, typical: Array, level_weights: dict[int, Array]) -> Recipe:
    """The recipe that fills gaps with the inputs' `typical` values, or with the levels' shares."""
    fill = typical[recipe.origins]
    for j, kind in enumerate(recipe.kinds):
        if kind == "category":  # levels have no mean, so Gower skips them
            own = level_weights.get(j) if j in recipe.one_hot else None
            fill[recipe.origins == j] = np.nan if own is None else own / own.sum()
    return replace(recipe, fill=fill)


def with_bounds(recipe: Recipe, sample: WeightedRows, levels: tuple[float, float]) -> Recipe:
    """The recipe that winsorises its numeric columns at these quantiles of a sample of the inputs."""
    bounds = np.repeat([[-np.inf], [np.inf]], len(recipe.inputs), axis=1)
    for j, kind in enumerate(recipe.kinds):
        if kind in ("number", "time"):
            found = quantiles(sample.values[:, j, None], sample.weights, levels)[:, -1, 0]
            bounds[:, j] = np.where(np.isnan(found), bounds[:, j], found)
    return replace(recipe, bounds=bounds)


def check_magnitudes(recipe: Recipe, seen: Moments) -> None:
    """Refuse columns whose squares do not fit in a float64."""
    if 1e-200 < seen.squares.min() <= seen.squares.max() < 1e200:
        return
    reach = np.maximum(np.abs(seen.low), np.abs(seen.high))
    with np.errstate(over="ignore"):
        spread = seen.high - seen.low
        huge = (spread > 1e150) | np.isinf(seen.squares * recipe.width)
    for wrong, verb in ((huge, "overflow"), ((spread > 0) & (spread < 1e-150), "underflow")):
        if wrong.any():
            j = int(np.argmax(wrong))
            raise DataError(
                f"Column {recipe.names[j]!r} has values such as {reach[j]:.3g}, whose squares {verb}. "
                "Rescale it, or filter those rows out if the value is a code for missing."
            )


def with_scales(recipe: Recipe, seen: Moments, scale: bool | str) -> Recipe:
    """The recipe that turns columns into z-scores, before any column weights."""
    deviation = np.sqrt(seen.variance)
    scaled = deviation > 0
    if scale != "all" and recipe.one_hot:
        scaled &= ~np.isin(recipe.origins, recipe.one_hot)
    weights = 1.0 if recipe.multiplier is None else recipe.multiplier
    multiplier = weights / np.where(scaled, deviation, 1.0)
    return replace(recipe, center=np.where(scaled, seen.mean, 0.0), multiplier=multiplier)

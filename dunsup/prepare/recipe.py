"""What was learned about the columns at fit, and how it is applied to rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dunsup.errors import DataError, listed
from dunsup.kernels.columns import all_finite, reciprocal
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import aligned, taken
from dunsup.stored import stored

#: The NaN that stands for "an earlier step dropped this row". It passes through NumPy, pandas
#: and Dask, and between float32 and float64, so a later step can tell it from a missing value.
DROPPED = np.uint32(0x7FDD5D00).view(np.float32)


def is_dropped(values: Array) -> Array:
    """Which of these values are the `DROPPED` NaN."""
    mark = DROPPED.astype(values.dtype)
    return np.asarray(values.view(f"u{values.itemsize}") == mark.view(f"u{values.itemsize}"))


class Cleaned(NamedTuple):
    """The usable rows of a matrix."""

    values: Array
    usable_rows: Array | None  # their row numbers, if any row was left out
    missing: Array | None  # (inputs + 1,) missing values by input, then rows with any


@stored(
    "Recipe",
    "inputs",
    "kinds",
    "missing",
    "unknown",
    "vectors",
    "array_width",
    "levels",
    "fill",
    "logged",
    "bounds",
    "one_hot",
    "center",
    "multiplier",
    "normalize",
    "reordered",
)
@dataclass(frozen=True, eq=False)
class Recipe:
    """The steps from encoded inputs to features, in order. A step that is None is skipped.

    `clean` applies the steps up to one-hot expansion. Scaling is left to the kernels, as
    `(x - shift) * factor`, so rows need no second copy and centres stay in their own units.
    With `normalize`, `clean` does it all.
    """

    inputs: tuple[str, ...]
    kinds: tuple[str, ...]
    missing: str  # "error", "drop", "mean", or "keep" for NaN to stay
    unknown: str = "error"
    vectors: dict[str, int] = field(default_factory=dict)  # the lengths of vector columns
    array_width: int | None = None  # the columns of the array that was fitted, if one was
    levels: dict[str, Any] = field(default_factory=dict)  # Arrow arrays, by categorical input
    fill: Array | None = None  # (features,)
    logged: tuple[int, ...] = ()
    bounds: Array | None = None  # (2, inputs)
    one_hot: tuple[int, ...] = ()
    center: Array | None = None  # (features,)
    multiplier: Array | None = None  # (features,) column weight over standard deviation
    normalize: bool = False
    reordered: bool = False  # whether `inputs` are in another order than the fitted table had them

    @property
    def origins(self) -> Array:
        """(features,) the input that each feature comes from."""
        counts = np.ones(len(self.inputs), np.intp)
        counts[list(self.one_hot)] = [len(self.levels[self.inputs[j]]) for j in self.one_hot]
        return np.repeat(np.arange(len(self.inputs)), counts)

    @cached_property
    def width(self) -> int:
        """The number of features."""
        return len(self.inputs) + sum(len(self.levels[self.inputs[j]]) - 1 for j in self.one_hot)

    @property
    def names(self) -> list[str]:
        """The names of the features."""
        if not self.one_hot:
            return list(self.inputs)
        names: list[str] = []
        for j, name in enumerate(self.inputs):
            expanded = j in self.one_hot
            names += [f"{name}_{v}" for v in self.levels[name].to_pylist()] if expanded else [name]
        return names

    @property
    def shift(self) -> Array:
        """(features,) what is still to be subtracted from cleaned rows."""
        return np.zeros(self.width) if self.normalize or self.center is None else self.center

    @cached_property
    def factor(self) -> Array:
        """(features,) what they are then to be multiplied by."""
        return np.ones(self.width) if self.normalize or self.multiplier is None else self.multiplier

    @property
    def keeps_values(self) -> bool:
        """Whether `clean` only ever leaves rows out."""
        steps = (
            self.levels,
            self.logged,
            self.normalize,
            self.fill is not None,
            self.bounds is not None,
        )
        return not any(steps)

    def clean(self, values: Array, usable: Array | None = None) -> Cleaned:
        """Prepare an encoded (n, inputs) matrix, which is not changed, less any unusable rows."""
        missing = None
        if not all_finite(values):
            values, usable, missing = self._without_missing(values, usable)
        usable_rows = None if usable is None or usable.all() else np.flatnonzero(usable)
        if usable_rows is not None:
            values = taken(values, usable_rows)
        values = self._expanded(self._tamed(values))
        return Cleaned(self._normalized(values) if self.normalize else values, usable_rows, missing)

    def _without_missing(self, values: Array, usable: Array | None) -> tuple[Array, Array, Array]:
        usable = np.ones(len(values), bool) if usable is None else usable.copy()
        rows, columns = np.divmod(np.flatnonzero(~np.isfinite(values)), values.shape[1])
        odd = values[rows, columns]
        usable[rows[is_dropped(odd)]] = False
        rows, columns, odd = (each[usable[rows]] for each in (rows, columns, odd))
        if (infinite := np.flatnonzero(np.isinf(odd))).size:
            raise DataError(
                f"Column {self.inputs[columns[infinite[0]]]!r} contains infinity ({odd[infinite[0]]}). "
                "Filter those rows out, or replace the values with nulls and use missing='drop'."
            )
        gaps = np.bincount(rows, minlength=len(values))
        counts = np.bincount(columns, minlength=values.shape[1])
        if self.missing != "mean":
            gaps = gaps == values.shape[1] if self.missing == "keep" else gaps
            usable &= gaps == 0
        elif self.fill is not None:
            means = self.fill[np.searchsorted(self.origins, np.arange(len(self.inputs)))]
            means[list(self.one_hot)] = np.nan  # these are filled once they are expanded
            values = values.copy()
            values[rows, columns] = means[columns]
        return values, usable, np.append(counts, np.count_nonzero(gaps))

    def _tamed(self, values: Array) -> Array:
        if self.logged:
            values, columns = values.copy(), list(self.logged)
            values[:, columns] = signed_log(values[:, columns])
        if self.bounds is not None:
            values = np.clip(values, *self.bounds.astype(values.dtype))
        return values

    def _expanded(self, values: Array) -> Array:
        if not self.one_hot:
            return values
        origins = self.origins
        firsts = np.searchsorted(origins, np.arange(len(self.inputs)))
        result = aligned((len(values), len(origins)))
        cells, starts = result.reshape(-1), np.arange(len(values)) * len(origins)
        for j, first in enumerate(firsts):
            column = values[:, j]
            if j not in self.one_hot:
                result[:, first] = column
            elif (known := column >= 0).all():
                cells[starts + first + column.astype(np.intp)] = 1.0
            else:
                cells[starts[known] + first + column[known].astype(np.intp)] = 1.0
                shares = np.nan if self.fill is None else self.fill[origins == j]
                result[np.isnan(column), first : first + np.count_nonzero(origins == j)] = shares
        return result

    def _normalized(self, values: Array) -> Array:
        dtype = values.dtype
        if self.center is not None:
            values = values - self.center
        if self.multiplier is not None:
            values = values * self.multiplier
        lengths = np.sqrt(np.einsum("ij,ij->i", values, values, dtype=float))
        if np.isinf(lengths).any():
            raise DataError(
                "Some rows are too long to normalize: their squares overflow. Rescale them."
            )
        lengths[lengths == 0] = 1.0
        return np.divide(
            values, lengths[:, None], out=np.empty(values.shape, dtype), casting="unsafe"
        )

    def analysed(self, rows: Array) -> Array:
        """(n, features) cleaned rows, centred and scaled as the methods take them."""
        return np.asarray((rows - self.shift) * self.factor)

    def to_original(self, points: Array) -> Array:
        """(m, features) cleaned points in the columns' own units. Clipping and length stay lost."""
        points = np.array(points, float)
        if self.normalize and self.multiplier is not None:
            points *= reciprocal(self.multiplier)
        if self.normalize and self.center is not None:
            points += self.center
        if self.logged:
            logged = np.isin(self.origins, self.logged)
            points[..., logged] = np.sign(points[..., logged]) * np.expm1(
                np.abs(points[..., logged])
            )
        return points

    def from_original(self, points: Array) -> Array:
        """(m, features) points in the columns' own units, cleaned as rows would be."""
        points = np.array(points, float)
        logged = np.isin(self.origins, self.logged)
        points[..., logged] = signed_log(points[..., logged])
        return self._normalized(points) if self.normalize else points

    def slopes(self, points: Array) -> Array:
        """(m, features) original units per cleaned unit at each point, for mapping covariances."""
        scaled = replace(self, logged=())
        slopes = scaled.to_original(np.ones_like(points)) - scaled.to_original(
            np.zeros_like(points)
        )
        logged = np.isin(self.origins, self.logged)
        slopes[..., logged] *= 1 + np.abs(self.to_original(points)[..., logged])
        return np.asarray(slopes)

    def missing_error(self, counts: Array, cause: str = "", at_least: bool = False) -> DataError:
        """The error for missing values, from the `missing` counts of `clean`."""
        columns = [f"{name!r} ({n:,})" for name, n in zip(self.inputs, counts, strict=False) if n]
        return DataError(
            f"Missing values (null or NaN) in {'at least ' * at_least}{counts[len(self.inputs)]:,} "
            f"row(s): {listed(columns, 20)}.{cause} Fit with missing='drop' to leave such rows "
            "out, or missing='mean' to fill them in."
        )


def signed_log(values: Array) -> Array:
    """`log1p` of the magnitude, with the value's sign."""
    return np.asarray(np.copysign(np.log1p(np.abs(values)), values))

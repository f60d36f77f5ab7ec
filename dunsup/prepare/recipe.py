"""What was learned about the columns at fit, and how it is applied to rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dunsup.engine.resources import require_memory
from dunsup.errors import DataError, listed
from dunsup.kernels.columns import all_finite, reciprocal
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import aligned, taken
from dunsup.kernels.sparse import SparseRows, dense, expand_levels
from dunsup.stored import stored

#: The NaN that stands for "an earlier step dropped this row". It passes through NumPy, pandas
#: and Dask, and between float32 and float64, so a later step can tell it from a missing value.
DROPPED = np.uint32(0x7FDD5D00).view(np.float32)


#: The name of the level that stands for all the rare ones.
POOLED = "infrequent"


def is_dropped(values: Array) -> Array:
    """Which of these values are the `DROPPED` NaN."""
    mark = DROPPED.astype(values.dtype)
    return np.asarray(values.view(f"u{values.itemsize}") == mark.view(f"u{values.itemsize}"))


class Cleaned(NamedTuple):
    """The usable rows of a matrix."""

    values: Any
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
    "pooled",
)
@dataclass(frozen=True, eq=False)
class Recipe:
    """The steps from encoded inputs to features, in order. A step that is None is skipped.

    `clean` applies the steps up to one-hot expansion. Scaling is left to the kernels, as
    `(x - shift) * factor`, so rows need no second copy and centres stay in their own units.
    With `normalize`, `clean` does it all.
    """

    inputs: Sequence[str]
    kinds: Sequence[str]
    missing: str  # "error", "drop", "mean" or "median"; or for NaN to stay, "em" and "keep", which drops empty rows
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
    pooled: tuple[
        int, ...
    ] = ()  # inputs with one more level, for all values that are not in `levels`

    def level_names(self, j: int) -> list[Any]:
        """The levels of input j."""
        return [*self.levels[self.inputs[j]].to_pylist(), *[POOLED] * (j in self.pooled)]

    def level_count(self, j: int) -> int:
        """How many those are."""
        return len(self.levels[self.inputs[j]]) + (j in self.pooled)

    @cached_property
    def _counts(self) -> Array:
        counts = np.ones(len(self.inputs), np.intp)
        counts[list(self.one_hot)] = list(map(self.level_count, self.one_hot))
        return counts

    @cached_property
    def origins(self) -> Array:
        """(features,) the input that each feature comes from."""
        return np.repeat(np.arange(len(self.inputs)), self._counts)

    @cached_property
    def firsts(self) -> Array:
        """(inputs,) the first feature of each."""
        return np.asarray(self._counts.cumsum() - self._counts)

    @cached_property
    def width(self) -> int:
        """The number of features."""
        return len(self.inputs) + sum(self.level_count(j) - 1 for j in self.one_hot)

    @cached_property
    def names(self) -> Sequence[str]:
        """The names of the features."""
        if not self.one_hot:
            return list(self.inputs) if isinstance(self.inputs, tuple) else self.inputs
        names: list[str] = []
        for j, name in enumerate(self.inputs):
            names += [f"{name}_{v}" for v in self.level_names(j)] if j in self.one_hot else [name]
        return names

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # and nothing cached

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

    def why_dense(self, has_vectors: bool) -> str:
        """The step that sparse rows cannot take, if there is one. Level numbers can take more."""
        is_scaled = self.normalize and self.center is not None
        return why_dense(self.missing, self.bounds is not None, is_scaled, has_vectors)

    def clean(self, values: Any, usable: Array | None = None, keep_levels: bool = False) -> Cleaned:
        """Prepare an encoded (n, inputs) matrix, which is not changed, less any unusable rows.

        The result is sparse if the matrix is, or with `keep_levels`.
        """
        missing, is_sparse = None, isinstance(values, SparseRows)
        if not all_finite(values.data[:, None] if is_sparse else values):
            values, usable, missing = self._without_missing(values, usable)
        usable_rows = None if usable is None or usable.all() else np.flatnonzero(usable)
        if usable_rows is not None:
            values = taken(values, usable_rows)
        if is_sparse or keep_levels:
            values = (
                self._sparse_tamed(values) if is_sparse else SparseRows.whole(self._tamed(values))
            )
            values = self._sparse_expanded(values)
        else:
            values = self._expanded(self._tamed(values))
        return Cleaned(self._normalized(values) if self.normalize else values, usable_rows, missing)

    def _without_missing(self, values: Any, usable: Array | None) -> tuple[Array, Array, Array]:
        usable = np.ones(len(values), bool) if usable is None else usable.copy()
        if isinstance(values, SparseRows):
            at = np.flatnonzero(~np.isfinite(values.data))
            rows, columns, odd = values.row_numbers[at], values.columns[at], values.data[at]
        else:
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
        if self.missing not in ("mean", "median", "em"):
            gaps = gaps == values.shape[1] if self.missing == "keep" else gaps
            usable &= gaps == 0
        elif self.fill is not None:
            means = self.fill[self.firsts]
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
        if self.pooled:
            values, columns = values.copy(), list(self.pooled)
            last = [self.level_count(j) - 1 for j in self.pooled]
            values[:, columns] = np.where(values[:, columns] < 0, last, values[:, columns])
        return values

    @cached_property
    def _is_logged(self) -> Array:
        return np.isin(np.arange(len(self.inputs)), self.logged)

    def _sparse_tamed(self, rows: SparseRows) -> SparseRows:
        data = rows.data
        if self.logged:
            data = np.where(self._is_logged[rows.columns], signed_log(data), data)
        for j in self.pooled:
            data = np.where((rows.columns == j) & (data < 0), self.level_count(j) - 1, data)
        return rows.with_data(data)

    def _sparse_expanded(self, rows: SparseRows) -> SparseRows:
        if not self.one_hot:
            return rows
        is_coded = np.zeros(len(self.inputs), bool)
        is_coded[list(self.one_hot)] = True
        expanded = expand_levels(rows, is_coded, self.firsts, self.width)
        if self.fill is None or not len(gaps := np.flatnonzero(np.isnan(rows.data))):
            return expanded
        from scipy.sparse import csr_array

        holes = csr_array(
            (np.ones(len(gaps)), (rows.row_numbers[gaps], rows.columns[gaps])), rows.shape
        )
        entries = int(self._counts[rows.columns[gaps]].sum())
        require_memory(
            40 * entries,
            "Filling missing categories with every level's share",
            "Use missing='drop'.",
        )
        shares = csr_array((self.fill, (self.origins, np.arange(self.width))))
        return SparseRows.of(expanded.csr + holes @ shares)

    def _expanded(self, values: Array) -> Array:
        if not self.one_hot:
            return values
        origins, firsts = self.origins, self.firsts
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

    def _normalized(self, values: Any) -> Any:
        dtype = values.dtype
        if isinstance(values, SparseRows):
            data = values.data * (
                np.float64(1) if self.multiplier is None else self.multiplier[values.columns]
            )
            lengths = _lengths(values.row_sums(data * data))
            return values.with_data((data / lengths[values.row_numbers]).astype(dtype))
        if self.center is not None:
            values = values - self.center
        if self.multiplier is not None:
            values = values * self.multiplier
        lengths = _lengths(np.einsum("ij,ij->i", values, values, dtype=float))
        return np.divide(
            values, lengths[:, None], out=np.empty(values.shape, dtype), casting="unsafe"
        )

    def analysed(self, rows: Any) -> Any:
        """(n, features) cleaned rows, centred and scaled as the methods take them."""
        if isinstance(rows, SparseRows) and not self.shift.any():
            return rows.with_data(rows.data * self.factor[rows.columns])
        centred = dense(rows) - self.shift
        centred *= self.factor
        return centred

    def to_original(self, points: Array) -> Array:
        """(m, features) cleaned points in the columns' own units. Clipping and length stay lost."""
        points = np.array(points, float)
        if self.normalize and self.multiplier is not None:
            points *= reciprocal(self.multiplier)
        if self.normalize and self.center is not None:
            points += self.center
        if self.logged:
            logged = np.isin(self.origins, self.logged)
            points[..., logged] = signed_exp(points[..., logged])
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
            f"row(s): {listed(columns, 20)}.{cause} Fit with missing='em' to use the values "
            "that are there, or with missing='drop' to leave such rows out."
        )


def signed_log(values: Array) -> Array:
    """`log1p` of the magnitude, with the value's sign."""
    return np.asarray(np.copysign(np.log1p(np.abs(values)), values))


def signed_exp(values: Array) -> Array:
    """The inverse of `signed_log`."""
    return np.asarray(np.copysign(np.expm1(np.abs(values)), values))


def _lengths(squares: Array) -> Array:
    if np.isinf(squares).any():
        raise DataError(
            "Some rows are too long to normalize: their squares overflow. Rescale them."
        )
    return np.sqrt(np.where(squares == 0, 1.0, squares))


def why_dense(
    missing: str, is_clipped: bool, is_scaled_and_normalized: bool, has_vectors: bool
) -> str:
    """The preparation that would fill sparse rows in, if there is any."""
    if is_scaled_and_normalized:
        return "normalize after scale would fill in its zeros"
    if missing not in ("error", "drop", *["mean", "median"] * (not has_vectors)):
        return f"missing={missing!r} needs dense rows"
    return "clip could fill in its zeros" * (is_clipped and has_vectors)

"""Row filters. Each value is restated exactly in its column's type, and then Arrow decides."""

import datetime as dt
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dunsup.data import ticks
from dunsup.data.kinds import is_text, kind_of, value_type
from dunsup.data.source import Source
from dunsup.errors import DataError, check_choice

_COMPARISONS = {
    "==": pc.equal,
    "!=": pc.not_equal,
    "<": pc.less,
    "<=": pc.less_equal,
    ">": pc.greater,
    ">=": pc.greater_equal,
}


class Comparison(NamedTuple):
    """One (column, operator, value) as the user gave it, with a single value in a list too."""

    column: str
    operator: str
    values: list[Any]

    @property
    def is_ordering(self) -> bool:
        """Whether it asks which is the greater."""
        return self.operator[0] in "<>"


@dataclass(frozen=True)
class Condition:
    """A comparison whose values have the type that the column is compared in."""

    column: str
    operator: str
    values: pa.Array

    def applied_to(self, column: Any) -> Any:
        """The comparison of an array of that type, or of a field in an expression."""
        if self.operator in _COMPARISONS:
            return _COMPARISONS[self.operator](column, self.values[0])
        found = pc.is_in(column, value_set=self.values)
        return found if self.operator == "in" else pc.invert(found)

    def passes(self, column: pa.ChunkedArray | pa.Array) -> Any:
        """For each value, whether it passes. Nulls and NaN do not."""
        try:
            column = column.cast(self.values.type)
        except pa.ArrowException as error:
            raise DataError(
                f"The filter on {self.column!r} compares it with {self.values.type} values: {error}"
            ) from None
        return pc.and_not_kleene(self.applied_to(column), pc.is_null(column, nan_is_null=True))


#: Rows pass if they meet all the conditions of any one group.
Filter = tuple[tuple[Condition, ...], ...]


def filtered_columns(row_filter: Filter) -> list[str]:
    """The columns that a filter reads."""
    return list(dict.fromkeys(condition.column for group in row_filter for condition in group))


def passing(table: pa.Table, row_filter: Filter) -> pa.ChunkedArray:
    """For each row, whether it passes a filter that is not empty."""
    groups = [reduce(pc.and_, [c.passes(table[c.column]) for c in group]) for group in row_filter]
    return reduce(pc.or_, groups)


def pruning_expression(row_filter: Filter, stored: dict[str, pa.Field]) -> pc.Expression | None:
    """What Arrow may rule a file's row groups out by, if anything. `stored` has its own fields.

    Statistics of another type than the condition's prove nothing, so such conditions are left out.
    """
    groups = []
    for group in row_filter:
        terms = []
        for condition in group:
            field, values = stored.get(condition.column), condition.values
            type_ = field and value_type(field.type)
            if field and (type_ == values.type or (is_text(type_) and is_text(values.type))):
                restated = Condition(field.name, condition.operator, values.cast(type_))
                terms.append(restated.applied_to(pc.field(field.name)))
        if not terms:
            return None
        groups.append(reduce(pc.and_kleene, terms))
    return reduce(pc.or_kleene, groups) if groups else None


def parse_filters(filters: Sequence[Any] | None) -> list[list[Comparison]]:
    """The `filters` of a `Dataset` as groups, of which a row must pass one."""
    if not filters:
        return []
    is_flat = not isinstance(filters[0], list | tuple) or not isinstance(
        next(iter(filters[0]), ""), list | tuple
    )
    groups = [list(map(_comparison, group)) for group in ([filters] if is_flat else filters)]
    return groups if all(groups) else []


def _comparison(triple: Any) -> Comparison:
    if not isinstance(triple, list | tuple) or len(triple) != 3:
        raise DataError(
            f"Filters are a list of (column, operator, value), and {triple!r} is not one."
        )
    column, symbol, value = triple
    symbol = "==" if symbol == "=" else symbol
    check_choice("A filter's operator", symbol, [*_COMPARISONS, "in", "not in"])
    is_single = isinstance(value, str | bytes | pa.Scalar) or not hasattr(value, "__iter__")
    if is_single != (symbol in _COMPARISONS):
        wanted = "a list of values" if is_single else "one value"
        raise DataError(f"The filter on {column!r} needs {wanted} after {symbol!r}, not {value!r}.")
    values = [
        v.as_py() if isinstance(v, pa.Scalar) else v for v in ([value] if is_single else value)
    ]
    for null in (value for value in values if pd.isna(value) is True or pd.isna(value) is np.True_):
        raise DataError(f"The filter on {column!r} compares with {null}, which no row passes.")
    return Comparison(str(column), symbol, values)


def condition_on(source: Source, comparison: Comparison) -> Condition:
    """A comparison with a column of a source."""
    column = source.require_column(comparison.column, "filters")
    comparison, type_ = comparison._replace(column=column), source.type_of(column)
    is_textual = not comparison.is_ordering and all(isinstance(v, str) for v in comparison.values)
    if source.is_numeric_text(column) and not is_textual:
        type_ = pa.float64()
    elif is_text(type_) and not is_textual and (cause := source.why_text(column)):
        raise DataError(cause)
    return typed(comparison, type_)


def typed(comparison: Comparison, type_: pa.DataType) -> Condition:
    """The condition that keeps the same rows as a comparison with a column of this type."""
    (column, operator, values), type_ = comparison, value_type(type_)
    try:
        if types.is_null(type_):
            return Condition(column, "in", pa.array([], pa.string()))
        if types.is_floating(type_):
            return Condition(column, operator, _floats(values, type_))
        if (
            is_text(type_)
            and values
            and all(isinstance(v, dt.date | np.datetime64) for v in values)
        ):
            type_ = pa.timestamp("us")  # the column must then hold ISO dates
        if kind_of(type_) in ("number", "boolean", "time"):
            return _in_steps(comparison, type_)
        if is_text(type_) and not all(isinstance(value, str) for value in values):
            raise ValueError(values)
        return Condition(
            column, operator, pa.array(values, pa.string() if is_text(type_) else type_)
        )
    except (ValueError, TypeError, OverflowError, pa.ArrowException):
        shown = values[0] if operator in _COMPARISONS else values
        raise DataError(
            f"The filter on {column!r} compares {type_} values with {shown!r}."
        ) from None


def _floats(values: list[Any], type_: pa.DataType) -> pa.Array:
    """As in NumPy and SQL, a value stands for the column's nearest one, so that 0.1 finds 0.1."""
    for value in values:
        ticks.as_number(value)
    wide = np.array([float(value) for value in values], float)
    with np.errstate(over="ignore"):
        rounded = wide.astype(type_.to_pandas_dtype())
    rounded = np.append(rounded, -rounded[rounded == 0])  # Arrow's sets tell 0.0 from -0.0
    if (np.isinf(rounded[: len(wide)]) > np.isinf(wide)).any():
        rounded = np.where(np.isinf(rounded), np.resize(wide, len(rounded)), rounded)
    return pa.array(rounded.astype(np.promote_types(rounded.dtype, np.float32)))


def _in_steps(comparison: Comparison, type_: pa.DataType) -> Condition:
    """For whole numbers, `> 2.6` is `>= 3`, and `== 2.6` keeps nothing."""
    column, operator, values = comparison
    positions = [ticks.position(value, type_) for value in values]
    least, greatest = ticks.limits(type_)
    if not comparison.is_ordering:
        steps = [int(at) for at in positions if at.denominator == 1 and least <= at <= greatest]
        if not steps:
            operator = "in" if operator in ("==", "in") else "not in"
        return Condition(column, operator, ticks.as_array(steps, type_))
    floor, ceiling = math.floor(positions[0]), math.ceil(positions[0])
    step = {"<": ceiling - 1, "<=": floor, ">": floor + 1, ">=": ceiling}[operator]
    if least <= step <= greatest:
        return Condition(column, f"{operator[0]}=", ticks.as_array([step], type_))
    keeps_all = (step > greatest) == (operator[0] == "<")
    return Condition(column, "not in" if keeps_all else "in", ticks.as_array([], type_))

"""Row filters: which files and row groups they rule out, and which rows they keep."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.kinds import is_text, kind_of
from dunsup.data.source import Source
from dunsup.errors import DataError, check_choice, no_such_column

_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


@dataclass(frozen=True)
class Condition:
    """One test of one column, with values of the type that the column is compared in."""

    column: str
    operator: str
    values: pa.Array

    def passes(self, column: pa.ChunkedArray | pa.Array) -> Any:
        """For each value, whether it passes. Nulls and NaN do not."""
        column = column.cast(self.values.type, safe=not pa.types.is_floating(self.values.type))
        if self.operator in _COMPARISONS:
            passed = pc.call_function(_COMPARISONS[self.operator], [column, self.values[0]])
        else:
            passed = pc.is_in(column, self.values)
            passed = passed if self.operator == "in" else pc.invert(passed)
        return pc.and_not_kleene(passed, pc.is_null(column, nan_is_null=True))

    def may_pass(self, low: Any, high: Any) -> bool:
        """Whether any value from `low` to `high` could pass."""
        values = self.values.to_pylist()
        tests: dict[str, Callable[[Any], bool]] = {
            "<": lambda value: low < value,
            "<=": lambda value: low <= value,
            ">": lambda value: high > value,
            ">=": lambda value: high >= value,
            "==": lambda value: low <= value <= high,
            "in": lambda value: low <= value <= high,
        }
        try:
            return self.operator not in tests or any(map(tests[self.operator], values))
        except TypeError:  # statistics of another type than the values prove nothing
            return True


#: Rows pass if they meet all the conditions of any one group.
Filter = tuple[tuple[Condition, ...], ...]


def filtered_columns(row_filter: Filter) -> list[str]:
    """The columns that a filter reads."""
    return list(dict.fromkeys(condition.column for group in row_filter for condition in group))


def keep_rows(table: pa.Table, row_filter: Filter) -> pa.Table:
    """The rows that pass. An empty filter passes them all."""
    if not row_filter:
        return table
    groups = [reduce(pc.and_, [c.passes(table[c.column]) for c in group]) for group in row_filter]
    return table.filter(reduce(pc.or_, groups))


def parse_filters(filters: Sequence[Any] | None, source: Source) -> Filter:
    """Check the `filters` of a `Dataset` against the source's columns."""
    if not filters:
        return ()
    is_flat = len(filters[0]) == 0 or isinstance(filters[0][0], str)
    groups = [filters] if is_flat else filters
    return tuple(tuple(_condition(triple, source) for triple in group) for group in groups)


def _condition(triple: Any, source: Source) -> Condition:
    if isinstance(triple, str) or len(triple) != 3:
        raise DataError(
            f"Filters are a list of (column, operator, value), and {triple!r} is not one."
        )
    column, symbol, value = triple
    symbol = "==" if symbol == "=" else symbol
    check_choice("A filter's operator", symbol, [*_COMPARISONS, "in", "not in"])
    if column not in source.roles:
        raise no_such_column(column, list(source.roles), "filters")
    is_single = isinstance(value, str | bytes) or not hasattr(value, "__iter__")
    if is_single != (symbol in _COMPARISONS):
        wanted = "a list of values" if is_single else "one value"
        raise DataError(f"The filter on {column!r} needs {wanted} after {symbol!r}, not {value!r}.")
    try:
        values = pa.array([value] if is_single else list(value))
        if values.null_count:
            raise DataError(f"The filter on {column!r} compares with None, which no row passes.")
        return Condition(column, symbol, _comparable(values, column, symbol, source))
    except pa.ArrowException:
        raise DataError(
            f"The filter on {column!r} compares {source.type_of(column)} values with {value!r}."
        ) from None


def _comparable(values: pa.Array, column: str, symbol: str, source: Source) -> pa.Array:
    """`values` in the type in which to compare them with the column."""
    type_ = source.type_of(column)
    type_ = type_.value_type if pa.types.is_dictionary(type_) else type_
    if source.is_numeric_text(column) and (not is_text(values.type) or symbol[0] in "<>"):
        return values.cast(pa.float64())
    if is_text(type_):
        if kind_of(values.type) == "number" and len(values) and source.roles[column] != "partition":
            raise pa.ArrowInvalid("text would be compared with numbers")
        return values.cast(pa.string())
    if getattr(type_, "tz", None) and not getattr(values.type, "tz", None):
        with suppress(pa.ArrowInvalid):  # a time without a zone is in the column's zone
            return pc.assume_timezone(values.cast(pa.timestamp(type_.unit)), type_.tz)
    if kind_of(type_) == "number":
        with suppress(pa.ArrowException):
            return values.cast(pa.float32() if type_ == pa.float16() else type_)
        return values.cast(pa.float64())  # as for 2.5 against integers
    return values.cast(type_)

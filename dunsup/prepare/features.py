"""Choosing the features, and refusing the columns that would give a meaningless fit."""

import re
from collections.abc import Collection

import pyarrow as pa

from dunsup.data.select import Leaf, Leaves, field_of, match_columns, names_in
from dunsup.data.source import Source, check_unique
from dunsup.data.vectors import MOST_FEATURES
from dunsup.errors import DataError
from dunsup.prepare.options import Options

_IDENTIFIER = re.compile(r"id|.*_id|unnamed: \d+", re.IGNORECASE)
_HOLDS = {"time": "dates or times", "category": "text or categories", "number": "numbers"}


def choose_features(leaves: Leaves, options: Options, weight_columns: list[str]) -> list[Leaf]:
    """The leaves that `columns` and `exclude` stand for."""
    source = leaves.source
    # A whole column is excluded by name alone, since it may be one that cannot be expanded.
    whole: set[str] = set()
    parts: set[str] = set()
    for pattern in names_in(options.exclude):
        try:
            whole.update(match_columns(source, pattern, "exclude"))
        except DataError:
            parts.update(leaf.name for leaf in leaves.match(pattern, "exclude"))
    whole.update(set(weight_columns) - set(names_in(options.columns)))
    if options.columns is None:
        columns = [c for c, role in source.roles.items() if role == "data" and c not in whole]
        chosen = [leaf for column in columns for leaf in leaves.of(column).values()]
    else:
        chosen = leaves.match(options.columns, "columns")
    chosen = [leaf for leaf in chosen if leaf.column not in whole and leaf.name not in parts]
    if not 0 < len(chosen) <= MOST_FEATURES:
        raise DataError(
            f"There are {len(chosen):,} features, and a fit needs 1 to {MOST_FEATURES:,}. "
            "Check columns= and exclude=."
        )
    check_unique([leaf.name for leaf in chosen])
    return chosen


def example(source: Source, leaf: Leaf) -> str:
    """One of a column's values, for a message."""
    values = field_of(source.peek(leaf.column), leaf.path).drop_null()
    if not len(values):
        return "none"
    value = values[0].as_py()
    return (repr(value) if isinstance(value, str) else str(value))[:60]


def is_identifier(leaf: Leaf) -> bool:
    """Whether this is an integer column named like an identifier."""
    return bool(pa.types.is_integer(leaf.type) and _IDENTIFIER.fullmatch(leaf.name))


def check_not_identifier(source: Source, leaf: Leaf) -> None:
    """Refuse an identifier that `columns=None` swept in."""
    if is_identifier(leaf):
        raise DataError(
            f"Column {leaf.name!r} looks like an identifier (for example {example(source, leaf)}), "
            f"which would distort the fit. Leave it out with exclude=[{leaf.name!r}], or list the "
            "features in columns=."
        )


def check_kind(source: Source, leaf: Leaf, kinds: Collection[str], fitted: bool = False) -> None:
    """Refuse a column that is not of one of these kinds."""
    if leaf.kind in kinds or pa.types.is_null(leaf.type):
        return
    if leaf.kind == "category" and (cause := source.why_text(leaf.column)):
        raise DataError(cause)
    fix = f"Leave it out with exclude=[{leaf.name!r}] or columns="
    if fitted:
        fix = "Convert it to the type that it had at fit"
    elif leaf.kind == "category":
        fix += f", expand it with one_hot=[{leaf.name!r}], or convert it to numbers"
    raise DataError(
        f"Column {leaf.name!r} holds {_HOLDS.get(leaf.kind, leaf.type)} (for example "
        f"{example(source, leaf)}), where {_HOLDS[next(iter(kinds))]} are needed. {fix}."
    )

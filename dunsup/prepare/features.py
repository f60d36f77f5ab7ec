"""Choosing the features, and refusing the columns that would give a meaningless fit."""

import re
from collections.abc import Callable, Collection, Sequence

import pyarrow as pa

from dunsup.data.conversion import as_text
from dunsup.data.kinds import is_text, kind_of, value_type
from dunsup.data.select import Leaf, Leaves, field_of, match_columns, names_in
from dunsup.data.source import Source, check_unique
from dunsup.data.vectors import MOST_FEATURES
from dunsup.errors import DataError
from dunsup.prepare.options import Options
from dunsup.prepare.recipe import Recipe

#: For a method that takes more than numbers: the inputs' kinds, and any levels that are given.
Typing = Callable[[Source, Sequence[Leaf]], tuple[list[str], dict[str, pa.Array]]]
_IDENTIFIER = re.compile(r"id|.*_id|unnamed: \d+", re.IGNORECASE)
_HOLDS = {"time": "dates or times", "category": "text or categories", "number": "numbers"}


def choose_features(leaves: Leaves, options: Options, weight_columns: list[str]) -> list[Leaf]:
    """The leaves that `columns` and `exclude` stand for."""
    source = leaves.source
    # A whole column is excluded by name alone, since it may be one that cannot be expanded.
    whole: set[str] = set()
    parts: set[str] = set()
    for pattern in names_in(options.exclude, source):
        try:
            whole.update(match_columns(source, pattern, "exclude"))
        except DataError:
            parts.update(leaf.name for leaf in leaves.match(pattern, "exclude"))
    whole.update(set(weight_columns) - set(names_in(options.columns, source)))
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


def first_recipe(
    finder: Leaves, leaves: list[Leaf], options: Options, typing: Typing | None
) -> Recipe:
    """As much of the recipe as the columns' names and types tell."""
    source, one_hot = finder.source, finder.positions(leaves, options.one_hot, "one_hot")
    kinds, levels = typing(source, leaves) if typing else ([leaf.kind for leaf in leaves], {})
    for j, leaf in enumerate(leaves):
        if j in one_hot:
            check_kind(source, leaf, ("category", "number", "boolean", "time"))
            kinds[j] = "category"
            continue
        if options.columns is None:
            _check_not_identifier(source, leaf)
        if not typing:
            check_kind(source, leaf, ("number", "boolean"))
    for j in finder.positions(leaves, options.log, "log"):
        if kinds[j] != "number":
            raise DataError(f"log names {leaves[j].name!r}, which is not a numeric feature.")
    return Recipe(
        inputs=tuple(leaf.name for leaf in leaves),
        kinds=tuple(kinds),
        missing="keep" if typing and options.missing == "error" else options.missing,
        unknown=options.unknown,
        vectors={leaf.vector: leaf.length for leaf in leaves if leaf.length},
        array_width=None if source.named else len(source.roles),
        levels=levels,
        one_hot=one_hot,
        reordered=options.columns is not None and _is_reordered(finder, leaves),
    )


def _is_reordered(finder: Leaves, leaves: list[Leaf]) -> bool:
    columns = {leaf.column for leaf in leaves}
    names = [leaf.name for leaf in leaves]
    own = [
        name for column in finder.source.roles if column in columns for name in finder.of(column)
    ]
    return names != list(filter(set(names).__contains__, own))


def example(source: Source, leaf: Leaf) -> str:
    """One of a column's values, for a message."""
    values = field_of(source.peek(leaf.column), leaf.path).drop_null()
    if not len(values):
        return "none"
    text = as_text(values[:1])[0].as_py()
    return (repr(text) if leaf.kind == "category" and is_text(value_type(leaf.type)) else text)[:60]


def is_identifier(leaf: Leaf) -> bool:
    """Whether this is an integer column named like an identifier."""
    return bool(pa.types.is_integer(leaf.type) and _IDENTIFIER.fullmatch(leaf.name))


def _check_not_identifier(source: Source, leaf: Leaf) -> None:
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
    if fitted and kind_of(value_type(leaf.type)) in kinds:  # numbers that are stored as categories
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

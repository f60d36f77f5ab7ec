"""Choosing the features, and refusing the columns that would give a meaningless fit."""

import re
from collections.abc import Callable, Collection, Sequence

import pyarrow as pa

from dunsup.data.conversion import as_text
from dunsup.data.kinds import is_text, kind_of, value_type
from dunsup.data.names import Repeated
from dunsup.data.select import (
    Elements,
    FeatureColumn,
    FeatureFinder,
    field_of,
    match_columns,
    names_in,
)
from dunsup.data.source import Source, check_unique
from dunsup.data.vectors import MOST_FEATURES
from dunsup.errors import DataError
from dunsup.prepare.options import Options
from dunsup.prepare.recipe import Recipe

#: For a method that takes more than numbers: the inputs' kinds, and any levels that are given.
Typing = Callable[[Source, Sequence[FeatureColumn]], tuple[list[str], dict[str, pa.Array]]]
_IDENTIFIER = re.compile(r"id|.*_id|unnamed: \d+", re.IGNORECASE)
_HOLDS = {"time": "dates or times", "category": "text or categories", "number": "numbers"}


def choose_features(
    features: FeatureFinder, options: Options, weight_columns: list[str]
) -> Sequence[FeatureColumn]:
    """The features that `columns` and `exclude` stand for."""
    source = features.source
    # A whole column is excluded by name alone, since it may be one that cannot be expanded.
    whole: set[str] = set()
    parts: set[str] = set()
    for pattern in names_in(options.exclude, source):
        try:
            whole.update(match_columns(source, pattern, "exclude"))
        except DataError:
            parts.update(feature.name for feature in features.match(pattern, "exclude"))
    whole.update(set(weight_columns) - set(names_in(options.columns, source)))
    columns = [c for c, role in source.roles.items() if role == "data" and c not in whole]
    named = columns if options.columns is None else names_in(options.columns, source)
    if not parts and not whole.intersection(named) and (vector := features.whole(named)):
        return vector
    if options.columns is None:
        chosen = [feature for column in columns for feature in features.of(column).values()]
    else:
        chosen = features.match(options.columns, "columns")
    chosen = [
        feature for feature in chosen if feature.column not in whole and feature.name not in parts
    ]
    if not 0 < len(chosen) - sum(bool(each.entries) for each in chosen[1:]) <= MOST_FEATURES:
        raise DataError(
            f"There are {len(chosen):,} features, and a fit needs 1 to {MOST_FEATURES:,}. "
            "Check columns= and exclude=."
        )
    check_unique([feature.name for feature in chosen])
    return chosen


def first_recipe(
    finder: FeatureFinder,
    features: Sequence[FeatureColumn],
    options: Options,
    typing: Typing | None,
    expanded: Sequence[int] = (),
) -> Recipe:
    """As much of the recipe as the columns' names and types tell. The `expanded` inputs are one-hot too."""
    source, one_hot = finder.source, finder.positions(features, options.one_hot, "one_hot")
    one_hot = tuple(sorted({*one_hot, *expanded}))
    array_width = None if source.named else len(source.matrix_names or source.roles)
    if isinstance(features, Elements) and not (one_hot or typing):
        numbers, vectors = Repeated("number", len(features)), {features.first.vector: len(features)}
        return Recipe(
            features.names, numbers, options.missing, options.unknown, vectors, array_width
        )
    kinds, levels = (
        typing(source, features) if typing else ([feature.kind for feature in features], {})
    )
    for j, feature in enumerate(features):
        if j in expanded and options.columns is None:
            _check_not_identifier(source, feature)
        if j in one_hot:
            if feature.entries:
                raise DataError(
                    f"{feature.name!r} is part of a sparse vector, and cannot be a category."
                )
            check_kind(source, feature, ("category", "number", "boolean", "time"))
            kinds[j] = "category"
            continue
        if options.columns is None:
            _check_not_identifier(source, feature)
        if not typing:
            check_kind(source, feature, ("number", "boolean"))
    for j in finder.positions(features, options.log, "log"):
        if kinds[j] != "number":
            raise DataError(f"log names {features[j].name!r}, which is not a numeric feature.")
    return Recipe(
        inputs=tuple(feature.name for feature in features),
        kinds=tuple(kinds),
        missing="keep" if typing and options.missing == "error" else options.missing,
        unknown=options.unknown,
        vectors={feature.vector: feature.length for feature in features if feature.length},
        array_width=array_width,
        levels=levels,
        one_hot=one_hot,
        reordered=options.columns is not None and _is_reordered(finder, features),
    )


def _is_reordered(finder: FeatureFinder, features: Sequence[FeatureColumn]) -> bool:
    columns = {feature.column for feature in features}
    names = [feature.name for feature in features]
    own = [
        name for column in finder.source.roles if column in columns for name in finder.of(column)
    ]
    return names != list(filter(set(names).__contains__, own))


def example(source: Source, feature: FeatureColumn) -> str:
    """One of a column's values, for a message."""
    values = field_of(source.peek(feature.column), feature.path).drop_null()
    if not len(values):
        return "none"
    text = as_text(values[:1])[0].as_py()
    return (
        repr(text) if feature.kind == "category" and is_text(value_type(feature.type)) else text
    )[:60]


def is_identifier(feature: FeatureColumn) -> bool:
    """Whether this is an integer column named like an identifier."""
    return bool(pa.types.is_integer(feature.type) and _IDENTIFIER.fullmatch(feature.name))


def _check_not_identifier(source: Source, feature: FeatureColumn) -> None:
    """Refuse an identifier that `columns=None` swept in."""
    if is_identifier(feature):
        raise DataError(
            f"Column {feature.name!r} looks like an identifier (for example {example(source, feature)}), "
            f"which would distort the fit. Leave it out with exclude=[{feature.name!r}], or list the "
            "features in columns=."
        )


def check_kind(
    source: Source, feature: FeatureColumn, kinds: Collection[str], fitted: bool = False
) -> None:
    """Refuse a column that is not of one of these kinds."""
    if feature.kind in kinds or pa.types.is_null(feature.type):
        return
    if (
        fitted and kind_of(value_type(feature.type)) in kinds
    ):  # numbers that are stored as categories
        return
    if feature.kind == "category" and (cause := source.why_text(feature.column)):
        raise DataError(cause)
    fix = f"Leave it out with exclude=[{feature.name!r}] or columns="
    if fitted:
        fix = "Convert it to the type that it had at fit"
    elif feature.kind == "category":
        fix += f", expand it with one_hot=[{feature.name!r}], or convert it to numbers"
    raise DataError(
        f"Column {feature.name!r} holds {_HOLDS.get(feature.kind, feature.type)} (for example "
        f"{example(source, feature)}), where {_HOLDS[next(iter(kinds))]} are needed. {fix}."
    )

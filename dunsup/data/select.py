"""From names and globs to the single values that can be features."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dunsup.data.kinds import FLOAT_IDS, Kind, is_spark_vector, kind_of, storage_type
from dunsup.data.source import Source, label_name
from dunsup.data.vectors import vector_length
from dunsup.errors import DataError, no_such_column


class FeatureColumn(NamedTuple):
    """One value of each row: a plain column, a struct's field or a vector's element."""

    name: str
    column: str
    type: pa.DataType
    kind: Kind
    path: tuple[str, ...] = ()  # the struct fields that lead to it
    element: int | None = None
    length: int = 0  # of its vector

    @property
    def vector(self) -> str:
        """The name of the vector that holds it, or else its own."""
        return ".".join((self.column, *self.path))


def names_in(given: Any, source: Source) -> list[str]:
    """A parameter that holds one column's label or several, as names. An array's are positions."""
    if given is None:
        return []
    is_one = isinstance(given, str | bytes) or not np.iterable(given)
    is_one = is_one or (isinstance(given, tuple) and label_name(given) in source.roles)
    names = list(map(label_name, [given] if is_one else given))
    return names if source.named else [f"x{name}" if name.isdigit() else name for name in names]


def match_columns(source: Source, given: Any, where: str = "columns") -> list[str]:
    """Whole columns, in the order of the names and globs that match them."""
    found: list[str] = []
    for pattern in names_in(given, source):
        literal = pattern in source.roles
        matches = [pattern] if literal else [n for n in source.roles if fnmatchcase(n, pattern)]
        found += matches or [source.require_column(pattern, where)]
    return list(dict.fromkeys(found))


def features_of(source: Source, column: str) -> list[FeatureColumn]:
    """The values that one column expands to."""
    type_ = source.type_of(column)
    if type_.id in FLOAT_IDS:  # by far the commonest, and a table can have thousands
        return [FeatureColumn(column, column, type_, "number")]
    return list(_expand(source, column, (), type_))


def _expand(
    source: Source, column: str, path: tuple[str, ...], type_: pa.DataType
) -> Iterator[FeatureColumn]:
    name, kind = ".".join((column, *path)), kind_of(type_)
    if kind == "struct":
        for field in type_:
            yield from _expand(source, column, (*path, field.name), field.type)
    elif kind == "vector":
        type_ = storage_type(type_)
        if pa.types.is_fixed_size_list(type_):
            length = type_.list_size
        else:
            length = vector_length(field_of(source.peek(column), path), name)
        element = pa.float64() if is_spark_vector(type_) else type_.value_type
        for j in range(length):
            yield FeatureColumn(f"{name}[{j}]", column, element, "number", path, j, length)
    else:
        is_number = kind == "category" and source.is_numeric_text(column)
        yield FeatureColumn(name, column, type_, "number" if is_number else kind, path)


def field_of(values: pa.ChunkedArray, path: tuple[str, ...]) -> pa.ChunkedArray:
    """A nested field, null wherever a struct above it is."""
    for name in path:
        values = values.flatten()[values.type.get_field_index(name)]
    return values


class FeatureFinder:
    """Looks features up by name, expanding each column only when it is asked about."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._expanded: dict[str, dict[str, FeatureColumn]] = {}

    def of(self, column: str) -> dict[str, FeatureColumn]:
        """The features of one column."""
        if column not in self._expanded:
            self._expanded[column] = {
                feature.name: feature for feature in features_of(self.source, column)
            }
        return self._expanded[column]

    def _parents(self, name: str) -> list[str]:
        starts = (name[: mark.start()] for mark in re.finditer(r"[.[]", name))
        return [start for start in starts if start in self.source.roles]

    def find(self, name: str) -> FeatureColumn | None:
        """The feature with exactly this name."""
        for column in [name] if name in self.source.roles else self._parents(name):
            if name in self.of(column):
                return self.of(column)[name]
        whole = self.source.find_column(name)
        return self.of(whole).get(whole) if whole else None

    def match(self, given: Any, where: str) -> list[FeatureColumn]:
        """The features that names and globs stand for. Globs skip folder keys and the index."""
        roles = self.source.roles
        found: list[FeatureColumn] = []
        for pattern in names_in(given, self.source):
            if pattern in roles:
                found += self.of(pattern).values()
                continue
            columns = [n for n, role in roles.items() if role == "data" and fnmatchcase(n, pattern)]
            nested = [
                feature for parent in self._parents(pattern) for feature in self.of(parent).values()
            ]
            matches = [feature for column in columns for feature in self.of(column).values()]
            matches = matches or features_named(nested, pattern)
            if not matches and (column := self.source.find_column(pattern)):
                matches = list(self.of(column).values())
            if not matches:
                raise no_such_column(
                    pattern, [*roles, *(feature.name for feature in nested)], where
                )
            found += matches
        return list({feature.name: feature for feature in found}.values())

    def among(self, features: list[FeatureColumn], given: Any, where: str) -> list[FeatureColumn]:
        """Those of `features` that names and globs stand for. Each must match at least one."""
        found: set[str] = set()
        for pattern in names_in(given, self.source):
            matches = features_named(features, pattern)
            matches = matches or features_named(
                features, self.source.find_column(pattern) or pattern
            )
            if not matches and pattern in self.source.roles:
                raise DataError(
                    f"{where} names {pattern!r}, which is not a feature. Add it to columns."
                )
            if not matches:
                raise no_such_column(pattern, [feature.name for feature in features], where)
            found.update(feature.name for feature in matches)
        return [feature for feature in features if feature.name in found]

    def positions(self, features: list[FeatureColumn], given: Any, where: str) -> tuple[int, ...]:
        """The same, as positions in `features`."""
        if given is None:
            return ()
        chosen = {feature.name for feature in self.among(features, given, where)}
        return tuple(j for j, feature in enumerate(features) if feature.name in chosen)


def features_named(features: Iterable[FeatureColumn], pattern: str) -> list[FeatureColumn]:
    """The features that a name or glob stands for, itself or through what holds them."""
    features = list(features)
    exact = [
        feature
        for feature in features
        if feature.name == pattern
        or feature.column == pattern
        or (feature.path and f"{feature.vector}.".startswith(f"{pattern}."))
    ]
    return exact or [
        feature
        for feature in features
        if fnmatchcase(feature.name, pattern) or fnmatchcase(feature.column, pattern)
    ]

"""From names and globs to the single values that can be features."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dunsup.data.kinds import FLOAT_IDS, Kind, is_spark_vector, kind_of, storage_type
from dunsup.data.names import Numbered
from dunsup.data.source import Source, label_name
from dunsup.data.vectors import sparse_entries, vector_length
from dunsup.errors import DataError, no_such_column

#: Features that are picked one by one each take an object.
_MOST_LISTED = 1_100_000


class FeatureColumn(NamedTuple):
    """One value of each row: a plain column, a struct's field or a vector's element."""

    name: str
    column: str
    type: pa.DataType
    kind: Kind
    path: tuple[str, ...] = ()  # the struct fields that lead to it
    element: int | None = None
    length: int = 0  # of its vector
    entries: float = 0.0  # in a row of that vector, if it is sparse

    @property
    def vector(self) -> str:
        """The name of the vector that holds it, or else its own."""
        return ".".join((self.column, *self.path))


@dataclass(frozen=True)
class Elements(Sequence[FeatureColumn]):
    """All the features of one vector, made only as they are asked for."""

    first: FeatureColumn
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, at: Any) -> Any:
        found = range(len(self))[at]
        if isinstance(at, slice):
            return [self[j] for j in found]
        return FeatureColumn(self.names[found], *self.first[1:5], found, *self.first[6:])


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


def features_of(source: Source, column: str) -> Sequence[FeatureColumn]:
    """The values that one column expands to."""
    type_ = source.type_of(column)
    if type_.id in FLOAT_IDS:  # by far the commonest, and a table can have thousands
        return [FeatureColumn(column, column, type_, "number")]
    if kind_of(type_) == "vector":
        return _elements(source, column, (), type_)
    return list(_expand(source, column, (), type_))


def _elements(source: Source, column: str, path: tuple[str, ...], type_: pa.DataType) -> Elements:
    name, type_, entries = ".".join((column, *path)), storage_type(type_), 0.0
    element = type_["values"].type.value_type if is_spark_vector(type_) else type_.value_type
    if column == source.matrix_column:
        names, entries = source.matrix_names, source.matrix_entries
    elif pa.types.is_fixed_size_list(type_):
        names = Numbered(f"{name}[", "]", type_.list_size)
    else:
        some = field_of(source.peek(column), path)
        names = Numbered(f"{name}[", "]", vector_length(some, name))
        entries = sparse_entries(some, len(names)) if is_spark_vector(type_) else 0.0
    return Elements(
        FeatureColumn(name, column, element, "number", path, 0, len(names), entries), names
    )


def _expand(
    source: Source, column: str, path: tuple[str, ...], type_: pa.DataType
) -> Iterator[FeatureColumn]:
    name, kind = ".".join((column, *path)), kind_of(type_)
    if kind == "struct":
        for field in type_:
            yield from _expand(source, column, (*path, field.name), field.type)
    elif kind == "vector":
        yield from _elements(source, column, path, type_)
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
            if len(features := features_of(self.source, column)) > _MOST_LISTED:
                raise DataError(
                    f"Column {column!r} has {len(features):,} features. Past {_MOST_LISTED:,}, they must be "
                    "all of one sparse vector, and nothing else. Slice or join the matrix first."
                )
            self._expanded[column] = {feature.name: feature for feature in features}
        return self._expanded[column]

    def whole(self, columns: Sequence[str]) -> Elements | None:
        """The features of these columns, if they are one sparse vector."""
        if (
            len(columns) != 1
            or columns[0] not in self.source.roles
            or not is_spark_vector(self.source.type_of(columns[0]))
        ):
            return None
        found = features_of(self.source, columns[0])
        return found if isinstance(found, Elements) and found.first.entries else None

    def parents(self, name: str) -> list[str]:
        """The columns that could hold a feature of this name."""
        starts = (name[: mark.start()] for mark in re.finditer(r"[.[]", name))
        matrix = [self.source.matrix_column] if self.source.matrix_column else []
        return [start for start in starts if start in self.source.roles] + matrix

    def find(self, name: str) -> FeatureColumn | None:
        """The feature with exactly this name."""
        for column in [name] if name in self.source.roles else self.parents(name):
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
            if (matrix := self.source.matrix_column) and pattern in self.of(matrix):
                found.append(self.of(matrix)[pattern])
                continue
            columns = [n for n, role in roles.items() if role == "data" and fnmatchcase(n, pattern)]
            columns = [n for n in columns if n != matrix or pattern == "*"]
            nested = [
                feature for parent in self.parents(pattern) for feature in self.of(parent).values()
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

    def among(
        self, features: Sequence[FeatureColumn], given: Any, where: str
    ) -> list[FeatureColumn]:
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

    def positions(
        self, features: Sequence[FeatureColumn], given: Any, where: str
    ) -> tuple[int, ...]:
        """The same, as positions in `features`."""
        if given is None:
            return ()
        if isinstance(features, Elements) and names_in(given, self.source) in (
            ["*"],
            [features.first.column],
        ):
            return tuple(range(len(features)))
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

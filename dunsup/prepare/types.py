"""Which columns are categories, for the methods that take numbers and categories together."""

from collections.abc import Mapping, Sequence
from typing import Any

from dunsup.data.select import FeatureColumn, FeatureFinder
from dunsup.data.source import Source
from dunsup.errors import check_choice

KINDS = ["numeric", "nominal", "ordinal", "symmetric", "asymmetric"]


def by_feature(
    given: Mapping[Any, Any] | None, source: Source, features: Sequence[FeatureColumn], where: str
) -> dict[str, Any]:
    """A parameter whose keys are names or globs, by the names of the features that they match."""
    if not isinstance(given, Mapping | None):
        raise ValueError(f"{where} must be a dict with columns as its keys, not {given!r}.")
    finder = FeatureFinder(source)
    return {
        f.name: value
        for key, value in (given or {}).items()
        for f in finder.among(features, key, where)
    }


def declared_kinds(
    types: Mapping[Any, str] | None, source: Source, features: Sequence[FeatureColumn]
) -> dict[str, str]:
    """The checked `types`, by feature."""
    kinds = by_feature(types, source, features, "types")
    for name, kind in kinds.items():
        check_choice(f"The type of {name!r}", kind, KINDS)
    return kinds


def categorical(
    types: Mapping[Any, str] | None, source: Source, features: Sequence[FeatureColumn]
) -> list[int]:
    """The positions of text, categories and booleans, and of whatever `types` does not call numeric."""
    kinds = declared_kinds(types, source, features)
    usual = {"category": "nominal", "boolean": "nominal"}
    return [
        j
        for j, f in enumerate(features)
        if kinds.get(f.name, usual.get(f.kind, "numeric")) != "numeric"
    ]

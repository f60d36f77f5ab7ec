"""Gower's (1971) dissimilarity: which kind each column is, as in R's `daisy`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.encode import UNSEEN, as_levels
from dunsup.data.kinds import NUMBER_LIKE, is_text, value_type
from dunsup.data.select import FeatureColumn, field_of
from dunsup.data.source import Source
from dunsup.errors import DataError, listed
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.prepare.features import check_kind, example
from dunsup.prepare.training import Training
from dunsup.prepare.types import by_feature, declared_kinds
from dunsup.stored import stored

_NOTHING = r"(?i)^\s*(|na|n/a|#n/a|nan|null|none|missing|unknown|-+|\?|\.)\s*$"


@stored("Gower", "types", "levels")
@dataclass(frozen=True)
class Gower:
    """Gower's dissimilarity for mixed columns, with the kinds that their types do not tell.

    Numbers and times are numeric, text is nominal, an ordered category is ordinal, and a
    boolean is asymmetric, as in R. `column_weights` gives the columns' weights.

    Parameters
    ----------
    types : {name or glob: kind}, optional
        "numeric", "nominal", "ordinal", "symmetric" or "asymmetric". An asymmetric column has
        two values, and does not count in a pair that both have the lower one.
    levels : {name: [lowest, ..., highest]}, optional
        The order of an ordinal column, which giving it implies.

    Examples
    --------
    >>> import dunsup as du, pandas as pd
    >>> rows = pd.DataFrame({"age": [20, 30, 60], "size": ["S", "L", "M"]})
    >>> du.distances(rows, metric=du.Gower(levels={"size": ["S", "M", "L"]}))[0]
    array([0.   , 0.625, 0.75 ])
    """

    types: Mapping[Any, str] | None = None
    levels: Mapping[Any, Sequence[Any]] | None = None

    def _given(
        self, source: Source, features: Sequence[FeatureColumn]
    ) -> tuple[dict[str, str], dict[str, Any]]:
        levels = by_feature(self.levels, source, features, "levels")
        return dict.fromkeys(levels, "ordinal") | declared_kinds(
            self.types, source, features
        ), levels

    def kinds(self, source: Source, features: Sequence[FeatureColumn]) -> list[str]:
        """The kind of each feature."""
        given, _ = self._given(source, features)
        usual = {"category": "nominal", "boolean": "asymmetric"}
        return [
            given.get(feature.name)
            or ("ordinal" if _is_ordered(feature) else usual.get(feature.kind, "numeric"))
            for feature in features
        ]

    def typing(
        self, source: Source, features: Sequence[FeatureColumn]
    ) -> tuple[list[str], dict[str, pa.Array]]:
        """How a `Training` should encode each feature, and the levels whose order is known."""
        declared, given = self._given(source, features)
        encodings: list[str] = []
        levels = {}
        for feature, kind in zip(features, self.kinds(source, features), strict=True):
            check_kind(
                source, feature, ("number", "boolean", "time", *["category"] * (kind != "numeric"))
            )
            if (
                feature.name not in declared
                and feature.kind == "category"
                and (cause := source.why_text(feature.column))
            ):
                raise DataError(
                    f"{cause} If they are codes, say so with Gower(types={{{feature.name!r}: 'nominal'}})."
                )
            encodings.append(feature.kind if kind == "numeric" else "category")
            if feature.name in given and kind != "numeric":
                levels[feature.name] = _typed_levels(feature, given[feature.name])
            elif (
                _is_ordered(feature)
                and kind in ("ordinal", "asymmetric")
                and (source.orders_numbers or _holds_text(feature))
            ):
                chunks = field_of(source.peek(feature.column), feature.path).chunks
                levels[feature.name] = as_levels(
                    chunks[0].dictionary if chunks else pa.array([], pa.string())
                )
            elif kind == "ordinal" and feature.kind == "category" and _holds_text(feature):
                raise DataError(
                    f"Column {feature.name!r} is ordinal text (for example {example(source, feature)}), so its "
                    f"order is unknown. Give it with Gower(levels={{{feature.name!r}: [lowest, ..., highest]}})."
                )
        return encodings, levels

    def scales(self, training: Training, low: Array, high: Array) -> tuple[Array, Array, Array]:
        """Each feature's factor, weight, and whether it is asymmetric, given the ranges."""
        recipe, features = training.recipe, training.features
        kinds = self.kinds(training.source, features)
        given, _ = self._given(training.source, features)
        weights = np.ones(recipe.width) if recipe.multiplier is None else recipe.multiplier.copy()
        factor = reciprocal(high - low)
        asymmetric = np.zeros(len(low), bool)
        for position, j in enumerate(recipe.origins):
            name, kind = features[j].name, kinds[j]
            if name not in recipe.levels or j in recipe.one_hot:
                continue
            _check_levels(
                features[j], kind, recipe.levels[name], low[position] == UNSEEN, name in given
            )
            factor[position] = factor[position] or 1.0 if kind == "ordinal" else 1.0
            asymmetric[position] = kind == "asymmetric"
            if kind == "asymmetric" and not high[position] > low[position]:
                weights[position] = 0.0  # as in R, even if it is present in every row
        return factor, weights, asymmetric


def _is_ordered(feature: FeatureColumn) -> bool:
    return bool(getattr(feature.type, "ordered", False))


def _holds_text(feature: FeatureColumn) -> bool:
    return is_text(value_type(feature.type))


def _typed_levels(feature: FeatureColumn, given: Sequence[Any]) -> pa.Array:
    """Given levels in the column's own type, since those from a command line are all text."""
    try:
        return as_levels(pa.array(list(given)).cast(value_type(feature.type)))
    except pa.ArrowException as error:
        raise DataError(
            f"The levels of {feature.name!r} do not suit its type, {feature.type}: {error}"
        ) from None


def _check_levels(
    feature: FeatureColumn, kind: str, levels: pa.Array, has_others: bool, is_given: bool
) -> None:
    shown = listed(map(repr, levels[:9].to_pylist()))
    if has_others:
        raise DataError(
            f"Column {feature.name!r} has values that are not among its levels ({shown}). List them all, "
            "in order, with Gower(levels=...)."
        )
    if kind in ("symmetric", "asymmetric") and len(levels) > 2:
        raise DataError(
            f"Column {feature.name!r} is {kind}, which means two values, and it has {shown}."
        )
    if not is_given and is_text(feature.type) and feature.kind == "category":
        some = levels.take(np.arange(0, len(levels), len(levels) // 5000 + 1))
        some = some.filter(pc.invert(pc.match_substring_regex(some, _NOTHING)))
        numeric = some.filter(pc.match_substring_regex(some, NUMBER_LIKE))
        if len(numeric) > 0.9 * len(some):
            raise DataError(
                f"Column {feature.name!r} holds numbers stored as text, such as {numeric[0].as_py()!r}, which "
                "Gower would take as unrelated categories. Convert it to numbers or, if they are "
                f"codes, say so with Gower(types={{{feature.name!r}: 'nominal'}})."
            )

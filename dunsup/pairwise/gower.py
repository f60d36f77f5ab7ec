"""Gower's (1971) dissimilarity: which kind each column is, as in R's `daisy`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.encode import UNSEEN, as_levels
from dunsup.data.kinds import NUMBER_LIKE, is_text
from dunsup.data.select import Leaf, Leaves, field_of
from dunsup.data.source import Source
from dunsup.errors import DataError, check_choice, listed
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.jit import Array
from dunsup.prepare.features import check_kind, example
from dunsup.prepare.training import Training

KINDS = ["numeric", "nominal", "ordinal", "symmetric", "asymmetric"]
_NOTHING = r"(?i)^\s*(|na|n/a|#n/a|nan|null|none|missing|unknown|-+|\?|\.)\s*$"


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
        self, source: Source, leaves: Sequence[Leaf]
    ) -> tuple[dict[str, str], dict[str, Any]]:
        def by_leaf(given: Mapping[Any, Any] | None, where: str) -> dict[str, Any]:
            pairs = (given or {}).items()
            return {
                leaf.name: v
                for n, v in pairs
                for leaf in Leaves(source).among(list(leaves), n, where)
            }

        levels = by_leaf(self.levels, "levels")
        return dict.fromkeys(levels, "ordinal") | by_leaf(self.types, "types"), levels

    def kinds(self, source: Source, leaves: Sequence[Leaf]) -> list[str]:
        """The kind of each leaf."""
        given, _ = self._given(source, leaves)
        for name, kind in given.items():
            check_choice(f"The type of {name!r}", kind, KINDS)
        usual = {"category": "nominal", "boolean": "asymmetric"}
        return [
            given.get(leaf.name)
            or ("ordinal" if _is_ordered(leaf) else usual.get(leaf.kind, "numeric"))
            for leaf in leaves
        ]

    def typing(
        self, source: Source, leaves: Sequence[Leaf]
    ) -> tuple[list[str], dict[str, pa.Array]]:
        """How a `Training` should encode each leaf, and the levels whose order is known."""
        declared, given = self._given(source, leaves)
        encodings: list[str] = []
        levels = {}
        for leaf, kind in zip(leaves, self.kinds(source, leaves), strict=True):
            check_kind(
                source, leaf, ("number", "boolean", "time", *["category"] * (kind != "numeric"))
            )
            if (
                leaf.name not in declared
                and leaf.kind == "category"
                and (cause := source.why_text(leaf.column))
            ):
                raise DataError(
                    f"{cause} If they are codes, say so with Gower(types={{{leaf.name!r}: 'nominal'}})."
                )
            encodings.append(leaf.kind if kind == "numeric" else "category")
            if leaf.name in given and kind != "numeric":
                levels[leaf.name] = _typed_levels(leaf, given[leaf.name])
            elif (
                _is_ordered(leaf)
                and kind in ("ordinal", "asymmetric")
                and (source.orders_numbers or _holds_text(leaf))
            ):
                chunks = field_of(source.peek(leaf.column), leaf.path).chunks
                levels[leaf.name] = as_levels(
                    chunks[0].dictionary if chunks else pa.array([], pa.string())
                )
            elif kind == "ordinal" and leaf.kind == "category" and _holds_text(leaf):
                raise DataError(
                    f"Column {leaf.name!r} is ordinal text (for example {example(source, leaf)}), so its "
                    f"order is unknown. Give it with Gower(levels={{{leaf.name!r}: [lowest, ..., highest]}})."
                )
        return encodings, levels

    def scales(self, training: Training, low: Array, high: Array) -> tuple[Array, Array, Array]:
        """Each feature's factor, weight, and whether it is asymmetric, given the ranges."""
        recipe, leaves = training.recipe, training.leaves
        kinds = self.kinds(training.source, leaves)
        given, _ = self._given(training.source, leaves)
        weights = np.ones(recipe.width) if recipe.multiplier is None else recipe.multiplier.copy()
        factor = reciprocal(high - low)
        asymmetric = np.zeros(len(low), bool)
        for feature, j in enumerate(recipe.origins):
            name, kind = leaves[j].name, kinds[j]
            if name not in recipe.levels or j in recipe.one_hot:
                continue
            _check_levels(
                leaves[j], kind, recipe.levels[name], low[feature] == UNSEEN, name in given
            )
            factor[feature] = factor[feature] or 1.0 if kind == "ordinal" else 1.0
            asymmetric[feature] = kind == "asymmetric"
            if kind == "asymmetric" and not high[feature] > low[feature]:
                weights[feature] = 0.0  # as in R, even if it is present in every row
        return factor, weights, asymmetric


def _is_ordered(leaf: Leaf) -> bool:
    return bool(getattr(leaf.type, "ordered", False))


def _holds_text(leaf: Leaf) -> bool:
    return is_text(getattr(leaf.type, "value_type", leaf.type))


def _typed_levels(leaf: Leaf, given: Sequence[Any]) -> pa.Array:
    """Given levels in the column's own type, since those from a command line are all text."""
    try:
        return as_levels(pa.array(list(given)).cast(getattr(leaf.type, "value_type", leaf.type)))
    except pa.ArrowException as error:
        raise DataError(
            f"The levels of {leaf.name!r} do not suit its type, {leaf.type}: {error}"
        ) from None


def _check_levels(
    leaf: Leaf, kind: str, levels: pa.Array, has_others: bool, is_given: bool
) -> None:
    shown = listed(map(repr, levels[:9].to_pylist()))
    if has_others:
        raise DataError(
            f"Column {leaf.name!r} has values that are not among its levels ({shown}). List them all, "
            "in order, with Gower(levels=...)."
        )
    if kind in ("symmetric", "asymmetric") and len(levels) > 2:
        raise DataError(
            f"Column {leaf.name!r} is {kind}, which means two values, and it has {shown}."
        )
    if not is_given and is_text(leaf.type) and leaf.kind == "category":
        some = levels.take(np.arange(0, len(levels), len(levels) // 5000 + 1))
        some = some.filter(pc.invert(pc.match_substring_regex(some, _NOTHING)))
        numbers = some.filter(pc.match_substring_regex(some, NUMBER_LIKE))
        if len(numbers) > 0.9 * len(some):
            raise DataError(
                f"Column {leaf.name!r} holds numbers stored as text, such as {numbers[0].as_py()!r}, which "
                "Gower would take as unrelated categories. Convert it to numbers or, if they are "
                f"codes, say so with Gower(types={{{leaf.name!r}: 'nominal'}})."
            )

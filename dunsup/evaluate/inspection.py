"""The one pass behind profiles, silhouettes, plots and reports: exact tallies, and a sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dunsup.base import LABELS, Clusterer, estimators_of, steps_of
from dunsup.data.encode import Encoder
from dunsup.data.frames import FrameSource
from dunsup.data.select import FeatureColumn, FeatureFinder, field_of, match_columns
from dunsup.data.source import Source, as_table, columns_of
from dunsup.engine.batch import packed, unit_weights
from dunsup.engine.rows import Rows
from dunsup.engine.sampling import with_surplus
from dunsup.errors import DataError
from dunsup.evaluate.tallies import GroupMoments, LevelCounts, Strata, chosen_rows
from dunsup.kernels.groups import group_moments
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import taken
from dunsup.prepare.features import is_identifier
from dunsup.prepare.weights import RawBatch, Weights
from dunsup.scoring.chain import Chain, ResultColumns

NUMERIC, CATEGORICAL = ("number", "time"), ("category", "boolean")


@dataclass(frozen=True)
class Inspection:
    """Group 0 is the unassigned rows, and group c + 1 is cluster c. A PCA has one cluster."""

    estimator: Any  # the last of the model
    counts: Array  # (groups,) rows
    sizes: Array  # (groups,) their weight
    numeric: list[FeatureColumn]
    moments: GroupMoments
    categorical: list[FeatureColumn]
    levels: Sequence[LevelCounts]
    # The sample, in input order.
    groups: Array  # (m,)
    positions: Array  # (m,)
    names: Array  # (m,) what to call each row
    own_weights: Array  # (m,)
    values: Array  # (m, features) as the estimator cleans them
    numbers: Array  # (m, numeric) in their own units

    @property
    def complete(self) -> bool:
        """Whether the sample has every row."""
        return len(self.groups) == int(self.counts.sum())

    @property
    def weights(self) -> Array:
        """(m,) the weight that each sampled row stands for."""
        sampled = np.bincount(self.groups, self.own_weights, len(self.sizes))
        return np.asarray(self.own_weights * self.sizes[self.groups] / sampled[self.groups])


def profiled_features(
    source: Source, features: frozenset[str], columns: Any
) -> list[FeatureColumn]:
    """The features to describe: those named, or all but identifiers and vectors that are no features."""
    finder = FeatureFinder(source)
    if columns is not None:
        return [feature for feature in finder.match(columns, "columns") if feature.kind != "other"]
    found = []
    for column, role in source.roles.items():
        try:
            own = finder.of(column).values() if role != "index" else ()
        except DataError:  # a column that no model could take has no place in a default
            continue
        found += [
            x
            for x in own
            if x.name in features or not (x.length or is_identifier(x) or x.kind == "other")
        ]
    return found


def _with_labels(labels: Callable[[Array], Array] | None, rows: Array) -> tuple[Array, Array]:
    return np.zeros(len(rows), np.int32) if labels is None else labels(rows), rows


@dataclass(frozen=True)
class _Inspector:
    chain: Chain
    groups: int
    numeric: Encoder
    categorical: list[FeatureColumn]
    name: str | None
    size: int
    least: int
    most_rows: int | None
    seed: int

    def __call__(self, batch: RawBatch) -> tuple[Any, ...]:
        chunk, columns, weights, block, start, _ = batch
        labels, values = self.chain(chunk)
        n, groups = len(chunk), labels + 1
        weights = unit_weights(n) if weights is None else weights
        numbers = self.numeric(columns_of(chunk, columns, self.numeric.columns))
        moments = GroupMoments(*group_moments(numbers, weights, groups, self.groups))
        table: Any = as_table(chunk, columns) if self.categorical or self.name else None
        levels = tuple(
            LevelCounts.of(
                field_of(table[feature.column], feature.path), weights, groups, self.groups
            )
            for feature in self.categorical
        )
        keys = np.random.default_rng([self.seed, block, start]).random(n)
        usable = np.flatnonzero(weights)
        # With a bound on the rows, this chunk need only bring a generous share of the sample.
        expected = self.size * n / max(self.most_rows or 1, n, 1)
        size = min(self.size, int(with_surplus(expected))) if self.most_rows else self.size
        rows = usable[chosen_rows(keys[usable], groups[usable], size, self.least)]
        names = np.array(table[self.name].take(rows).to_pylist(), object) if self.name else rows
        places = packed(block, start + rows)
        payload = (
            places,
            names,
            weights[rows],
            taken(values, rows),
            taken(numbers, rows),
        )
        tallies = (np.bincount(groups, w, self.groups) for w in (weights > 0, weights))
        return (
            *tallies,
            moments,
            levels,
            Strata(self.size, self.least, keys[rows], groups[rows], payload),
        )


def inspect(
    model: Any,
    source: Source,
    size: int,
    columns: Any = (),
    name: str | None = None,
    sample_weight: Any = None,
    seed: int = 0,
) -> Inspection:
    """Read the source once, and keep about `size` rows: all of them, if there are no more.

    `columns` are described, where None means the default ones. `name` labels the sampled rows.
    """
    estimator = estimators_of(model)[-1]
    is_clusterer = isinstance(estimator, Clusterer)
    groups = 1 + (len(estimator.cluster_sizes_) if is_clusterer else 1)
    function = partial(_with_labels, estimator._model.labels if is_clusterer else None)
    last = estimator._step(function, LABELS, ResultColumns(estimator._recipe.names))
    chain, weights = Chain([*steps_of(model)[:-1], last], source), Weights(source, sample_weight)
    features = profiled_features(source, chain.features, columns)
    numeric, categorical = (
        [x for x in features if x.kind in kinds] for kinds in (NUMERIC, CATEGORICAL)
    )
    has_index = isinstance(source, FrameSource) and not source.lazy
    if name is not None:
        name, *_ = match_columns(source, name, "labels")
    elif not has_index:
        name = next((column for column, role in source.roles.items() if role == "index"), None)
    extra = [*(feature.column for feature in features), *weights.columns, *([name] if name else [])]
    passes, reader = weights.open(
        chain.request_with(source, extra, [feature.name for feature in categorical])
    )
    bound = passes.most_rows if passes.blocks.exact and sample_weight is None else None
    least = max(12, min(200, size // (2 * groups)))
    inspector = _Inspector(
        chain, groups, Encoder(numeric, {}), categorical, name, size, least, bound, seed
    )
    counts, sizes, moments, levels, strata = Rows(passes, reader).reduce(inspector, "Inspecting")
    if not counts[1:].any():
        raise DataError(f"The data has no rows that the model can use.{source.why_empty()}")
    strata = strata.trimmed()
    places, names, *rest = strata.payload
    positions = passes.positions(places)
    if name is None:
        names = np.asarray(source.frame.index[positions] if has_index else positions, object)  # type: ignore[attr-defined]
    found = counts, sizes, numeric, moments, categorical, levels, strata.groups, positions, names
    return Inspection(estimator, *found, *rest)


def require_clusterer(model: Any, what: str) -> Any:
    """The model's last estimator, if it makes clusters."""
    estimator = estimators_of(model)[-1]
    if not isinstance(estimator, Clusterer):
        raise TypeError(f"{what} needs a clustering, and got a {type(estimator).__name__}.")
    return estimator

"""The one pass behind profiles, silhouettes, plots and reports: exact tallies, and a sample."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from dunsup.base import estimators_of
from dunsup.clusterers import LABELS, Clusterer
from dunsup.data.encode import Encoder
from dunsup.data.select import (
    Elements,
    FeatureColumn,
    FeatureFinder,
    field_of,
    match_columns,
    names_in,
)
from dunsup.data.source import Request, Source, as_table, columns_of
from dunsup.engine.batch import packed, row_draws, unit_weights
from dunsup.engine.merging import merge_all
from dunsup.engine.rows import Rows
from dunsup.engine.sampling import with_surplus
from dunsup.engine.threads import in_slabs
from dunsup.errors import DataError
from dunsup.evaluate.labellings import Labelling
from dunsup.evaluate.tallies import (
    GroupMoments,
    LevelCounts,
    Strata,
    chosen_rows,
    level_codes,
    level_hashes,
)
from dunsup.kernels.groups import group_moments
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import taken
from dunsup.kernels.ranks import quantiles
from dunsup.kernels.sparse import dense
from dunsup.monitoring.drifts import Drift
from dunsup.prepare.features import is_identifier
from dunsup.prepare.recipe import signed_log
from dunsup.prepare.weights import RawBatch, Weights
from dunsup.scoring.chain import Chain, ResultColumns
from dunsup.steps import drift_from, steps_of, watched

NUMERIC, CATEGORICAL = ("number", "time"), ("category", "boolean")
#: A sparse vector of up to this many elements is also described element by element.
_MOST_LISTED_TERMS = 1000
#: A sparse sample of up to this many cells is quicker to work on as an array.
_MOST_DENSE = 1 << 21
#: A report checks this many rows of each batch for drift, or one in that many.
_WATCHED = 2048, 32
_MOST_SECONDS = 9e12  # that pandas can hold as a time


@dataclass(frozen=True)
class Inspection:
    """Group 0 is the unassigned rows, and group c + 1 is cluster c. A PCA has one cluster."""

    estimator: Any  # the last of the model
    counts: Array  # (groups,) rows
    sizes: Array  # (groups,) their weight
    numeric: list[FeatureColumn]
    moments: GroupMoments
    logged: list[int]  # the numeric columns that the model takes on a log scale
    log_means: Array  # (groups + 1, logged) their means on that scale
    categorical: list[FeatureColumn]
    levels: Sequence[LevelCounts]
    term_names: Sequence[str]  # of a sparse vector's elements
    term_sums: Any  # SciPy's (groups, terms), or None
    # The sample, in input order.
    groups: Array  # (m,)
    positions: Array  # (m,)
    names: Array  # (m,) what to call each row
    own_weights: Array  # (m,)
    values: Any  # (m, features) as the estimator cleans them
    numbers: Array  # (m, numeric) in their own units
    level_hashes: Array  # (m, categorical), which spare the sample any long texts
    keys: Array  # (m,) the random numbers by which the rows were drawn
    cluster_names: Sequence[Any] = ()  # if the clusters have any
    drift: Drift | None = None

    @property
    def complete(self) -> bool:
        """Whether the sample has every row."""
        return len(self.groups) == int(self.counts.sum())

    @property
    def weights(self) -> Array:
        """(m,) the weight that each sampled row stands for."""
        sampled = np.bincount(self.groups, self.own_weights, len(self.sizes))
        return np.asarray(self.own_weights * self.sizes[self.groups] / sampled[self.groups])

    @cached_property
    def medians(self) -> Array:
        """(groups + 1, numeric) from the sample, where the last row is the whole."""
        (m, d), weights, count = self.numbers.shape, self.weights, len(self.sizes)

        def of(columns: slice) -> Array:
            return quantiles(self.numbers[:, columns], weights, [0.5], self.groups, count)[0]

        slab = min(16, (d + 1) // 2) if m > 2000 else d
        return np.hstack(in_slabs(of, d, 50 * m, slab)) if d else np.empty((count + 1, 0))

    def thinned(self, size: int) -> "Inspection":
        """The same, with the sample that `inspect` would have drawn for this size."""
        rows = chosen_rows(self.keys, self.groups, size, _least(size, len(self.sizes)))
        names = "groups positions names own_weights values numbers level_hashes keys"
        return replace(self, **{name: getattr(self, name)[rows] for name in names.split()})

    def column(self, feature: FeatureColumn) -> Any:
        """(m,) a described column's values in the sample. A level too rare to be counted is None."""
        if feature in self.numeric:
            return in_units(self.numbers[:, self.numeric.index(feature)], feature)
        j = self.categorical.index(feature)
        levels = self.levels[j].levels
        at = pd.Index(level_hashes(levels)).get_indexer(self.level_hashes[:, j])
        return np.array([*levels.to_pylist(), None], object)[at]


def _least(size: int, groups: int) -> int:
    """The rows that each group is topped up to: enough for a median, in up to half of the sample."""
    return max(12, min(200, size // (2 * groups)))


def in_units(seconds: Array, feature: FeatureColumn, spread: bool = False) -> Any:
    """Numbers as they are, and times as times."""
    if feature.kind != "time":
        return seconds
    seconds = np.where(np.abs(seconds) < _MOST_SECONDS, seconds, np.nan)
    ticks = np.where(np.isnan(seconds), np.iinfo(np.int64).min, np.round(seconds)).astype(np.int64)
    if spread or pa.types.is_duration(feature.type) or pa.types.is_time(feature.type):
        return pd.to_timedelta(ticks.view("m8[s]"))
    zone = getattr(feature.type, "tz", None)
    moments = pd.to_datetime(ticks.view("M8[s]"), utc=bool(zone))
    return moments.tz_convert(zone) if zone else moments


def profiled_features(
    source: Source, features: Container[str], columns: Any
) -> list[FeatureColumn]:
    """The features to describe: those named, or all but identifiers and vectors that are no features."""
    finder = FeatureFinder(source)
    if columns is not None:
        named = [c for c in names_in(columns, source) if not finder.whole([c])]
        return [feature for feature in finder.match(named, "columns") if feature.kind != "other"]
    found = []
    for column, role in source.roles.items():
        try:
            vector = finder.whole([column])
            is_wide = vector and (source.matrix_entries or len(vector) > _MOST_LISTED_TERMS)
            own = finder.of(column).values() if role != "index" and not is_wide else ()
        except DataError:  # a column that no model could take has no place in a default
            continue
        found += [
            x
            for x in own
            if x.name in features or not (x.length or is_identifier(x) or x.kind == "other")
        ]
    return found


def _terms(source: Source, read: Sequence[str], columns: Any) -> Elements | None:
    """The sparse vector whose elements describe clusters: the first that is named, or that the model reads."""
    finder = FeatureFinder(source)
    vectors = (finder.whole([c]) for c in (read if columns is None else names_in(columns, source)))
    return next(filter(None, vectors), None)


def _with_labels(labels: Callable[[Array], Array] | None, rows: Array) -> tuple[Array, Array]:
    return np.zeros(len(rows), np.int32) if labels is None else labels(rows), rows


@dataclass(frozen=True)
class _Inspector:
    chain: Chain | None
    given: tuple[Labelling, Any] | None  # labels in place of the model's, and their distinct values
    groups: int
    numeric: Encoder
    logged: list[int]
    categorical: list[FeatureColumn]
    terms: Encoder | None
    name: str | None
    size: int
    least: int
    most_rows: int | None
    seed: int

    def __call__(self, batch: RawBatch) -> tuple[Any, ...]:
        chunk, columns, weights, block, start, _ = batch
        tallies: list[Any] = []
        labels, values = (
            self.chain(chunk, tallies) if self.chain else (np.empty(0), np.empty((len(chunk), 0)))
        )
        if self.given:
            own = (
                pc.index_in(self.given[0](batch).cast(self.given[1].type), self.given[1])
                .fill_null(-1)
                .to_numpy()
            )
            labels = np.where(labels < 0, -1, own) if self.chain else own
        n, groups = len(chunk), labels + 1
        weights = unit_weights(n) if weights is None else weights
        numbers = self.numeric(columns_of(chunk, columns, self.numeric.columns))
        moments = GroupMoments(*group_moments(numbers, weights, groups, self.groups))
        log_moments = None
        if self.logged:
            logs = np.ascontiguousarray(signed_log(numbers[:, self.logged]))
            log_moments = GroupMoments(*group_moments(logs, weights, groups, self.groups))
        table: Any = as_table(chunk, columns) if self.categorical or self.name else None
        coded = [level_codes(field_of(table[x.column], x.path)) for x in self.categorical]
        levels = tuple(LevelCounts.of(*own, weights, groups, self.groups) for own in coded)
        term_sums = None
        if self.terms:
            members = csr_array((weights, (groups, np.arange(n))), (self.groups, n))
            entries = self.terms(columns_of(chunk, columns, self.terms.columns))
            term_sums = members @ entries.with_data(np.nan_to_num(entries.data)).csr
        keys = row_draws(self.seed, block, start).random(n)
        usable = np.flatnonzero(weights)
        # With a bound on the rows, this chunk need only bring a generous share of the sample.
        expected = self.size * n / max(self.most_rows or 1, n, 1)
        size = min(self.size, int(with_surplus(expected))) if self.most_rows else self.size
        rows = usable[chosen_rows(keys[usable], groups[usable], size, self.least)]
        names = np.array(table[self.name].take(rows).to_pylist(), object) if self.name else rows
        hashes = np.empty((len(rows), len(coded)), np.uint64)
        for j, (own_levels, codes) in enumerate(coded):
            inverse, used = pd.factorize(codes[rows])
            hashes[:, j] = level_hashes(own_levels.take(pa.array(used, mask=used < 0)))[inverse]
        places = packed(block, start + rows)
        payload = places, names, weights[rows], taken(values, rows), taken(numbers, rows), hashes
        sizes = (np.bincount(groups, w, self.groups) for w in (weights > 0, weights))
        return (
            merge_all(*tallies),
            *sizes,
            moments,
            log_moments,
            levels,
            term_sums,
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
    labels: Any = None,
    watch: bool = False,
) -> Inspection:
    """Read the source once, and keep about `size` rows: all of them, if there are no more.

    `columns` are described, where None means the default ones. `name` labels the sampled rows.
    With `labels`, which are a column or an array, `model` only prepares the rows, and can be None.
    """
    estimator, chain, weights = (
        model and estimators_of(model)[-1],
        None,
        Weights(source, sample_weight),
    )
    label, clusters = estimator._labeller() if estimator else (None, ())
    names_of_clusters, groups = (
        vars(estimator).get("cluster_names_", ()) if estimator else (),
        1 + (len(clusters) or 1),
    )
    if given := None if labels is None else Labelling.of(labels, source):
        distinct = given.distinct(source)
        names_of_clusters, groups = distinct.to_pylist(), 1 + len(distinct)
    if estimator:
        last = estimator._step(
            partial(_with_labels, label), LABELS, ResultColumns(estimator._recipe.names, None, True)
        )
        steps = [*steps_of(model)[:-1], last]
        chain = Chain(watched(model, steps, *_WATCHED) if watch else steps, source)
    features = profiled_features(source, chain.features if chain else (), columns)
    features = [
        x for x in features if not (given and columns is None and x.column in given.columns)
    ]
    numeric, categorical = (
        [x for x in features if x.kind in kinds] for kinds in (NUMERIC, CATEGORICAL)
    )
    has_index = source.index is not None
    if name is not None:
        name, *_ = match_columns(source, name, "labels")
    elif not has_index:
        name = next((column for column, role in source.roles.items() if role == "index"), None)
    terms = _terms(source, chain.columns if chain else list(source.roles), columns)
    extra = [
        *(feature.column for feature in (*features, *(terms or [])[:1])),
        *weights.columns,
        *([name] if name else []),
    ]
    extra += given.columns if given else ()
    counted, read = (
        [feature.name for feature in categorical],
        tuple(dict.fromkeys(extra or source.roles)),
    )
    plain = Request(read, len(features) + len(read), 8 * (len(features) + len(read)))
    passes, reader = weights.open(chain.request_with(source, extra, counted) if chain else plain)
    bound = passes.most_rows if passes.blocks.exact and sample_weight is None else None
    first = estimators_of(model)[0]._recipe if estimator else None
    logged_names = {first.inputs[j] for j in first.logged} if first else ()
    logged = [j for j, x in enumerate(numeric) if x.name in logged_names and x.kind == "number"]
    inspector = _Inspector(
        chain,
        (given.placed(passes, reader), distinct) if given else None,
        groups,
        Encoder(numeric, {}),
        logged,
        categorical,
        Encoder(terms, {}, (), True) if terms else None,
        name,
        size,
        _least(size, groups),
        bound,
        seed,
    )
    watched_tallies, counts, sizes, moments, log_moments, levels, term_sums, strata = Rows(
        passes, reader
    ).reduce(inspector, "Inspecting")
    if not counts[1:].any():
        raise DataError(f"The data has no rows that the model can use.{source.why_empty()}")
    strata = strata.trimmed()
    places, names, own_weights, values, numbers, hashes = strata.payload
    if (
        len(values) * values.shape[1] <= _MOST_DENSE
        and estimator
        and estimator._sparsity != "as given"
    ):
        values = dense(values)
    positions = passes.positions(places)
    if name is None:
        names = np.asarray(source.index[positions] if has_index else positions, object)
    tallies = (
        counts,
        sizes,
        numeric,
        moments,
        logged,
        log_moments.means() if logged else np.empty((groups + 1, 0)),
        categorical,
        levels,
        terms.names if terms else (),
        term_sums,
    )
    return Inspection(
        estimator,
        *tallies,
        strata.groups,
        positions,
        names,
        own_weights,
        values,
        numbers,
        hashes,
        strata.keys,
        names_of_clusters,
        drift_from(model, watched_tallies),
    )


def require_clusterer(model: Any, what: str) -> Any:
    """The model's last estimator, if it makes clusters."""
    estimator = estimators_of(model[-1:] if hasattr(model, "steps") else model)[-1]
    if not isinstance(estimator, Clusterer):
        raise TypeError(f"{what} needs a clustering, and got a {type(estimator).__name__}.")
    return estimator

"""Choosing the features of a fit, and learning its recipe in as few passes as can be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from dunsup.data.encode import Encoder
from dunsup.data.select import FeatureColumn, FeatureFinder
from dunsup.data.source import Source
from dunsup.engine.batch import Batch
from dunsup.engine.merging import Summariser
from dunsup.engine.passes import Passes
from dunsup.engine.rows import Rows
from dunsup.engine.sampling import Sampler, uniform_sampler
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.errors import DataError, TooFewRowsError, listed
from dunsup.kernels.jit import Array
from dunsup.kernels.ranks import quantiles
from dunsup.prepare import statistics
from dunsup.prepare.binding import Binding, binding_for
from dunsup.prepare.features import Typing, choose_features, first_recipe
from dunsup.prepare.levels import MOST_LEVELS, MOST_ONE_HOT_LEVELS, FindLevels, check_level_count
from dunsup.prepare.moments import Moments, moments
from dunsup.prepare.options import Options, check_options, seed_of
from dunsup.prepare.recipe import Recipe, why_dense
from dunsup.prepare.sparsity import (
    Sparsity,
    check_dense_levels,
    check_may_be_dense,
    keeps_levels,
    reads_sparse,
)
from dunsup.prepare.training import Training, reference_size
from dunsup.prepare.weights import Weights

#: The sample for `clip`: exact up to a million rows, and within this many floats on wide data.
_QUANTILE_ROWS, _LEAST_QUANTILE_ROWS, _QUANTILE_FLOATS = 1_000_000, 20_000, 1 << 23
#: The shares of dropped rows, and of one column's variance, that are worth a warning.
_MANY_DROPPED, _DOMINANT = 0.1, 0.95
#: The same for a few columns together, which can well hold most of it in any units.
_FEW_COLUMNS, _DOMINANT_TOGETHER = 4, 0.995
#: So is filling this share of a column.
_MANY_FILLED = 0.05
#: The cache plans for sparse rows that are this many times as long as the first ones.
_SPARE_FOR_LONG_ROWS = 1.5


@dataclass(frozen=True)
class Needs:
    """How an estimator takes its rows."""

    typing: Typing | None = None
    #: The positions of the features that it expands, beside those in `one_hot`.
    categorical: Callable[[Source, Sequence[FeatureColumn]], Sequence[int]] = lambda *_: ()
    has_own_scales: bool = False  # as any method with a `typing` has
    integrates_holes: bool = False  # by default, and takes a new level for one
    sparsity: Sparsity = "never"
    why_dense: str = "this method needs dense rows"
    #: From the features, and whether rows are sparse, to how many dense rows one summary is as large as.
    summary_rows: Callable[[int, bool], int] = lambda *_: 0


@dataclass(frozen=True)
class Survey:
    """What an estimator wants of the pass that finds the moments, and finishes the recipe."""

    #: Its own work in that pass. It gets each batch that has rows, and that batch's moments.
    extra_summary: Callable[[Batch, Moments], Any] | None = None
    sample_size: int = 0  # of the first sample that it will ask for
    cache: bool = True  # whether more passes will follow
    compares_units: bool = True  # whether one column's units could decide the result
    keeps_reference: bool = False  # whether a model will be made, which needs a sample in any case


@dataclass(frozen=True)
class _Surveyor:
    extra_summary: Callable[[Batch, Moments], Any] | None
    sampler: Summariser | None

    def __call__(self, batch: Batch) -> tuple[Any, ...]:
        seen = moments(batch)
        extra = self.extra_summary(batch, seen) if self.extra_summary and seen else None
        return seen, batch.missing, batch.weightless, extra, self.sampler and self.sampler(batch)


class Preparation:
    """A source's features, with a recipe that lacks only the scales.

    Levels, fills and clipping bounds take a pass each. Everything else comes from `survey`,
    which an estimator shares with its own first pass.
    """

    def __init__(
        self,
        source: Source,
        options: Options,
        sample_weight: Any = None,
        needs: Needs | None = None,
    ) -> None:
        check_options(options)
        needs = needs or Needs()
        self.source, self.seed = source, seed_of(options.random_state)
        self._options, self.weighted = options, sample_weight is not None
        self._scales = not (needs.typing or needs.has_own_scales) and options.scale
        finder, self._weights = FeatureFinder(source), Weights(source, sample_weight)
        self._features = features = choose_features(finder, options, self._weights.columns)
        steps = options.missing, options.clip is not None, bool(options.scale and options.normalize)
        self._reads_sparse = reads_sparse(needs.sparsity, source, features) and not why_dense(
            *steps, True
        )
        if not self._reads_sparse:
            obstacle = needs.why_dense if needs.sparsity == "never" else why_dense(*steps, True)
            check_may_be_dense(source, features, obstacle)
        recipe = first_recipe(
            finder, features, options, needs.typing, needs.categorical(source, features)
        )
        if needs.integrates_holes:
            recipe = replace(recipe, missing="em" if recipe.missing == "keep" else recipe.missing)
        self._level_weights: dict[int, Array] = {}
        passes = None
        if "category" in recipe.kinds:
            recipe, passes = self._with_levels(recipe)
            recipe = replace(recipe, unknown="missing") if needs.integrates_holes else recipe
        self._keeps_levels = keeps_levels(
            needs.sparsity, len(features), recipe.width
        ) and not why_dense(*steps, False)
        self._binding = binding = binding_for(
            recipe, features, self._weights.columns, self._reads_sparse, self._keeps_levels
        )
        for j in () if binding.is_sparse else recipe.one_hot:
            check_dense_levels(
                recipe.inputs[j], recipe.level_count(j), why_dense(*steps, False) or needs.why_dense
            )
        request = binding.request()
        summary = (
            needs.summary_rows(recipe.width, binding.is_sparse) * recipe.width // request.width
        )
        self._request = replace(request, summary_rows=summary)
        self.passes, self._reader = self._weights.open(self._request, passes.count if passes else 0)
        self.recipe = self._with_statistics(recipe, finder)

    @property
    def is_sparse(self) -> bool:
        """Whether the prepared rows are."""
        return self._binding.is_sparse

    def survey(self, survey: Survey) -> Training:
        """Finish the recipe in one pass."""
        training, options = self._surveyed(self.recipe, survey, "Reading"), self._options
        if self._scales and not options.normalize:
            recipe = statistics.with_scales(self.recipe, training.moments, options.scale)
            training = replace(training, recipe=recipe)
        dropped, total = training.n_dropped, training.n_dropped + training.moments.rows
        if dropped > _MANY_DROPPED * total:
            training.warn(
                f"{dropped:,} of {total:,} rows ({dropped / total:.0%}) were dropped for missing "
                "values. Consider missing='em', which uses them all, or leaving the emptiest columns out."
            )
        shares = (
            training.n_missing / total if options.missing in ("mean", "median") else np.zeros(0)
        )
        if filled := [
            f"{self.recipe.inputs[j]!r} ({shares[j]:.0%})"
            for j in np.flatnonzero(shares > _MANY_FILLED).tolist()
        ]:
            training.warn(
                f"missing={options.missing!r} filled much of {listed(filled)}, which shrinks their spread and "
                "pulls clusters together. Consider missing='em', which uses only the observed values."
            )
        if survey.compares_units and not options.scale:
            _check_units(training)
        return training

    def _with_levels(self, recipe: Recipe) -> tuple[Recipe, Passes | None]:
        coded = [j for j, kind in enumerate(recipe.kinds) if kind == "category"]
        others = [
            feature
            for feature, kind in zip(self._features, recipe.kinds, strict=True)
            if kind != "category"
        ]
        wanted, least = (
            [j for j in coded if recipe.inputs[j] not in recipe.levels],
            self._options.min_frequency,
        )
        if not wanted:
            return recipe, None
        limits = [
            MOST_ONE_HOT_LEVELS if j in recipe.one_hot and not least else MOST_LEVELS
            for j in wanted
        ]
        gaps = Encoder(others, {}, (), self._reads_sparse) if recipe.missing == "drop" else None
        # Before the levels are known, an encoder can say what to read, but cannot encode it.
        read = self._features if gaps else [self._features[j] for j in wanted]
        names = dict.fromkeys(recipe.inputs[j] for j in coded)
        passes, reader = self._weights.open(
            Encoder(read, names, self._weights.columns, self._reads_sparse).request()
        )
        found = Rows(passes, reader).reduce(
            FindLevels([self._features[j] for j in wanted], limits, gaps), "Finding levels"
        )
        levels, pooled = dict(recipe.levels), []
        for j, each in zip(wanted, found, strict=True):
            values, weights = each.distinct()
            order = pc.sort_indices(values).to_numpy()
            is_rare = weights[order] < (least or 0) * (
                weights.sum() if isinstance(least, float) else 1
            )
            levels[each.name], rare = values.take(order[~is_rare]), weights[order[is_rare]]
            self._level_weights[j] = np.append(
                weights[order[~is_rare]], [rare.sum()] * bool(len(rare))
            )
            pooled += [j] * bool(len(rare))
            check_level_count(
                each.name,
                levels[each.name],
                MOST_ONE_HOT_LEVELS if j in recipe.one_hot else MOST_LEVELS,
            )
        if empty := [
            repr(recipe.inputs[j])
            for j in recipe.one_hot
            if j in wanted and not len(self._level_weights[j])
        ]:
            if not sum(passes.lengths):
                raise self._no_rows(recipe, 0, 0)
            raise DataError(f"No usable row has a value in {listed(empty)}, so it has no levels.")
        unknown = "ignore" if least else recipe.unknown
        return replace(recipe, levels=levels, pooled=tuple(pooled), unknown=unknown), passes

    def _with_statistics(self, recipe: Recipe, finder: FeatureFinder) -> Recipe:
        options = self._options
        if options.missing in ("mean", "median"):
            rows = Rows(
                self.passes,
                self._reader,
                Binding(replace(recipe, one_hot=()), self._binding.encoder).batch,
            )
            sums, weights, weightless = rows.reduce(statistics.present_sums, "Finding means")
            if sum(self.passes.lengths) == weightless:
                raise self._no_rows(recipe, weightless, weightless)
            statistics.check_present(recipe.inputs, weights)
            typical = sums / weights
            if options.missing == "median":
                some = self._input_sample(replace(recipe, missing="em"))
                medians = quantiles(some.values, some.weights, [0.5])[0, -1]
                typical = np.where(np.isnan(medians), typical, medians)
            recipe = statistics.with_fill(recipe, typical, self._level_weights)
        if options.log is not None:
            recipe = replace(recipe, logged=finder.positions(self._features, options.log, "log"))
        if options.clip is not None:
            recipe = statistics.with_bounds(recipe, self._input_sample(recipe), options.clip)
        if options.column_weights:
            weights = np.ones(len(self._features))
            for name, weight in options.column_weights.items():
                weights[list(finder.positions(self._features, name, "column_weights"))] = weight
            recipe = replace(recipe, multiplier=weights[recipe.origins])
        if options.normalize and options.scale:
            seen = self._surveyed(recipe, Survey(cache=False), "Finding scales")
            recipe = statistics.with_scales(recipe, seen.moments, options.scale)
        return replace(recipe, normalize=True) if options.normalize else recipe

    def _input_sample(self, recipe: Recipe) -> WeightedRows:
        """For quantiles, with categories as level numbers."""
        size = min(
            _QUANTILE_ROWS, max(_LEAST_QUANTILE_ROWS, _QUANTILE_FLOATS // len(recipe.inputs))
        )
        coded = replace(
            recipe, one_hot=(), fill=None if recipe.fill is None else recipe.fill[recipe.firsts]
        )
        return (
            self._surveyed(coded, Survey(sample_size=size, cache=False), "Finding quantiles")
            .sample(size)
            .rows
        )

    def _no_rows(
        self, recipe: Recipe, total: int, weightless: int, missing: Any = None
    ) -> DataError:
        if not total:
            return DataError(f"The data has no rows.{self.source.why_empty()}")
        if weightless == total:
            return DataError("Every sample weight is zero. Give some rows a positive weight.")
        counts = zip(recipe.inputs, () if missing is None else missing, strict=False)
        return TooFewRowsError(
            f"All {total:,} rows were dropped for missing values. Missing, by column: "
            f"{listed(f'{name!r} ({n:,})' for name, n in counts if n) or 'in an earlier step'}."
        )

    def _surveyed(self, recipe: Recipe, survey: Survey, label: str) -> Training:
        """One pass that finds the moments, checks the rows and, if it can, draws a sample."""
        passes, size, encoder = self.passes, survey.sample_size, self._binding.encoder
        binding = Binding(recipe, encoder, self._binding.keeps_levels and bool(recipe.one_hot))
        row_bytes = recipe.width * np.dtype(encoder.dtype).itemsize + 8 * self.weighted
        if binding.is_sparse:  # rows differ in length
            row_bytes = int(_SPARE_FOR_LONG_ROWS * 8 * self._request.width) + 16
        rows = Rows(passes, self._reader, binding.batch, row_bytes * survey.cache)
        most, sampler = passes.most_rows, None
        if size and most is not None and (most <= size or not self.weighted):
            sampler = uniform_sampler(size, most, most, self.seed)
        if not size and survey.keeps_reference:
            size = reference_size(self._request.width)
            is_known = (
                most is not None
                and passes.blocks.exact
                and not self.weighted
                and recipe.missing != "drop"
            )
            sampler = (
                uniform_sampler(size, most or 0, most or 0, self.seed)
                if is_known
                else Sampler(np.inf, size, self.seed)
            )
        try:
            surveyor = _Surveyor(survey.extra_summary, sampler)
            seen, missing, weightless, extra, pieces = rows.reduce(surveyor, label)
            if missing is not None and missing.any() and recipe.missing == "error":
                absent = [self._features[j].column for j in np.flatnonzero(missing[:-1]).tolist()]
                raise recipe.missing_error(missing, self.source.why_missing(absent))
            if seen is None:
                raise self._no_rows(recipe, sum(passes.lengths), weightless, missing)
            statistics.check_magnitudes(recipe, seen)
            if recipe.missing == "em" and seen.present is not None:
                statistics.check_present(recipe.names, seen.present)
        except BaseException:
            rows.close()
            raise
        return Training(
            source=self.source,
            features=self._features,
            recipe=recipe,
            binding=binding,
            raw=Rows(passes, self._reader),
            rows=rows,
            moments=seen,
            extra_summary=extra,
            n_dropped=sum(passes.lengths) - weightless - seen.rows,
            n_missing=np.zeros(0) if missing is None else missing[:-1],
            n_weightless=weightless,
            weighted=self.weighted,
            seed=self.seed,
            warnings=[],
            latest_sample=pieces and pieces.sample(passes),
        )


def _check_units(training: Training) -> None:
    """Warn if a few columns would decide the result."""
    variance = training.moments.variance * training.recipe.factor**2
    varying = np.count_nonzero(variance)
    largest = np.argsort(-variance, kind="stable")[
        : min(_FEW_COLUMNS, varying - 1, (varying + 1) // 2)
    ]
    for count, held in enumerate(variance[largest].cumsum(), 1):
        if held > (_DOMINANT if count == 1 else _DOMINANT_TOGETHER) * variance.sum() > 0:
            names = listed(repr(training.recipe.names[j]) for j in largest[:count])
            training.warn(
                f"{f'Column {names} holds' if count == 1 else f'Columns {names} hold'} "
                f"{held / variance.sum():.1%} of the variance, so the others hardly count. If the "
                "columns are in different units, use scale=True."
            )
            return

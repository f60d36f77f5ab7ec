"""Choosing the features of a fit, and learning its recipe in as few passes as can be."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dunsup.data.encode import Encoder
from dunsup.data.select import FeatureFinder
from dunsup.data.source import Source
from dunsup.engine.batch import Batch
from dunsup.engine.merging import Summariser
from dunsup.engine.passes import Passes
from dunsup.engine.rows import Rows
from dunsup.engine.sampling import uniform_sampler
from dunsup.errors import DataError, listed
from dunsup.prepare import statistics
from dunsup.prepare.binding import Binding, encoder_for
from dunsup.prepare.features import Typing, choose_features, first_recipe
from dunsup.prepare.levels import MOST_LEVELS, MOST_ONE_HOT_LEVELS, FindLevels
from dunsup.prepare.moments import Moments, moments
from dunsup.prepare.options import Options, check_options, seed_of
from dunsup.prepare.recipe import Recipe
from dunsup.prepare.training import Training
from dunsup.prepare.weights import RawReader, Weights

#: The sample for `clip`: exact up to a million rows, and within this many floats on wide data.
_QUANTILE_ROWS, _LEAST_QUANTILE_ROWS, _QUANTILE_FLOATS = 1_000_000, 20_000, 1 << 23
#: The shares of dropped rows, and of one column's variance, that are worth a warning.
_MANY_DROPPED, _DOMINANT = 0.1, 0.95
#: The same for a few columns together, which can well hold most of it in any units.
_FEW_COLUMNS, _DOMINANT_TOGETHER = 4, 0.995


@dataclass(frozen=True)
class Survey:
    """What an estimator wants of the pass that finds the moments, and finishes the recipe."""

    #: Its own work in that pass. It gets each batch that has rows, and that batch's moments.
    extra_summary: Callable[[Batch, Moments], Any] | None = None
    sample_size: int = 0  # of the first sample that it will ask for
    cache: bool = True  # whether more passes will follow
    compares_units: bool = True  # whether one column's units could decide the result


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
        typing: Typing | None = None,
        summary_rows: int = 0,
    ) -> None:
        check_options(options)
        self.source, self.seed = source, seed_of(options.random_state)
        self._options, self.weighted = options, sample_weight is not None
        self._scales = typing is None and options.scale  # Gower has ranges of its own
        finder, self._weights = FeatureFinder(source), Weights(source, sample_weight)
        self._features = choose_features(finder, options, self._weights.columns)
        recipe = first_recipe(finder, self._features, options, typing)
        # Before the levels are known, an encoder can say what to read, but cannot encode it.
        pairs = zip(self._features, recipe.kinds, strict=True)
        coded = {feature.name: None for feature, kind in pairs if kind == "category"}
        encoder = Encoder(self._features, coded, self._weights.columns)
        passes, reader = self._weights.open(replace(encoder.request(), summary_rows=summary_rows))
        recipe = self._with_levels(recipe, passes, reader)
        if recipe.width > 2 * len(self._features):  # dummies would outgrow the batches
            request = replace(encoder.request(recipe.width), summary_rows=summary_rows)
            passes, reader = self._weights.open(request, passes.count)
        if recipe.levels:
            encoder = encoder_for(recipe, self._features, self._weights.columns)
        self.passes, self._reader, self._encoder = passes, reader, encoder
        self.recipe = self._with_statistics(recipe, finder)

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
                "values. Consider missing='mean', or leaving the emptiest columns out."
            )
        if survey.compares_units and not options.scale:
            _check_units(training)
        return training

    def _with_levels(self, recipe: Recipe, passes: Passes, reader: RawReader) -> Recipe:
        wanted = [j for j, kind in enumerate(recipe.kinds) if kind == "category"]
        others = [feature for j, feature in enumerate(self._features) if j not in wanted]
        wanted = [j for j in wanted if recipe.inputs[j] not in recipe.levels]
        if not wanted:
            return recipe
        limits = [MOST_ONE_HOT_LEVELS if j in recipe.one_hot else MOST_LEVELS for j in wanted]
        gaps = Encoder(others, {}) if recipe.missing == "drop" else None
        find = FindLevels([self._features[j] for j in wanted], limits, gaps)
        found = Rows(passes, reader).reduce(find, "Finding levels")
        levels = recipe.levels | {each.name: each.distinct().sort() for each in found}
        if empty := [
            repr(recipe.inputs[j]) for j in recipe.one_hot if not len(levels[recipe.inputs[j]])
        ]:
            if not sum(passes.lengths):
                raise self._no_rows(recipe, 0, 0)
            raise DataError(f"No usable row has a value in {listed(empty)}, so it has no levels.")
        return replace(recipe, levels=levels)

    def _with_statistics(self, recipe: Recipe, finder: FeatureFinder) -> Recipe:
        options = self._options
        if options.missing == "mean":
            rows = Rows(self.passes, self._reader, Binding(recipe, self._encoder).batch)
            sums, weights, weightless = rows.reduce(statistics.present_sums, "Finding means")
            if sum(self.passes.lengths) == weightless:
                raise self._no_rows(recipe, weightless, weightless)
            recipe = statistics.with_fill(recipe, sums, weights)
        if options.log is not None:
            recipe = replace(recipe, logged=finder.positions(self._features, options.log, "log"))
        if options.clip is not None:
            size = min(_QUANTILE_ROWS, max(_LEAST_QUANTILE_ROWS, _QUANTILE_FLOATS // recipe.width))
            seen = self._surveyed(
                recipe, Survey(sample_size=size, cache=False), "Finding quantiles"
            )
            recipe = statistics.with_bounds(recipe, seen.sample(size).rows, options.clip)
        if options.column_weights:
            weights = np.ones(len(self._features))
            for name, weight in options.column_weights.items():
                weights[list(finder.positions(self._features, name, "column_weights"))] = weight
            recipe = replace(recipe, multiplier=weights[recipe.origins])
        if options.normalize and options.scale:
            seen = self._surveyed(recipe, Survey(cache=False), "Finding scales")
            recipe = statistics.with_scales(recipe, seen.moments, options.scale)
        return replace(recipe, normalize=True) if options.normalize else recipe

    def _no_rows(
        self, recipe: Recipe, total: int, weightless: int, missing: Any = None
    ) -> DataError:
        if not total:
            return DataError(f"The data has no rows.{self.source.why_empty()}")
        if weightless == total:
            return DataError("Every sample weight is zero. Give some rows a positive weight.")
        counts = zip(recipe.inputs, () if missing is None else missing, strict=False)
        return DataError(
            f"All {total:,} rows were dropped for missing values. Missing, by column: "
            f"{listed(f'{name!r} ({n:,})' for name, n in counts if n) or 'in an earlier step'}."
        )

    def _surveyed(self, recipe: Recipe, survey: Survey, label: str) -> Training:
        """One pass that finds the moments, checks the rows and, if it can, draws a sample."""
        passes, binding, size = self.passes, Binding(recipe, self._encoder), survey.sample_size
        row_bytes = recipe.width * np.dtype(self._encoder.dtype).itemsize + 8 * self.weighted
        rows = Rows(passes, self._reader, binding.batch, row_bytes * survey.cache)
        most, sampler = passes.most_rows, None
        if size and most is not None and (most <= size or not self.weighted):
            sampler = uniform_sampler(size, most, most, self.seed)
        try:
            surveyor = _Surveyor(survey.extra_summary, sampler)
            seen, missing, weightless, extra, pieces = rows.reduce(surveyor, label)
            if missing is not None and missing.any() and recipe.missing == "error":
                absent = [f.column for f, n in zip(self._features, missing, strict=False) if n]
                raise recipe.missing_error(missing, self.source.why_missing(absent))
            if seen is None:
                raise self._no_rows(recipe, sum(passes.lengths), weightless, missing)
            statistics.check_magnitudes(recipe, seen)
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
    largest = np.argsort(-variance)[: min(_FEW_COLUMNS, varying - 1, (varying + 1) // 2)]
    for count, held in enumerate(variance[largest].cumsum(), 1):
        if held > (_DOMINANT if count == 1 else _DOMINANT_TOGETHER) * variance.sum() > 0:
            names = listed(repr(training.recipe.names[j]) for j in largest[:count])
            training.warn(
                f"{f'Column {names} holds' if count == 1 else f'Columns {names} hold'} "
                f"{held / variance.sum():.1%} of the variance, so the others hardly count. If the "
                "columns are in different units, use scale=True."
            )
            return

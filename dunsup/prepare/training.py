"""The rows of one fit, and the recipe that is learned from them in as few passes as can be."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import TracebackType
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.encode import Encoder
from dunsup.data.frames import FrameSource
from dunsup.data.select import FeatureFinder
from dunsup.data.source import Source
from dunsup.engine.batch import Batch, RowBuffer
from dunsup.engine.merging import Summariser
from dunsup.engine.passes import Rows
from dunsup.engine.sampling import Sample, Sampler, uniform_sampler
from dunsup.errors import DataError, DunsupWarning, listed
from dunsup.kernels.jit import Array
from dunsup.prepare import statistics
from dunsup.prepare.binding import BatchReader, Binding, encoder_for
from dunsup.prepare.features import Typing, choose_features, first_recipe
from dunsup.prepare.fetching import fetch_rows
from dunsup.prepare.levels import MOST_LEVELS, MOST_ONE_HOT_LEVELS, LevelReader
from dunsup.prepare.moments import Moments, moments
from dunsup.prepare.options import Options, check_options, seed_of
from dunsup.prepare.weights import WeightedChunks, Weights

#: Work that rides on the survey pass. It gets each batch that has rows, and its moments.
Rider = Callable[[Batch, Moments], Any]


@dataclass(frozen=True)
class _Survey:
    rider: Rider | None
    draw: Summariser | None

    def __call__(self, batch: Batch) -> tuple[Any, ...]:
        seen = moments(batch)
        carried = self.rider(batch, seen) if self.rider and seen else None
        return seen, batch.missing, batch.weightless, carried, self.draw and self.draw(batch)


class Training:
    """Chooses the features, learns the recipe, and serves the prepared rows to an estimator.

    Levels, fills and clipping bounds take a pass each. Everything else comes from `survey`,
    which an estimator calls first and shares with its own first pass.
    """

    moments: Moments
    n_dropped: int

    def __init__(
        self,
        source: Source,
        options: Options,
        sample_weight: Any = None,
        typing: Typing | None = None,
    ) -> None:
        check_options(options)
        self.source, self.seed = source, seed_of(options.random_state)
        self.weighted = sample_weight is not None
        self.warnings: list[Warning] = []
        self._options, self._surveyed = options, False
        self._scale = typing is None and options.scale  # Gower has ranges of its own
        self._first_sample: Sample | None = None
        finder = FeatureFinder(source)
        self._weights = Weights(source, sample_weight)
        self.features = choose_features(finder, options, self._weights.columns)
        self.recipe = first_recipe(finder, self.features, options, typing)
        self.rows, self._chunks = self._open()
        self._learn(finder)

    def _open(self, width: int = 1) -> tuple[Rows, WeightedChunks]:
        """Before the levels are known, an encoder can say what to read, but cannot encode it."""
        pairs = zip(self.features, self.recipe.kinds, strict=True)
        coded = {feature.name: None for feature, kind in pairs if kind == "category"}
        self._encoder = Encoder(self.features, coded, self._weights.columns)
        return self._weights.open(self._encoder.request(width))

    def _read_cleaned(self, cache: bool = False) -> None:
        """Have the next passes read by the recipe as it now stands."""
        if self.recipe.levels:
            self._encoder = encoder_for(self.recipe, self.features, self._weights.columns)
        self.dtype = np.dtype(self._encoder.dtype)
        row_bytes = self.recipe.width * self.dtype.itemsize + 8 * self.weighted
        reader = BatchReader(self._chunks, Binding(self.recipe, self._encoder))
        self.rows.read_with(reader, row_bytes if cache else 0)

    def _learn(self, finder: FeatureFinder) -> None:
        options = self._options
        self._learn_levels()
        if self.recipe.width > 2 * len(self.features):  # dummies would outgrow the batches
            passes = self.rows.passes
            self.rows, self._chunks = self._open(self.recipe.width)
            self.rows.passes += passes
        if options.missing == "mean":
            self._read_cleaned()
            sums, weights, weightless = self.rows.reduce(statistics.present_sums, "Finding means")
            self._require_rows(sum(self.rows.lengths) > weightless, weightless)
            self.recipe = statistics.with_fill(self.recipe, sums, weights)
        if options.log is not None:
            self.recipe = replace(
                self.recipe, logged=finder.positions(self.features, options.log, "log")
            )
        if options.clip is not None:
            size = min(1_000_000, max(20_000, (1 << 23) // self.recipe.width))
            self._look("Finding quantiles", first_sample=size)
            self.recipe = statistics.with_bounds(self.recipe, self.sample(size), options.clip)
        if options.column_weights:
            weights = np.ones(len(self.features))
            for name, weight in options.column_weights.items():
                weights[list(finder.positions(self.features, name, "column_weights"))] = weight
            self.recipe = replace(self.recipe, multiplier=weights[self.recipe.origins])
        if options.normalize:
            if options.scale:
                self._look("Finding scales")
                self.recipe = statistics.with_scales(self.recipe, self.moments, options.scale)
            self.recipe = replace(self.recipe, normalize=True)

    def _learn_levels(self) -> None:
        recipe = self.recipe
        wanted = [j for j, kind in enumerate(recipe.kinds) if kind == "category"]
        others = [feature for j, feature in enumerate(self.features) if j not in wanted]
        wanted = [j for j in wanted if recipe.inputs[j] not in recipe.levels]
        if not wanted:
            return
        limits = [MOST_ONE_HOT_LEVELS if j in recipe.one_hot else MOST_LEVELS for j in wanted]
        gaps = Encoder(others, {}) if recipe.missing == "drop" else None
        reader = LevelReader(self._chunks, [self.features[j] for j in wanted], limits, gaps)
        found = {
            each.name: each.distinct().sort() for each in self.rows.digest(reader, "Finding levels")
        }
        self.recipe = replace(recipe, levels=recipe.levels | found)
        if empty := [
            repr(recipe.inputs[j])
            for j in recipe.one_hot
            if not len(self.recipe.levels[recipe.inputs[j]])
        ]:
            self._require_rows(sum(self.rows.lengths) > 0, 0)
            raise DataError(f"No usable row has a value in {listed(empty)}, so it has no levels.")

    def _require_rows(self, any_left: bool, weightless: int, missing: Any = None) -> None:
        if any_left:
            return
        total = sum(self.rows.lengths)
        if not total:
            raise DataError(f"The data has no rows.{self.source.why_empty()}")
        if weightless == total:
            raise DataError("Every sample weight is zero. Give some rows a positive weight.")
        counts = zip(self.recipe.inputs, () if missing is None else missing, strict=False)
        raise DataError(
            f"All {total:,} rows were dropped for missing values. Missing, by column: "
            f"{listed(f'{name!r} ({n:,})' for name, n in counts if n) or 'in an earlier step'}."
        )

    def _look(
        self, label: str, rider: Rider | None = None, first_sample: int = 0, cache: bool = False
    ) -> Any:
        """One pass that finds the moments, checks the rows and, if it can, draws a sample."""
        self._read_cleaned(cache)
        most = self.rows.most_rows
        draw = None
        if first_sample and most is not None and (most <= first_sample or not self.weighted):
            draw = uniform_sampler(first_sample, most, most, self.seed)
        seen, missing, weightless, carried, drawn = self.rows.reduce(_Survey(rider, draw), label)
        if missing is not None and missing.any() and self.recipe.missing == "error":
            absent = [
                feature.column for feature, n in zip(self.features, missing, strict=False) if n
            ]
            raise self.recipe.missing_error(missing, self.source.why_missing(absent))
        self._require_rows(seen is not None, weightless, missing)
        statistics.check_magnitudes(self.recipe, seen)
        self.moments, self._first_sample = seen, drawn and drawn.sample()
        self.n_dropped = sum(self.rows.lengths) - weightless - seen.rows
        self._weightless = weightless
        return carried

    def survey(
        self,
        rider: Rider | None = None,
        first_sample: int = 0,
        cache: bool = True,
        compare: bool = True,
    ) -> Any:
        """Finish the recipe in one pass, and return the merged summary of `rider`.

        `first_sample` is the size of the first `sample` that will be asked for, and `cache` says that
        more passes will follow. `compare` warns if one column's units would decide the result.
        """
        if self._surveyed:  # several fits can share one training
            return None
        self._surveyed = True
        carried = self._look("Reading", rider, first_sample, cache)
        options = self._options
        if self._scale and not options.normalize:
            self.recipe = statistics.with_scales(self.recipe, self.moments, options.scale)
        if self.n_dropped > 0.1 * (total := self.n_dropped + self.moments.rows):
            self.warn(
                f"{self.n_dropped:,} of {total:,} rows ({self.n_dropped / total:.0%}) were dropped "
                "for missing values. Consider missing='mean', or leaving the emptiest columns out."
            )
        if compare and not options.scale:
            variance = self.moments.variance * self.recipe.factor**2
            if variance.max() > 0.95 * variance.sum() and np.count_nonzero(variance) > 1:
                self.warn(
                    f"Column {self.recipe.names[variance.argmax()]!r} holds "
                    f"{variance.max() / variance.sum():.1%} of the variance, so the others hardly "
                    "count. If the columns are in different units, use scale=True."
                )
        return carried

    def warn(self, message: str, kind: type[Warning] = DunsupWarning) -> None:
        """Note a warning, which is raised once the model is complete, and kept with it."""
        self.warnings.append(kind(message))

    @property
    def total_squares(self) -> float:
        """The weighted sum of squared distances from the mean, in the analysed space."""
        return float(self.moments.variance @ self.recipe.factor**2 * self.moments.divisor)

    def sample(self, size: int) -> Sample:
        """Up to `size` rows, with chances in proportion to weight. It takes a pass if it must."""
        first_sample, seen = self._first_sample, self.moments
        enough = first_sample is not None and seen.rows > size and first_sample.size >= 0.75 * size
        if first_sample is None or not (first_sample.complete or enough):
            draw: Sampler = uniform_sampler(size, seen.rows, seen.weight, self.seed)
            first_sample = self._first_sample = self.rows.reduce(draw, "Sampling").sample()
        return first_sample.head(size)

    def original_rows(self, places: Array, cleaned: Array) -> pd.DataFrame:
        """The feature columns, as the input has them, of the `cleaned` rows at (m, 2) sorted places.

        Their index is a pandas frame's own, or else their positions. If `cleaned` has no columns,
        neither has the result.
        """
        columns = (
            list(dict.fromkeys(feature.column for feature in self.features)) if cleaned.size else []
        )
        source, positions = self.source, self.rows.positions(places)
        if isinstance(source, FrameSource) and not source.lazy:
            return source.rows_at(positions, columns)
        stored = {(feature.name == feature.column, feature.type.id) for feature in self.features}
        is_same = stored == {(True, pa.from_numpy_dtype(cleaned.dtype).id)}
        if not columns or (is_same and self.recipe.keeps_values):
            return pd.DataFrame(cleaned, positions, columns, copy=False)
        binding = Binding(self.recipe, self._encoder)
        table = fetch_rows(self.rows, self._chunks, binding, places, cleaned)
        return table.select(columns).to_pandas().set_axis(positions)

    def label_buffer(self) -> RowBuffer | None:
        """Where a pass should leave the labels of in-memory input, if it will see every row."""
        if self.source.lazy or self._weightless:
            return None
        return RowBuffer(np.full(sum(self.rows.lengths), -1, np.int32), self.rows.starts)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.rows.close()

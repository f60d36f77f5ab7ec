"""What a fit works on: the prepared rows, and what one pass found out about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.frames import FrameSource
from dunsup.data.select import FeatureColumn
from dunsup.data.source import Source
from dunsup.engine.batch import RowBuffer
from dunsup.engine.passes import Passes
from dunsup.engine.rows import Rows
from dunsup.engine.sampling import Sample, Sampler, uniform_sampler
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.errors import DunsupWarning
from dunsup.kernels.jit import Array
from dunsup.prepare.binding import Binding
from dunsup.prepare.fetching import fetch_rows
from dunsup.prepare.moments import Moments
from dunsup.prepare.recipe import Recipe

#: A sample from the first pass serves in place of a new one if it has this share of the rows asked for.
_NEARLY = 0.75


def reference_size(width: int) -> int:
    """The rows behind a model's reference: enough to place its 99th percentile, within 8 MB."""
    return min(10_000, max(1000, (1 << 20) // width))


@dataclass
class Training:
    """The result of `Preparation.survey`. Leaving its `with` block releases the cached rows."""

    source: Source
    features: Sequence[FeatureColumn]
    recipe: Recipe
    binding: Binding  # by which `rows` are cleaned
    raw: Rows
    rows: Rows
    moments: Moments
    extra_summary: Any  # of the survey's `extra_summary`
    n_dropped: int
    n_missing: Array  # (inputs,) or empty
    n_weightless: int
    weighted: bool
    seed: int
    warnings: list[Warning]
    latest_sample: Sample | None

    @property
    def passes(self) -> Passes:
        """The passes over the input, so far."""
        return self.rows.passes

    @property
    def dtype(self) -> np.dtype[Any]:
        """The precision of the rows."""
        return np.dtype(self.binding.encoder.dtype)

    @property
    def entries(self) -> int:
        """About how many entries a sparse row has, or 0 if rows are dense."""
        return self.binding.request().width * 2 // 3 + 1 if self.binding.is_sparse else 0

    def warn(self, message: str, kind: type[Warning] = DunsupWarning) -> None:
        """Note a warning, which is raised once the model is complete, and kept with it."""
        self.warnings.append(kind(message))

    @property
    def total_squares(self) -> float:
        """The weighted sum of squared distances from the mean, in the analysed space."""
        seen = self.moments
        return float((seen.squares * (seen.low < seen.high)) @ self.recipe.factor**2)

    def draw(self, sampler: Sampler, label: str = "Sampling") -> Sample:
        """Make a pass for a sample."""
        return self.rows.reduce(sampler, label).sample(self.passes)

    def sample(self, size: int) -> Sample:
        """Up to `size` rows, with chances in proportion to weight. It takes a pass if it must."""
        sample, seen = self.latest_sample, self.moments
        enough = sample is not None and seen.rows > size and sample.size >= _NEARLY * size
        if sample is None or not (sample.complete or enough):
            sampler = uniform_sampler(size, seen.rows, seen.weight, self.seed)
            sample = self.latest_sample = self.draw(sampler)
        return sample.head(size)

    def reference_rows(self) -> WeightedRows:
        """Rows that stand for all, from the fit's own sample."""
        size = reference_size(self.binding.request().width)
        return (self.latest_sample or self.sample(size)).head(size).rows

    def original_rows(self, positions: Array, cleaned: Array) -> pd.DataFrame:
        """The feature columns, as the input has them, of the `cleaned` rows at sorted positions.

        Their index is a pandas frame's own, or else their positions. If `cleaned` has no columns,
        neither has the result.
        """
        features = self.features if cleaned.size else []
        columns = list(dict.fromkeys(each.column for each in features))
        if isinstance(self.source, FrameSource) and not self.source.lazy:
            return self.source.rows_at(positions, columns)
        stored = {(feature.name == feature.column, feature.type.id) for feature in features}
        is_same = stored == {(True, pa.from_numpy_dtype(cleaned.dtype).id)}
        if not columns or (is_same and self.recipe.keeps_values):
            index = positions if self.source.index is None else self.source.index[positions]
            return pd.DataFrame(cleaned, index, columns, copy=False)
        table = fetch_rows(self.raw, self.binding, positions, cleaned)
        return table.select(columns).to_pandas().set_axis(positions)

    def label_buffer(self) -> RowBuffer | None:
        """Where a pass should leave the labels of in-memory input, if it will see every row."""
        if self.source.lazy or self.n_weightless:
            return None
        return RowBuffer(np.full(sum(self.passes.lengths), -1, np.int32), self.passes.starts)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.rows.close()

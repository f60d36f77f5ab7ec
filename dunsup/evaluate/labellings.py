"""The clusters of a batch's rows: from a model, from a column, or from an array."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dunsup.data.conversion import from_pandas
from dunsup.data.encode import as_levels, comparable
from dunsup.data.source import Request, Source, as_table, columns_of
from dunsup.engine.passes import Passes
from dunsup.engine.rows import Rows
from dunsup.errors import DataError
from dunsup.prepare.weights import RawBatch, RawReader, Weights, count_rows
from dunsup.scoring.chain import Chain
from dunsup.steps import chain_of

MOST_LABELS = 100_000


def is_model(given: Any) -> bool:
    """Whether this is a model, and not labels or their column."""
    return hasattr(given, "fit")


@dataclass(frozen=True)
class Labelling:
    """It has one of a chain, a column, and labels by position."""

    columns: tuple[str, ...] = ()
    chain: Chain | None = None
    labels: Any = None
    starts: Any = None

    @classmethod
    def of(cls, given: Any, source: Source) -> "Labelling":
        """From a model, a column's name or an array."""
        if is_model(given):
            chain = chain_of(given, source)
            if chain.outputs[0].names != "cluster":
                raise TypeError("This needs a clustering, and the model gives scores.")
            return cls(chain.columns, chain)
        if isinstance(given, str):
            return cls((source.require_column(given, "the labels"),))
        return cls(labels=as_labels(given))

    def placed(self, passes: Passes, reader: RawReader) -> "Labelling":
        """The same, ready for these passes."""
        if self.labels is None:
            return self
        if not passes.blocks.ordered:
            raise DataError(
                "A shuffled Dask frame has no order for an array of labels to follow. Name a column."
            )
        count_rows(passes, reader)
        if len(self.labels) != (n := sum(passes.lengths)):
            raise DataError(f"There are {len(self.labels):,} labels, and the data has {n:,} rows.")
        return replace(self, starts=passes.starts)

    def __call__(self, batch: RawBatch) -> pa.ChunkedArray:
        if self.chain:
            return pa.chunked_array(
                [self.chain(columns_of(batch.chunk, batch.columns, self.columns))[0]]
            )
        if self.labels is None:
            return as_levels(comparable(as_table(batch.chunk, batch.columns)[self.columns[0]]))
        return self.labels[self.starts[batch.block] + batch.start :][: batch.length]

    def distinct(self, source: Source) -> pa.Array:
        """The sorted labels, without null or -1. For a column it takes a pass."""
        if self.labels is None:
            rows = Rows(*Weights(source, None).open(Request(self.columns, 1, 8)))
            found = pa.array(
                [key for key, _ in rows.reduce(partial(count_pairs, self, self), "Finding labels")]
            )
        else:
            found = self.labels.unique()
        return pa.array(
            [label for label in found.drop_null().sort().to_pylist() if label != -1], found.type
        )


def as_labels(given: Any) -> pa.ChunkedArray:
    """An array or a series of labels, in Arrow."""
    given = given.compute() if hasattr(given, "compute") else given
    values = from_pandas(given if isinstance(given, pd.Series) else pd.Series(np.asarray(given)))
    return as_levels(
        comparable(pa.chunked_array([values]) if isinstance(values, pa.Array) else values)
    )


def pair_counts(a: Any, b: Any) -> Counter[Any]:
    """The rows with each pair of labels."""
    found = (
        pa.table({"a": a, "b": b})
        .group_by(["a", "b"], use_threads=False)
        .aggregate([([], "count_all")])
    )
    if len(found) > MOST_LABELS:
        raise DataError(f"The labels make over {MOST_LABELS:,} pairs, too many for a table.")
    first, second, counts = (found[name].to_pylist() for name in ("a", "b", "count_all"))
    return Counter(dict(zip(zip(first, second, strict=True), counts, strict=True)))


def count_pairs(a: Labelling, b: Labelling, batch: RawBatch) -> Counter[Any]:
    """The same for a batch."""
    return pair_counts(a(batch), b(batch))

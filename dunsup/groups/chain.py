"""Scoring each row by its own group's model."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dunsup.data.source import Chunk, Request, as_table, columns_of
from dunsup.groups.keys import grouped
from dunsup.kernels.jit import Array
from dunsup.scoring.chain import Chain, blank

#: A batch should have this many rows for each group, to outweigh a call of its model.
_ROWS_PER_GROUP = 64


class GroupChain(Chain):
    """A row whose group has no chain gets blank results. Narrower results are padded."""

    def __init__(self, chains: dict[Any, Chain], by: Sequence[str]) -> None:
        self._chains, self._by = chains, by
        self._widest = max(chains.values(), key=lambda chain: sum(o.width for o in chain.outputs))
        self.outputs = self._widest.outputs
        self.columns = tuple(dict.fromkeys([*self._widest.columns, *by]))
        self.features_read = self._widest.columns

    @property
    def features(self) -> Container[str]:
        return self._widest.features

    def request(self) -> Request:
        request = self._widest.request()
        return replace(
            request, columns=self.columns, summary_rows=_ROWS_PER_GROUP * len(self._chains)
        )

    def __call__(self, chunk: Chunk, watched: list[Any] | None = None) -> list[Array]:
        results = [blank(output.shape(len(chunk)), output.dtype) for output in self.outputs]
        chunk = (
            chunk[:, : len(self.columns)]
            if isinstance(chunk, np.ndarray)
            else chunk.select(range(len(self.columns)))
        )
        features = columns_of(chunk, self.columns, self._widest.columns)
        for key, rows in grouped(as_table(chunk, self.columns), self._by):
            if key in self._chains:
                own = features[rows] if isinstance(features, np.ndarray) else features.take(rows)
                for whole, part in zip(results, self._chains[key](own), strict=True):
                    (whole if part.ndim == 1 else whole[:, : part.shape[1]])[rows] = part
        return results

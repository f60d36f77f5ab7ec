"""What one pass keeps about each group of rows. Group 0 is the unassigned; c + 1 is cluster c."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dunsup.data.encode import as_levels, comparable
from dunsup.engine.merging import merge_means
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import joined, taken

#: Counts are exact up to this many levels. Past it, the rarest are let go.
MOST_LEVELS = 2000
#: A profile lists up to this many levels of a column. If it has more, then only those with this
#: share of some cluster.
MOST_LISTED, _LISTED_SHARE = 12, 0.05


@dataclass(frozen=True)
class GroupMoments:
    """Each array is (groups, columns)."""

    weight: Array
    mean: Array
    squares: Array

    def merge(self, other: Self) -> "GroupMoments":
        weight, mean, between = merge_means(self.weight, self.mean, other.weight, other.mean)
        return GroupMoments(weight, mean, self.squares + other.squares + between**2)

    @cached_property
    def with_whole(self) -> "GroupMoments":
        """The same, with a last row for all the groups together."""
        weight = self.weight.sum(axis=0)
        mean = (self.weight * self.mean).sum(axis=0) / np.maximum(weight, 1e-300)
        squares = (self.squares + self.weight * (self.mean - mean) ** 2).sum(axis=0)
        parts = zip((self.weight, self.mean, self.squares), (weight, mean, squares), strict=True)
        return GroupMoments(*(np.vstack(pair) for pair in parts))

    def means(self) -> Array:
        """(groups + 1, columns), where the last row is the whole."""
        return np.where(self.with_whole.weight > 0, self.with_whole.mean, np.nan)

    def spreads(self) -> Array:
        """(groups + 1, columns) standard deviations."""
        weight, squares = self.with_whole.weight, self.with_whole.squares
        return np.sqrt(squares / np.where(weight > 1, weight - 1, np.nan))


def level_codes(values: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """A chunk's levels, and each row's number among them, or -1."""
    coded = comparable(values).combine_chunks()
    coded = coded if pa.types.is_dictionary(coded.type) else pc.dictionary_encode(coded)
    return as_levels(coded.dictionary), coded.indices.cast(pa.int32()).fill_null(-1).to_numpy()


def level_hashes(levels: pa.Array) -> Array:
    """A number for each level, which is the same in every process."""
    texts = np.array(list(map(repr, levels.to_pylist())), object)
    return np.asarray(pd.util.hash_array(texts, categorize=False))


@dataclass(frozen=True)
class LevelCounts:
    """The weight of each level of one column in each group."""

    levels: pa.Array
    counts: Array  # (groups, levels)
    totals: Array  # (groups,) with the levels that were let go

    @classmethod
    def of(
        cls, levels: pa.Array, codes: Array, weights: Array, groups: Array, count: int
    ) -> "LevelCounts":
        """Count one chunk, from its `level_codes`."""
        present = weights * (codes >= 0)
        totals = np.bincount(groups, present, count)
        if len(levels) > MOST_LEVELS:
            shares = np.bincount(
                codes + 1, present / np.maximum(totals, 1e-300)[groups], len(levels) + 1
            )
            kept = np.argsort(-shares[1:], kind="stable")[:MOST_LEVELS]
            renumbered = np.full(len(levels) + 1, -1)
            renumbered[kept] = np.arange(MOST_LEVELS)
            levels, codes = levels.take(kept), renumbered[codes]
        width = len(levels) + 1
        counts = np.bincount(groups * width + codes + 1, weights, count * width).reshape(
            count, width
        )
        return cls(levels, counts[:, 1:], totals)

    def merge(self, other: Self) -> "LevelCounts":
        if not len(self.levels) or not len(other.levels):
            return other if len(other.levels) else self
        coded = pc.dictionary_encode(
            pa.concat_arrays([self.levels, other.levels.cast(self.levels.type)]), "encode"
        )
        counts = np.zeros((len(self.counts), len(coded.dictionary)))
        totals = self.totals + other.totals
        np.add.at(counts.T, coded.indices.to_numpy(), np.hstack([self.counts, other.counts]).T)
        shares = (counts / np.maximum(totals, 1e-300)[:, None]).max(axis=0)
        kept = np.sort(np.argsort(-shares, kind="stable")[:MOST_LEVELS])
        return LevelCounts(coded.dictionary.take(kept), counts[:, kept], totals)

    @cached_property
    def shares(self) -> Array:
        """(groups + 1, levels), where the last row is the whole."""
        totals = np.maximum(np.append(self.totals, self.totals.sum()), 1e-300)
        return np.asarray(np.vstack([self.counts, self.counts.sum(axis=0)]) / totals[:, None])

    def listed(self) -> list[tuple[Any, Array]]:
        """The levels that a profile lists, in order, each with its shares (groups + 1,)."""
        largest = self.shares.max(axis=0, initial=0)
        least = 0 if np.count_nonzero(largest) <= MOST_LISTED else _LISTED_SHARE
        chosen = [
            j for j in np.argsort(-largest, kind="stable")[:MOST_LISTED] if largest[j] > least
        ]
        found = [(self.levels[j].as_py(), self.shares[:, j]) for j in chosen]
        return sorted((pair for pair in found if pair[0] is not None), key=lambda pair: pair[0])


@dataclass(frozen=True)
class Strata:
    """A uniform sample of `size` rows, topped up so that no group has fewer than `least`."""

    size: int
    least: int
    keys: Array  # (m,) uniform
    groups: Array  # (m,)
    payload: tuple[Array, ...]  # each with m rows

    def merge(self, other: Self) -> "Strata":
        payload = tuple(map(joined, zip(self.payload, other.payload, strict=True)))
        keys, groups = np.append(self.keys, other.keys), np.append(self.groups, other.groups)
        both = Strata(self.size, self.least, keys, groups, payload)
        return (
            both.trimmed()
            if len(keys) > 2 * (self.size + self.least * (groups.max(initial=0) + 1))
            else both
        )

    def trimmed(self) -> "Strata":
        """Without the rows that can no longer be in the sample."""
        rows = chosen_rows(self.keys, self.groups, self.size, self.least)
        payload = tuple(taken(array, rows) for array in self.payload)
        return Strata(self.size, self.least, self.keys[rows], self.groups[rows], payload)


def chosen_rows(keys: Array, groups: Array, size: int, least: int) -> Array:
    """The rows whose keys are among the `size` lowest, or among the `least` lowest of their group."""
    if len(keys) <= size:
        return np.arange(len(keys))
    chosen = keys < np.partition(keys, size)[size]
    short = np.flatnonzero((np.bincount(groups, chosen) < least)[groups])
    order = short[np.argsort(groups[short] + keys[short])]
    ranks = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    chosen[order[ranks < least]] = True
    return np.flatnonzero(chosen)

"""A recipe tied to the columns of one source, so that it can read that source's chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dunsup.data.encode import UNSEEN, Encoder
from dunsup.data.select import Leaf, Leaves
from dunsup.data.source import Chunk, Source
from dunsup.engine.batch import Batch
from dunsup.errors import DataError, listed, no_such_column
from dunsup.kernels.jit import Array
from dunsup.prepare.features import check_kind
from dunsup.prepare.recipe import Cleaned, Recipe
from dunsup.prepare.weights import WeightedChunks


def find_inputs(recipe: Recipe, source: Source, owner: str) -> list[Leaf]:
    """The source's leaves for a fitted recipe: by name, or by position where one side has none."""
    leaves = Leaves(source)
    names: Sequence[str] = recipe.inputs
    if recipe.array_width is not None or not source.named:
        named = recipe.array_width is not None and source.named
        if not (named and all(name in source.roles for name in names)):
            data = [column for column, role in source.roles.items() if role == "data"]
            have = [name for column in data for name in leaves.of(column)]
            if len(have) != (expected := recipe.array_width or len(names)):
                raise DataError(
                    f"X has {len(have)} features, but {owner} is expecting {expected} features as input."
                )
            names = [have[int(name[1:])] for name in names] if recipe.array_width else have
    found = []
    for name, own, kind in zip(names, recipe.inputs, recipe.kinds, strict=True):
        if (leaf := leaves.find(name)) is None:
            _check_length(recipe, leaves.find(f"{name.rpartition('[')[0]}[0]"))
            raise no_such_column(
                name, list(source.roles), "the columns that the model was fitted on"
            )
        if leaf.element is not None:
            _check_length(recipe, leaf)
        if own not in recipe.levels:
            check_kind(
                source, leaf, ("time",) if kind == "time" else ("number", "boolean"), fitted=True
            )
        found.append(leaf)
    return found


def _check_length(recipe: Recipe, leaf: Leaf | None) -> None:
    if leaf and leaf.length != recipe.vectors.get(leaf.vector, leaf.length):
        raise DataError(
            f"Column {leaf.vector!r} holds vectors of length {leaf.length}, and the model was "
            f"fitted on length {recipe.vectors[leaf.vector]}."
        )


class Binding:
    """Cleans the chunks of one source by a recipe."""

    def __init__(self, recipe: Recipe, leaves: Sequence[Leaf], extra: Sequence[str] = ()) -> None:
        self.recipe = recipe
        self.names = [leaf.name for leaf in leaves]
        pairs = zip(self.names, recipe.inputs, strict=True)
        levels = {name: recipe.levels[own] for name, own in pairs if own in recipe.levels}
        self.encoder = Encoder(leaves, levels, extra)

    def clean(self, chunk: Chunk, usable: Array | None = None) -> Cleaned:
        """Encode and clean one chunk."""
        encoded = self.encoder(chunk)
        cleaned = self.recipe.clean(encoded, usable)
        for j in self.recipe.one_hot if self.recipe.unknown == "error" else ():
            unseen = np.flatnonzero(encoded[:, j] == UNSEEN)
            if unseen.size and cleaned.kept is not None:
                unseen = np.intersect1d(unseen, cleaned.kept)
            if unseen.size:
                value = self.encoder.unseen_value(chunk, self.names[j], int(unseen[0]))
                known = self.recipe.levels[self.recipe.inputs[j]].to_pylist()
                raise DataError(
                    f"Column {self.names[j]!r} has the value {value!r}, which is not among the "
                    f"levels seen at fit ({listed(map(repr, known))}). Fit with unknown='ignore' "
                    "to give such values all zeros."
                )
        return cleaned


@dataclass(frozen=True)
class BatchReader:
    """Reads a block as cleaned batches."""

    chunks: WeightedChunks
    binding: Binding

    def __call__(self, part: Any, block: int) -> Iterator[Batch]:
        for chunk, weights, start in self.chunks(part):
            usable = None if weights is None else weights > 0
            values, kept, missing = self.binding.clean(chunk, usable)
            if weights is not None and kept is not None:
                weights = weights[kept]
            weightless = 0 if usable is None else len(usable) - np.count_nonzero(usable)
            yield Batch(values, weights, block, start, len(chunk), kept, missing, int(weightless))

"""A recipe tied to the columns of one source, so that it can read that source's chunks."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from dunsup.data.encode import UNSEEN, Encoder
from dunsup.data.select import FeatureColumn, FeatureFinder
from dunsup.data.source import Chunk, Request, Source
from dunsup.engine.batch import Batch
from dunsup.errors import DataError, DunsupWarning, listed, no_such_column, warn
from dunsup.kernels.jit import Array
from dunsup.prepare.features import check_kind
from dunsup.prepare.recipe import Cleaned, Recipe
from dunsup.prepare.sparsity import Sparsity, keeps_levels, reads_sparse
from dunsup.prepare.weights import RawBatch


def _find_inputs(recipe: Recipe, source: Source, owner: str) -> Sequence[FeatureColumn]:
    """The source's features for a fitted recipe: by name, or by position where one side has none."""
    features = FeatureFinder(source)
    names: Sequence[str] = recipe.inputs
    if (vector := features.whole(features.parents(names[0])[-1:])) and not recipe.levels:
        if vector.names == names:
            return vector
        if not source.named and len(vector) != (expected := recipe.array_width or len(names)):
            raise _other_width(len(vector), expected, owner)
    if recipe.array_width is not None or not source.named:
        named = recipe.array_width is not None and source.named
        if not (
            named and all(name in source.roles or name in source.matrix_names for name in names)
        ):
            data = [column for column, role in source.roles.items() if role == "data"]
            have = [name for column in data for name in features.of(column)]
            if len(have) != (expected := recipe.array_width or len(names)):
                raise _other_width(len(have), expected, owner)
            if recipe.reordered and recipe.array_width is None:
                raise DataError(
                    f"An array does not say the order of its columns. {owner} takes "
                    f"{listed(map(repr, names))}, and the table that it was fitted on had them in another "
                    "order. Pass a frame, or fit with the columns in the table's order."
                )
            names = [have[int(name[1:])] for name in names] if recipe.array_width else have
    found = []
    for name, own, kind in zip(names, recipe.inputs, recipe.kinds, strict=True):
        if (feature := features.find(name)) is None:
            _check_length(recipe, features.find(f"{name.rpartition('[')[0]}[0]"))
            raise no_such_column(
                name, list(source.roles), "the columns that the model was fitted on"
            )
        if feature.element is not None and feature.column != source.matrix_column:
            _check_length(recipe, feature)
        if own not in recipe.levels:
            check_kind(
                source, feature, ("time",) if kind == "time" else ("number", "boolean"), fitted=True
            )
        found.append(feature)
    return found


def _other_width(have: int, expected: int, owner: str) -> DataError:
    return DataError(
        f"X has {have} features, but {owner} is expecting {expected} features as input."
    )


def _check_length(recipe: Recipe, feature: FeatureColumn | None) -> None:
    if feature and feature.length != recipe.vectors.get(feature.vector, feature.length):
        raise DataError(
            f"Column {feature.vector!r} holds vectors of length {feature.length}, and the model was "
            f"fitted on length {recipe.vectors[feature.vector]}."
        )


class Binding(NamedTuple):
    """Cleans the chunks of one source by a recipe."""

    recipe: Recipe
    encoder: Encoder
    keeps_levels: bool = False  # whether one-hot columns come as sparse rows

    @property
    def is_sparse(self) -> bool:
        """Whether the cleaned rows are."""
        return self.keeps_levels or self.encoder.is_sparse

    def request(self, width: int = 1) -> Request:
        """What to read, for work in which a row becomes up to `width` floats."""
        own = (
            2 * len(self.recipe.inputs) * self.keeps_levels if self.is_sparse else self.recipe.width
        )
        return self.encoder.request(max(width, own))

    def clean(self, chunk: Chunk, usable: Array | None = None) -> Cleaned:
        """Encode and clean one chunk."""
        encoded = self.encoder(chunk)
        cleaned = self.recipe.clean(encoded, usable, self.keeps_levels)
        recipe, checked = self.recipe, self.recipe.one_hot if self.recipe.unknown == "error" else ()
        if recipe.unknown == "missing":
            checked = tuple(j for j, name in enumerate(recipe.inputs) if name in recipe.levels)
        for j in checked:
            if self.encoder.is_sparse:
                unseen = encoded.row_numbers[(encoded.columns == j) & (encoded.data == UNSEEN)]
            else:
                unseen = np.flatnonzero(encoded[:, j] == UNSEEN)
            unseen = unseen[: 0 if j in self.recipe.pooled else None]
            if unseen.size and cleaned.usable_rows is not None:
                unseen = np.intersect1d(unseen, cleaned.usable_rows)
            if unseen.size:
                value = self.encoder.unseen_value(chunk, self.encoder.names[j], int(unseen[0]))
                if recipe.unknown == "missing":
                    warn(
                        DunsupWarning(
                            f"Column {self.encoder.names[j]!r} has levels that were not seen at fit, such as {value!r}. "
                            "They count as missing."
                        )
                    )
                    continue
                known = self.recipe.levels[self.recipe.inputs[j]].to_pylist()
                raise DataError(
                    f"Column {self.encoder.names[j]!r} has the value {value!r}, which is not among the "
                    f"levels seen at fit ({listed(map(repr, known))}). To give such values all zeros, "
                    "set unknown='ignore', at fit or with set_params."
                )
        return cleaned

    def batch(self, raw: RawBatch) -> Batch:
        """The usable rows of a batch, cleaned."""
        usable, weights = raw.usable, raw.weights
        values, rows, missing = self.clean(raw.chunk, usable)
        if weights is not None and rows is not None:
            weights = weights[rows]
        weightless = 0 if usable is None else len(usable) - int(np.count_nonzero(usable))
        return Batch(values, weights, raw.block, raw.start, raw.length, rows, missing, weightless)


def binding_for(
    recipe: Recipe,
    features: Sequence[FeatureColumn],
    extra: Sequence[str],
    reads_sparse: bool,
    keeps_levels: bool,
) -> Binding:
    """For a source's features, which stand for the recipe's inputs in order."""
    pairs = zip(features, recipe.inputs, strict=True) if recipe.levels else ()
    levels = {feature.name: recipe.levels[own] for feature, own in pairs if own in recipe.levels}
    return Binding(
        recipe, Encoder(features, levels, extra, reads_sparse), keeps_levels and not reads_sparse
    )


# Matching columns costs more than scoring a few rows, and most callers repeat one layout.
_last_encoders: WeakKeyDictionary[Recipe, tuple[Any, Encoder, bool]] = WeakKeyDictionary()


def bind(
    recipe: Recipe,
    source: Source,
    owner: str,
    extra: Sequence[str] = (),
    sparsity: Sparsity = "never",
) -> Binding:
    """Match a fitted recipe's inputs with a source's columns. `extra` ones are read too."""
    case, last = (source.signature, extra, sparsity), _last_encoders.get(recipe)
    if source.signature is None or last is None or last[0] != case:
        features = _find_inputs(recipe, source, owner)
        reads = reads_sparse(sparsity, source, features) and not recipe.why_dense(True)
        keeps = keeps_levels(sparsity, len(features), recipe.width) and not recipe.why_dense(False)
        last = _last_encoders[recipe] = (
            case,
            *binding_for(recipe, features, extra, reads, keeps)[1:],
        )
    return Binding(recipe, *last[1:])

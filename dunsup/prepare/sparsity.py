"""Whether a method gets its rows sparse, and what it says when it cannot take them."""

from collections.abc import Sequence
from typing import Literal

from dunsup.data.select import Elements, FeatureColumn
from dunsup.data.source import Source
from dunsup.data.vectors import MOST_FEATURES
from dunsup.errors import DataError

#: When a method takes sparse rows. "as given" is only for a sparse matrix, or where nothing else fits.
Sparsity = Literal["never", "as given", "where quicker"]
MOST_DENSE_LEVELS = 5_000
#: An entry of a sparse row costs about this many dense values, and the row itself that many.
_ENTRY_COST, _ROW_COST = 4, 24
_REMEDY = "Reduce it first, in a Pipeline with PCA: make_pipeline(du.PCA(50), model) stays lazy."


def has_sparse_vectors(features: Sequence[FeatureColumn]) -> bool:
    """Whether any feature comes from a sparse vector."""
    return any(f.entries for f in (features[:1] if isinstance(features, Elements) else features))


def reads_sparse(sparsity: Sparsity, source: Source, features: Sequence[FeatureColumn]) -> bool:
    """Whether a method wants these features' sparse vectors as they are."""
    is_given = bool(source.matrix_entries) or len(features) > MOST_FEATURES
    return (
        sparsity == "where quicker" or (sparsity == "as given" and is_given)
    ) and has_sparse_vectors(features)


def keeps_levels(sparsity: Sparsity, inputs: int, width: int) -> bool:
    """Whether a method is quicker on level numbers than on the dummies that make up this width."""
    return sparsity == "where quicker" and width > _ENTRY_COST * inputs + _ROW_COST


def check_may_be_dense(source: Source, features: Sequence[FeatureColumn], obstacle: str) -> None:
    """Refuse sparse vectors that are too many, or are meant never to be dense."""
    if has_sparse_vectors(features) and (len(features) > MOST_FEATURES or not source.may_be_dense):
        raise DataError(f"The input is sparse, and {obstacle}. {_REMEDY}")


def check_dense_levels(name: str, levels: int, obstacle: str) -> None:
    """Refuse too many dummies."""
    if levels > MOST_DENSE_LEVELS:
        raise DataError(
            f"Column {name!r} has over {MOST_DENSE_LEVELS:,} distinct values, and {obstacle}. Pool its "
            f"rare values with min_frequency=, or leave it out. {_REMEDY.replace('Reduce it', 'Or reduce the data')}"
        )

"""An earlier model, seen from a new fit whose features may differ: new levels, or another order."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from dunsup.data.encode import UNSEEN
from dunsup.kernels.jit import Array
from dunsup.kernels.sparse import SparseRows
from dunsup.prepare.recipe import Recipe

#: A cluster has split if two new ones each take this share of its rows, and mostly from it.
_SPLIT = 0.25
#: It is the same from this Jaccard index on, and has vanished under that one (after Hennig 2007).
_SAME, _VANISHED = 0.75, 0.2


def translated(rows: Any, source: Recipe, target: Recipe) -> Any:
    """Cleaned rows with the target's features and level numbers, matched by name. New features are 0."""
    if source.names != target.names:
        at = pd.Index(target.names).get_indexer(list(source.names))
        moves = csr_array(
            (np.ones(np.sum(at >= 0)), (np.flatnonzero(at >= 0), at[at >= 0])),
            (len(at), target.width),
        )
        rows = (
            SparseRows.of(rows.csr @ moves)
            if isinstance(rows, SparseRows)
            else np.ascontiguousarray(rows @ moves)
        )
    for j, name in enumerate(target.inputs if target.levels else ()):
        if name in target.levels and name in source.levels and j not in target.one_hot:
            at = pd.Index(target.level_names(j)).get_indexer(
                source.level_names(source.inputs.index(name))
            )
            rows, codes = rows.copy(), rows[:, target.firsts[j]]
            rows[codes >= 0, target.firsts[j]] = np.where(at < 0, UNSEEN, at)[
                codes[codes >= 0].astype(np.intp)
            ]
    return rows


class Previous:
    """The fitted estimator that a refit starts from, and the `recipe` of the new fit.

    In a Pipeline, `before` has the old and the new step that gave their inputs. If those are components,
    which can turn between fits, rows cross by way of what the components were made from.
    """

    def __init__(
        self, estimator: Any, recipe: Recipe, before: tuple[Any, Any] | None = None
    ) -> None:
        self.estimator, self._recipes = estimator, (estimator._recipe, recipe)
        is_projected = before and all(
            getattr(step, "n_components_", 0) == own.width and hasattr(step, "components_")
            for step, own in zip(before, self._recipes, strict=True)
        )
        self._before = before if is_projected else None

    def _crossed(self, rows: Any, source: int, target: int) -> Any:
        if self._before is None:
            return translated(rows, self._recipes[source], self._recipes[target])
        left, right = self._before[source], self._before[target]
        # It is affine, so the axes say it all, and no wide row need be made for each.
        axes = np.eye(left.n_components_ + 1, left.n_components_, -1)
        images = right._model.scores(
            translated(left._model.rows(axes), left._recipe, right._recipe)
        )
        return self._recipes[target].from_original(
            self._recipes[source].to_original(rows) @ (images[1:] - images[0]) + images[0]
        )

    def labels(self, rows: Any) -> Array:
        """(n,) its labels for the new fit's cleaned rows."""
        return np.asarray(self.estimator._model.labels(self._crossed(rows, 1, 0)))

    def carried(self, rows: Any) -> Any:
        """Its own cleaned rows, in the new fit's features."""
        return self._crossed(rows, 0, 1)

    @property
    def points(self) -> Any:
        """Its centres or medoids, by label, in the new fit's features."""
        model = self.estimator._model
        return self.carried(model.points[np.argsort(model.label_of_center)])


def jaccard(table: Array) -> Array:
    """Of each pair of clusters, from the weight that they share."""
    return np.asarray(
        table / np.maximum(table.sum(axis=1)[:, None] + table.sum(axis=0) - table, 1e-300)
    )


def best_numbers(table: Array) -> tuple[Array, Array]:
    """From the (old, new) shared weights: the number that each new cluster should take, and its old cluster or -1."""
    old, new = linear_sum_assignment(table + 1e-9 * table.sum() * jaccard(table), maximize=True)
    matches = np.full(table.shape[1], -1)
    matches[new] = old
    return np.where(matches < 0, len(table), matches).argsort(kind="stable").argsort(), matches


def changes(table: Array, matches: Array, numbers: Array) -> pd.DataFrame:
    """What became of each old cluster."""
    successor = np.full(len(table), -1)
    successor[matches[matches >= 0]] = np.flatnonzero(matches >= 0)
    own, sizes = (np.arange(len(table)), successor), table.sum(axis=1)
    kept, overlap = (
        x[own] * (successor >= 0)
        for x in (table / np.maximum(sizes, 1e-300)[:, None], jaccard(table))
    )
    parts = ((table > _SPLIT * sizes[:, None]) & (table > table.sum(axis=0) / 2)).sum(axis=1)
    status = np.select(
        [overlap >= _SAME, parts > 1, overlap < _VANISHED], ["same", "split", "vanished"], "moved"
    )
    columns = {
        "status": status,
        "now": np.append(numbers, -1)[successor],
        "kept": kept,
        "jaccard": overlap,
    }
    return pd.DataFrame(columns).rename_axis("cluster")

"""A fitted mixture, as it acts on cleaned rows."""

import math
from dataclasses import dataclass

import numpy as np

from dunsup.kernels.columns import row_major
from dunsup.kernels.gaussian import MARGIN
from dunsup.kernels.jit import Array
from dunsup.kernels.memory import pooled
from dunsup.kernels.tiles import whole_octets
from dunsup.mixture.em import NOTHING, Expect, Mixture, Space
from dunsup.stored import stored


@stored(
    "Components",
    "frame",
    "constants",
    "means",
    "roots",
    "levels",
    "tables",
    numbers="label_of_center",
)
@dataclass(frozen=True)
class Components(Expect):
    """Components stay in the order that they were fitted in, so that ties break as they did then."""

    label_of_center: Array  # (k,) the label of each

    @classmethod
    def numbered(cls, mixture: Mixture, space: Space, label_of_center: Array) -> "Components":
        """Of a mixture."""
        arrays = space.frame, mixture.scalars[2], mixture.means, mixture.roots, label_of_center
        return cls(
            *arrays, levels=space.levels, tables=None if space.levels is None else mixture.tables
        )

    def shapes_match(self, d: int) -> bool:
        """Whether the arrays agree with each other, and with `d` features."""
        k = len(self.label_of_center)
        if self.levels is not None:
            is_sound = (
                self.levels.shape == (d,)
                and self.levels.dtype.kind == "i"
                and self.levels.min() >= 0
            )
            if not is_sound or np.shape(self.tables) != (k, self.levels.sum()):  # type: ignore[arg-type]
                return False
            d -= int(np.count_nonzero(self.levels))
        shapes = self.frame.shape, self.constants.shape, self.means.shape
        return (
            k > 0
            and shapes == ((2, whole_octets(d)), (k,), (k, d))
            and self.roots.shape in ((k, d, 1), (k, d, d))
        )

    def _results(self, rows: Array, extra: int = 0) -> Array:
        results = pooled((3 + extra, len(rows) + MARGIN))
        self.run(rows, np.empty(0), NOTHING, results)
        return results[:, : len(rows)]

    def log_densities(self, rows: Array) -> Array:
        """(n,)."""
        return self._results(rows)[0]

    def surprises(self, rows: Array) -> Array:
        """(n,) minus the log densities, with a usual value's part for each hole, so that all rows compare."""
        if self.levels is None or self.tables is None:
            return -self.log_densities(rows)
        usual, owners = (
            np.zeros(len(self.levels)),
            np.repeat(np.arange(len(self.levels)), self.levels),
        )
        precisions = (
            np.square(self.roots).sum(axis=1)
            if self.roots.shape[2] > 1
            else self.roots[:, :, 0] ** 2
        )
        usual[self.levels == 0] = np.log(2 * math.pi * math.e / precisions).mean(axis=0) / 2
        usual -= np.bincount(owners, (self.tables * np.log(self.tables)).mean(axis=0), len(usual))
        return np.asarray(
            (np.isnan(rows) | ((rows < 0) & (self.levels > 0))) @ usual - self.log_densities(rows)
        )

    def matches(self, rows: Array) -> tuple[Array, Array]:
        """(n,) labels, and (n,) the membership of that cluster."""
        _, labels, memberships = self._results(rows)
        return self.label_of_center.take(labels.astype(np.intp)), memberships

    def labels(self, rows: Array) -> Array:
        """(n,)."""
        return self.matches(rows)[0]

    def memberships(self, rows: Array) -> Array:
        """(n, k)."""
        return row_major(
            self._results(rows, len(self.label_of_center))[3 + np.argsort(self.label_of_center)].T
        )

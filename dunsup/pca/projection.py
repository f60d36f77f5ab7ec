"""Rows onto components, and back."""

from dataclasses import dataclass

import numpy as np

from dunsup.kernels.jit import Array
from dunsup.kernels.linear import centred_dot


@dataclass(frozen=True)
class Projection:
    """A fitted PCA, as it acts on cleaned rows."""

    mean: Array  # (d,) in cleaned units
    factor: Array  # (d,) from cleaned units to the analysed space
    components: Array  # (k, d)
    spread: Array  # (k,) what scores are divided by: ones, unless they are whitened

    def fits(self, d: int) -> bool:
        """Whether the arrays agree with each other, and with `d` features."""
        return self.components.shape == (
            len(self.spread),
            d,
        ) and self.mean.shape == self.factor.shape == (d,)

    def scores(self, rows: Array) -> Array:
        """(n, k)."""
        gain = np.divide(1, self.spread, out=np.zeros_like(self.spread), where=self.spread > 0)
        return centred_dot(rows, self.mean, self.components * self.factor * gain[:, None])

    def errors(self, rows: Array) -> Array:
        """(n,) squared distances from the components' subspace."""
        centred = (rows - self.mean) * self.factor
        centred -= centred @ self.components.T @ self.components
        return np.asarray(np.einsum("ij,ij->i", centred, centred))

    def rows(self, scores: Array) -> Array:
        """(n, d) the cleaned rows that have these scores."""
        back = np.divide(1, self.factor, out=np.zeros_like(self.factor), where=self.factor > 0)
        return np.asarray(scores @ (self.spread[:, None] * self.components * back) + self.mean)

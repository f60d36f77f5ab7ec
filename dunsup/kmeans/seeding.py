"""First centres: k-means|| (Bahmani et al. 2012), k-means++ (Arthur and Vassilvitskii 2007)."""

from dataclasses import dataclass

import numpy as np

from dunsup.engine.batch import Batch, unit_weights
from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.index import CenterIndex
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.lloyd import rows_by_cost
from dunsup.kernels.memory import joined
from dunsup.kernels.ward import ward_merge
from dunsup.kmeans.lloyd import StoppingRule, run_lloyd

#: Bahmani et al. found that rounds past the first few gain little.
_ROUNDS = 4


@dataclass(frozen=True)
class Oversampling:
    """A row's importance in the round of k-means|| that runs on all rows.

    Half is its weight and half its share of the inertia, so a sample drawn this way stands for
    the bulk of the data and still holds every small group that lies far from the centres.
    """

    index: CenterIndex
    typical: float  # the mean squared distance to a centre

    def __call__(self, batch: Batch) -> Array:
        _, squares = self.index.squares(batch.values)
        return np.asarray(batch.weights * (0.5 + squares * (0.5 / self.typical)))


def squares_to(points: WeightedRows, centers: Array, factor: Array) -> Array:
    """(m,) squared distances to the nearest centre."""
    index = CenterIndex(centers, factor)
    parts = points.reduce(lambda batch: [index.squares(batch.values)[1]])
    return joined(parts)


def _oversample(
    points: WeightedRows, squares: Array, count: int, random: np.random.Generator
) -> Array:
    """Up to `count` rows, drawn in proportion to their cost."""
    shares = random.random(count)
    shares.sort()
    rows = rows_by_cost(frozen(points.weights), frozen(squares), shares)
    return points.as_centers(points.values[rows])


def filled(centers: Array, k: int) -> Array:
    """With fewer distinct rows than clusters, the spare centres repeat the first."""
    return centers if len(centers) == k else np.vstack([centers, centers[[0] * (k - len(centers))]])


def _recluster(points: WeightedRows, candidates: Array, factor: Array, k: int, steps: int) -> Array:
    """Weigh the candidates by the rows that they attract, and merge them into k centres."""
    (weighed,) = run_lloyd(points.reduce, [candidates], factor, StoppingRule(steps, 1e-3))
    used = weighed.sizes > 0
    return filled(ward_merge(weighed.means[used], weighed.sizes[used], factor, k), k)


def parallel(points: WeightedRows, k: int, factor: Array, random: np.random.Generator) -> Array:
    """(k, d) centres by k-means||: rounds of oversampling, then reclustering."""
    rounds = [_oversample(points, unit_weights(len(points)), 1, random)]
    squares = np.full(len(points), np.inf)
    while len(rounds[-1]) and (len(rounds) <= _ROUNDS or sum(map(len, rounds)) < k):
        squares = np.minimum(squares, squares_to(points, rounds[-1], factor))
        rounds.append(_oversample(points, squares, (2 * k + 2) // 3, random))
    return _recluster(points, np.vstack(rounds), factor, k, 0)


def another_round(
    points: WeightedRows, centers: Array, factor: Array, extra: int, random: np.random.Generator
) -> Array:
    """Oversample beside settled centres, and recluster. This moves centres where Lloyd cannot."""
    drawn = _oversample(points, squares_to(points, centers, factor), extra, random)
    return _recluster(points, np.vstack([centers, drawn]), factor, len(centers), 3)


def plus_plus(points: WeightedRows, k: int, factor: Array, random: np.random.Generator) -> Array:
    """(k, d) centres by greedy k-means++: each is the best of a few draws."""
    centers = [_oversample(points, unit_weights(len(points)), 1, random)]
    squares = squares_to(points, centers[0], factor)
    while len(centers) < k and len(
        drawn := _oversample(points, squares, 2 + int(np.log(k)), random)
    ):
        outcomes = [np.minimum(squares, squares_to(points, row[None], factor)) for row in drawn]
        best = int(np.argmin([outcome @ points.weights for outcome in outcomes]))
        centers.append(drawn[[best]])
        squares = outcomes[best]
    return filled(np.vstack(centers), k)


def at_random(points: WeightedRows, k: int, factor: Array, random: np.random.Generator) -> Array:
    """(k, d) rows, drawn by weight without replacement."""
    keys = random.exponential(size=len(points)) / points.weights
    return filled(points.as_centers(points.values[np.argsort(keys)[:k]]), k)


SEEDINGS = {"k-means||": parallel, "k-means++": plus_plus, "random": at_random}

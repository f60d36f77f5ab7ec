"""Partitions of a sample for EM to start from.

k-means sees round clusters, so it runs on several views of the rows, each of which makes a
different kind of cluster round.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from dunsup.engine.weighted_rows import WeightedRows
from dunsup.kernels.columns import reciprocal
from dunsup.kernels.gaussian import MOMENTS, WEIGHT
from dunsup.kernels.groups import group_moments
from dunsup.kernels.jit import Array, frozen
from dunsup.kernels.nearest import nearest, nearest_squares
from dunsup.kernels.ranks import mid_ranks
from dunsup.kmeans.lloyd import StoppingRule, run_lloyd
from dunsup.kmeans.seeding import SEEDINGS, another_round
from dunsup.mixture.em import Mixture, Space, sums_given

#: The rows that are tried as the heart of a distant group.
_OUTLYING_TRIES = 12
#: A start's probabilities have this much of the whole data's mixed in.
_BLUR = 0.05
#: k-means sees this many levels, and takes none as rarer than this, or it would give each a cluster.
_VIEWED_LEVELS, _RARE_LEVEL = 60, 0.05


class Start(NamedTuple):
    """Sums about means, from which any model can take its first M-step."""

    means: Array
    sums: Array


def hard_start(rows: Array, weights: Array, labels: Array, k: int, diagonal: bool) -> Start:
    """The start for a partition."""
    shares = csc_array((weights, (np.arange(len(rows)), labels)), (len(rows), k))
    means = group_moments(rows, weights, labels.astype(np.int32), k)[1]
    return Start(means, sums_given(rows, shares, means, diagonal))


def with_counts(start: Start, space: Space, counts: Array) -> Start:
    """A start with the (k, levels) weights of the categories, none of which may be 0, or EM would keep it so."""
    if not space.level_count:
        return start
    overall = counts.sum(axis=0) / np.maximum(space.by_column(counts).sum(axis=0), 1e-300)
    return Start(
        start.means, np.hstack([start.sums, counts + _BLUR * overall * start.sums[:, [WEIGHT]]])
    )


def mixed_views(numbers: Array, dummies: csc_array, weights: Array) -> list[Array]:
    """Numbers and categories as FAMD balances them, and the categories alone."""
    shares = weights @ dummies / weights.sum()
    commonest = np.argsort(-shares)[:_VIEWED_LEVELS]
    plain = dummies[:, commonest].toarray()
    balanced = plain / np.sqrt(shares[commonest].clip(_RARE_LEVEL))
    own = views(numbers, weights, True) if numbers.size else []
    both = [np.hstack([view, part]) for view, part in zip(own, (balanced, plain), strict=False)]
    return [frozen(view) for view in (*own[:1], *both, balanced, plain)]


def views(rows: Array, weights: Array, diagonal: bool) -> list[Array]:
    """The rows standardised, whitened, ranked and as they are."""
    if (holes := np.isnan(rows)).any():  # k-means can skip them, where whitening cannot
        standard, whitened, ranked, _ = views(
            WeightedRows(rows, weights).as_centers(rows), weights, diagonal
        )
        return [
            frozen(v)
            for v in (
                np.where(holes, np.nan, standard),
                whitened,
                np.where(holes, np.nan, ranked),
                rows,
            )
        ]
    share = weights / weights.sum()
    standard = rows - share @ rows
    standard *= reciprocal(np.sqrt(np.einsum("i,ij,ij->j", share, standard, standard)))
    # Whitening shortens long, thin clusters, and ranking tames heavy tails.
    whitened = standard
    if rows.shape[1] <= (100 if diagonal else 2000):
        values, vectors = np.linalg.eigh(standard.T * share @ standard)
        whitened = standard @ (vectors / np.sqrt(np.maximum(values, 1e-10 * values[-1]) + 1e-300))
    return [frozen(view) for view in (standard, whitened, mid_ranks(rows, share), rows)]


def partition(view: Array, weights: Array, k: int, init: str, random: np.random.Generator) -> Array:
    """(n,) k-means labels."""
    points, factor = WeightedRows(view, weights), np.ones(view.shape[1])
    rule = StoppingRule(0 if init == "random" else 15, 1e-3)
    (best,) = run_lloyd(points.reduce, [SEEDINGS[init](points, k, factor, random)], factor, rule)
    if init == "k-means||" and k > 1:
        again = run_lloyd(
            points.reduce, [another_round(points, best.centers, factor, k, random)], factor, rule
        )
        best = min(best, *again, key=lambda solution: solution.inertia)
    return nearest(view, best.centers, factor)


def with_outlying(
    view: Array, weights: Array, k: int, init: str, random: np.random.Generator
) -> Array:
    """(n,) k-means labels for one cluster fewer, and a last for the group that they fit worst.

    k-means would rather cut a large cluster in two than give one to a few distant rows.
    """
    labels = partition(view, weights, k - 1, init, random)
    means = hard_start(view, weights, labels, k - 1, True).means[labels]
    view = np.where(np.isnan(view), means, view)
    gaps = view - means
    factor = 1 / np.sqrt(np.maximum(weights @ gaps**2 / weights.sum(), 1e-12))
    squares = np.square(gaps * factor).sum(axis=1)
    farthest = np.argsort(-squares)[:_OUTLYING_TRIES]
    members = [nearest_squares(view, view[[row]], factor)[1] < squares / 2 for row in farthest]
    labels[max(members, key=lambda own: weights[own] @ squares[own] ** 2)] = k - 1
    return labels


def _matrices(mixture: Mixture, diagonal: bool) -> Array:
    covariances = mixture.covariances
    if diagonal or covariances.shape[2] > 1:
        return covariances
    return covariances * np.eye(covariances.shape[1])


def _start_of(weights: Array, means: Array, covariances: Array, tables: Array) -> Start:
    k, d = means.shape
    sums = np.zeros((k, MOMENTS + d + covariances[0].size))
    sums[:, WEIGHT], sums[:, MOMENTS + d :] = (
        weights,
        weights[:, None] * covariances.reshape(k, covariances[0].size),
    )
    return Start(means, np.hstack([sums, weights[:, None] * tables]))


def borrowed(mixture: Mixture, diagonal: bool) -> Start:
    """Another model's solution, as a start."""
    return _start_of(
        mixture.scalars[0], mixture.means, _matrices(mixture, diagonal), mixture.tables
    )


def without(mixture: Mixture, c: int, diagonal: bool) -> Start:
    """A solution with component c left out."""
    return Start(*(np.delete(array, c, axis=0) for array in borrowed(mixture, diagonal)))


def split(
    mixture: Mixture, c: int, gone: int | None, diagonal: bool, random: np.random.Generator
) -> Start:
    """A solution with component c cut in two along a random direction, and another left out."""
    weights = mixture.scalars[0].copy()
    means = mixture.means
    covariances = _matrices(mixture, diagonal)
    direction = random.normal(size=means.shape[1])
    direction *= 0.7 / (np.linalg.norm(direction) or 1)
    root = mixture.roots[c]
    move = direction / root[:, 0] if root.shape[1] == 1 else np.linalg.solve(root, direction)
    order = [*(j for j in range(len(means)) if j not in (c, gone)), c, c]
    weights[c] /= 2
    means, covariances = means[order], covariances[order]
    means[-2:] += [move, -move]
    covariances[-2:] -= (move**2)[:, None] if covariances.shape[2] == 1 else np.outer(move, move)
    tables = mixture.tables[order]
    if tables.size:
        tables += _BLUR * mixture.scalars[0] @ mixture.tables
        tables[-2:] *= np.exp(np.outer([1, -1], random.normal(size=tables.shape[1])) / 2)
    return _start_of(weights[order], means, covariances, tables)

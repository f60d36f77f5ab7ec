"""The M-steps of mclust's models, on a pass's sums (Celeux and Govaert 1995).

A covariance is volume x orientation x shape x orientation'. Each of the three is the identity,
equal across components, or varying. The volumes and shapes have one set of formulas, which
apply to whole matrices or, in given axes, to their diagonals: arrays are (k, d, d) or (k, d, 1).

Axes are found by plane rotations. For common axes, each rotation is the exact minimum, in its
plane, of the objective in Browne and McNicholas (2014). Every step starts from the last
parameters and only improves on them, so the likelihood cannot fall.
"""

import math

import numpy as np

from dunsup.kernels.gaussian import MOMENTS, WEIGHT
from dunsup.kernels.jit import Array, kernel, routine

IDENTITY, EQUAL, VARYING = range(3)
#: What an M-step reports.
SOUND, COLLAPSED, EMPTIED = range(3)
_TINY = 1e-290


@routine
def _invert_root(matrix: Array, root: Array) -> float:
    """Set `root` to the inverse of the Cholesky factor. Returns the determinant's d-th root."""
    d, m = matrix.shape
    logs = 0.0
    for i in range(d):
        own = i if m > 1 else 0
        pivot = matrix[i, own]
        for j in range(m):
            root[i, j] = 0.0
        for j in range(own):
            entry = 0.0
            for p in range(j + 1):
                entry += root[j, p] * matrix[i, p]
            pivot -= entry * entry
            for p in range(j + 1):
                root[i, p] -= entry * root[j, p]
        pivot = max(pivot, 1e-15 * matrix[i, own], _TINY)
        root[i, own], scale = 1.0, 1 / math.sqrt(pivot)
        for j in range(own + 1):
            root[i, j] *= scale
        logs += math.log(pivot)
    return math.exp(logs / d)


@routine
def _trace(root: Array, matrix: Array) -> float:
    """The trace of `matrix` over the matrix whose inverse root is `root`."""
    d, m = matrix.shape
    trace = 0.0
    for i in range(d):
        for p in range(min(i + 1, m)):
            for q in range(min(i + 1, m)):
                trace += root[i, p] * root[i, q] * matrix[p if m > 1 else i, q]
    return trace


@routine
def _shape(
    volume: int, shape: int, counts: Array, scatters: Array, volumes: Array, out: Array, rounds: int
) -> None:
    """The best covariances for these scatters, in their axes. `volumes` carries over."""
    k, d, m = scatters.shape
    root, common = np.zeros((d, m)), np.zeros((d, m))
    for _ in range(rounds if shape == EQUAL and volume == VARYING else 1):
        for i in range(d if shape != VARYING else 0):
            for j in range(m):
                common[i, j] = 1.0 if shape == IDENTITY else 0.0
                for c in range(k if shape == EQUAL else 0):
                    common[i, j] += scatters[c, i, j] / volumes[c]
        size = 1.0 if shape == VARYING else _invert_root(common, root)
        pooled = rows = change = 0.0
        for c in range(k):
            if shape == VARYING:
                spread = size = _invert_root(scatters[c], root)
            else:
                spread = _trace(root, scatters[c]) * size / d
            for i in range(d):
                for j in range(m):
                    out[c, i, j] = (scatters[c, i, j] if shape == VARYING else common[i, j]) / size
            change = max(change, abs(spread / counts[c] / volumes[c] - 1))
            pooled = pooled + spread
            rows = rows + counts[c]
            volumes[c] = max(spread / counts[c], _TINY)
        for c in range(k):
            volumes[c] = max(pooled / rows, _TINY) if volume == EQUAL else volumes[c]
            for i in range(d):
                for j in range(m):
                    out[c, i, j] *= volumes[c]
        if change < 1e-13:
            return


@routine
def _sweep(matrices: Array, variances: Array, axes: Array) -> float:
    """Turn the axes (rows) in each plane once. Returns the largest correlation that was left.

    With no variances this is Jacobi's method for one matrix, with the larger eigenvalue first.
    With them it lowers the sum of each matrix's diagonal over its variances.
    """
    k, d, _ = matrices.shape
    left = 0.0
    for p in range(d):
        for q in range(p + 1, d):
            along = across = size = 0.0
            for c in range(k):
                pull = 1 / variances[c, q, 0] - 1 / variances[c, p, 0] if len(variances) else 1.0
                along += pull * (matrices[c, p, p] - matrices[c, q, q]) / 2
                across += pull * matrices[c, p, q]
                size += (
                    abs(pull)
                    * math.sqrt(abs(matrices[c, p, p]))
                    * math.sqrt(abs(matrices[c, q, q]))
                )
            if abs(across) <= 1e-15 * size and along >= 0:
                continue
            left = max(left, abs(across) / (size + _TINY) if along >= 0 else 1.0)
            length = math.hypot(along, across)
            large = math.sqrt((1 + abs(along) / length) / 2)
            small = across / (2 * length * large)
            cos, sin = (large, small) if along >= 0 else (small, large)
            for c in range(k):
                for j in range(d):
                    a, b = matrices[c, p, j], matrices[c, q, j]
                    matrices[c, p, j], matrices[c, q, j] = cos * a + sin * b, cos * b - sin * a
                for j in range(d):
                    a, b = matrices[c, j, p], matrices[c, j, q]
                    matrices[c, j, p], matrices[c, j, q] = cos * a + sin * b, cos * b - sin * a
            for j in range(d):
                a, b = axes[p, j], axes[q, j]
                axes[p, j], axes[q, j] = cos * a + sin * b, cos * b - sin * a
    return left


@routine
def _turn(matrix: Array, axes: Array) -> None:
    """Replace `matrix` by `axes @ matrix @ axes.T`."""
    d = len(matrix)
    half = np.zeros((d, d))
    for i in range(d):
        for p in range(d):
            for j in range(d):
                half[i, j] += axes[i, p] * matrix[p, j]
    for i in range(d):
        for j in range(i + 1):
            entry = 0.0
            for p in range(d):
                entry += half[i, p] * axes[j, p]
            matrix[i, j] = matrix[j, i] = entry


@routine
def _orient(
    model: Array,
    counts: Array,
    scatters: Array,
    volumes: Array,
    axes: Array,
    out: Array,
    rounds: int,
) -> None:
    """For the models whose shapes and orientations are not shared alike."""
    k, d, _ = scatters.shape
    diagonals, variances = np.zeros((k, d, 1)), np.zeros((k, d, 1))
    common = len(axes) < k or model[2] == EQUAL
    for c in range(k):
        _turn(scatters[c], axes[0 if common else c])
        for _ in range(0 if common else 50):
            if _sweep(scatters[c : c + 1], variances[:0], axes[c]) < 1e-7:
                break
    left = 1.0 if common else 0.0
    for step in range(rounds + 1):
        for c in range(k):
            for i in range(d):
                diagonals[c, i, 0] = max(scatters[c, i, i], _TINY)
        _shape(model[0], model[1], counts, diagonals, volumes, variances, rounds)
        if left < 1e-11 or step == rounds:
            break
        left = _sweep(scatters, variances, axes[0])
    for c in range(k):
        own = axes[0 if common else c]
        for p in range(d):
            for i in range(d):
                for j in range(d):
                    out[c, i, j] += variances[c, p, 0] * (own[p, i] * own[p, j])


@kernel
def maximise(
    model: Array,
    sums: Array,
    guards: Array,
    rounds: int,
    scalars: Array,
    means: Array,
    axes: Array,
    covariances: Array,
    roots: Array,
) -> int:
    """Update `scalars` (weights, volumes, log constants), `means` and `axes`, and fill the rest.

    `model` holds the three letters. `guards` holds the ridge of each column, and the variance
    given the earlier columns below which a component has collapsed.
    """
    k, d, m = covariances.shape
    counts, scatters, rows = np.zeros(k), np.zeros((k, d, m)), 0.0
    for c in range(k):
        counts[c] = max(sums[c, WEIGHT], 1e-100)
        rows += counts[c]
        for i in range(d):
            move = sums[c, MOMENTS + i] / counts[c]
            means[c, i] += move
            for j in range(m):
                other = sums[c, MOMENTS + (j if m > 1 else i)]
                scatters[c, i, j] = sums[c, MOMENTS + d + i * m + j] - move * other
            own = i if m > 1 else 0
            scatters[c, i, own] = (
                max(scatters[c, i, own], 0.0) * (1 + 1e-14) + counts[c] * guards[0, i]
            )
    if len(axes):
        _orient(model, counts, scatters, scalars[1], axes, covariances, rounds)
    else:
        _shape(model[0], model[1], counts, scatters, scalars[1], covariances, rounds)

    status = SOUND
    for c in range(k):
        size = _invert_root(covariances[c], roots[c])
        scalars[0, c] = counts[c] / rows
        scalars[2, c] = math.log(scalars[0, c]) - d / 2 * math.log(2 * math.pi * size)
        for i in range(d):
            own = i if m > 1 else 0
            least = max(guards[1, i], 1e-13 * covariances[c, i, own]) if guards[1, i] else 0.0
            if not roots[c, i, own] ** 2 * least < 1:
                status = max(status, COLLAPSED)
        if scalars[0, c] < 1e-12:
            status = EMPTIED
    return status

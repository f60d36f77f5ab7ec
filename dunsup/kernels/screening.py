"""The nearest centre from float32 dot products, or "cannot tell" where rounding could decide it.

A row's score for a centre is |c|² - 2 x·c, which orders the centres as their distances do.
"""

import numpy as np

from dunsup.kernels.jit import Array, helper
from dunsup.kernels.simd import WIDE32, Vec, fma, higher, if_less, item, load, lower, splat

_FLOAT32_EPSILON = 2.0**-24


@helper
def _score_error(d: int) -> float:
    """A score is within this share of |x|² + |c|² of the truth: d products, and a few roundings."""
    return 2.0 * (d + 6) * _FLOAT32_EPSILON


@helper
def screen_for(centers: Array, factor: Array, home: int) -> tuple[Array, Array, Array, Array]:
    """The frame that rows are screened in, and the centres in it. `factor` is padded.

    The frame is `(x - origin) * shrink`, with centre `home` at 0 and every centre within 1, so
    that float32 cannot overflow. `slopes` has -2c for four centres at a time, interleaved by
    column, and `biases` has |c|², which is infinite for the centres that fill the last four.
    """
    k, d = centers.shape
    reach = 1e-150
    for c in range(k):
        for j in range(d):
            reach = max(reach, abs((centers[c, j] - centers[home, j]) * factor[j]))
    origin, shrink = np.zeros(len(factor)), np.zeros(len(factor))
    for j in range(d):
        origin[j], shrink[j] = centers[home, j], factor[j] / reach
    biases = np.zeros((k + 3) // 4 * 4, np.float32)
    slopes = np.zeros(len(biases) * d, np.float32)
    for c in range(k):
        norm = 0.0
        for j in range(d):
            value = (centers[c, j] - origin[j]) * shrink[j]
            slopes[c // 4 * 4 * d + 4 * j + c % 4] = -2.0 * value
            norm += value * value
        biases[c] = norm * (1.0 - _score_error(d))  # so that the centre's own error only lowers it
    for c in range(k, len(biases)):
        biases[c] = np.inf
    return origin, shrink, slopes, biases


@helper
def _rank(score: Vec, index: int, best: Vec, second: Vec, label: Vec) -> tuple[Vec, Vec, Vec]:
    second = lower(higher(best, score), second)
    return lower(score, best), second, if_less(score, best, index, label)


@helper
def screen(tile: Array, d: int, slopes: Array, biases: Array) -> Vec:
    """Each tile row's label, or NaN where float32 cannot tell."""
    best = second = splat(np.float32(np.inf), WIDE32)
    label = norm = splat(np.float32(0), WIDE32)
    for c in range(0, len(biases), 4):
        s0 = splat(item(biases, c), WIDE32)
        s1 = splat(item(biases, c + 1), WIDE32)
        s2 = splat(item(biases, c + 2), WIDE32)
        s3 = splat(item(biases, c + 3), WIDE32)
        for j in range(d):
            x = load(tile, j * WIDE32, WIDE32)
            at = c * d + 4 * j
            s0 = fma(x, item(slopes, at), s0)
            s1 = fma(x, item(slopes, at + 1), s1)
            s2 = fma(x, item(slopes, at + 2), s2)
            s3 = fma(x, item(slopes, at + 3), s3)
        best, second, label = _rank(s0, c, best, second, label)
        best, second, label = _rank(s1, c + 1, best, second, label)
        best, second, label = _rank(s2, c + 2, best, second, label)
        best, second, label = _rank(s3, c + 3, best, second, label)
    for j in range(d):
        x = load(tile, j * WIDE32, WIDE32)
        norm = fma(x, x, norm)
    # For the winner |c|² <= 4|x|² + 2 best, so its error is under that share of 5|x|² + 2 best, and one
    # distant centre does not widen the margin. The runner-up may be off by as much the other way.
    margin = fma(fma(norm, 5.0, best + best), 2.1 * _score_error(d), 1e-30)
    return if_less(margin, second - best, label, np.nan)

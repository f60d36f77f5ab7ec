"""Rows and centres as bytes or float32, and bounds on their distances from those codes.

A point is placed at z = (x - origin) * shrink, and coded as a nearby point, `scale * code`. By the
triangle inequality, two points' distance is that of their codes, give or take their two errors.
"""

from typing import Any, NamedTuple

import numpy as np

from dunsup.kernels.jit import Array, frozen, helper, kernel
from dunsup.kernels.memory import aligned, pooled
from dunsup.kernels.simd import (
    WIDE64,
    add_products,
    as_float32,
    fma,
    if_less,
    item,
    least,
    load,
    load_octet,
    lower,
    magnitude,
    prefetch,
    splat,
    store,
    total,
)

#: The centres that lie side by side in a vector, and the rows that meet them at once.
PANEL, ROWS = WIDE64, 8
#: The columns of `Coded.facts`. A norm is the code's square, less what float32 could get wrong.
SCALE, NORM, ERROR = range(3)
_FLOAT32_EPSILON = 2.0**-24
#: Adding this and taking it away rounds a float64 to a whole number.
_ROUNDER = 1.5 * 2.0**52
#: Past this, a square could overflow float32. Such a row, like one with a hole, gets an infinite error.
_FARTHEST = 1e12


class Coded(NamedTuple):
    """Points in code. A word is a float32, or four signed bytes in an int32."""

    words: Array  # (n, words)
    facts: Array  # (n, 3) float32
    offsets: Array  # (n,) what undoes the 128 that a panel adds to each of its bytes


class Panels(NamedTuple):
    """Coded centres, word by word, in panels. A place with no centre has an infinite norm."""

    words: Array  # (panels, words, PANEL)
    scales: Array  # (places,)
    norms: Array  # (places,)
    errors: Array  # (panels,) the largest in each


@helper
def rounding(d: int) -> float:
    """A squared distance in float32 is within this share of the two points' squared norms."""
    return 2.0 * (d + 12) * _FLOAT32_EPSILON


def coded(rows: Array, origin: Array, shrink: Array, dtype: Any) -> Coded:
    """(n, d) rows as int8 or float32. `origin` and `shrink` are padded to whole octets."""
    codes, facts = pooled((len(rows), len(origin)), dtype), np.empty((len(rows), 3), np.float32)
    words = codes.view(np.int32) if dtype == np.int8 else codes
    offsets = np.empty(len(rows), words.dtype)
    _encode(frozen(rows), origin, shrink, np.empty(len(origin)), codes, facts, offsets)
    return Coded(words, facts, offsets)


def in_panels(centers: Coded, center_at: Array, d: int) -> Panels:
    """Centres of d features, at the places that `center_at` gives them. It has -1 for none."""
    count = (d + 3) // 4 if centers.words.dtype == np.int32 else d
    words = aligned((len(center_at) // PANEL, count, PANEL), centers.words.dtype)
    words[:] = centers.words[center_at, :count].reshape(-1, PANEL, count).transpose(0, 2, 1)
    if words.dtype == np.int32:
        words.view(np.uint8)[:] ^= 128
    blank = np.array([0, np.inf, 0], np.float32)
    scales, norms, errors = np.where(
        center_at[:, None] < 0, blank, centers.facts[center_at]
    ).T.copy()
    return Panels(words, scales, norms, errors.reshape(-1, PANEL).max(axis=1))


@kernel
def _encode(
    rows: Array, origin: Array, shrink: Array, z: Array, codes: Array, facts: Array, offsets: Array
) -> None:
    (n, d), width, is_bytes = rows.shape, len(origin), codes.itemsize == 1
    for i in range(n):
        lowest = splat(0.0, 8)
        for j in range(0, width, 8):
            prefetch(rows, (i + 3) * d + j)
            x = (load_octet(rows, i * d + j, d - j) - load(origin, j, 8)) * load(shrink, j, 8)
            store(z, j, x)
            lowest = lower(if_less(magnitude(x), np.inf, 0.0 - magnitude(x), -np.inf), lowest)
        largest = max(-least(lowest), 1e-30)
        if not largest < _FARTHEST:
            codes[i], offsets[i] = 0, 0
            facts[i, SCALE], facts[i, NORM], facts[i, ERROR] = 0, 0, np.inf
            continue
        scale = np.float64(np.float32(largest / 127)) if is_bytes else 1.0
        sums = squares = errors = splat(0.0, 8)
        for j in range(0, width, 8):
            x = load(z, j, 8) * (1 / scale)
            code = (x + _ROUNDER) - _ROUNDER if is_bytes else x
            store(codes, i * width + j, code)
            sums, squares, errors = (
                sums + code,
                fma(code, code, squares),
                fma(x - code, x - code, errors),
            )
        norm = total(squares) * scale**2
        facts[i, SCALE], facts[i, NORM] = scale, norm * (1 - rounding(d))
        facts[i, ERROR] = (
            np.sqrt(total(errors)) * scale * 1.001 + np.sqrt(norm) * 2 * _FLOAT32_EPSILON
        )
        offsets[i] = -128 * total(sums) if is_bytes else 0


@helper
def score_panel(
    rows: Coded, members: Array, at: int, panels: Panels, panel: int, scores: Array
) -> None:
    """Fill `scores`, (ROWS, PANEL), for the rows that `members` lists from `at` on.

    A score plus the row's norm is a lower bound on the squared distance between the two codes.
    """
    words, width, count = rows.words, rows.words.shape[1], panels.words.shape[1]
    i0, i1, i2, i3 = (
        item(members, at),
        item(members, at + 1),
        item(members, at + 2),
        item(members, at + 3),
    )
    i4, i5, i6, i7 = (
        item(members, at + 4),
        item(members, at + 5),
        item(members, at + 6),
        item(members, at + 7),
    )
    s0, s1 = splat(item(rows.offsets, i0), PANEL), splat(item(rows.offsets, i1), PANEL)
    s2, s3 = splat(item(rows.offsets, i2), PANEL), splat(item(rows.offsets, i3), PANEL)
    s4, s5 = splat(item(rows.offsets, i4), PANEL), splat(item(rows.offsets, i5), PANEL)
    s6, s7 = splat(item(rows.offsets, i6), PANEL), splat(item(rows.offsets, i7), PANEL)
    for j in range(count):
        line = load(panels.words, (panel * count + j) * PANEL, PANEL)
        s0 = add_products(line, item(words, i0 * width + j), s0)
        s1 = add_products(line, item(words, i1 * width + j), s1)
        s2 = add_products(line, item(words, i2 * width + j), s2)
        s3 = add_products(line, item(words, i3 * width + j), s3)
        s4 = add_products(line, item(words, i4 * width + j), s4)
        s5 = add_products(line, item(words, i5 * width + j), s5)
        s6 = add_products(line, item(words, i6 * width + j), s6)
        s7 = add_products(line, item(words, i7 * width + j), s7)
    scales, norms = (
        load(panels.scales, panel * PANEL, PANEL) * -2.0,
        load(panels.norms, panel * PANEL, PANEL),
    )
    facts = rows.facts
    store(scores, 0 * PANEL, fma(as_float32(s0) * scales, item(facts, 3 * i0), norms))
    store(scores, 1 * PANEL, fma(as_float32(s1) * scales, item(facts, 3 * i1), norms))
    store(scores, 2 * PANEL, fma(as_float32(s2) * scales, item(facts, 3 * i2), norms))
    store(scores, 3 * PANEL, fma(as_float32(s3) * scales, item(facts, 3 * i3), norms))
    store(scores, 4 * PANEL, fma(as_float32(s4) * scales, item(facts, 3 * i4), norms))
    store(scores, 5 * PANEL, fma(as_float32(s5) * scales, item(facts, 3 * i5), norms))
    store(scores, 6 * PANEL, fma(as_float32(s6) * scales, item(facts, 3 * i6), norms))
    store(scores, 7 * PANEL, fma(as_float32(s7) * scales, item(facts, 3 * i7), norms))

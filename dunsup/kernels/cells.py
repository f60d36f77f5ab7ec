"""The nearest of many centres, which are grouped in cells.

A row first searches its nearest cell, which bounds how far its centre can be. It then searches only
the cells that reach within that bound. Centres that the codes cannot rule out are compared in
float64, so labels are exact. A quick search visits only a few cells, and trusts the codes.
"""

from typing import Any, NamedTuple

import numpy as np

from dunsup.kernels.codes import ERROR, NORM, PANEL, ROWS, Coded, Panels, rounding, score_panel
from dunsup.kernels.jit import Array, helper, kernel, routine
from dunsup.kernels.simd import (
    fma,
    if_less,
    item,
    lanes_below,
    least,
    load,
    load_octet,
    lower,
    lowest_bit,
    or_zero,
    splat,
    store,
    total,
)
from dunsup.kernels.tiles import aligned_zeros

#: Limits are raised by this factor and this much, for their own rounding and for underflow.
_SURPLUS, _FLOOR = np.float32(1.00001), np.float32(1e-30)
#: Candidates wait to be compared, up to this many for each row: a nearer one rules most of them out.
_WAITING_PER_ROW = 24


class Cells(NamedTuple):
    """Centres, cell after cell."""

    panels: Panels
    center_at: Array  # (places,)
    starts: Array  # (cells + 1,) the first panel of each
    middles: Panels
    radii: Array  # (places of middles,) float32, in the codes' units, with the middle's own error


class _State(NamedTuple):
    """What is known so far. Each has an entry for each row, but the candidates."""

    bounds: Array  # on the distance from the row's code to its centre
    errors: Array  # of the row's code
    labels: Array
    squares: Array  # exact, to the centre in `labels`
    candidates: Array  # (waiting, 2) a row and a place
    gaps: Array  # (waiting,) the least that the row's code can be from that centre


@helper
def square_between(rows: Array, i: int, centers: Array, c: int, factor: Array) -> float:
    """In float64. `factor` is padded."""
    d, parts = rows.shape[1], splat(0.0, 8)
    for j in range(0, d, 8):
        gap = load_octet(rows, i * d + j, d - j) - load_octet(centers, c * d + j, d - j)
        gap = or_zero(gap) * load(factor, j, 8)
        parts = fma(gap, gap, parts)
    return total(parts)


@routine
def _decide(
    rows: Array,
    centers: Array,
    factor: Array,
    center_at: Array,
    state: _State,
    waiting: int,
    is_last: bool,
) -> None:
    """Compare the candidates that are still within their rows' bounds. Of equals, the first wins."""
    bounds, errors, labels, squares, candidates, gaps = state
    rivals = np.zeros(len(rows), np.int32)
    for w in range(waiting):
        i = candidates[w, 0]
        rivals[i] += gaps[w] <= bounds[i] + 2 * errors[i]
    for w in range(waiting):
        i, c = candidates[w, 0], center_at[candidates[w, 1]]
        if not gaps[w] <= bounds[i] + 2 * errors[i]:
            continue
        if is_last and rivals[i] == 1 and labels[i] < 0:
            labels[i] = c
            continue
        square = square_between(rows, i, centers, c, factor)
        if labels[i] < 0 or square < squares[i] or (square == squares[i] and c < labels[i]):
            labels[i], squares[i] = c, square


@helper
def _limit(reach: Any, norm: Any) -> Any:
    """The score under which two codes may be within `reach` of each other."""
    return reach * reach * _SURPLUS + _FLOOR - norm


@helper
def _score_middles(rows: Coded, middles: Panels, scores: Array) -> Array:
    n, places = len(rows.words), len(middles.norms)
    everyone, found = (
        np.minimum(np.arange(n + ROWS), n - 1),
        np.empty((n + ROWS, places), np.float32),
    )
    for at in range(0, n, ROWS):
        for panel in range(places // PANEL):
            score_panel(rows, everyone, at, middles, panel, scores)
            for r in range(ROWS):
                store(found, (at + r) * places + panel * PANEL, load(scores, r * PANEL, PANEL))
    return found


@helper
def _least_above(to_middles: Array, i: int, floor: Any) -> Any:
    places, best = to_middles.shape[1], splat(np.float32(np.inf), PANEL)
    for first in range(0, places, PANEL):
        line = load(to_middles, i * places + first, PANEL)
        best = lower(if_less(floor, line, line, np.inf), best)
    return least(best)


@helper
def _enlist(
    rows: Coded,
    cells: Cells,
    to_middles: Array,
    state: _State,
    ranks: range,
    members: Array,
    counts: Array,
) -> None:
    """List each row in the cells that it must search, of those with these ranks by nearness.

    A range that is empty has no end.
    """
    places, counts[:] = to_middles.shape[1], 0
    for i in range(len(rows.words)):
        floor = ceiling = np.float32(-np.inf)
        for rank in range(max(ranks.start, ranks.stop)):
            ceiling = _least_above(to_middles, i, ceiling)
            floor = ceiling if rank < ranks.start else floor
        ceiling = ceiling if len(ranks) else np.float32(np.inf)
        reach = state.bounds[i] + 2 * rows.facts[i, ERROR]
        for first in range(0, places, PANEL):
            line = load(to_middles, i * places + first, PANEL)
            limits = _limit(load(cells.radii, first, PANEL) + reach, rows.facts[i, NORM])
            bits = (
                lanes_below(line, limits) & ~lanes_below(ceiling, line) & lanes_below(floor, line)
            )
            while bits:
                cell, bits = first + lowest_bit(bits), bits & (bits - 1)
                members[cell, counts[cell]] = i
                counts[cell] += 1
    for cell in range(len(counts)):  # the last rows repeat, to fill the last eight
        for spare in range(counts[cell], counts[cell] + ROWS if counts[cell] else 0):
            members[cell, spare] = members[cell, spare - 1]


@kernel
def search(
    values: Array,
    rows: Coded,
    centers: Array,
    factor: Array,
    cells: Cells,
    probes: int,
    labels: Array,
) -> None:
    """Fill `labels` for `values`, which are `rows` in code. With `probes`, visit only so many cells."""
    (n, d), count = values.shape, len(cells.starts) - 1
    trust = np.float32(0 if probes else 1)
    errors = rows.facts[:, ERROR].copy()
    for i in range(n):
        labels[i], errors[i] = -1, errors[i] * trust if errors[i] < np.inf else np.inf
    room = _WAITING_PER_ROW * n + ROWS * PANEL
    bounds, candidates, gaps = (
        np.full(n, np.inf, np.float32),
        np.empty((room, 2), np.int32),
        np.empty(room, np.float32),
    )
    state = _State(bounds, errors, labels, np.empty(n), candidates, gaps)
    scores = aligned_zeros(ROWS * PANEL, np.float32).reshape(ROWS, PANEL)
    limits, waiting, slack = np.empty(n + ROWS, np.float32), 0, np.float32(rounding(d))
    to_middles = _score_middles(rows, cells.middles, scores)
    members, counts = np.empty((count, n + ROWS), np.int16), np.empty(count, np.int64)
    for ranks in (range(0, 1), range(1, probes)):
        _enlist(rows, cells, to_middles, state, ranks, members, counts)
        for cell in range(count):
            panels, first = range(cells.starts[cell], cells.starts[cell + 1]), cell * (n + ROWS)
            worst = cells.panels.errors[panels.start : panels.stop].max() * trust
            for at in range(counts[cell]):
                i = item(members, first + at)
                reach = item(bounds, i) + item(errors, i) + item(errors, i) + worst
                limits[at] = _limit(reach, item(rows.facts, 3 * i + NORM))
            limits[counts[cell] : counts[cell] + ROWS] = -np.inf
            for panel in panels:
                error = cells.panels.errors[panel] * trust
                for at in range(0, counts[cell], ROWS):
                    score_panel(rows, members, first + at, cells.panels, panel, scores)
                    close = 0
                    for r in range(ROWS):
                        close |= (
                            lanes_below(load(scores, r * PANEL, PANEL), item(limits, at + r)) != 0
                        ) << r
                    while close:
                        r, close = lowest_bit(close), close & (close - 1)
                        i, line = item(members, first + at + r), load(scores, r * PANEL, PANEL)
                        norm = item(rows.facts, 3 * i + NORM)
                        # A centre's norm is at most twice the row's plus twice their square.
                        most = (least(line) + norm * (1 + 7 * slack)) * (1 + 6 * slack)
                        bounds[i] = min(bounds[i], np.sqrt(max(most, 0) + _FLOOR) + error)
                        reach = bounds[i] + 2 * errors[i]
                        limits[at + r] = _limit(reach + worst, norm)
                        bits = lanes_below(line, _limit(reach + error, norm))
                        while bits:
                            lane, bits = lowest_bit(bits), bits & (bits - 1)
                            candidates[waiting, 0], candidates[waiting, 1] = i, panel * PANEL + lane
                            gaps[waiting] = (
                                np.sqrt(max(scores[r, lane] + norm, 0)) / _SURPLUS - error
                            )
                            waiting += 1
                    if waiting > room - ROWS * PANEL:
                        _decide(values, centers, factor, cells.center_at, state, waiting, False)
                        waiting = 0
    _decide(values, centers, factor, cells.center_at, state, waiting, True)


@kernel
def own_squares(rows: Array, labels: Array, centers: Array, factor: Array, squares: Array) -> None:
    """Fill each row's squared distance to its own centre."""
    for i in range(len(rows)):
        squares[i] = square_between(rows, i, centers, labels[i], factor)

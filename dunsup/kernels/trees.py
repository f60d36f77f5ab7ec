"""Trees from a square matrix: DIANA, and the centroid linkage of rows that have weights."""

import numpy as np

from dunsup.kernels.jit import Array, kernel


@kernel
def divide(matrix: Array, weights: Array, pairs: Array, heights: Array) -> None:
    """DIANA (Kaufman and Rousseeuw 1990, chapter 6). O(m²) for the split of m rows.

    Each split gives a row of either side and the diameter, and comes before those of its parts.
    """
    n = len(matrix)
    order, spans, count = np.arange(n), np.zeros((n, 2), np.intp), 1
    spans[0, 1] = n
    inside, outside, farthest = np.zeros(n), np.zeros(n), np.full(n, -1)
    group = np.zeros(n, np.intp)
    for i in range(n):
        for j in range(n):
            inside[i] += weights[j] * matrix[i, j]
    for step in range(n - 1):
        low, high = spans[step, 0], spans[step, 1]
        diameter = left = moved = 0.0
        for i in order[low:high]:
            group[i] = step + 1
        for i in order[low:high]:
            if farthest[i] < 0 or group[farthest[i]] != step + 1:
                farthest[i] = i
                for j in order[low:high]:
                    farthest[i] = j if matrix[i, j] > matrix[i, farthest[i]] else farthest[i]
            diameter, left = max(diameter, matrix[i, farthest[i]]), left + weights[i]
            outside[i] = 0.0
        middle = high  # the splinter group grows from the end of the span
        while middle - low > 1:
            best, most = low, -np.inf
            for place in range(low, middle):
                i = order[place]
                pull = inside[i] / (left - min(weights[i], 1.0)) - (
                    outside[i] / moved if moved else 0.0
                )
                if pull > most or (pull == most and i < order[best]):
                    best, most = place, pull
            if moved and most <= 1e-12 * diameter:
                break
            i, middle = order[best], middle - 1
            order[best], order[middle] = order[middle], i
            left, moved = left - weights[i], moved + weights[i]
            for j in order[low:high]:
                inside[j] -= weights[i] * matrix[i, j]
                outside[j] += weights[i] * matrix[i, j]
        for i in order[middle:high]:
            inside[i] = outside[i]
        pairs[step, 0], pairs[step, 1], heights[step] = order[low], order[middle], diameter
        for first, last in ((low, middle), (middle, high)):
            if last - first > 1:
                spans[count, 0], spans[count, 1], count = first, last, count + 1


@kernel
def centroid_merges(matrix: Array, sizes: Array, pairs: Array, heights: Array) -> None:
    """Lance and Williams's (1967) updates of squares, which overwrite `matrix` and `sizes`. Usually O(n²)."""
    n = len(matrix)
    partners, gaps = np.full(n, -1), np.zeros(n)
    for step in range(n - 1):
        a = -1
        for i in range(n):
            if sizes[i] > 0 and partners[i] < 0:
                gaps[i] = np.inf
                for j in range(n):
                    if matrix[i, j] < gaps[i] and sizes[j] > 0 and j != i:
                        partners[i], gaps[i] = j, matrix[i, j]
            if sizes[i] > 0 and (a < 0 or gaps[i] < gaps[a]):
                a = i
        b, gap = partners[a], gaps[a]
        pairs[step, 0], pairs[step, 1], heights[step] = a, b, gap
        size_a, size_b, both = sizes[a], sizes[b], sizes[a] + sizes[b]
        sizes[a], sizes[b] = both, 0.0
        for i in range(n):
            new = (size_a * matrix[a, i] + size_b * matrix[b, i]) / both
            new -= size_a * size_b * gap / both**2
            matrix[a, i] = matrix[i, a] = new
            if new < gaps[i] and i != a:
                partners[i], gaps[i] = a, new
            elif i == a or partners[i] == a or partners[i] == b:
                partners[i] = -1


@kernel
def number_merges(pairs: Array, linkage: Array) -> None:
    """Fill the nodes and sizes of a linkage matrix, from merges given by any row of either side."""
    n = len(pairs) + 1
    parents, sizes = np.arange(2 * n - 1), np.ones(2 * n - 1)
    for step in range(n - 1):
        new, sides = n + step, linkage[step]
        for side in range(2):
            node = pairs[step, side]
            while parents[node] != node:
                parents[node], node = new, parents[node]
            parents[node], sides[side] = new, node
        sizes[new] = sides[3] = sizes[int(sides[0])] + sizes[int(sides[1])]
        sides[0], sides[1] = min(sides[0], sides[1]), max(sides[0], sides[1])

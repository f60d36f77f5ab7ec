"""The whole surface: the fastest peer's time over ours. MATCH=REGEX picks rows"""

import tempfile

import numpy as np

from benchmarks import (
    lakes,
    matrix,
    surface_commands,
    surface_estimators,
    surface_functions,
    surface_inputs,
    surface_monthly,
    surface_tables,
)

#: Rows, columns and clusters: for the methods that take all rows, and for those on pairs.
SHAPES = [(500, 7, 4), (400_000, 2, 2), (300_000, 7, 6), (20_000, 300, 6), (60_000, 7, 1000)]
PAIRWISE_SHAPES = [(500, 7, 4), (3000, 2, 2), (3000, 300, 4), (3000, 7, 1000)]


def run():
    parts = [
        (SHAPES, surface_estimators.on_all_rows),
        (PAIRWISE_SHAPES, surface_estimators.on_pairs),
        (SHAPES, surface_functions.on_all_rows),
        (PAIRWISE_SHAPES, surface_functions.on_pairs),
        (SHAPES, surface_monthly.on_all_rows),
    ]
    with tempfile.TemporaryDirectory() as folder:
        matrix.print_heading(matrix.KINDS)
        for shapes, part in parts:
            for n, d, k in shapes:
                rows = lakes.overlapping_rows(np.random.default_rng([5, n, d]), n, d, k)
                part(f"{n:,} x {d}, k = {k}:", matrix.inputs_of(rows, folder), k, folder)
        surface_tables.run(folder)
        surface_inputs.run(folder)
        surface_commands.flights(folder)
        surface_commands.commands(folder)
    print(
        "cells under 1: {}; from 1 to 2: {}; 2 or more: {}".format(
            *(matrix.tally[j] for j in range(3))
        )
    )

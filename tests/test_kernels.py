import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist

from dunsup.kernels.columns import all_finite, column_sums, row_major, side_by_side
from dunsup.kernels.linear import centred_dot
from dunsup.kernels.nearest import nearest, nearest_squares, nearest_sums
from dunsup.kernels.scatter import centred_products
from dunsup.kernels.ward import ward_merge
from tests.helpers import ROOT

shapes = given(
    n=st.integers(1, 300),
    d=st.integers(1, 41),
    k=st.integers(1, 21),
    dtype=st.sampled_from([np.float32, np.float64]),
)


def make(n, d, dtype):
    rng = np.random.default_rng([n, d])
    return rng, rng.normal(3, 1, size=(n, d)).astype(dtype), rng.uniform(0.5, 2, n)


@shapes
def test_nearest_matches_brute_force(n, d, k, dtype):
    rng, rows, weights = make(n, d, dtype)
    centers, factor = rng.normal(3, 1, size=(k, d)), rng.uniform(0.1, 3, d)
    squares = cdist(rows * factor, centers * factor, "sqeuclidean")
    labels, sums = nearest_sums(rows, weights, centers, factor)
    assert_array_equal(labels, squares.argmin(axis=1))
    assert_allclose(nearest_squares(rows, centers, factor)[1], squares.min(axis=1))
    terms = np.c_[rows - centers[labels], squares.min(axis=1), np.ones(n)]
    assert_allclose(sums, np.eye(k)[labels].T * weights @ terms, atol=1e-9)


@pytest.mark.parametrize("apart", [1e2, 1e4, 1e8, 1e12])
def test_nearest_is_exact_where_float32_cannot_tell(rng, apart):
    centers = rng.normal(size=(12, 5)) + apart * np.repeat(rng.normal(size=(3, 5)), 4, axis=0)
    rows = centers[rng.integers(12, size=20_000)] + rng.normal(size=(20_000, 5))
    labels = nearest(rows, centers, np.ones(5))
    assert_array_equal(labels, cdist(rows, centers).argmin(axis=1))


@shapes
def test_column_kernels_match_numpy(n, d, k, dtype):
    rng, rows, weights = make(n, d, dtype)
    gaps = rows.astype(float) - rows[0]
    expected = [weights @ gaps, weights @ gaps**2, rows.min(axis=0), rows.max(axis=0)]
    assert_allclose(column_sums(rows, weights), expected, atol=1e-9)
    assert_array_equal(row_major(np.asfortranarray(rows)[n // 3 :]), rows[n // 3 :])
    assert_array_equal(side_by_side(list(rows.T), dtype), rows)
    assert all_finite(rows)
    rows.flat[rng.integers(rows.size)] = [np.nan, np.inf][k % 2]
    assert not all_finite(rows)


@shapes
def test_products_match_numpy(n, d, k, dtype):
    rng, rows, weights = make(n, d, dtype)
    mean, directions = rng.normal(size=d), rng.normal(size=(k, d))
    centred = rows - mean
    assert_allclose(centred_products(rows, weights, mean), centred.T * weights @ centred)
    assert_allclose(centred_products(rows, None, mean), centred.T @ centred)
    assert_allclose(centred_dot(rows, mean, directions), centred @ directions.T, rtol=1e-6)


@shapes
def test_ward_merge_matches_scipy(n, d, k, dtype):
    _, rows, _ = make(n + k + 1, d, float)
    labels = fcluster(linkage(rows, "ward"), k, "maxclust")
    expected = [rows[labels == label].mean(axis=0) for label in range(1, k + 1)]
    merged = ward_merge(rows, np.ones(len(rows)), np.ones(d), k)
    assert_allclose(np.sort(merged, axis=0), np.sort(expected, axis=0))


def test_kernels_compile_cold_for_the_narrowest_vectors(tmp_path):
    """Machines without AVX-512 get other tile sizes, and so other machine code."""
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "match"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout

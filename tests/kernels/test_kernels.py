import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal, rankdata
from sklearn.metrics import silhouette_score

import dunsup as du
from dunsup.kernels.columns import all_finite, column_sums, row_major, side_by_side
from dunsup.kernels.jit import frozen
from dunsup.kernels.linear import centred_dot
from dunsup.kernels.lloyd import rows_by_cost
from dunsup.kernels.nearest import nearest, nearest_squares, nearest_sums
from dunsup.kernels.pairwise import Formula, KernelMetric, to_points
from dunsup.kernels.ranks import mid_ranks, quantiles
from dunsup.kernels.scatter import centred_products
from dunsup.kernels.ward import ward_merge
from tests.helpers import ROOT, blobs, same_partition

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
    tall = np.tile(rows, (6000 // rows.size + 64, 1))
    assert_array_equal(row_major(np.asfortranarray(tall)[1:]), tall[1:])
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


def test_every_kernel_on_the_generic_cpu(tmp_path):
    """Machines without AVX-512 get other tile sizes, and so other machine code."""
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    command = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "not generic and not arm"]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("d", "k"), [(2, 2), (8, 9), (300, 6), (5, 900)])
def test_sums_over_many_spans_match_brute_force(d, k):
    rng, rows, weights = make(5001, d, float)
    centers = rows[rng.choice(len(rows), k, replace=False)]
    labels, sums = nearest_sums(rows, weights, centers, np.ones(d))
    gaps = rows - centers[labels]
    terms = np.c_[gaps, (gaps**2).sum(axis=1), np.ones(len(rows))]
    assert_allclose(sums, np.eye(k)[labels].T * weights @ terms, atol=1e-8)


@pytest.mark.parametrize("d", [1, 2, 3, 4, 401])
def test_products_of_very_narrow_and_wide_rows_match_numpy(d):
    _, rows, _ = make(10_007, d, float)
    assert_allclose(centred_products(rows, None, np.ones(d)), (rows - 1).T @ (rows - 1))


@shapes
def test_distances_to_points_match_scipy(n, d, k, dtype):
    rng, rows, _ = make(n, d, dtype)
    points, factor = rng.normal(size=(2 * k, d)), rng.uniform(0.1, 3, d)
    found = to_points(KernelMetric(Formula.EUCLIDEAN, points[0], factor), rows, points)
    assert_allclose(found, cdist(rows * factor, points * factor), rtol=1e-6)


@given(st.integers(1, 60), st.integers(1, 4), st.floats(0, 1))
def test_quantiles_and_ranks_agree_with_repeated_rows(n, count, level):
    rng = np.random.default_rng([n, count])
    rows, repeats, groups = (
        rng.normal(size=(n, 3)).round(1),
        rng.integers(1, 4, n),
        rng.integers(count, size=n),
    )
    ranks = rankdata(rows.repeat(repeats, axis=0), axis=0)[repeats.cumsum() - 1] - 0.5
    assert_allclose(mid_ranks(rows, repeats * 1.0), ranks)
    rows[rng.random(rows.shape) < 0.2] = np.nan
    frame = pd.DataFrame(rows.repeat(repeats, axis=0))
    by_group = frame.groupby(groups.repeat(repeats)).quantile(level).reindex(range(count))
    (found,) = quantiles(rows, repeats * 1.0, [level], groups, count)
    assert_allclose(found, np.vstack([by_group, frame.quantile(level)]), atol=1e-9)


def test_rows_are_drawn_by_cost_and_never_without_any():
    weights, costs = frozen(np.array([1.0, 1, 2, 1, 1])), frozen(np.array([0.0, 1, 1, 0, 1]))
    draws = {0.0: [1], 0.24: [1], 0.25: [2], 0.74: [2], 0.75: [4], 0.999: [4]}
    for share, rows in draws.items():
        assert rows_by_cost(weights, costs, np.array([share, share])).tolist() == rows
    assert not len(rows_by_cost(weights, frozen(costs * 0), np.array([0.5])))


def test_a_changed_helper_is_compiled_afresh(tmp_path):
    folder = tmp_path / "dunsup/kernels"
    folder.mkdir(parents=True)
    shutil.copy(ROOT / "dunsup/kernels/jit.py", folder)
    (folder / "__init__.py").touch(), (folder.parent / "__init__.py").touch()
    (folder / "outer.py").write_text(
        "from dunsup.kernels.inner import inner\nfrom dunsup.kernels.jit import kernel\n"
        "@kernel\ndef outer():\n    return inner()\n"
    )
    script = "from dunsup.kernels.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}

    def run(answer):
        (folder / "inner.py").write_text(
            f"from dunsup.kernels.jit import helper\n@helper\ndef inner():\n    return {answer}\n"
        )
        command = [sys.executable, "-B", "-c", script]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
    assert len(list(folder.rglob("*.nbi"))) == 1


@pytest.mark.parametrize("model", ["EII", "VVI", "VVV"])
@pytest.mark.parametrize("d", [3, 11])
def test_mixture_densities_match_scipy(rng, model, d):
    rows = blobs(rng, 301, d, 2)[0]
    fit = du.GaussianMixture(2, covariance_type=model).fit(rows)
    parts = zip(fit.weights_, fit.means_, fit.covariances_, strict=True)
    expected = np.log(sum(w * multivariate_normal(m, c).pdf(rows) for w, m, c in parts))
    assert_allclose(fit.score_samples(rows), expected, rtol=1e-9)


@pytest.mark.parametrize("method", ["single", "ward", "average"])
def test_trees_match_scipy(rng, method):
    rows = rng.normal(size=(203, 5))
    tree = du.AgglomerativeClustering(linkage=method).fit(rows).linkage_matrix_
    assert_allclose(tree[:, 2], linkage(rows, method)[:, 2], rtol=1e-6)


def test_medoids_splits_and_silhouettes_find_the_groups(rng):
    rows, truth = blobs(rng, 203, 5, 3)
    for model in (du.KMedoids(3), du.DivisiveClustering(3), du.FuzzyClustering(3), du.KMeans(3)):
        assert same_partition(model.fit_predict(rows), truth)
    assert_allclose(du.silhouette(model, rows).average, silhouette_score(rows, truth), rtol=1e-5)


FOR_ARM = """
import re, numpy as np, pandas as pd, dunsup as du, sys
from llvmlite import binding
from numba.core.dispatcher import Dispatcher

rows = np.random.default_rng(0).normal(size=(3000, 11))
for model in du.PCA(), du.KMeans(3), du.GaussianMixture(2, covariance_type="VVV"), du.KMedoids(2):
    model.fit(pd.DataFrame(rows))
binding.initialize_all_targets(), binding.initialize_all_asmprinters()
machine = binding.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(cpu="neoverse-n1")
modules = [module for name, module in sys.modules.items() if name.startswith("dunsup.kernels.")]
kernels = {k for m in modules for k in vars(m).values() if isinstance(k, Dispatcher)}
for kernel in kernels:
    for code in () if kernel.targetoptions.get("no_cpython_wrapper") else kernel.inspect_llvm().values():
        code = re.sub(r'(?m)^target .*|"target-(cpu|features)"="[^"]*"', "", code)
        code = code.replace("@llvm.x86.", "@x86.")  # of Numba's reference counts
        assembly = machine.emit_assembly(binding.parse_assembly(code))
        bodies = re.findall(r"(?ms)^define .*?@(\\S+?)\\((.*?)^}", code)
        masked = sum("llvm.masked." in body for name, body in bodies if "array_edge" not in name)
        print(kernel.__name__, masked, len(re.findall(r"fmla\\s+v", assembly)))
"""


def test_the_code_for_arm_has_vectors_and_no_masked_access_in_its_loops(tmp_path):
    generic = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    printed = subprocess.check_output([sys.executable, "-c", FOR_ARM], env=os.environ | generic)
    table = pd.read_csv(io.BytesIO(printed), sep=" ", names=["kernel", "masked", "fused"])
    assert len(table) > 10 and table.query("masked > 0").empty
    assert table.set_index("kernel").loc[["expect"], "fused"].min() > 0

import warnings
from itertools import combinations

import dask
import fastcluster
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, pdist

import dunsup as du
from dunsup.pairwise.linkage import LINKAGES
from tests.helpers import (
    any_structure,
    any_units,
    cases,
    load_case,
    needs_shared,
    options_of,
    reference_table,
    same_partition,
    write_lake,
)

pytestmark = any_units
ESTIMATORS = [du.AgglomerativeClustering, du.DivisiveClustering, du.KMedoids, du.FuzzyClustering]
FROM_R = {"mcquitty": "weighted", "ward.D2": "ward"}


@pytest.mark.parametrize("precomputed", [False, True])
@pytest.mark.parametrize("case", cases("hclust"))
def test_trees_agree_with_hclust(case, precomputed):
    data, answer = load_case(case)
    options = options_of(case)
    if precomputed:
        data, options = du.distances(data, **options), {"metric": "precomputed"}
    for name, expected in answer["by_linkage"].items():
        model = du.AgglomerativeClustering(linkage=FROM_R.get(name, name), **options).fit(data)
        assert model.exact_ and hierarchy.is_valid_linkage(model.linkage_matrix_)
        assert_allclose(model.linkage_matrix_[:, 2], expected["heights"])
        assert_allclose(model.cophenetic_correlation_, expected["cophenetic_correlation"])
        assert_allclose(model.coefficient_, expected["agnes_coefficient"] or model.coefficient_)
        for k, labels in expected["cuts"].items():
            cut = model.cut(int(k))
            assert same_partition(cut.labels_, labels)
            assert_array_equal(cut.predict(data), cut.labels_)
            assert cut.cluster_sizes_.tolist() == sorted(np.bincount(labels)[1:], reverse=True)


@pytest.mark.parametrize("case", cases("diana"))
def test_divisive_trees_agree_with_diana(case):
    frame, answer = load_case(case)
    model = du.DivisiveClustering(**options_of(case)).fit(frame)
    assert hierarchy.is_valid_linkage(model.linkage_matrix_)
    assert_allclose(model.linkage_matrix_[:, 2], answer["heights"])
    assert_allclose(model.coefficient_, answer["divisive_coefficient"])
    assert all(
        same_partition(model.cut(int(k)).labels_, labels) for k, labels in answer["cuts"].items()
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", cases("pam"))
def test_medoids_are_at_least_as_good_as_pams(case, seed):
    frame, answer = load_case(case)
    for k, expected in answer["by_k"].items():
        model = du.KMedoids(int(k), random_state=seed, **options_of(case)).fit(frame)
        assert model.inertia_ / len(frame) <= expected["objective"] * (1 + 1e-12)
        assert model.medoids_.equals(frame.iloc[model.medoid_indices_])
        matrix = du.distances(frame, **options_of(case))[:, model.medoid_indices_]
        assert_allclose(model.transform(frame), matrix, atol=1e-12)
        assert_allclose(model.inertia_, matrix.min(axis=1).sum())


@pytest.mark.parametrize("case", cases("fanny"))
def test_memberships_agree_with_fanny(case):
    frame, answer = load_case(case)
    for k, expected in answer["by_k"].items():
        model = du.FuzzyClustering(int(k), fuzziness=case["memb_exp"], **options_of(case)).fit(
            frame
        )
        ours, theirs = model.predict_proba(frame), np.array(expected["memberships"])
        assert_allclose(ours[:, cdist(theirs.T, ours.T).argmin(axis=1)], theirs, atol=2e-6)
        assert_allclose(model.objective_, expected["objective"])
        assert_allclose(model.dunn_coefficient_, expected["dunn_coefficient"], rtol=1e-5)


@given(
    st.integers(3, 120),
    st.sampled_from([name for name in LINKAGES if name != "ward.D"]),
    st.floats(0, 1),
)
def test_cuts_by_height_match_scipy(n, method, level):
    values = np.random.default_rng(n).normal(size=(n, 3))
    expected = hierarchy.linkage(values, method)
    height = level * expected[:, 2].max() * 1.01
    model = du.AgglomerativeClustering(height=height, linkage=method).fit(values)
    assert_allclose(model.linkage_matrix_[:, 2:], expected[:, 2:])
    assert same_partition(model.labels_, hierarchy.fcluster(expected, height, "distance"))


@pytest.mark.parametrize("method", LINKAGES)
def test_weights_in_a_tree_count_as_repeats(rng, method):
    values, weights = rng.normal(size=(60, 3)), rng.integers(1, 4, 60)
    model = du.AgglomerativeClustering(4, linkage=method)
    heights, sizes = (
        model.fit(values.repeat(weights, 0)).linkage_matrix_[-59:, 2],
        model.cluster_sizes_,
    )
    model.fit(values, sample_weight=weights)
    assert_allclose(model.linkage_matrix_[:, 2], heights)
    assert_array_equal(model.cluster_sizes_, sizes)


def test_ward_copes_with_ties(rng):
    values = rng.integers(3, size=(700, 3)).astype(float)
    linkage = du.AgglomerativeClustering().fit(values).linkage_matrix_
    assert hierarchy.is_valid_linkage(linkage) and hierarchy.is_monotonic(linkage)
    assert_allclose((linkage[:, 2] ** 2).sum() / 2, values.var(axis=0).sum() * 700)


@given(st.integers(4, 11), st.integers(1, 3))
def test_small_medoid_problems_are_solved_to_the_optimum(n, k):
    rng = np.random.default_rng([n, k])
    values, weights = rng.normal(size=(n, 2)), rng.uniform(0.1, 3, n)
    matrix = cdist(values, values, "cityblock")
    best = min(weights @ matrix[:, chosen].min(axis=1) for chosen in combinations(range(n), k))
    assert_allclose(
        du.KMedoids(k, metric="manhattan").fit(values, sample_weight=weights).inertia_, best
    )


@pytest.fixture
def sorted_lake(rng, tmp_path):
    """Three groups in sorted files, whose category dictionaries all differ."""
    truth = np.repeat([0, 1, 2], [30_000, 20_000, 10_000])
    frame = pd.DataFrame(
        {
            "x": -50 * truth - rng.random(len(truth)),
            "n": rng.integers(3, size=len(truth)) + 9 * truth,
        }
    )
    frame["kind"] = np.array(["c", "a", "b"])[truth]
    for i in range(6):
        part = frame[10_000 * i : 10_000 * (i + 1)].astype({"kind": "category"})
        part.to_parquet(tmp_path / f"part-{i}.parquet", index=False)
    return tmp_path, frame, truth


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_samples_span_all_files_and_every_row_is_assigned(sorted_lake, estimator, client):
    path, frame, truth = sorted_lake
    model = estimator(3, metric="gower", sample_size=300).fit(path)
    assert not model.exact_ and model.agreement_ == 1 and len(model.sample_) == 300
    assert model.cluster_sizes_.tolist() == [30_000, 20_000, 10_000]
    assert_array_equal(model.predict(path).compute(), truth)
    assert model.sample_.equals(frame.iloc[model.sample_indices_])
    assert {"sample_size", "agreement"} <= set(model.summary())
    with dask.config.set(scheduler="threads"):
        assert (
            estimator(3, metric="gower", sample_size=300)
            .fit(path)
            .summary()
            .equals(model.summary())
        )


def test_medoids_are_real_rows_at_their_positions(sorted_lake):
    path, frame, _ = sorted_lake
    model = du.KMedoids(3, one_hot="kind", log="x", scale=True).fit(path)
    assert model.medoids_.equals(frame.iloc[model.medoid_indices_])
    assert model.predict(model.medoids_).tolist() == [0, 1, 2]
    assert_allclose(model.inertia_, model.transform(frame).min(axis=1).sum())


@any_structure
def test_draws_respect_the_weights(rng):
    values, weights = rng.normal(size=(50_000, 2)), np.where(np.arange(50_000) < 5000, 9.0, 1.0)
    model = du.AgglomerativeClustering(sample_size=1000).fit(values, sample_weight=weights)
    assert_allclose((model.sample_indices_ < 5000).mean(), 0.5, atol=0.06)
    assert_allclose(model.cut(7).cluster_sizes_, np.bincount(model.cut(7).labels_, weights))


@any_structure
def test_other_rows_follow_their_nearest_sampled_row(rng):
    values = rng.normal(size=(5000, 2))
    model = du.AgglomerativeClustering(2, linkage="complete", sample_size=400).fit(values).cut(6)
    leaves = hierarchy.fcluster(hierarchy.linkage(pdist(model.sample_), "complete"), 6, "maxclust")
    assert same_partition(model.labels_, leaves[cdist(values, model.sample_).argmin(axis=1)])
    assert_array_equal(model.cluster_sizes_, np.bincount(model.labels_))


def test_a_sampled_row_keeps_its_label_beside_rows_with_gaps():
    frame = pd.DataFrame({"x": [0, 0, 0.0, 0], "y": [None, 0, 0.1, 1.0]})
    model = du.AgglomerativeClustering(2, metric="gower").fit(frame)
    assert_array_equal(model.predict(frame), model.labels_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_pairs_with_nothing_in_common_are_never_silently_close(estimator):
    frame = pd.DataFrame(
        {"x": [0, 0.1, 0.2, 1, None, None, None, None], "y": [None] * 4 + ["a"] * 3 + [None]}
    )
    with pytest.warns(du.DunsupWarning) as caught:
        model = estimator(3, metric="gower").fit(frame)
    assert any("12 pair(s)" in str(warning.message) for warning in caught)
    assert model.labels_[0] != model.labels_[4] and model.labels_[7] == -1


def test_a_million_levels(rng, tmp_path):
    frame = pd.DataFrame({"user": pd.Series(np.arange(1_000_000)).map("u{}".format)})
    frame["x"] = (np.arange(1_000_000) % 4 == 0) + rng.random(1_000_000) / 100
    model = du.KMedoids(2, metric="gower", sample_size=300).fit(
        write_lake(frame, tmp_path, files=4)
    )
    assert model.cluster_sizes_.tolist() == [750_000, 250_000]


@needs_shared
def test_clara_comes_within_one_percent_of_exact_pam():
    loans = reference_table("data/loan_data.csv.gz")[
        ["dti", "payment_inc_ratio", "home_", "purpose_"]
    ][:8000]
    exact, sampled = (
        du.KMedoids(8, metric="gower", sample_size=size).fit(loans) for size in (8000, 800)
    )
    assert exact.exact_ and sampled.inertia_ < 1.01 * exact.inertia_


def test_variables_can_be_clustered(rng):
    hidden = rng.normal(size=(500, 2))
    frame = pd.DataFrame(
        hidden[:, [0, 1, 0, 1, 0]] + rng.normal(0, 0.3, (500, 5)), columns=list("vwxyz")
    )
    matrix = du.distances(frame, metric="correlation", axis="columns")
    for estimator in ESTIMATORS:
        model = estimator(2, metric="precomputed").fit(matrix)
        assert model.labels_.tolist() == [0, 1, 0, 1, 0] and model.sample_.index.tolist() == list(
            "vwxyz"
        )
    with pytest.raises(du.DataError, match="subtract them from 1"):
        du.KMedoids(2, metric="precomputed").fit(frame.corr().abs())


def test_collapsed_memberships_are_announced(rng):
    with pytest.warns(du.DunsupWarning, match="uniform.*fuzziness=1.5"):
        du.FuzzyClustering(3).fit(rng.normal(size=(200, 20)))


def test_fewer_distinct_rows_than_medoids():
    with pytest.warns(du.DunsupWarning, match="only 2 distinct"):
        assert du.KMedoids(3).fit([[1], [1], [2], [1]]).cluster_sizes_.tolist() == [3, 1, 0]


@pytest.mark.parametrize("method", ["ward", "ward.D", "centroid", "median"])
def test_geometric_linkages_refuse_other_metrics(method):
    with pytest.raises(ValueError, match="needs Euclidean"):
        du.AgglomerativeClustering(linkage=method, metric="gower").fit(np.eye(3))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_sample_that_cannot_fit_is_refused(estimator):
    with pytest.raises(MemoryError, match="GB.*smaller sample_size"):
        estimator(2, sample_size=10**6).fit(np.arange(1e6)[:, None])


@pytest.mark.parametrize("command", ["hierarchical", "divisive", "medoids", "fuzzy"])
def test_the_commands(cli, lake, shops, tmp_path, command):
    done = cli(
        command,
        lake,
        "-k",
        3,
        "--keep",
        "id,name",
        "--metric",
        "gower",
        "--levels",
        "group=2,0,1",
        "--sample-size",
        200,
        "--out",
        tmp_path / "out",
    )
    assert "of 200 rows" in done.stdout and "agree to 1.00" in done.stdout, done.stderr
    assert_array_equal(pd.read_parquet(tmp_path / "out/rows")["cluster"], shops["group"])


@given(st.integers(2, 150), st.sampled_from([1, 3, 40]), st.booleans())
def test_single_and_ward_trees_match_fastcluster_with_ties_and_many_columns(n, d, tied):
    rows = np.random.default_rng([n, d]).normal(size=(n, d))
    rows = rows.round() if tied else rows
    for method in ["single"] + ["ward"] * (not tied):
        with warnings.catch_warnings(action="ignore", category=du.DunsupWarning):
            ours = du.AgglomerativeClustering(1, linkage=method).fit(rows).linkage_matrix_
        assert_allclose(ours, fastcluster.linkage(rows, method), rtol=1e-10)


@given(st.integers(2, 150), st.sampled_from(["complete", "average", "weighted"]), st.booleans())
def test_every_merge_of_a_tree_joins_the_nearest_pair_even_with_ties(n, method, tied):
    rows = np.random.default_rng(n).normal(size=(n, 3))
    rows = rows.round() if tied else rows
    with warnings.catch_warnings(action="ignore", category=du.DunsupWarning):
        ours = du.AgglomerativeClustering(1, linkage=method).fit(rows).linkage_matrix_
    gaps = np.full((2 * n - 1, 2 * n - 1), np.inf)
    gaps[:n, :n] = np.linalg.norm(rows - rows[:, None], axis=2) + np.diag([np.inf] * n)
    sizes = np.append(np.ones(n), ours[:, 3])
    for new, (pair, height) in enumerate(zip(ours[:, :2].astype(int), ours[:, 2], strict=True), n):
        assert_allclose([gaps[tuple(pair)], gaps.min()], height, rtol=1e-9, atol=1e-7)
        mean = np.average(gaps[pair], 0, sizes[pair] if method == "average" else None)
        gaps[new] = gaps[:, new] = gaps[pair].max(axis=0) if method == "complete" else mean
        gaps[pair] = gaps[:, pair] = np.inf

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import silhouette_samples
from sklearn.pipeline import make_pipeline

import dunsup as du
from dunsup.engine.merging import merge_all
from dunsup.evaluate.choice import METHODS
from dunsup.evaluate.tallies import GroupMoments, LevelCounts, Strata, level_codes
from dunsup.kernels.groups import group_moments
from dunsup.pairwise import linkage
from tests.helpers import ABC, any_units, blobs, cases, load_case, options_of, write_lake

pytestmark = any_units
CLUSTERERS = [
    du.KMeans(),
    du.GaussianMixture(covariance_type=["EII", "VVV"]),
    du.AgglomerativeClustering(),
    du.DivisiveClustering(),
    du.KMedoids(metric="manhattan"),
    du.FuzzyClustering(fuzziness=1.3),
]


def separated(rng, n, k=4):
    """Round groups of unequal size, unequally far apart."""
    centers = np.array([[0, 0, 0], [16, 0, 0], [0, 18, 0], [0, 0, 24], [22, 22, 22]])[:k]
    return rng.normal(size=(n, 3)) + centers[rng.choice(k, n, p=(p := np.arange(k) + 2) / p.sum())]


@pytest.mark.parametrize("case", cases("selection"))
def test_choices_agree_with_r(case):
    frame, answer = load_case(case)
    for estimator, expected in [
        (du.KMeans(), answer["silhouette_kmeans"]),
        (du.KMedoids(), answer["silhouette_pam"]),
    ]:
        choice = du.choose_k(estimator, frame, expected["k"])
        assert choice.best_k == expected["best_k"]
        assert_allclose(choice.table["silhouette"][:4], expected["average"][:4])
    gap = du.choose_k(du.KMeans(), frame, range(1, 9), "gap")
    assert gap.best_k == answer["gap"]["best_k"]["globalSEmax"]
    assert_allclose(gap.table["gap"], answer["gap"]["gap"], atol=0.06)
    within = np.exp(answer["gap"]["log_w"])
    assert_allclose(gap.table["variance_explained"], 1 - within / within[0], atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("estimator", CLUSTERERS, ids=lambda e: type(e).__name__)
def test_every_method_finds_the_true_k_for_every_clusterer(rng, estimator, method):
    values = separated(rng, 300)
    choice = du.choose_k(estimator, values, range(2, 8), method)
    assert choice.best_k == 4 and choice.clear
    assert choice.table.index.tolist() == list(range(2, 8))
    assert_allclose(
        choice.table.loc[4, "smallest_share"], choice.best_estimator.cluster_sizes_[-1] / 300
    )
    assert_array_equal(choice.best_estimator.labels_, choice.best_estimator.predict(values))
    assert not hasattr(estimator, "labels_")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_true_k_in_3_million_rows(rng, method):
    values = da.from_array(separated(rng, 3_000_000, 5).astype(np.float32), chunks=(400_000, 3))
    choice = du.choose_k(du.KMeans(), values, method=method)
    model = choice.best_estimator
    assert choice.best_k == 5 and model.n_samples_ == 3_000_000 and model.n_passes_ <= 6
    assert_allclose(
        choice.table.loc[5, "variance_explained"], model.between_ss_ / model.total_ss_, atol=2e-3
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(400, 2), (20_000, 8)])
@pytest.mark.parametrize("kind", ["normal", "uniform"])
def test_data_with_no_clusters_is_called_that(rng, method, shape, kind):
    with pytest.warns(du.DunsupWarning, match="no clear clusters"):
        assert not du.choose_k(
            du.KMeans(), getattr(rng, kind)(size=shape), range(2, 7), method
        ).clear


def test_a_tree_is_built_once(rng, monkeypatch):
    built, real = [], linkage.agglomerative
    monkeypatch.setattr(linkage, "agglomerative", lambda *given: built.append(1) or real(*given))
    assert (
        du.choose_k(du.AgglomerativeClustering(), separated(rng, 300), method="elbow").best_k == 4
    )
    assert len(built) == 2  # the other is of noise, to judge whether the clusters are clear


@pytest.mark.parametrize("method", METHODS)
def test_mixed_types_have_no_variance_to_explain(shops, method):
    frame = shops[ABC].assign(kind=shops["group"].map("g{}".format))
    choice = du.choose_k(du.KMedoids(metric="gower"), frame, range(2, 6), method)
    assert choice.best_k == 3 and choice.table["variance_explained"].isna().all()


def test_a_pipeline_can_be_chosen_for_saved_and_run_from_the_command(cli, lake, shops, tmp_path):
    choice = du.choose_k(make_pipeline(du.PCA(2, columns=ABC), du.KMeans()), lake)
    assert_array_equal(choice.best_estimator.predict(shops), shops["group"])
    done = cli(
        "kmeans",
        lake,
        "--columns",
        "a,b,c",
        "-k",
        "2:5",
        "--choose",
        "gap",
        "--pca",
        0.9,
        "--out",
        tmp_path / "o",
    )
    assert "Choice of k, by gap" in done.stdout
    assert du.load(tmp_path / "o/model.dunsup")[-1].choice_.index.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("n", "d", "rank", "noise"),
    [(60, 12, 2, 0.3), (500, 30, 7, 0.5), (200_000, 15, 4, 1), (100, 9, 3, 0)],
)
def test_cross_validation_recovers_a_planted_rank(rng, n, d, rank, noise):
    values = (
        rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d))
        + noise * rng.normal(size=(n, d))
        + 5
    )
    pca = du.PCA("cv").fit(da.from_array(values, chunks=(n // 3, d)))
    assert pca.n_components_ == rank and pca.n_passes_ == 1
    assert_allclose(pca.components_, du.PCA(rank).fit(values).components_, atol=1e-8)


def test_cross_validation_finds_nothing_in_noise(rng):
    with pytest.warns(du.DunsupWarning, match="No component predicts"):
        du.PCA("cv").fit(rng.normal(size=(300, 6)))


@pytest.mark.parametrize("case", cases("pam"))
def test_silhouettes_agree_with_r(case):
    frame, answer = load_case(case)
    compared = 0
    for k, expected in answer["by_k"].items():
        model = du.KMedoids(int(k), **options_of(case)).fit(frame)
        if set(model.medoids_.index.astype(str)) == set(expected["medoid_ids"]):
            result = du.silhouette(model, frame)
            assert_allclose(result.widths, expected["silhouette_widths"], atol=1e-12)
            assert_allclose(
                [result.average, result.standard_error], [expected["silhouette_average"], 0]
            )
            compared += 1
    assert compared


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "precomputed"])
def test_silhouettes_agree_with_scikit_learn(rng, metric):
    values = np.vstack([blobs(rng, 700, 4, 3, apart=2)[0], [[90, 0, 0, 0]]])
    data = du.distances(values) if metric == "precomputed" else values
    model = du.KMedoids(4, metric=metric).fit(data)
    expected, result = (
        silhouette_samples(data, model.labels_, metric=metric),
        du.silhouette(model, data),
    )
    assert_allclose(result.widths, expected, atol=1e-7)
    assert_allclose(result.by_cluster, pd.Series(expected).groupby(model.labels_).mean(), atol=1e-7)


def test_a_silhouette_is_exact_to_20_000_rows_and_honest_past_its_sample(rng, tmp_path):
    values = blobs(rng, 20_000, 3, 3, apart=2)[0]
    model, path = du.KMeans(3, scale=True).fit(values), write_lake(values, tmp_path, files=3)
    exact = du.silhouette(model, du.Dataset(path, filters=[("c0", ">", -99)]))
    assert exact.standard_error == 0 and exact.widths.index.tolist() == list(range(20_000))
    sampled = [du.silhouette(model, values, 1000, random_state=seed) for seed in range(30)]
    errors = np.array([(each.average - exact.average) / each.standard_error for each in sampled])
    assert abs(errors.mean()) < 0.7 and 0.5 < errors.std() < 1.8


def test_a_cluster_of_12_beside_one_of_100_000_is_scored(rng):
    values = np.vstack([rng.normal(size=(100_000, 2)), rng.normal(500, 1, size=(12, 2))])
    result = du.silhouette(du.KMeans(2).fit(values), da.from_array(values, chunks=(9000, 2)), 2000)
    assert (result.labels == 1).sum() == 12 and result.by_cluster[1] > 0.99
    assert_allclose(result.weights.sum(), 100_012)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_profile_matches_pandas(flights, lazy):
    frame = flights[::12].assign(late=flights["dep_delay"] > 0, offset=flights["distance"] + 1e12)
    model = du.KMeans(3, columns=["dep_delay", "distance"], scale=True, missing="drop").fit(frame)
    table = du.profile(model, dd.from_pandas(frame, 5) if lazy else frame)
    groups = pd.concat([frame.assign(cluster=model.labels_), frame.assign(cluster="all")]).groupby(
        "cluster", sort=False
    )
    assert table.index.tolist() == [0, 1, 2, -1, "all"] and not table["medians_from_sample"].any()
    assert table["size"].to_dict() == groups.size().to_dict()
    for column in ["arr_delay", "distance", "offset"]:
        for name in ["mean", "median", "std"]:
            assert_allclose(
                table[f"{column}_{name}"], groups[column].agg(name)[table.index], rtol=1e-7
            )
    assert abs(table["time_hour_mean"] - groups["time_hour"].mean()).max() < pd.Timedelta("1s")
    for column in ["origin", "dest", "late"]:
        assert (
            table[f"{column}_top"].to_dict() == groups[column].agg(lambda c: c.mode()[0]).to_dict()
        )
    assert_allclose(
        table.loc["all", "origin_top_share"], frame["origin"].value_counts(normalize=True).max()
    )
    assert "high dep_delay" in table.loc[2, "distinguished_by"]


def test_a_profile_takes_one_pass_and_says_when_medians_are_sampled(rng, tmp_path):
    values, runs = blobs(rng, 200_000, 2, 2)[0], []
    model, path = du.KMeans(2).fit(values), write_lake(values, tmp_path, files=4)
    with dask.config.set(
        scheduler=lambda graph, keys, **_: runs.append(1) or dask.get(graph, keys)
    ):
        table = du.profile(model, path, "c1")
    assert len(runs) == 1 and table["medians_from_sample"].all() and "c0_mean" not in table
    assert_allclose(table["c1_median"][:2].astype(float), model.cluster_centers_[:, 1], atol=0.05)


@given(st.lists(st.integers(0, 60), min_size=1, max_size=6))
def test_tallies_merge_to_those_of_the_whole(sizes):
    rng, n = np.random.default_rng(sizes), sum(sizes) + 1
    values, weights, keys = (
        rng.normal(1e6, 1, size=(n, 9)),
        rng.integers(1, 4, n).astype(float),
        rng.random(n),
    )
    values[rng.random(values.shape) < 0.3] = np.nan
    groups, words = (
        rng.choice(3, n, p=[0.1, 0.1, 0.8]).astype(np.int32),
        rng.choice(["x", "y", "z", None], n),
    )

    def tally(rows):
        moments = GroupMoments(*group_moments(values[rows], weights[rows], groups[rows], 3))
        levels = LevelCounts.of(
            *level_codes(pa.chunked_array([words[rows]], pa.string())),
            weights[rows],
            groups[rows],
            3,
        )
        return moments, levels, Strata(10, 3, keys[rows], groups[rows], (rows,)).trimmed()

    whole, merged = (
        tally(np.arange(n)),
        merge_all(*map(tally, np.split(np.arange(n), np.cumsum(sizes)))),
    )
    assert_allclose(merged[0].mean, whole[0].mean, rtol=1e-14)
    assert_allclose(merged[0].squares, whole[0].squares, atol=1e-7)
    counts = [
        dict(zip(t[1].levels.to_pylist(), t[1].counts.T.tolist(), strict=True))
        for t in (whole, merged)
    ]
    assert counts[0] == counts[1]
    assert_array_equal(merged[2].trimmed().payload, whole[2].payload)

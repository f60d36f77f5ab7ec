"""Many clusters: exact labels from the index, and a search that runs where the rows lie."""

import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import dunsup as du
from dunsup.engine.merging import merge_all
from dunsup.engine.workers import Cluster
from dunsup.kernels.index import CenterIndex
from dunsup.kernels.nearest import nearest, nearest_sums
from dunsup.kernels.touched import touched_sums
from tests.helpers import write_lake

KINDS = {
    "diffuse": lambda r, shape: r.normal(size=shape),
    "offset": lambda r, shape: r.normal(size=shape) + 1e9,
    "ties": lambda r, shape: r.integers(3, size=shape) * (r.random(shape[1]) < 0.3) * 1.0,
    "tails": lambda r, shape: r.standard_cauchy(shape) ** 3,
    "tight": lambda r, shape: r.normal(size=shape) * 1e-6 + r.integers(20, size=(shape[0], 1)),
    "tiny": lambda r, shape: r.normal(size=shape) * 1e-100,
}


@settings(max_examples=40)
@given(
    st.sampled_from(list(KINDS)),
    st.sampled_from([(4500, 1), (4500, 3), (4200, 13), (1200, 37), (4300, 64), (300, 250)]),
    st.integers(0, 99),
    st.sampled_from([np.float32, np.float64]),
)
def test_the_index_finds_the_same_centre_as_a_full_search(kind, shape, seed, dtype):
    random, (k, d) = np.random.default_rng(seed), shape
    points = KINDS[kind](random, (k + 203, d))
    centers, rows, factor = points[:k], points[k - 20 :].astype(dtype), random.uniform(0.5, 2, d)
    rows[-1], factor[-1] = 1e30, factor[-1] * (d == 1)
    assert_array_equal(CenterIndex(centers, factor).labels(rows), nearest(rows, centers, factor))


def test_the_index_agrees_with_scipy_and_travels_without_its_codes(rng):
    centers, rows = rng.normal(size=(5000, 48)), rng.normal(size=(1000, 48))
    index, expected = CenterIndex(centers, np.ones(48)), cdist(rows, centers, "sqeuclidean")
    labels, squares = index.squares(rows)
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_allclose(squares, expected.min(axis=1), rtol=1e-12)
    assert_array_equal(index.labels(centers, quick=True), np.arange(5000))
    assert len(pickle.dumps(index)) < 1.01 * centers.nbytes


@given(st.lists(st.integers(0, 60), max_size=4), st.integers(1, 20))
def test_sums_of_touched_clusters_merge_to_the_whole(cuts, d):
    random = np.random.default_rng(d)
    rows, weights, centers, factor = (random.random(s) for s in [(60, d), 60, (90, d), d])
    labels, whole = nearest_sums(rows, weights, centers, factor)
    parts = [
        touched_sums(rows[i], weights[i], labels[i], centers, factor)
        for i in np.split(np.arange(60), sorted(cuts))
    ]
    assert_array_equal(merge_all(*parts).clusters, np.unique(labels))
    assert_allclose(np.asarray(merge_all(*parts)), whole, atol=1e-12)


@pytest.mark.parametrize(
    ("n", "d", "k"), [(12_000, 40, 1200), (40_000, 3, 1100), (30_000, 300, 220)]
)
def test_it_is_exact_for_its_centres_and_no_worse_than_scikit_learn(rng, n, d, k):
    rows = rng.normal(size=(n, d)) + 2 * rng.normal(size=(2 * k, d))[rng.integers(2 * k, size=n)]
    model = du.KMeans(k).fit(rows)
    labels, gaps = sklearn.metrics.pairwise_distances_argmin_min(rows, model.cluster_centers_)
    assert_array_equal(model.labels_, labels)
    assert_array_equal(model.predict(rows), labels)
    assert_array_equal(model.cluster_sizes_, np.bincount(labels))
    assert_allclose(model.within_ss_, np.bincount(labels, gaps**2), atol=1e-7)
    assert model.inertia_ < 1.002 * sklearn.cluster.KMeans(k, random_state=0).fit(rows).inertia_


@pytest.mark.parametrize(
    "options", [{"init": "random"}, {"algorithm": "lloyd"}, {"n_init": 2}, {"tol": 0}], ids=str
)
def test_every_option_fills_every_cluster(rng, options):
    rows, weights = rng.normal(size=(20_000, 2)), rng.random(20_000) ** 3
    model = du.KMeans(1200, **options).fit(rows, sample_weight=weights)
    assert model.cluster_sizes_.min() > 0
    assert model.inertia_ == pytest.approx(-model.score(rows, sample_weight=weights))


@pytest.mark.parametrize("seed", range(3))
def test_clear_clusters_get_a_centre_each_however_uneven(rng, seed):
    truth = np.repeat(np.arange(1200), rng.zipf(1.6, 1200).clip(3, 300) * 3)
    rows = rng.normal(size=(len(truth), 40)) + 6 * rng.normal(size=(1200, 40))[truth]
    best = np.sum((rows - pd.DataFrame(rows).groupby(truth).mean().to_numpy()[truth]) ** 2)
    assert (model := du.KMeans(1200, random_state=seed).fit(rows)).inertia_ < 1.005 * best
    assert model.refit(rows).inertia_ <= model.inertia_ * (1 + 1e-9)


@pytest.mark.parametrize("n", [3000, 40_000])
def test_fewer_distinct_rows_than_clusters(rng, n):
    rows = rng.normal(size=(700, 40))[np.arange(n) % 700]
    with pytest.warns(UserWarning, match="only 700 distinct"):
        assert du.KMeans(2000).fit(rows).inertia_ == 0


@pytest.mark.parametrize("held", [0, 1 << 28])
def test_a_rare_group_is_found_wherever_the_sample_lies(rng, monkeypatch, held):
    monkeypatch.setattr("dunsup.kmeans.many._MOST_SAMPLE_BYTES", held)
    rows = rng.normal(size=(1_000_000, 2))
    rows[:3] = rows[:3] / 100 + 50
    assert du.KMeans(1100).fit(rows).cluster_centers_.max() == pytest.approx(50, abs=0.1)


def test_workers_get_the_centres_once_and_give_the_same_bits(client, rng, tmp_path, monkeypatch):
    monkeypatch.setattr("dunsup.kmeans.many._MOST_SAMPLE_BYTES", 0)
    frame = pd.DataFrame(rng.normal(size=(20_000, 128))).add_prefix("c")
    path = write_lake(frame, tmp_path / "lake", files=4)
    graphs, deal = [], Cluster._dealt
    monkeypatch.setattr(Cluster, "_dealt", lambda *given: graphs.append(given[1]) or deal(*given))
    model = du.KMeans(1100).fit(path)
    tasks = dict(graphs[-1])
    shared = [key for key in tasks if str(key).startswith("shared")]
    assert len(shared) == 1 and len(tasks) > 2
    assert all(len(pickle.dumps(task)) < 20_000 for key, task in tasks.items() if key not in shared)
    assert_array_equal(np.bincount(model.predict(path).compute()), model.cluster_sizes_)
    with dask.config.set(scheduler="threads"):
        assert_array_equal(du.KMeans(1100).fit(path).cluster_centers_, model.cluster_centers_)


def test_a_checkpoint_skips_the_exact_passes(rng, tmp_path):
    model, rows = du.KMeans(1100, checkpoint=tmp_path), rng.normal(size=(20_000, 40))
    centers, passes = model.fit(rows).cluster_centers_, model.n_passes_
    assert_array_equal(model.fit(rows).cluster_centers_, centers)
    assert model.n_passes_ == passes - model.n_iter_


def test_limits_are_refused_before_any_pass():
    with pytest.raises(ValueError, match="limited to 20,000"):
        du.KMeans(30_000, init="k-means++").fit([[0.0]])
    with pytest.raises(MemoryError, match="1,000,000 clusters of 90,000 features"):
        du.KMeans(1_000_000).fit(np.zeros((2, 90_000)))

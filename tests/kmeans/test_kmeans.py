import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import cluster
from sklearn.exceptions import ConvergenceWarning

import dunsup as du
from tests.helpers import any_structure, any_units, blobs, cases, load_case, same_partition

pytestmark = any_units


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", cases("kmeans"))
def test_comes_within_half_a_percent_of_rs_best_of_50(case, seed):
    frame, answer = load_case(case)
    options = {"scale": case["scale"] and "all", "one_hot": case.get("one_hot")}
    for k, expected in answer["by_k"].items():
        model = du.KMeans(int(k), random_state=seed, **options).fit(frame)
        assert model.inertia_ <= 1.005 * expected["tot_withinss"]
        assert_allclose(model.total_ss_, expected["totss"])
        if np.isclose(model.inertia_, expected["tot_withinss"], rtol=1e-10):
            assert model.cluster_sizes_.tolist() == expected["sizes"]
            assert_allclose(model.between_ss_, expected["betweenss"])
            centers = np.sort(expected["centers"], axis=0)
            assert_allclose(np.sort(model.cluster_centers_, axis=0), centers, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("algorithm", ["minibatch", "lloyd"])
@pytest.mark.parametrize("init", ["k-means||", "k-means++", "random"])
def test_results_are_exact_for_the_returned_centres(rng, init, algorithm, dtype):
    values = blobs(rng, 60_000, 5, 4, apart=1)[0].astype(dtype)
    weights = rng.integers(0, 3, len(values))
    model = du.KMeans(7, init=init, algorithm=algorithm, n_init=2, tol=1e-3)
    model.fit(values, sample_weight=weights)
    distances = cdist(values, model.cluster_centers_)
    labels, costs = distances.argmin(axis=1), weights * distances.min(axis=1) ** 2
    assert_array_equal(model.labels_, labels)
    assert_array_equal(model.cluster_sizes_, np.bincount(labels, weights))
    assert_array_equal(model.cluster_sizes_, np.sort(model.cluster_sizes_)[::-1])
    assert_allclose(model.within_ss_, np.bincount(labels, costs), rtol=1e-11)
    assert_allclose(-model.score(values, sample_weight=weights), model.inertia_, rtol=1e-11)
    assert_allclose(model.transform(values), distances, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:k-means did not converge")
@pytest.mark.parametrize("steps", [1, 3, 300])
def test_plain_lloyd_takes_scikit_learns_steps(rng, steps):
    values = blobs(rng, 5000, 4, 6, apart=1)[0]
    options = {"init": values[:6], "max_iter": steps, "tol": 0, "algorithm": "lloyd", "n_init": 1}
    ours, theirs = du.KMeans(6, **options).fit(values), cluster.KMeans(6, **options).fit(values)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("each", [30, 3000])
def test_finds_100_sorted_blobs_in_any_unit(rng, unit, each):
    truth = np.repeat(np.arange(100), each)
    values = (np.c_[truth // 10, truth % 10] * 14 + rng.normal(size=(len(truth), 2))) * unit
    array = da.from_array(values, chunks=(len(values) // 13, 2))
    assert same_partition(du.KMeans(100).fit(array).predict(values), truth)


@pytest.mark.parametrize(("algorithm", "distance"), [("minibatch", 250), ("lloyd", 1e5)])
def test_finds_50_distant_rows_among_5_million(rng, algorithm, distance):
    values = rng.normal(size=(5_000_000, 3)).astype(np.float32)
    values[:, 0] += 12 * (np.arange(len(values)) % 4)
    values[3_000_000:3_000_050, 1] += distance
    model = du.KMeans(5, algorithm=algorithm).fit(da.from_array(values, chunks=(400_000, 3)))
    assert model.cluster_sizes_[-1] == 50


@pytest.mark.parametrize("n", [600, 100_000])
def test_finds_tight_clusters_that_lie_1e8_apart(rng, n):
    truth = rng.integers(6, size=n)
    values = np.c_[1e8 * (truth // 2), truth % 2] + rng.normal(0, 0.01, size=(n, 2))
    model = du.KMeans(6).fit(values)
    assert same_partition(model.labels_, truth)
    assert_allclose(model.inertia_, 2e-4 * n, rtol=0.15)


@pytest.mark.parametrize("algorithm", ["minibatch", "lloyd"])
def test_an_emptied_cluster_is_reseeded_from_the_data(rng, algorithm):
    values = rng.normal(100, 1, size=(40_000, 2))
    init = [[100, 100], [1e6, 0], [1e6, 0], [-1e6, 0]]
    model = du.KMeans(4, init=init, algorithm=algorithm, max_iter=2000).fit(values)
    assert model.cluster_sizes_.min() > 5000


@pytest.mark.parametrize("n", [12, 300_000])
@pytest.mark.parametrize("init", ["k-means||", "k-means++", "random"])
def test_fewer_distinct_rows_than_clusters_ends_promptly(init, n):
    values = np.array([[0.1, 0.7], [0.3, 5.1], [9.7, 0.2]])[np.arange(n) % 3]
    with pytest.warns(ConvergenceWarning, match="only 3 distinct"):
        model = du.KMeans(5, init=init).fit(values)
    assert model.cluster_sizes_.tolist() == [n // 3] * 3 + [0, 0]
    assert model.inertia_ == 0 and model.n_passes_ < 10


@any_structure
def test_a_row_that_no_sample_sees_still_gets_its_cluster():
    values = np.zeros((500_000, 2))
    values[123_456] = 1e-3
    assert du.KMeans(2).fit(values).cluster_sizes_.tolist() == [499_999, 1]


def test_a_given_init_keeps_its_order_and_units():
    values = np.array([[100.0, 0], [101, 0], [200, 5], [201, 5], [202, 5]])
    model = du.KMeans(2, init=[[100, 0], [200, 5]], scale=True).fit(values)
    assert_allclose(model.cluster_centers_, [[100.5, 0], [201, 5]])


def test_ties_fall_as_they_did_in_the_fit(rng):
    values = rng.integers(0, 4, size=(3000, 2))
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        model = du.KMeans(5, init="random", algorithm="lloyd", max_iter=1, n_init=1).fit(values)
    assert_array_equal(np.bincount(model.predict(values)), model.cluster_sizes_)


def test_is_no_worse_than_scikit_learn_on_overlapping_clusters(rng):
    values = blobs(rng, 200_000, 11, 9, apart=0.8)[0]
    theirs = cluster.KMeans(9, random_state=0).fit(values).inertia_
    assert du.KMeans(9).fit(values).inertia_ <= theirs


def test_more_clusters_than_rows_is_refused():
    with pytest.raises(du.DataError, match="4 clusters from 3 usable"):
        du.KMeans(4).fit(np.eye(3))

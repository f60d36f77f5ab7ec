"""Sampled methods find a tiny, distant group, as their exact versions would."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dunsup as du
from dunsup.engine.weighted_rows import WeightedRows, at_most
from dunsup.metric import FittedMetric
from dunsup.rare import RareRows

SEEDS = range(3)


def with_rare(seed, n, rare, distance, apart=10):
    """Three round clusters, and the positions of a few rows that lie far from them."""
    random = np.random.default_rng(seed)
    rows = random.normal(size=(n, 4)) + apart * np.eye(4)[random.integers(3, size=n)]
    chosen = random.choice(n, rare, replace=False)
    rows[chosen] = random.normal(size=(rare, 4)) + np.array([apart, 0, 0, distance])
    return rows, chosen


def has_own_cluster(labels, chosen):
    return set(np.flatnonzero(labels == labels[chosen[0]])) == set(chosen)


MODELS = [
    du.AgglomerativeClustering(4),
    du.AgglomerativeClustering(4, linkage="average"),
    du.AgglomerativeClustering(4, metric="manhattan"),
    du.DivisiveClustering(4),
    du.KMedoids(4),
    du.FuzzyClustering(4, fuzziness=1.2),
]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_30_distant_rows_among_300_000(model, seed):
    rows, chosen = with_rare(seed, 300_000, 30, 3000)
    assert has_own_cluster(model.set_params(random_state=seed).fit(rows).labels_, chosen)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_group_that_is_distant_only_by_gower(seed):
    rows, chosen = with_rare(seed, 100_000, 10, 0, apart=0)
    frame = pd.DataFrame(rows[:, :2]).assign(a="usual", b="usual", c="usual")
    frame.loc[chosen, ["a", "b", "c"]] = "odd"
    model = du.AgglomerativeClustering(2, metric="gower", linkage="average", random_state=seed)
    assert has_own_cluster(model.fit(frame).labels_, chosen)


@pytest.mark.filterwarnings("ignore:Column")
def test_a_larger_and_farther_group_hides_no_other():
    rows, chosen = with_rare(0, 300_000, 10, 100)
    rows[np.setdiff1d(np.arange(300), chosen), 3] -= 1e5
    assert has_own_cluster(
        du.AgglomerativeClustering(3, linkage="average").fit(rows).labels_, chosen
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("options", [{}, {"n_components": 4, "covariance_type": "full"}])
def test_a_component_of_one_row_in_10_000(options, seed):
    rows, chosen = with_rare(seed, 1_000_000, 100, 15)
    model = du.GaussianMixture(random_state=seed, **options).fit(rows)
    assert model.n_components_ == 4 and has_own_cluster(model.labels_, chosen)


def test_given_means_keep_a_rare_component():
    rows, _ = with_rare(0, 500_000, 20, 15)
    means = [*(10 * np.eye(4)[:3]), [10, 0, 0, 15]]
    assert (
        du.GaussianMixture(4, covariance_type="VVV", init=means).fit(rows).cluster_sizes_[3] == 20
    )


@pytest.mark.parametrize(
    "model", [du.KMeans(), du.KMedoids(), MODELS[1], du.GaussianMixture()], ids=repr
)
def test_choose_k_counts_the_group(model):
    rows, chosen = with_rare(0, 300_000, 30, 3000, apart=30)
    choice = du.choose_k(model, rows, range(3, 7))
    assert choice.best_k == 4 and has_own_cluster(choice.best_estimator.labels_, chosen)


@settings(max_examples=30)
@given(st.integers(0, 99), st.integers(4, 3000), st.booleans())
def test_a_sample_keeps_its_weight_and_holds_real_rows_once(seed, size, weighted):
    random = np.random.default_rng(seed)
    values, weights = random.standard_t(2, (5000, 2)), random.random(5000) * weighted + 0.1
    rows = WeightedRows(values, weights, np.arange(5000))
    drawn = at_most(rows, size, seed)
    sample = RareRows(FittedMetric("euclidean", np.zeros(2), np.ones(2)), rows).into(drawn)
    assert (
        len(sample) <= size and (np.diff(sample.positions) > 0).all() and sample.weights.min() > 0
    )
    np.testing.assert_array_equal(sample.values, values[sample.positions])
    assert sample.weights.sum() == pytest.approx(drawn.weights.sum())


def test_trees_without_a_matrix_are_exact_on_more_rows(rng):
    rows = with_rare(0, 20_000, 30, 100)[0]
    assert du.AgglomerativeClustering(4).fit(rows).exact_
    assert not du.AgglomerativeClustering(4, linkage="average").fit(rows).exact_


def test_an_unstable_tree_is_reported(rng):
    with pytest.warns(UserWarning, match="no stable tree"):
        du.AgglomerativeClustering(6, sample_size=1000).fit(rng.normal(size=(5000, 6)))


def test_a_cluster_of_outliers_is_reported():
    with pytest.warns(UserWarning, match=r"Cluster\(s\) 3 hold only 2 of 10,000 rows.*clip="):
        model = du.KMeans(4, scale=True).fit(with_rare(0, 10_000, 2, 3000)[0])
    assert "outliers" in model.warnings_[0]


def test_a_few_columns_in_large_units_are_reported(rng):
    frame = pd.DataFrame(
        rng.normal(size=(500, 6)) * [900, 1000, 1, 1, 1, 1], columns=list("abcdef")
    )
    with pytest.warns(UserWarning, match="Columns 'b', 'a' hold 100.0% .* scale=True"):
        du.KMeans(3).fit(frame)
    with warnings.catch_warnings(action="error"):
        du.KMeans(3, scale=True).fit(frame)

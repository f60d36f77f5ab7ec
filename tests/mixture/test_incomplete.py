"""missing="em" and latent classes, against a naive EM and poLCA."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm
from sklearn.metrics import adjusted_rand_score

import dunsup as du
from dunsup.kernels.gaussian import LIKELIHOOD, MOMENTS, WEIGHT
from dunsup.kernels.incomplete import incomplete_sums, packed
from dunsup.mixture.models import MULTIVARIATE
from tests.helpers import REFERENCE, blobs, reference_table, write_lake


def naive_expectation(rows, weights, means, covariances):
    """Each row's log density, memberships, completions and conditional covariances."""
    (n, d), k = rows.shape, len(means)
    logs, filled, spreads = (
        np.log(np.tile(weights, (n, 1))),
        np.repeat(rows[:, None], k, 1),
        np.zeros((n, k, d, d)),
    )
    for i, c in np.ndindex(n, k):
        o, matrix = ~np.isnan(rows[i]), covariances[c]
        slopes = matrix[~o][:, o] @ np.linalg.inv(matrix[o][:, o])
        filled[i, c, ~o] = means[c, ~o] + slopes @ (rows[i, o] - means[c, o])
        spreads[i, c][np.ix_(~o, ~o)] = matrix[~o][:, ~o] - slopes @ matrix[o][:, ~o]
        logs[i, c] += (
            multivariate_normal.logpdf(rows[i, o], means[c, o], matrix[o][:, o]) if o.any() else 0
        )
    densities = logsumexp(logs, axis=1)
    return densities, np.exp(logs - densities[:, None]), filled, spreads


def naive_step(rows, *parameters):
    _, shares, filled, spreads = naive_expectation(rows, *parameters)
    means = np.einsum("ic,icj->cj", shares, filled) / shares.sum(axis=0)[:, None]
    second = np.einsum("icj,icl->icjl", filled - means, filled - means) + spreads
    return (
        shares.mean(axis=0),
        means,
        np.einsum("ic,icjl->cjl", shares, second) / shares.sum(axis=0)[:, None, None],
    )


def holed(rows, random, share=0.3):
    return np.where(random.random(rows.shape) < share, np.nan, rows)


@settings(max_examples=25)
@given(
    st.integers(0, 999),
    st.sampled_from([1, 2, 5, 21]),
    st.sampled_from([1, 3, 11]),
    st.booleans(),
    st.sampled_from([0.3, 0.9]),
)
def test_the_e_step_is_the_naive_one(seed, d, k, diagonal, share):
    random = np.random.default_rng(seed)
    rows, means, mixing = (
        holed(random.normal(size=(12, d)), random, share),
        random.normal(size=(k, d)),
        random.normal(size=(k, d, d + 2)),
    )
    covariances, weights = (
        mixing @ mixing.mT * (np.eye(d) if diagonal else 1),
        random.dirichlet([5] * k),
    )
    roots = np.linalg.inv(np.linalg.cholesky(covariances))
    constants = np.log(weights) - np.linalg.slogdet(2 * np.pi * covariances)[1] / 2
    roots = roots.diagonal(axis1=1, axis2=2)[:, :, None] if diagonal else roots
    model = packed(
        np.zeros(d, int), np.array([[0.0] * d, [1] * d]), constants, means, roots, np.empty((k, 0))
    )
    sums = incomplete_sums(rows, np.ones(12), model, k)
    densities, shares, filled, spreads = naive_expectation(rows, weights, means, covariances)
    second = np.einsum(
        "ic,icjl->cjl", shares, np.einsum("icj,icl->icjl", filled - means, filled - means) + spreads
    )
    assert_allclose(sums[0, LIKELIHOOD], densities.sum(), atol=1e-7)
    assert_allclose(sums[:, WEIGHT], shares.sum(axis=0), atol=1e-8)
    assert_allclose(
        sums[:, MOMENTS + d :],
        (second.diagonal(axis1=1, axis2=2) if diagonal else second).reshape(k, -1),
        atol=1e-6,
    )


def test_a_fit_is_a_fixed_point_of_the_naive_em(rng):
    rows = holed(blobs(rng, 300, 3, 2, apart=4)[0] @ rng.normal(size=(3, 3)), rng)
    model = du.GaussianMixture(
        2, covariance_type="VVV", missing="em", tol=1e-10, max_iter=5000
    ).fit(rows)
    parameters = model.weights_, model.means_, model.covariances_
    densities, shares, *_ = naive_expectation(rows, *parameters)
    assert model.log_likelihood_ == pytest.approx(densities.sum()) and model.labels_.min() == 0
    assert_allclose(model.predict_proba(rows), shares, atol=1e-9)
    for ours, theirs in zip(parameters, naive_step(rows, *parameters), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:EM did not converge")
@pytest.mark.parametrize("name", MULTIVARIATE)
def test_the_likelihood_never_falls(rng, name):
    rows = holed(blobs(rng, 400, 4, 3, apart=2)[0] @ rng.normal(size=(4, 4)), rng)
    model = du.GaussianMixture(
        3, covariance_type=name, missing="em", tol=0, init=rng.dirichlet([1] * 3, 400)
    )
    found = [model.set_params(max_iter=steps).fit(rows).log_likelihood_ for steps in range(12)]
    assert np.diff(found).min() > -1e-6 and found[-1] > found[0]


CENTERS = np.array([[0, 0, 0, 0, 0, 0], [6, 6, 0, 6, 0, 6], [0, 6, 6, 0, 6, 6], [6, 0, 6, 6, 6, 0]])


def test_30_percent_missing_gives_the_complete_datas_answer(rng, tmp_path):
    truth = rng.choice(4, 30_000, p=[0.4, 0.3, 0.2, 0.1])
    rows = holed(CENTERS[truth] + rng.normal(size=(30_000, 6)), rng)
    lake = write_lake(pd.DataFrame(rows).add_prefix("c"), tmp_path / "lake", files=3)
    mixture = du.GaussianMixture(missing="em").fit(lake)
    assert_allclose(mixture.means_, CENTERS, atol=0.08)
    assert_allclose(mixture.variances_, 1, atol=0.1)
    choice = du.choose_k(du.KMeans(missing="em"), lake, range(2, 7))
    assert choice.best_k == 4
    assert_allclose(choice.best_estimator.cluster_centers_, CENTERS, atol=0.15)
    for model in mixture, choice.best_estimator, du.PCA(2, missing="em").fit(lake):
        du.save(model, tmp_path / "model.dunsup")
        assert (
            du.write(
                du.load(tmp_path / "model.dunsup"), lake, tmp_path / "out", overwrite=True
            ).unassigned
            == 0
        )
        du.report(model, lake, tmp_path / "report.html")


@pytest.mark.parametrize("k", [3, 1100])
def test_kmeans_uses_the_observed_coordinates(rng, k):
    rows = holed(blobs(rng, 3000, 40, 3)[0], rng)
    model = du.KMeans(k, missing="em", tol=1e-12).fit(rows)
    squares = np.column_stack([np.nansum((rows - c) ** 2, axis=1) for c in model.cluster_centers_])
    assert_array_equal(model.predict(rows), squares.argmin(axis=1))
    assert_allclose(model.transform(rows[:9]), np.sqrt(squares[:9]), atol=1e-9)
    assert model.inertia_ == pytest.approx(squares.min(axis=1).sum())
    if k == 3:
        assert_allclose(
            model.cluster_centers_[0], np.nanmean(rows[model.labels_ == 0], axis=0), atol=1e-5
        )


@pytest.mark.parametrize("scale", [False, True])
def test_pca_takes_the_maximum_likelihood_covariance(rng, scale):
    rows = holed(rng.normal(size=(120, 3)) @ [[2, 1, 0], [0, 1, 1], [0, 0, 1]] + 1e3, rng)
    parameters = np.ones(1), np.nanmean(rows, axis=0)[None], np.eye(3)[None]
    for _ in range(40):
        parameters = naive_step(rows, *parameters)
    covariance = parameters[2][0] * 120 / 119
    spread = np.sqrt(covariance.diagonal()) if scale else np.ones(3)
    pca = du.PCA(missing="em", scale=scale).fit(rows)
    assert_allclose(
        pca.explained_variance_,
        np.linalg.eigvalsh(covariance / np.outer(spread, spread))[::-1],
        rtol=1e-5,
    )
    filled = naive_expectation(rows, *parameters)[2][:, 0]
    assert_allclose(
        pca.transform(rows), (filled - parameters[1]) / spread @ pca.components_.T, atol=1e-4
    )


def test_pca_corrects_for_holes_that_depend_on_other_columns(rng):
    rows = rng.normal(size=(400_000, 2)) @ [[1, 0.8], [0, 0.6]]
    rows[rows[:, 0] > 0.5, 1] = np.nan
    pca = du.PCA(missing="em").fit(rows)
    assert_allclose([*pca.mean_, *pca.explained_variance_], [0, 0, 1.8, 0.2], atol=0.02)


def test_fills_warn_and_messages_recommend_em(rng):
    rows = holed(rng.exponential(size=(500, 2)), rng)
    with pytest.warns(du.DunsupWarning, match="'median' filled much of 'x0'.*missing='em'"):
        model = du.PCA(missing="median").fit(rows)
    assert_allclose(model.prepared([[np.nan, np.nan]])[0], np.nanmedian(rows, axis=0))
    with pytest.raises(du.DataError, match="missing='em'"):
        du.KMeans().fit(rows)
    with pytest.raises(ValueError, match="metric='gower'"):
        du.KMedoids(missing="em").fit(rows)


@pytest.mark.parametrize("name", ["titanic", "titanic_holed"])
@pytest.mark.parametrize("k", [1, 2, 3])
def test_classes_agree_with_polca(name, k):
    expected = json.loads((REFERENCE / f"expected/polca_{name}.json").read_text())[str(k)]
    model = du.LatentClass(k).fit(reference_table(f"data/{name}.csv"), sample_weight="count")
    assert model.n_parameters_ == expected["parameters"]
    assert_allclose(
        [model.log_likelihood_, -model.bic_], [expected["loglik"], expected["bic"]], atol=2e-3
    )


def test_classes_of_numbers_are_the_vvi_mixture(rng):
    rows = blobs(rng, 2000, 3, 3, apart=3)[0]
    classes, mixture = (
        du.LatentClass().fit(rows),
        du.GaussianMixture(covariance_type="VVI").fit(rows),
    )
    assert classes.bic_ == pytest.approx(mixture.bic_, abs=0.01)
    assert_allclose(classes.variances_, mixture.variances_, rtol=1e-3)


def customers(random, n):
    truth = random.choice(3, n, p=[0.5, 0.3, 0.2])
    frame = pd.DataFrame({"spend": random.normal(4.0 * truth), "age": random.normal(40, 9, n)})
    frame["plan"] = np.array(list("abc"))[
        np.where(random.random(n) < 0.9, truth, random.integers(3, size=n))
    ]
    frame["member"] = pd.array(random.random(n) < 0.2 + 0.3 * truth, "boolean")
    return frame.mask(random.random(frame.shape) < 0.1), truth


def test_classes_of_mixed_rows_with_holes(rng, tmp_path, client):
    frame, truth = customers(rng, 20_000)
    lake = write_lake(frame, tmp_path / "lake", files=3)
    du.save(du.LatentClass(checkpoint=tmp_path / "checkpoint").fit(lake), tmp_path / "model.dunsup")
    model = du.load(tmp_path / "model.dunsup")
    assert model.n_components_ == 3 and model.n_parameters_ == 2 + 3 * (4 + 2 + 1)
    assert adjusted_rand_score(model.predict(frame), truth) > 0.9
    assert_allclose(model.probabilities_["member"][True], [0.2, 0.5, 0.8], atol=0.03)
    assert model.separation_.index[[0, -1]].tolist() == ["spend", "age"]
    row, deviations = frame.dropna().iloc[:1], np.sqrt(model.variances_)
    joint = model.weights_ * norm.pdf(
        row[["spend", "age"]].to_numpy(float), model.means_, deviations
    ).prod(axis=1)
    for name, table in model.probabilities_.items():
        joint = joint * table[row[name].iloc[0]].to_numpy()
    assert_allclose(model.score_samples(row), np.log(joint.sum()))
    du.report(model, lake, tmp_path / "report.html")
    assert "differ most in spend" in (tmp_path / "report.html").read_text()


def test_a_new_level_counts_as_missing_and_is_reported(rng):
    frame, _ = customers(rng, 1000)
    model = du.choose_k(du.LatentClass(), frame, [3]).best_estimator
    with pytest.warns(
        du.DunsupWarning, match="'plan' has levels that were not seen at fit, such as 'z'"
    ):
        found = model.predict_proba(frame.assign(plan="z"))
    assert_allclose(found, model.predict_proba(frame.assign(plan=None)))


def test_a_spike_of_zeros_does_not_win_the_search_and_is_named(rng):
    frame = customers(rng, 3000)[0].assign(
        debt=rng.exponential(size=3000) * (rng.random(3000) < 0.4)
    )
    with pytest.warns(du.DunsupWarning, match="collapsed onto repeated values, of which 'debt'"):
        assert du.LatentClass(range(1, 6)).fit(frame).variances_["debt"].min() > 0.1
    assert du.LatentClass(range(1, 6)).fit(frame.assign(debt=frame.debt > 0)).n_components_ == 3


@pytest.mark.parametrize(
    "model",
    [du.KMedoids(4, metric="gower"), du.KMeans(4, one_hot="kind", column_weights={"kind": 9})],
    ids=repr,
)
def test_clusters_that_copy_categories_are_reported(rng, model):
    frame = pd.DataFrame(rng.normal(size=(1000, 3))).assign(kind=rng.choice(list("abcd"), 1000))
    with pytest.warns(du.DunsupWarning, match="copy the categories.*LatentClass.*FAMD"):
        model.fit(frame)


def test_em_for_components_ends_beside_levels_that_its_sample_lacks(rng):
    frame = pd.DataFrame(holed(rng.normal(size=(25_000, 2)), rng)).assign(kind="usual")
    frame.loc[:9, "kind"] = list("abcdefghij")
    frame.iloc[:10, :2] = 1.0
    assert du.FAMD(missing="em").fit(frame).eigenvalues_.sum() == pytest.approx(12)

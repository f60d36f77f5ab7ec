import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn import mixture

import dunsup as du
from dunsup.mixture import screening
from dunsup.mixture.models import MODELS, MULTIVARIATE
from tests.helpers import (
    DELAYS,
    any_structure,
    any_units,
    blobs,
    cases,
    load_case,
    needs_shared,
    reference_table,
    same_partition,
    write_lake,
)

pytestmark = any_units
at_any_edge = pytest.mark.filterwarnings("ignore:The best model has")
unfinished = pytest.mark.filterwarnings("ignore:EM did not converge")


def soft_start(rng, truth):
    shares = np.eye(truth.max() + 1)[truth] + rng.uniform(0, 0.6, (len(truth), truth.max() + 1))
    return shares / shares.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("case", cases("mixture"))
def test_m_steps_and_converged_fits_agree_with_mclust(case):
    frame, answer = load_case(case)
    z = reference_table(case["z"]).to_numpy()
    for name, expected in answer["by_model"].items():
        options = {"covariance_type": name, "init": z, "reg_covar": 0}
        first = du.GaussianMixture(case["G"], max_iter=0, **options).fit(frame)
        source = expected["independent" if name == "VVE" else "mstep"]
        assert_allclose(first.weights_, expected["mstep"]["weights"])
        assert_allclose(first.means_, expected["mstep"]["means"])
        assert_allclose(
            first.covariances_, source["covariances"], rtol=2e-5, atol=1e-7, err_msg=name
        )

        last = du.GaussianMixture(case["G"], max_iter=50_000, tol=1e-12, **options).fit(frame)
        em = expected["em"]
        assert last.n_parameters_ == em["df"]
        if name == "VVE":
            assert_allclose(last.log_likelihood_, expected["independent"]["em_loglik"], rtol=1e-8)
        else:
            assert_allclose([last.log_likelihood_, last.bic_], [em["loglik"], em["bic"]], rtol=1e-8)
            assert_allclose(last.icl_, em["icl"], rtol=1e-5)
            assert last.cluster_sizes_.tolist() == em["sizes"]


@at_any_edge
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", cases("mixture_bic"))
def test_the_default_search_is_at_least_as_good_as_mclusts(case, seed):
    frame, answer = load_case(case)
    model = du.GaussianMixture(scale=case["scale"], random_state=seed).fit(frame)
    assert model.bic_ >= answer["best"]["bic"] - 1e-4
    if "iris" in case["name"]:
        assert (model.covariance_type_, model.n_components_, round(model.bic_, 2)) == (
            "VEV",
            2,
            -561.73,
        )
    assert len(model.selection_) == 9 * len(answer["df"])
    for row in model.selection_.itertuples():
        assert answer["df"][row.covariance_type][row.n_components - 1] in (None, row.n_parameters)
        assert np.isnan(row.bic) == bool(row.failure)


@unfinished
@pytest.mark.filterwarnings("ignore:Best performing initialization did not converge")
@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_takes_scikit_learns_steps_from_the_same_start(rng, kind):
    values, truth = blobs(rng, 900, 4, 3, apart=1.5)
    options = {"covariance_type": kind, "reg_covar": 0, "tol": 0}
    z = soft_start(rng, truth)
    start = du.GaussianMixture(3, init=z, max_iter=0, **options).fit(values)
    inverses = np.linalg.inv(start.covariances_)
    precisions = {"full": inverses, "tied": inverses[0], "diag": np.einsum("kii->ki", inverses)}
    theirs = mixture.GaussianMixture(
        3,
        weights_init=start.weights_,
        means_init=start.means_,
        precisions_init=precisions.get(kind, inverses[:, 0, 0]),
        max_iter=7,
        **options,
    ).fit(values)
    ours = du.GaussianMixture(3, init=z, max_iter=7, **options).fit(values)
    assert_allclose(ours.means_, theirs.means_)
    assert_allclose(ours.predict_proba(values), theirs.predict_proba(values), atol=1e-11)
    assert_allclose(ours.score_samples(values), theirs.score_samples(values))
    assert_allclose([ours.bic_, ours.aic_], [-theirs.bic(values), -theirs.aic(values)])


@unfinished
@pytest.mark.parametrize("name", MULTIVARIATE)
def test_the_log_likelihood_never_falls(rng, name):
    values, truth = blobs(rng, 400, 4, 3, apart=1)
    values = (values @ rng.normal(size=(4, 4))) * (1 + truth[:, None]) * [1, 30, 0.1, 1]
    model = du.GaussianMixture(3, covariance_type=name, init=soft_start(rng, truth), tol=0)
    path = [model.set_params(max_iter=steps).fit(values).log_likelihood_ for steps in range(40)]
    assert np.diff(path).min() > -1e-9 and path[-1] > path[0] + 1


@unfinished
@pytest.mark.filterwarnings("ignore:No fit was sound")
@given(st.integers(40, 700), st.integers(1, 30), st.integers(1, 5), st.sampled_from(["VVV", "VVI"]))
def test_densities_match_scipy(n, d, k, name):
    rng = np.random.default_rng([n, d])
    values, weights = blobs(rng, n, d, k, apart=1)[0], rng.uniform(1, 2, n)
    model = du.GaussianMixture(k, covariance_type=name, init="random", reg_covar=0.1, max_iter=1)
    model.fit(values, sample_weight=weights)
    parts = zip(model.weights_, model.means_, model.covariances_, strict=True)
    logs = np.array([np.log(w) + multivariate_normal(m, c).logpdf(values) for w, m, c in parts]).T
    totals = logsumexp(logs, axis=1)
    assert_allclose(model.score_samples(values), totals, rtol=1e-11)
    assert_allclose(model.predict_proba(values), np.exp(logs - totals[:, None]), atol=1e-11)
    assert_allclose(model.log_likelihood_, weights @ totals, rtol=1e-11)
    assert_allclose(model.cluster_sizes_, np.bincount(logs.argmax(axis=1), weights, k))


@unfinished
@pytest.mark.parametrize("name", ["VVE", "VEI"])
def test_any_chunking_and_weights_give_the_same_em(rng, name):
    values, truth = blobs(rng, 170_000, 3, 3, apart=1.5)
    z, weights = soft_start(rng, truth), rng.integers(0, 3, len(truth))
    options = {"covariance_type": name, "max_iter": 3, "reg_covar": 0, "scale": True}
    chunked = da.from_array(values, chunks=((0, 2, 99_998, 70_000), 3))
    weighted = du.GaussianMixture(init=z, **options).fit(chunked, sample_weight=weights)
    repeated = du.GaussianMixture(init=z.repeat(weights, 0), **options).fit(
        values.repeat(weights, 0)
    )
    assert_allclose(weighted.covariances_, repeated.covariances_)
    assert_allclose(weighted.bic_, repeated.bic_)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n", [400, 300_000])
def test_finds_long_thin_clusters(n, seed):
    truth = np.arange(n) % 2
    values = (
        np.random.default_rng(seed).normal(size=(n, 2)) * [100, 1] + np.c_[0 * truth, 10 * truth]
    )
    angle = np.radians(30)
    model = du.GaussianMixture().fit(
        values @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    )
    assert model.n_components_ == 2
    assert min((model.labels_ != truth).sum(), (model.labels_ == truth).sum()) <= n // 100_000


def test_more_rows_favour_a_richer_model_than_the_sample_does(rng, tmp_path):
    truth = rng.integers(2, size=600_000)
    values = rng.normal(size=(len(truth), 2)) * (1 + 0.02 * truth[:, None]) + 9 * truth[:, None]
    model = du.GaussianMixture().fit(write_lake(values, tmp_path, files=5))
    assert (model.covariance_type_, model.n_components_) == ("VII", 2)
    assert 1 < model.selection_["all_rows"].sum() < 126 and model.selection_["all_rows"][0]
    assert_allclose(model.log_likelihood_, model.score(values) * len(values))
    assert model.n_passes_ < 10


@pytest.mark.parametrize("units", [[1e-9] * 3, [1e9] * 3, [1e-6, 1, 1e6]])
def test_units_do_not_change_the_answer(rng, units):
    values = blobs(rng, 2000, 3, 3, apart=3)[0]
    model = du.GaussianMixture(
        range(1, 6), covariance_type="auto" if len(set(units)) == 1 else "VVV"
    )
    labels, bic = model.fit_predict(values), model.bic_
    assert_array_equal(model.fit_predict(values * units), labels)
    assert_allclose(model.bic_ + 2 * len(values) * np.log(units).sum(), bic, rtol=1e-6)


def test_tight_clusters_far_apart_keep_their_own_variance(rng):
    truth = rng.integers(3, size=3000)
    model = du.GaussianMixture(3, covariance_type="full").fit(
        rng.normal(size=(3000, 2)) + 1e6 * np.eye(3)[truth, :2]
    )
    assert same_partition(model.labels_, truth)
    assert_allclose(model.covariances_, [np.eye(2)] * 3, atol=0.15)


@at_any_edge
def test_a_collapsed_component_never_wins(rng):
    values = np.vstack([rng.normal(size=(500, 2)), np.tile([3.0, 3.0], (60, 1))])
    model = du.GaussianMixture().fit(values)
    assert np.linalg.eigvalsh(model.covariances_).min() > 1e-4
    assert model.selection_["failure"].str.contains("collapsed").any()
    with pytest.warns(du.DunsupWarning, match="collapsed"):
        assert 60 in du.GaussianMixture(2, covariance_type="VVV").fit(values).cluster_sizes_


@at_any_edge
@pytest.mark.parametrize("table", ["flights", pytest.param("loans", marks=needs_shared)])
def test_real_tables_with_ties_give_sound_fits(flights, table):
    if table == "loans":
        frame = reference_table("data/loan_data.csv.gz")[
            ["dti", "revol_bal", "delinq_2yrs_zero", "open_acc"]
        ]
    else:
        frame = flights[DELAYS].dropna().assign(late=flights["dep_delay"].clip(lower=0))
    model = du.GaussianMixture(scale=True).fit(frame)
    relative = model.covariances_ / np.outer(frame.std(), frame.std())
    assert model.n_components_ > 1 and np.linalg.eigvalsh(relative).min() > 1e-7
    assert model.cluster_sizes_.sum() == len(frame)


def test_constant_and_duplicated_columns_do_not_end_the_search(rng):
    values, truth = blobs(rng, 1500, 2, 3, apart=15)
    model = du.GaussianMixture().fit(np.c_[values, values.sum(axis=1), np.full(1500, 0.3)])
    assert same_partition(model.labels_, truth)


@at_any_edge
@pytest.mark.parametrize("d", [2, 60])
@any_structure
def test_memberships_stay_finite(rng, d):
    values = blobs(rng, 1000, d, 2)[0]
    values[0] = 1e6
    model = du.GaussianMixture([2, 3]).fit(values)
    memberships = model.predict_proba(np.vstack([values, np.full(d, -1e6), np.full(d, 1e200)]))
    assert_allclose(memberships.sum(axis=1), 1)
    assert np.isfinite(model.bic_)


def test_a_winner_at_the_edge_is_announced(rng):
    with pytest.warns(du.DunsupWarning, match="3 components, at the edge"):
        du.GaussianMixture([1, 2, 3]).fit(blobs(rng, 500, 2, 6)[0])


def test_the_search_keeps_to_its_memory_budget(rng, monkeypatch):
    values, truth = blobs(rng, 3000, 12, 3)
    monkeypatch.setattr(screening, "KEPT_BYTES", 60_000)
    assert same_partition(du.GaussianMixture().fit_predict(values), truth)
    with pytest.raises(MemoryError, match="covariance_type='diag'"):
        du.GaussianMixture(50, covariance_type="full").fit(np.ones((60, 2000)))


def test_parameters_are_in_the_original_units(rng):
    values = blobs(rng, 2000, 2, 2)[0] * [1, 500] + 1e4
    plain, scaled = (
        du.GaussianMixture(2, covariance_type="full", scale=s).fit(values) for s in (False, True)
    )
    assert_allclose(scaled.means_, plain.means_)
    assert_allclose(scaled.covariances_, plain.covariances_, rtol=1e-6)


def test_workers_give_the_same_bits(rng, tmp_path, client):
    import dask

    path = write_lake(blobs(rng, 200_000, 3, 3, apart=2)[0], tmp_path, files=4)
    model = du.GaussianMixture(3, covariance_type=["VVV", "EEI"])
    on_workers = model.fit(path).covariances_
    assert_allclose(model.predict_proba(path).sum().compute() / 200_000, model.weights_, atol=1e-3)
    with dask.config.set(scheduler="threads"):
        assert_array_equal(model.fit(path).covariances_, on_workers)


def test_the_table_has_all_of_mclusts_models():
    assert [MODELS[name].parameters(3, 4) for name in ("EII", "VEV", "VVV")] == [15, 38, 44]


def test_the_command(cli, lake, tmp_path):
    done = cli(
        "mixture",
        lake,
        "--columns",
        "a,b,c",
        "-k",
        "2:4",
        "--covariance-type",
        "EII,full",
        "--out",
        tmp_path / "out",
    )
    assert "Model EII with 3 component(s), the best of 6 by BIC" in done.stdout
    assert pd.read_parquet(tmp_path / "out/rows")["cluster_probability"].min() > 0.99

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition

import dunsup as du
from tests.helpers import any_units, cases, load_case, reference_table

pytestmark = any_units


def with_spectrum(rng, n, values):
    """Centred rows with exactly these singular values."""
    left = rng.normal(size=(n, len(values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    return left * values @ np.linalg.qr(rng.normal(size=(len(values),) * 2))[0]


@pytest.mark.parametrize("solver", ["tsqr", "cholesky", "randomized"])
@pytest.mark.parametrize("case", cases("pca"))
def test_agrees_with_prcomp(case, solver):
    frame, answer = load_case(case)
    pca = du.PCA(scale=case["scale"], solver=solver).fit(frame)
    assert_allclose(pca.mean_, answer["center"])
    assert_allclose(pca.summary().loc["Standard deviation"], answer["sdev"])
    assert_allclose(pca.explained_variance_ratio_, answer["pve"])
    assert_allclose(pca.loadings_, answer["loadings"], atol=1e-7)
    assert_allclose(pca.transform(frame)[:5], answer["scores_head"], rtol=1e-6, atol=1e-6)


def test_usarrests_gives_the_published_loadings():
    pca = du.PCA(scale=True).fit(reference_table("data/usarrests.csv"))
    assert pca.loadings_["PC1"].round(4).tolist() == [0.5359, 0.5832, 0.2782, 0.5434]


@given(st.lists(st.integers(0, 120), min_size=1, max_size=12), st.booleans())
def test_any_chunking_gives_the_same_pca(cuts, scale):
    values = with_spectrum(np.random.default_rng(0), 120, np.arange(7.0, 0, -1)) + 5
    chunks = tuple(np.diff([0, *sorted(cuts), 120]))
    whole = du.PCA(scale=scale).fit(values)
    chunked = du.PCA(scale=scale).fit(da.from_array(values, chunks=(chunks, (3, 4))))
    assert_allclose(chunked.components_, whole.components_, atol=1e-9)
    assert_allclose(chunked.explained_variance_, whole.explained_variance_)


@pytest.mark.parametrize("solver", ["tsqr", "cholesky", "randomized"])
@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e9), (np.float32, 1e4)])
def test_an_offset_leaves_the_variances_alone(rng, dtype, offset, solver):
    values = (rng.normal(size=(300_000, 3)) * [3, 2, 1] + offset).astype(dtype)
    expected = np.linalg.eigvalsh(np.cov((values.astype(float) - offset).T))[::-1]
    pca = du.PCA(solver=solver).fit(values)
    assert_allclose(pca.explained_variance_, expected, rtol=1e-5)
    assert_allclose(pca.transform(values).var(axis=0, ddof=1, dtype=float), expected, rtol=1e-5)


@pytest.mark.parametrize("chunk", [7, 500, 40_000])
@pytest.mark.parametrize("d", [10, 40, 220])
def test_tiny_singular_values_come_back(rng, chunk, d):
    expected = np.logspace(0, -9, d)
    values = with_spectrum(rng, 700 if chunk == 7 else 40_000, expected)
    pca = du.PCA().fit(da.from_array(values, chunks=(chunk, d)))
    assert_allclose(pca.singular_values_, expected, rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("scale", [False, True])
def test_constant_and_duplicated_columns_are_harmless(rng, scale, dtype):
    x = rng.normal(50, 1, size=(5000, 3))
    values = np.c_[x, np.full(5000, 0.1), x[:, 0], x[:, 1] + x[:, 2]].astype(dtype)
    pca = du.PCA(scale=scale, whiten=True).fit(da.from_array(values, chunks=(900, 6)))
    assert_allclose(pca.transform(values).std(axis=0, ddof=1), [1, 1, 1, 0, 0, 0], atol=1e-4)
    assert_allclose(pca.components_ @ pca.components_.T, np.eye(6), atol=1e-12)
    assert_allclose(pca.inverse_transform(pca.transform(values)), values, rtol=1e-5)


@pytest.mark.parametrize("shape", [(500, 8), (6, 20)])
@pytest.mark.parametrize("wanted", [3, 0.8])
def test_agrees_with_scikit_learn(rng, shape, wanted):
    values = rng.normal(size=shape) * np.arange(1, shape[1] + 1)
    ours = du.PCA(wanted, whiten=True).fit(values)
    theirs = decomposition.PCA(wanted, whiten=True, svd_solver="full").fit(values)
    for name in ["components_", "explained_variance_", "singular_values_", "mean_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-10)
    back = theirs.inverse_transform(theirs.transform(values))
    assert_allclose(ours.transform(values), theirs.transform(values), atol=1e-9)
    assert_allclose(ours.inverse_transform(ours.transform(values)), back, atol=1e-9)
    assert_allclose(ours.reconstruction_error(values), ((values - back) ** 2).sum(axis=1))


@pytest.mark.parametrize(
    ("spectrum", "solver"),
    [(0.9 ** np.arange(1100), "randomized"), (np.linspace(1, 0.9, 1100), "cholesky")],
    ids=["decaying", "flat"],
)
def test_auto_is_as_accurate_as_exact_on_wide_data(rng, spectrum, solver):
    pca = du.PCA(10).fit(with_spectrum(rng, 2400, spectrum) + 3)
    assert pca.solver_ == solver
    assert_allclose(pca.singular_values_, spectrum[:10], rtol=1e-5)


def test_the_randomized_solver_reaches_a_variance_share(rng):
    values = with_spectrum(rng, 900, 0.95 ** np.arange(300))
    exact, sketched = (du.PCA(0.99, solver=s).fit(values) for s in ("tsqr", "randomized"))
    assert_allclose(sketched.components_, exact.components_, atol=1e-3)


def test_constant_data_has_no_variance_and_says_so():
    with pytest.warns(du.DunsupWarning, match="constant"):
        assert du.PCA(whiten=True).fit_transform(np.ones((5, 2))).tolist() == [[0, 0]] * 5


def test_lazy_inverse_transform_keeps_dropped_rows(rng):
    values = rng.normal(size=(100, 3))
    values[7, 1] = np.nan
    pca = du.PCA(missing="drop", scale=True, log=[0]).fit(values)
    back = pca.inverse_transform(pca.transform(da.from_array(values, chunks=30))).compute()
    assert_array_equal(np.isnan(back).all(axis=1), np.arange(100) == 7)
    assert_allclose(np.delete(back, 7, 0), np.delete(values, 7, 0))


@pytest.mark.parametrize(
    ("wanted", "rows", "message"),
    [
        (4, np.eye(3), "4 components in 3 feature"),
        (3, np.eye(3)[:2], "3 components in 2 usable rows"),
        (1.5, np.eye(3), "n_components"),
        (0, np.eye(3), "n_components"),
    ],
)
def test_impossible_requests_are_refused(wanted, rows, message):
    with pytest.raises(ValueError, match=message):
        du.PCA(wanted).fit(rows)


@pytest.mark.parametrize("fall", [0.9, 0.33, 0.05])
def test_a_few_of_many_components_keep_their_digits(rng, fall):
    """The quick route through eigenvalues must give way when the wanted values are small."""
    left, right = (np.linalg.qr(rng.normal(size=shape))[0] for shape in ((900, 40), (40, 40)))
    rows = left * np.maximum(fall ** np.arange(40), 1e-8) @ right
    _, values, vectors = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)
    model = du.PCA(5).fit(rows)
    assert_allclose(model.singular_values_, values[:5], rtol=1e-8)
    assert_allclose(np.abs(model.components_), np.abs(vectors[:5]), atol=1e-7)


@pytest.mark.parametrize("chunk", [700, 20_000])
def test_tsqr_is_as_accurate_as_dasks_at_a_tiny_singular_value(rng, chunk):
    values = np.logspace(0, -12, 13)
    rows = da.from_array(with_spectrum(rng, 20_000, values), chunks=(chunk, -1))
    ours = du.PCA(solver="tsqr").fit(rows)
    theirs = da.linalg.svd(rows - rows.mean(axis=0))[1].compute()
    errors = [np.abs(found / values - 1).max() for found in (ours.singular_values_, theirs)]
    assert ours.solver_ == "tsqr" and errors[0] < 5 * errors[1] < 1e-3

"""Sparse rows, and categories as level numbers, give the dense result."""

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
import sklearn.cluster
import sklearn.decomposition
import sklearn.metrics
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.pipeline import make_pipeline

import dunsup as du
from dunsup.engine.batch import Batch
from dunsup.engine.merging import merge_all
from dunsup.kernels.sparse import SparseRows
from dunsup.kernels.sparse_distances import sparse_between
from dunsup.prepare.moments import moments
from tests.helpers import any_units, same_partition

pytestmark = any_units


def topics(n=900, d=120, k=3, seed=0):
    """Counts in which topic c favours columns 5c to 5c + 4, and each row's topic."""
    random = np.random.default_rng(seed)
    truth = random.choice(k, n, p=np.arange(1, k + 1) / (k * (k + 1) / 2))
    rows = np.repeat(np.arange(n), 10)
    own = 5 * truth[:, None] + np.arange(5)
    columns = np.hstack([own, random.integers(d, size=(n, 5))]).ravel()
    values = random.uniform(0.5, 1.5, (n, 10)) * ([3] * 5 + [1] * 5)
    return sp.csr_array((values.ravel(), (rows, columns)), (n, d)), truth


def spark_table(matrix, **others):
    rows = [
        {"type": 0, "size": matrix.shape[1], "indices": row.indices[::-1], "values": row.data[::-1]}
        for row in (matrix[[i]] for i in range(matrix.shape[0]))
    ]
    lists = {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    return pa.table(
        {"v": pa.array(rows, pa.struct({"type": pa.int8(), "size": pa.int32()} | lists))} | others
    )


def as_lake(matrix, folder):
    pq.write_table(spark_table(matrix), folder / "part.parquet", row_group_size=200)
    return folder


FORMS = {
    **{
        name: lambda m, _, name=name: m.asformat(name)
        for name in ("csr", "csc", "coo", "lil", "dok", "bsr")
    },
    "matrix": lambda m, _: sp.csr_matrix(m),
    "pandas": lambda m, _: pd.DataFrame(m.toarray()).astype(pd.SparseDtype(float, 0)),
    "dask": lambda m, _: da.from_array(sp.csr_matrix(m), (250, 50), asarray=False),
    "spark": as_lake,
}


@pytest.fixture
def never_dense(monkeypatch):
    monkeypatch.setattr("dunsup.data.encode.vector_matrix", None)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_dense_result(form, tmp_path, never_dense):
    matrix, truth = topics()
    data, rows = FORMS[form](matrix, tmp_path), matrix.toarray()
    pca, expected = du.PCA(4, scale=True).fit(data), du.PCA(4, scale=True).fit(rows)
    assert pca.n_passes_ == 1 and pca.n_features_in_ == 120
    assert_allclose(pca.components_, expected.components_, atol=1e-9)
    assert_allclose(np.asarray(pca.transform(data)), expected.transform(rows), atol=1e-9)
    assert_allclose(pca.transform(rows), expected.transform(matrix), atol=1e-9)
    assert_allclose(np.asarray(pca.reconstruction_error(data)), expected.reconstruction_error(rows))
    model = du.KMeans(3).fit(data)
    assert same_partition(np.asarray(model.predict(data)), truth)
    gaps = cdist(rows, model.cluster_centers_)
    assert_allclose(np.asarray(model.transform(data)), gaps)
    assert model.inertia_ == pytest.approx(np.sum(gaps.min(axis=1) ** 2))
    prepared = model.prepared(data)
    assert_allclose(
        sp.csr_array(prepared.compute() if hasattr(prepared, "compute") else prepared).toarray(),
        rows,
    )
    assert du.write(model, data, tmp_path.with_suffix(".out")).clusters == dict(
        enumerate(model.cluster_sizes_)
    )


OPTIONS = [
    {"log": "*", "normalize": True},
    {"log": [1, 2], "scale": True, "column_weights": {3: 2.5}},
    {"columns": list(range(100, 0, -1))},
    {"exclude": [0, 7], "whiten": True},
    {"center": False},
    {"n_components": 0.5},
    {"n_components": "cv"},
    {"n_components": None},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda o: " ".join(o))
def test_preparation_weights_and_gaps(options, rng):
    matrix, weights = topics()[0], rng.integers(4, size=900)
    matrix.data[[20, 400]] = np.nan
    options = {"n_components": 3, "missing": "drop"} | options
    ours, dense = (
        du.PCA(**options).fit(x, sample_weight=weights) for x in (matrix, matrix.toarray())
    )
    assert ours.n_dropped_ == dense.n_dropped_
    assert_allclose(ours.explained_variance_ratio_, dense.explained_variance_ratio_, atol=1e-10)
    assert_allclose(ours.transform(matrix), dense.transform(matrix.toarray()), atol=1e-7)


@pytest.mark.parametrize("solver", ["cholesky", "randomized"])
def test_a_dense_column_keeps_its_digits_at_a_large_offset(solver, rng):
    rows = np.column_stack([topics()[0].toarray(), 1e9 + 4 * rng.normal(size=900)])
    pca, expected = (
        du.PCA(3, solver=solver).fit(sp.csr_array(rows)),
        du.PCA(3, solver="tsqr").fit(rows),
    )
    assert_allclose(pca.explained_variance_, expected.explained_variance_, rtol=1e-5)
    assert_allclose(pca.transform(sp.csr_array(rows)), pca.transform(rows), atol=1e-9)
    model = du.KMeans(4).fit(sp.csr_array(rows))
    assert model.inertia_ == pytest.approx(
        np.sum(cdist(rows, model.cluster_centers_).min(axis=1) ** 2)
    )


@pytest.mark.parametrize("center", [True, False])
def test_wide_data_takes_few_passes_and_matches_arpack(center, never_dense):
    matrix = topics(6000, 30_000, 12)[0]
    peer = (
        sklearn.decomposition.PCA(10, svd_solver="arpack")
        if center
        else sklearn.decomposition.TruncatedSVD(10, algorithm="arpack")
    )
    pca, expected = du.PCA(10, center=center).fit(matrix), peer.fit(matrix)
    assert pca.solver_ == "randomized" and pca.n_passes_ <= 12
    assert_allclose(pca.singular_values_, expected.singular_values_, rtol=1e-6)
    assert_allclose(np.abs(pca.components_), np.abs(expected.components_), atol=1e-3)


def test_a_basis_that_is_restarted_still_converges(monkeypatch, rng):
    monkeypatch.setattr("dunsup.pca.randomized.memory_limit", lambda: 1)
    rows = rng.normal(size=(600, 300)) * 0.98 ** np.arange(300)
    pca = du.PCA(4, solver="randomized").fit(rows)
    assert_allclose(pca.explained_variance_, du.PCA(4).fit(rows).explained_variance_, rtol=1e-4)


def test_ten_million_features_need_no_list_of_names(tmp_path):
    narrow = topics(300)[0]
    matrix = sp.csr_array((narrow.data, narrow.indices * 83_000, narrow.indptr), (300, 10_000_000))
    du.save(du.PCA(1).fit(matrix), tmp_path / "model.dunsup")
    scores = du.load(tmp_path / "model.dunsup").transform(matrix)
    assert_allclose(scores, du.PCA(1).fit_transform(narrow), atol=1e-3)


def test_kmeans_of_wide_rows_is_no_worse_than_scikit_learn(never_dense):
    matrix = topics(20_000, 20_000, 20)[0]
    matrix = sp.csr_matrix(
        (matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32))
    )
    model = du.KMeans(20).fit(matrix)
    assert model.inertia_ <= sklearn.cluster.KMeans(20, random_state=0).fit(matrix).inertia_ * (
        1 + 1e-9
    )
    assert model.score(matrix) == pytest.approx(-model.inertia_)


def test_duplicates_add_and_the_input_is_left_alone():
    matrix = sp.csr_array(([1.0, 2, 4, 8, 1], [2, 0, 2, 1, 0], [0, 3, 4, 5]), (3, 3))
    assert_allclose(du.PCA().fit(matrix).mean_, [1, 8 / 3, 5 / 3])
    assert matrix.indices.tolist() == [2, 0, 2, 1, 0]


@pytest.mark.parametrize("index", [-1, 120, 1 << 32])
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_an_index_out_of_range_is_refused(index, form):
    matrix = topics(120)[0].asformat(form)
    (matrix.coords[1] if form == "coo" else matrix.indices)[5] = index
    with pytest.raises(du.DataError, match="out of range"):
        du.KMeans(2).fit(matrix)


def test_sparks_vectors_beside_other_columns(rng, never_dense):
    matrix, truth = topics()
    others = {"size": rng.normal(size=900), "kind": np.array(list("abc"))[truth]}
    model = du.PCA(3, one_hot="kind").fit(table := spark_table(matrix, **others))
    rows = np.column_stack([matrix.toarray(), others["size"], np.eye(3)[truth]])
    assert_allclose(model.transform(table), du.PCA(3).fit_transform(rows), atol=1e-9)
    broken = spark_table(sp.csr_array(([1.0], [500], [0, 1]), (1, 120)), size=[0.0], kind=["a"])
    with pytest.raises(du.DataError, match="'v' has the sparse index 500"):
        model.transform(broken)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (du.GaussianMixture(), "GaussianMixture needs dense"),
        (du.KMedoids(metric="gower"), "only the metrics"),
        (du.PCA(solver="tsqr"), "tsqr"),
        (du.KMeans(clip=(0.1, 0.9)), "clip"),
        (du.KMeans(scale=True, normalize=True), "normalize"),
    ],
)
def test_what_cannot_be_sparse_says_so(model, words):
    with pytest.raises(du.DataError, match=f"sparse, and .*{words}.*Pipeline with PCA"):
        model.fit(topics()[0])


def test_a_pipeline_with_pca_stays_lazy(client, never_dense):
    matrix, truth = topics()
    data = FORMS["dask"](matrix, None)
    labels = make_pipeline(du.PCA(2), du.GaussianMixture(3)).fit(data).predict(data)
    assert isinstance(labels, da.Array) and same_partition(labels.compute(), truth)
    assert du.KMeans(3).fit(data).inertia_ == pytest.approx(du.KMeans(3).fit(matrix).inertia_)


@pytest.mark.parametrize("size", ["auto", 200])
@pytest.mark.parametrize(
    "model",
    [
        du.KMedoids(3, metric="cosine"),
        du.AgglomerativeClustering(3),
        du.DivisiveClustering(3, metric="manhattan"),
        du.FuzzyClustering(3, fuzziness=1.2),
        du.KMedoids(3, metric="jaccard"),
    ],
    ids=repr,
)
def test_sampled_methods(model, size, tmp_path, never_dense):
    matrix, truth = topics()
    du.save(model.set_params(sample_size=size).fit(matrix), tmp_path / "model.dunsup")
    assert same_partition(model.labels_, truth)
    assert_array_equal(du.load(tmp_path / "model.dunsup").predict(matrix.toarray()), model.labels_)
    expected = sklearn.metrics.silhouette_score(
        matrix.toarray() != 0 if model.metric == "jaccard" else matrix.toarray(),
        truth,
        metric=model.metric,
    )
    assert du.silhouette(model, matrix).average == pytest.approx(expected)


@pytest.mark.parametrize("d", [120, 20_000])
def test_choosing_and_explaining(d, tmp_path, never_dense):
    matrix, truth = topics(d=d)
    choice = du.choose_k(du.KMeans(), matrix, range(2, 6))
    model = choice.best_estimator
    assert choice.best_k == 3 and choice.clear
    assert du.silhouette(model, matrix).average == pytest.approx(
        sklearn.metrics.silhouette_score(matrix, truth)
    )
    assert set(du.profile(model, matrix).loc[0, "top_terms"].split(", ")[:5]) == {
        f"x{j}" for j in range(10, 15)
    }
    for each in model, make_pipeline(du.PCA(2), du.KMeans(3)).fit(matrix), du.PCA(2).fit(matrix):
        du.report(each, matrix, tmp_path / "report.html")
        assert "x12" in (tmp_path / "report.html").read_text()


@settings(max_examples=40)
@given(
    st.integers(0, 999), st.sampled_from(["euclidean", "manhattan", "cosine", "hamming", "binary"])
)
def test_dissimilarities_match_scipy(seed, name):
    random = np.random.default_rng(seed)
    rows = random.integers(-2, 3, (12, 6)) * (random.random((12, 6)) < 0.5) * 1.0
    rows[:, 0] = random.integers(1, 3, 12)
    given = rows != 0 if name == "binary" else rows
    expected = cdist(
        given[:5], given, {"manhattan": "cityblock", "binary": "jaccard"}.get(name, name)
    )
    expected *= 6 if name == "hamming" else 1  # ours is a count
    assert_allclose(
        sparse_between(name, np.ones(6), SparseRows.of(rows[:5]), SparseRows.of(rows)),
        expected,
        atol=1e-12,
    )


@given(st.integers(0, 999), st.lists(st.integers(0, 20), max_size=3))
def test_moments_do_not_depend_on_the_cuts(seed, cuts):
    random = np.random.default_rng(seed)
    rows, weights = (
        random.normal(size=(20, 4)) * (random.random((20, 4)) < [0, 0.2, 0.9, 1]),
        random.random(20),
    )
    parts = np.split(np.arange(20), sorted(cuts))
    found = merge_all(*(moments(Batch(SparseRows.of(rows)[i], weights[i])) for i in parts))
    expected = moments(Batch(rows, weights))
    for name in "mean", "squares", "low", "high":
        assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-12)


@pytest.fixture
def shops_by_city(rng):
    cities = rng.zipf(1.5, 3000) % 150
    frame = pd.DataFrame({"x": rng.normal(size=3000) + 1e6, "city": [f"c{c:03}" for c in cities]})
    return frame.assign(y=cities % 3 + rng.normal(size=3000))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": True},
        {"scale": "all"},
        {"missing": "mean"},
        {"normalize": True, "exclude": "x"},
        {"clip": (0.1, 0.9), "missing": "drop"},
    ],
    ids=str,
)
def test_level_numbers_give_the_result_of_dummies(shops_by_city, options, monkeypatch):
    if "missing" in options:
        shops_by_city.loc[::50, "city"], shops_by_city.loc[::70, "y"] = None, np.nan
    model = du.PCA(5, one_hot="city", **options).fit(shops_by_city)
    clusters = du.KMeans(4, one_hot="city", **options).fit(shops_by_city)
    scores, distances = model.transform(shops_by_city), clusters.transform(shops_by_city)
    monkeypatch.setattr("dunsup.prepare.sparsity._ROW_COST", 1000)
    assert_allclose(
        du.PCA(5, one_hot="city", **options).fit(shops_by_city).explained_variance_,
        model.explained_variance_,
    )
    assert_allclose(model.transform(shops_by_city), scores, atol=1e-8)
    assert_allclose(clusters.transform(shops_by_city), distances, atol=1e-7)


def test_more_levels_than_dummies_allow(rng):
    frame = pd.DataFrame(
        {"x": rng.normal(size=40_000) * 3, "user": rng.integers(20_000, size=40_000)}
    )
    assert du.PCA(1, one_hot="user").fit(frame).explained_variance_[0] == pytest.approx(
        frame.x.var(), rel=1e-3
    )
    assert abs(du.KMeans(2, one_hot="user").fit(frame).cluster_centers_[0, 0]) == pytest.approx(
        2.4, abs=0.1
    )
    with pytest.raises(
        du.DataError, match="over 5,000 distinct values, and GaussianMixture needs.*min_frequency"
    ):
        du.GaussianMixture(one_hot="user").fit(frame)


@pytest.mark.parametrize("least", [3, 20, 0.02])
def test_rare_and_unseen_levels_are_pooled_as_scikit_learn_does(shops_by_city, least, tmp_path):
    cities = shops_by_city[["city"]]
    encoder = sklearn.preprocessing.OneHotEncoder(
        min_frequency=least, handle_unknown="infrequent_if_exist"
    )
    du.save(du.PCA(2, one_hot="city", min_frequency=least).fit(cities), tmp_path / "model.dunsup")
    model, later = (
        du.load(tmp_path / "model.dunsup"),
        pd.concat([cities, pd.DataFrame({"city": ["new"]})]),
    )
    assert model.feature_names_[-1] == "city_infrequent"
    expected = encoder.fit(cities).transform(later).toarray()
    assert_array_equal(model.prepared(later), expected)
    assert_allclose(
        model.transform(later), (expected - model.mean_) @ model.components_.T, atol=1e-12
    )

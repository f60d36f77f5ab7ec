import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, squareform

import dunsup as du
from dunsup.metric import FittedMetric
from dunsup.pairwise.matrices import condensed_matrix
from tests.helpers import cases, load_case, needs_shared, options_of, reference_table, write_lake

SCIPY = {"manhattan": "cityblock", "binary": "jaccard"}
METRICS = ["euclidean", "manhattan", "chebyshev", "cosine", "correlation", "binary", "hamming"]


def by_scipy(left, right, metric):
    left, right = (np.asarray(x, float) for x in (left, right))
    if metric == "binary":
        left, right = left != 0, right != 0
    return cdist(left, right, SCIPY.get(metric, metric)) * (
        left.shape[1] if metric == "hamming" else 1
    )


@pytest.mark.filterwarnings("ignore:.*were dropped")
@pytest.mark.parametrize("case", cases("dissimilarity"))
def test_agrees_with_dist_and_daisy(case):
    frame, answer = load_case(case)
    if case["metric"] != "gower" and frame.isna().any(axis=None):
        with pytest.raises(du.DataError, match="Missing values"):
            du.distances(frame, **options_of(case))
        return
    found = squareform(du.distances(frame, **options_of(case)), checks=False)
    assert_allclose(found, np.array(answer["condensed"], float), atol=1e-13)


@needs_shared
def test_the_first_five_loans_give_the_published_distances():
    loans = reference_table("data/loan_data.csv.gz")[:5]
    matrix = du.distances(
        loans, metric="gower", columns=["dti", "payment_inc_ratio", "home_", "purpose_"]
    )
    assert matrix[[0, 1, 2], [1, 2, 4]].round(7).tolist() == [0.6220479, 0.8143398, 0.3091088]


@given(st.integers(2, 200), st.integers(1, 150), st.integers(3, 19), st.sampled_from(METRICS))
def test_every_loop_matches_scipy(n, m, d, metric):
    rng = np.random.default_rng([n, m, d])
    rows, points = (rng.integers(-2, 3, size=(count, d)) + np.eye(d)[0] * 5.5 for count in (n, m))
    expected, measure = (
        by_scipy(rows, points, metric),
        FittedMetric(metric, np.zeros(d), np.ones(d)),
    )
    assert_allclose(du.distances(rows, points, metric), expected, atol=1e-12)
    assert_allclose(measure.between(rows, points), expected, atol=1e-12)
    nearest, gaps = measure.closest(rows, points)
    assert_allclose([gaps, expected[np.arange(n), nearest]], [expected.min(axis=1)] * 2, atol=1e-12)
    labels, weights = rng.integers(3, size=(m, 1)), rng.random((m, 1))
    sums = (expected @ (np.eye(3)[labels[:, 0]] * weights)).T
    assert_allclose(measure.sums(rows, points, labels, weights, 3), sums, atol=1e-10)
    condensed = squareform(by_scipy(rows, rows, metric), checks=False)
    assert_allclose(condensed_matrix(measure, rows, rows), condensed, atol=1e-12)


@pytest.fixture
def mixed(rng):
    frame = pd.DataFrame(
        {
            "debt": -rng.lognormal(size=150),
            "count": rng.integers(5, size=150),
            "when": pd.Timestamp("2020", tz="UTC")
            + pd.to_timedelta(rng.integers(999, size=150), "h"),
            "colour": rng.choice(["red", "green", "blue"], 150),
            "grade": pd.Categorical(
                rng.choice(["lo", "hi", "top"], 150), ["lo", "mid", "hi", "top"], True
            ),
            "rare": pd.array(rng.random(150) < 0.3, "boolean"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1)


def naive_gower(frame):
    top = bottom = 0
    for name, column in frame.items():
        if name in ("colour", "grade"):
            column = column.astype("category").cat.codes.where(column.notna())
        x = (column - column.min()) / (column.max() - column.min()) if name != "rare" else column
        x = x.to_numpy(float, na_value=np.nan)
        gap = np.abs(np.subtract.outer(x, x))
        counts = ~np.isnan(gap) & (np.add.outer(x, x) > 0 if name == "rare" else True)
        top, bottom = (
            top + np.where(counts, gap > 0 if name == "colour" else gap, 0),
            bottom + counts,
        )
    return top / np.where(bottom > 0, bottom, np.nan)


@pytest.mark.parametrize("columns", [None, ["debt"], ["count"], ["colour"], ["when", "grade"]])
@pytest.mark.filterwarnings("ignore:.*were dropped")
def test_gower_takes_its_kinds_from_the_types(mixed, tmp_path, columns):
    expected = naive_gower(mixed[columns or mixed.columns])
    assert_allclose(du.distances(mixed, metric="gower", columns=columns), expected, atol=1e-12)
    for data in (write_lake(mixed, tmp_path, files=3), dd.from_pandas(mixed, 4)):
        lazy = du.distances(data, metric="gower", columns=columns)
        assert isinstance(lazy, da.Array)
        assert_allclose(lazy.compute(), expected, atol=1e-12)
        assert_allclose(
            du.distances(data, mixed[:7], "gower", columns=columns).compute(), expected[:, :7]
        )
    assert_allclose(
        du.distances(mixed[:70], mixed, "gower", columns=columns)[:, 70:], expected[:70, 70:]
    )


def test_ranges_and_levels_are_frozen_at_fit():
    frame = pd.DataFrame({"x": [0.0, 10.0], "kind": ["a", "b"], "size": ["S", "L"]})
    model = du.KMedoids(2, metric=du.Gower(levels={"size": ["S", "M", "L"]})).fit(frame)
    new = pd.DataFrame({"x": [1e9, 5, None], "kind": ["a", "new", None], "size": ["M", "XL", None]})
    order = np.argsort(model.medoid_indices_)
    assert_allclose(model.transform(new)[:2, order] * 3, [[1.5, 2.5], [2.5, 2.5]])
    assert_array_equal([model.predict(new[i : i + 1])[0] for i in range(3)], model.predict(new))
    assert model.predict(new)[2] == -1


@pytest.mark.parametrize(
    ("values", "metric", "message"),
    [
        (["1.5", "2", "N/A", "1,200"], "gower", "numbers stored as text.*'1,200'.*nominal"),
        (list("abca"), du.Gower({"v": "ordinal"}), "order is unknown"),
        (list("abca"), du.Gower({"v": "numeric"}), "'v' holds text"),
        (list("abca"), du.Gower({"v": "symmetric"}), "two values"),
        (list("abca"), du.Gower(levels={"v": ["a", "b"]}), "not among its levels"),
        (list("abca"), du.Gower({"w": "nominal"}), "No column matches 'w'"),
        (list("abca"), du.Gower({"v": "text"}), "must be one of"),
        (list("abca"), "euclidean", "'v' holds text"),
    ],
)
def test_doubtful_columns_are_refused(values, metric, message):
    with pytest.raises(ValueError, match=message):
        du.distances(pd.DataFrame({"v": values}), metric=metric)


def test_codes_can_be_declared():
    frame = pd.DataFrame({"zip": ["02139", "10001", "02139"]})
    assert du.distances(frame, metric=du.Gower({"zip": "nominal"}))[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_columns_can_be_compared(rng, tmp_path, metric, scale):
    scale = scale and metric != "binary"
    frame = pd.DataFrame(rng.poisson([1, 2, 3, 1], size=(3000, 4)), columns=list("abcd"))
    weights = rng.integers(1, 3, 3000)
    found = du.distances(
        write_lake(frame, tmp_path, files=3),
        metric=metric,
        axis="columns",
        scale=scale,
        sample_weight=weights,
    )
    frame = frame.loc[frame.index.repeat(weights)]
    columns = ((frame - frame.mean()) / frame.std() if scale else frame).T
    assert found.index.tolist() == found.columns.tolist() == list("abcd")
    assert_allclose(found, by_scipy(columns, columns, metric), atol=1e-9)


def test_a_matrix_that_cannot_fit_is_refused_with_its_size():
    rows = np.arange(1e6)[:, None]
    with pytest.raises(MemoryError, match="1,000,000 by 1,000,000.*8,000.0 GB.*lazy"):
        du.distances(rows)
    assert du.distances(da.from_array(rows))[3, :2].compute().tolist() == [3, 2]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_a_wide_matrix_is_mirrored_whole(rng, metric):
    rows = rng.normal(size=(601, 70))
    expected = cdist(rows, rows, metric.replace("manhattan", "cityblock"))
    for data in (rows, da.from_array(rows, chunks=(200, -1))):
        matrix = np.asarray(du.distances(data, metric=metric))
        assert_allclose(matrix, expected, atol=1e-12)
        assert_array_equal(matrix, matrix.T)


@pytest.mark.parametrize("n", [50, 4200])
def test_a_lazy_matrix_has_the_same_diagonal(rng, n):
    """A row of absent traits has nothing to compare, and is still at 0 from itself."""
    frame = pd.DataFrame(rng.random((n, 2)) < 0.5, columns=["a", "b"])
    lazy = du.distances(dd.from_pandas(frame, 2), metric="gower").compute()
    assert_array_equal(lazy, du.distances(frame, metric="gower"))
    assert np.isnan(lazy).any() and not lazy.diagonal().any()

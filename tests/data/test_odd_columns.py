"""Ordinary inputs work, or get a message that names the column and the cause."""

import datetime as dt
import decimal
import uuid

import dask
import dask.array as da
import dask.dataframe as dd
import deltalake
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dunsup as du
from tests.helpers import ABC, any_units, put

pytestmark = any_units
X = np.array([1.0, 2, 9, 10])
PANDAS = {
    "mixed": [7, "A7", 9.5, None],
    "text_first": ["A7", 7, 8, 9],
    "cut": pd.cut(X, [0, 5, 9]),
    "intervals": pd.interval_range(0, 4),
    "periods": pd.period_range("2024-01", periods=4, freq="M"),
    "period_levels": pd.Categorical(pd.period_range("2024-01", periods=4, freq="M")),
    "mixed_levels": pd.Categorical([1, "a", 1, None]),
    "empty_levels": pd.Categorical([None] * 4),
    "complex": X + 1j,
    "huge": [2**70, 1, 2, 3],
    "uuids": [uuid.UUID(int=j) for j in range(4)],
    "objects": [object(), {1}, (1, "a"), None],
    "dicts": [{}, {}, {}, None],
    "ragged": [[1.0], [1.0, 2], [], None],
    "bytes": [b"\xff", b"a", None, b""],
    "decimals": [decimal.Decimal(text) for text in ("1", "2.5", "1000.125", "4")],
    "infinite": [np.inf, 1, 2, -np.inf],
    "far_dates": [dt.date.min, dt.date.max, None, dt.date(2024, 1, 1)],
    "clock": [dt.time(j) for j in range(4)],
    "offsets": [pd.DateOffset(months=j) for j in range(4)],
    "big_endian": X.astype(">f8" if pd.__version__ >= "3" else "f8"),  # pandas 2.2 cannot select it
    "long": X.astype(np.longdouble),
    "nothing": [None] * 4,
}
ARROW = {
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((4, 2, 2))),
    "uuid": pa.array([bytes([j] * 16) for j in range(4)], pa.uuid()),
    "json": pa.array(["{}", "[]", None, "1"], pa.json_()),
    "map": pa.array([[("a", 1)], [], None, []], pa.map_(pa.string(), pa.int8())),
    "view": pa.array(list("abcd"), pa.string_view()),
    "runs": pa.compute.run_end_encode(pa.array(list("aabb"))),
    "union": pa.UnionArray.from_sparse(
        pa.array([0, 1, 0, 1], pa.int8()), [pa.array(X), pa.array(list("abcd"))]
    ),
    "half": pa.array(X.astype("f2")),
    "wide_decimal": pa.array([10**50, 1, 2, None], pa.decimal256(60, 0)),
    "infinite_dates": pa.array([2**31 - 1, 1, 2, 1 - 2**31], pa.int32()).view(pa.date32()),
    "infinite_times": pa.array([2**63 - 1, 2**63 - 1, 2, 3], pa.timestamp("us", "UTC")),
    "unsigned": pa.array([2**64 - 1, 1, 2, 3], pa.uint64()),
}


def passes_through(data, tmp_path, report=False):
    model = du.KMeans(2, columns="x").fit(data)
    assert len(dask.compute(du.augment(model, data))[0]["odd"]) == 4
    du.write(model, data, tmp_path / "out")
    du.write(model, data, tmp_path / "delta", format="delta")
    for table in (
        pq.read_table(tmp_path / "out"),
        pa.table(deltalake.DeltaTable(tmp_path / "delta").scan()),
    ):
        assert table.shape == (4, 3)
    assert du.profile(model, data).loc["all", "x_mean"] == 5.5
    if report:
        du.report(model, data, tmp_path / "report.html")
    return pq.read_table(tmp_path / "out")["odd"]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("name", PANDAS)
def test_no_pandas_column_stops_a_job_that_does_not_use_it(tmp_path, name, lazy):
    frame = pd.DataFrame({"x": X, "odd": PANDAS[name]})
    with dask.config.set({"dataframe.convert-string": False}):
        data = dd.from_pandas(frame, 2, sort=False) if lazy else frame
        written = passes_through(
            data, tmp_path, name in ("infinite", "far_dates", "bytes") and not lazy
        )
    assert written.null_count == frame["odd"].isna().sum()
    if name in ("mixed", "text_first", "cut", "huge"):
        assert written.drop_null().to_pylist() == list(map(str, frame["odd"].dropna()))


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("name", ARROW)
def test_no_arrow_column_stops_a_job_that_does_not_use_it(tmp_path, name, stored):
    data = pa.table({"x": X, "odd": ARROW[name]})
    if stored and name not in ("union", "runs"):
        pq.write_table(data, data := tmp_path / "t.parquet")
    written = passes_through(data, tmp_path, name.startswith("infinite") and stored)
    assert written.null_count == ARROW[name].null_count


@pytest.mark.parametrize("name", [*PANDAS, *ARROW])
@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_as_a_feature_it_works_or_is_named(tmp_path, name, metric):
    make, values = (pd.DataFrame, PANDAS[name]) if name in PANDAS else (pa.table, ARROW[name])
    data = make({"x": X, "odd": values})
    try:
        model = du.KMedoids(2, metric=metric).fit(data)
    except du.DataError as error:
        message = str(error)
    else:
        du.save(model, tmp_path / "model")
        assert_array_equal(du.load(tmp_path / "model").predict(data), model.labels_)
        message = "'odd'"
    assert "'odd" in message


def test_a_column_whose_files_disagree_is_kept_as_text(tmp_path):
    put(tmp_path / "in/a.parquet", x=X[:2], odd=[7, 8])
    put(tmp_path / "in/b.parquet", x=X[2:], odd=["A7", None])
    assert passes_through(tmp_path / "in", tmp_path).to_pylist() == ["7", "8", "A7", None]


def test_polars_own_types(tmp_path):
    wide = pl.Series([2**100, 1, 2, 3], dtype=pl.Int128)
    frame = pl.DataFrame({"x": pl.Series([1, 2, 9, 10], dtype=pl.Int128), "odd": wide})
    assert passes_through(frame, tmp_path).to_pylist() == wide.to_list()
    passes_through(
        frame.with_columns(odd=pl.Series([object()] * 4, dtype=pl.Object)), tmp_path / "objects"
    )


@pytest.mark.parametrize(
    "data",
    [
        pl.Series("x", X),
        pa.array(X),
        pa.chunked_array([X[:1], X[1:]]),
        pa.array([{"x": x} for x in X]),
        pa.array([[x] for x in X]),
        pa.record_batch({"x": X}),
        pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(4, 1, 1))}),
        pd.DataFrame(X.astype(">f4")),
        pd.DataFrame(X.astype(np.longdouble)),
        X[:, None].astype(np.longdouble),
        da.from_array(X[:, None].astype(">f8"), 2),
        da.from_array(X[:, None].astype(np.longdouble), 2),
    ],
    ids=lambda data: type(data).__name__,
)
def test_one_column_in_many_forms(data):
    assert_allclose(np.ravel(dask.compute(du.PCA().fit_transform(data))[0]), X - 5.5)


def test_intervals_are_ordered_levels():
    table = pd.DataFrame({"band": pd.cut([5, 15, 25, 5], [0, 10, 20, 30]), "x": [0.0, 1, 2, 0]})
    for data in (table, pa.table(table)):
        assert_allclose(du.distances(data, metric="gower")[0], [0, 0.5, 1, 0])  # R's daisy
    assert du.PCA(one_hot="band").fit(table).feature_names_[0] == "band_(0, 10]"


@pytest.mark.parametrize(("ordered", "expected"), [(False, [0, 1, 1, 1]), (True, [0, 1, 0.5, 1])])
def test_categories_of_numbers_stay_categories_through_parquet(tmp_path, ordered, expected):
    frame = pd.DataFrame({"c": pd.Categorical([100, 1, 2, 1], ordered=ordered)})
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    assert_allclose(du.distances(tmp_path, metric="gower").compute()[0], expected)
    as_numbers = du.PCA().fit(frame.astype(int))
    assert_allclose(as_numbers.transform(tmp_path).compute()["PC1"], [74, -25, -24, -25])


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2024-01-01", periods=3),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.Index([("a", 1), ("a", 2), "b"], tupleize_cols=False),
        pd.Index(np.array([5, 6, 7])),
        pd.period_range("2024-01", periods=3, freq="M"),
    ],
    ids=lambda labels: str(labels[0]),
)
def test_labels_that_are_not_text(shops, tmp_path, labels):
    frame = shops[ABC].set_axis(labels, axis=1)
    one = labels.to_numpy()[0]
    for columns in (labels[:2], labels.to_numpy()[:2], list(labels[:2])):
        model = du.KMedoids(3, columns=columns, log=one, column_weights={labels[1]: 1.0}).fit(frame)
        du.save(model, tmp_path / "model")
        assert_array_equal(du.load(tmp_path / "model").predict(frame), model.labels_)
    assert_array_equal(np.ravel(du.augment(model, frame)["cluster"]), model.labels_)
    assert du.write(model, frame, tmp_path / "out", keep=one).rows == 600
    assert du.PCA(exclude=one).fit(frame).n_features_in_ == 2
    du.report(model, frame, tmp_path / "report.html")


def test_an_array_is_never_scored_with_its_columns_swapped(shops, tmp_path):
    du.save(du.KMeans(3, columns=["c", "a", "b"]).fit(shops), tmp_path / "model")
    with pytest.raises(du.DataError, match="order of its columns.*'c', 'a', 'b'"):
        du.load(tmp_path / "model").predict(shops[ABC].to_numpy())
    values = shops[ABC].to_numpy()
    assert_array_equal(du.KMeans(3, columns=[2, 0, 1]).fit(values).predict(values), shops["group"])


class Endless:
    def __len__(self, *_):
        raise AssertionError("it was probed")

    __getitem__ = __iter__ = __len__


@pytest.mark.parametrize(
    "data",
    [Endless(), {"x": [1]}, iter([[1.0]]), None, 3, dask.delayed(X)],
    ids=lambda d: type(d).__name__,
)
def test_an_unknown_type_is_refused_by_name_without_being_touched(data):
    with pytest.raises(TypeError, match=f"cannot read a {type(data).__name__}"):
        du.PCA().fit(data)

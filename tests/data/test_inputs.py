import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dunsup as du
from tests.helpers import ABC, write_lake

TABLES = {
    "pandas": lambda shops, lake: shops,
    "polars": lambda shops, lake: pl.from_pandas(shops),
    "arrow": lambda shops, lake: pa.table(shops),
    "path": lambda shops, lake: lake,
    "text": lambda shops, lake: str(lake),
    "url": lambda shops, lake: lake.as_uri(),
    "glob": lambda shops, lake: f"{lake}/part-*.parquet",
    "list": lambda shops, lake: sorted(lake.iterdir()),
    "dataset": lambda shops, lake: du.Dataset(lake, filters=[("a", ">", -99)]),
    "dask": lambda shops, lake: dd.from_pandas(shops, 5),
    "dask_parquet": lambda shops, lake: dd.read_parquet(lake),
}
ARRAYS = {
    "numpy": lambda x: x,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "big_endian": lambda x: x.astype(">f8"),
    "lists": lambda x: x.tolist(),
    "dask": lambda x: da.from_array(x, chunks=(170, 2)),
    "unknown_chunks": lambda x: dd.from_array(x, 170).to_dask_array(),
}


def computed(result):
    return np.asarray(result.compute() if hasattr(result, "compute") else result)


@pytest.mark.parametrize("kind", TABLES)
def test_every_kind_of_table_gives_the_same_fit(shops, lake, kind):
    data = TABLES[kind](shops, lake)
    model = du.KMeans(3, columns=ABC).fit(data)
    assert_allclose(model.cluster_centers_, shops.groupby("group")[ABC].mean())
    in_memory = kind in ("pandas", "polars", "arrow")
    assert isinstance(model.predict(data), np.ndarray if in_memory else dd.Series)
    assert isinstance(model.transform(data), np.ndarray if in_memory else dd.DataFrame)
    assert hasattr(model, "labels_") == in_memory
    assert_array_equal(computed(model.predict(data)), shops["group"])


@pytest.mark.parametrize("kind", ARRAYS)
def test_every_kind_of_array_gives_the_same_fit(shops, kind):
    values = shops[ABC].to_numpy()
    data, expected = ARRAYS[kind](values), du.PCA(2).fit_transform(shops[ABC])
    scores = du.PCA(2).fit_transform(data)
    assert isinstance(scores, da.Array if isinstance(data, da.Array) else np.ndarray)
    assert_allclose(computed(scores), expected, atol=1e-10)
    assert_array_equal(computed(du.KMeans(3).fit_predict(data)), shops["group"])


def test_dask_results_keep_the_index_and_partitions(shops, lake):
    model = du.KMeans(3, columns=ABC).fit(shops)
    for frame in (dd.read_parquet(lake), dd.from_pandas(shops.set_index("name"), 7)):
        labels = model.predict(frame)
        assert (labels.npartitions, labels.divisions) == (frame.npartitions, frame.divisions)
        joined = frame.assign(cluster=labels).compute()
        assert_array_equal(joined["cluster"], joined["group"])


def test_results_from_one_lake_share_an_index(rng, tmp_path):
    values = rng.normal(size=(200_000, 2))
    path = write_lake(values, tmp_path, files=9)
    data = du.Dataset(path, filters=[("c0", ">", 0)])
    model = du.KMeans(40, tol=1).fit(data)
    labels, distances = model.predict(data), model.transform(data)
    assert labels.npartitions < distances.npartitions
    assert_array_equal(labels.compute().index, np.flatnonzero(values[:, 0] > 0))
    assert_array_equal(labels.compute().index, distances.compute().index)


def test_columns_are_matched_by_name_after_fitting(shops):
    model = du.KMeans(3, columns=ABC).fit(shops)
    assert_array_equal(model.predict(shops[["name", "c", "a", "b"]]), shops["group"])
    assert_array_equal(model.predict(shops[ABC].to_numpy()), shops["group"])
    with pytest.raises(du.DataError, match="No column matches 'b'.*Did you mean 'B'"):
        model.predict(shops.rename(columns={"b": "B"}))
    with pytest.raises(du.DataError, match="'a' holds text"):
        model.predict(shops.astype({"a": str}))


def test_an_arrays_columns_can_be_chosen_by_position(shops):
    values = shops[["group", *ABC]].to_numpy()
    model = du.KMeans(3, exclude=[0]).fit(values)
    assert model.feature_names_in_.tolist() == ["x1", "x2", "x3"]
    assert_array_equal(model.predict(values), shops["group"])


def test_vectors_and_structs_expand(shops):
    nested = pd.DataFrame(
        {"v": list(shops[["a", "b"]].to_numpy()), "s": shops[["c"]].to_dict("records")}
    )
    for data in (nested, pa.table(nested)):
        pca = du.PCA().fit(data)
        assert pca.feature_names_in_.tolist() == ["v[0]", "v[1]", "s.c"]
        assert_allclose(pca.components_, du.PCA().fit(shops[ABC]).components_)
    assert du.PCA(columns=["s.c", "v[1]"]).fit(nested).mean_ == pytest.approx(
        shops[["c", "b"]].mean()
    )
    with pytest.raises(du.DataError, match="length 3, and the model was fitted on length 2"):
        pca.transform(nested.assign(v=list(shops[ABC].to_numpy())))


def test_masked_values_are_missing():
    masked = np.ma.masked_equal([[1.0], [3.0], [-999.0]], -999)
    assert du.PCA(missing="mean").fit(masked).mean_ == [2]


def test_set_output_gives_frames_and_survives_cloning(shops):
    frame = shops.set_index("name")[ABC]
    scores = clone(du.PCA(2).set_output(transform="pandas")).fit_transform(frame)
    assert scores.columns.tolist() == ["PC1", "PC2"] and scores.index.equals(frame.index)
    assert isinstance(du.PCA().set_output(transform="polars").fit_transform(frame), pl.DataFrame)


def test_the_input_is_never_changed(shops):
    values = shops[ABC].to_numpy().copy(order="C")
    values[3, 0] = np.nan
    before = values.copy()
    du.KMeans(3, missing="mean", log=[1], clip=(0.1, 0.9), scale=True, normalize=True).fit(values)
    assert_array_equal(values, before)


def test_one_model_scores_changing_layouts_in_turn(shops):
    frame = shops[ABC]
    model = du.PCA(2, scale=True).fit(frame)
    expected = ((frame - model.mean_) / model.scale_ @ model.components_.T).to_numpy()
    layouts = [frame, frame[ABC[::-1]], frame.to_numpy(), frame.astype("f4"), frame.assign(d=1.0)]
    for data in layouts * 2:
        assert_allclose(model.transform(data), expected, atol=1e-4)
    assert model.transform(frame.to_numpy("f4")).dtype == np.float32
    assert model.transform(frame.to_numpy()).dtype == np.float64
    for wrong in (frame.rename(columns={"a": "z"}), frame.to_numpy()[:, :2]):
        with pytest.raises(du.DataError):
            model.transform(wrong)


@pytest.mark.parametrize("options", [{}, {"log": "a"}, {"clip": (0.2, 0.8)}, {"normalize": True}])
@pytest.mark.parametrize("types", ["f8", "f4", {"a": "f4"}, {"b": "i8"}])
def test_sampled_rows_are_the_inputs_own(shops, tmp_path, options, types):
    frame = shops[ABC].astype(types).reset_index(drop=True)
    model = du.KMedoids(3, scale=True, sample_size=40, **options).fit(
        write_lake(frame, tmp_path, 2)
    )
    pd.testing.assert_frame_equal(model.sample_, frame.iloc[model.sample_indices_])
    pd.testing.assert_frame_equal(model.medoids_, frame.iloc[model.medoid_indices_])

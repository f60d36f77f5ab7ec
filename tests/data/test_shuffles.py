"""A merged or shuffled Dask frame gives its rows in another order at each compute."""

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dunsup as du
from tests.helpers import any_units, put

pytestmark = any_units
GROUP = np.arange(3000) % 3
TABLE = pd.DataFrame(
    {
        "key": np.arange(3000),
        "a": 10.0 * GROUP + np.arange(3000) / 3000,
        "n": GROUP * 50 + np.arange(3000) % 7,
        "w": np.where(GROUP == 0, 100.0, 1.0),
    }
).assign(name=lambda table: "row " + table["key"].astype(str))
MEAN = np.average(TABLE["a"], weights=TABLE["w"])


@pytest.fixture(params=["merge", "shuffle", "split", "workers"])
def moved(request):
    frame = dd.from_pandas(TABLE, 6)
    if request.param == "workers":
        request.getfixturevalue("client")
    if request.param == "shuffle":
        return frame.shuffle("n")
    merged = frame.merge(dd.from_pandas(TABLE[["key"]], 6), on="key", broadcast=False)
    return merged.repartition(npartitions=9) if request.param == "split" else merged


@pytest.mark.parametrize("cache", ["1GB", "20kB", 0])
def test_weights_follow_their_rows(moved, cache):
    with du.configure(cache=cache):
        assert du.PCA().fit(moved[["a"]], sample_weight=moved["w"]).mean_ == pytest.approx(MEAN)
        model = du.KMeans(1, columns="a", algorithm="lloyd").fit(
            moved, sample_weight=moved["w"] * 2
        )
        assert model.cluster_centers_[0] == pytest.approx(MEAN)
    assert du.profile(model, moved, "a", moved["w"]).loc["all", "a_mean"] == pytest.approx(MEAN)
    array = moved[["a", "w"]].to_dask_array()
    assert du.PCA().fit(array[:, :1], sample_weight=array[:, 1]).mean_ == pytest.approx(MEAN)


def test_weights_that_have_only_a_position_are_refused(moved):
    for data, weights in [
        (moved, TABLE["w"].to_numpy()),
        (moved, dd.from_pandas(TABLE["w"], moved.npartitions)),
        (TABLE, moved["w"]),
    ]:
        with pytest.raises(du.DataError, match="another order at each compute.*name of a column"):
            du.PCA(columns="a").fit(data, sample_weight=weights)
    held = moved.persist()
    assert du.PCA(columns="a").fit(held, sample_weight=held["w"].compute()).mean_ == pytest.approx(
        MEAN
    )


def test_weights_from_a_frame_whose_projections_are_cut_apart(tmp_path):
    for i in range(8):
        put(tmp_path / f"{i}.parquet", **{name: [i + 1.0, i + 2.0] for name in "abcdw"})
    frame = dd.read_parquet(tmp_path)
    for columns in (["a"], list("abcd")):
        assert du.PCA(1, columns=columns).fit(frame, sample_weight=frame["w"]).mean_[
            0
        ] == pytest.approx(6.1)


@pytest.mark.parametrize("cache", ["1GB", 0])
def test_the_rows_that_a_model_shows_are_those_that_it_chose(moved, cache):
    with du.configure(cache=cache):
        medoids = du.KMedoids(3, columns=["a", "n"], log="n", sample_size=100).fit(moved)
        tree = du.AgglomerativeClustering(3, columns=["a", "n"], sample_size=40).fit(moved)
    assert_allclose(medoids.transform(medoids.medoids_).diagonal(), 0, atol=1e-12)
    assert_array_equal(tree.sample_, tree._model.points)
    assert len(medoids.sample_.merge(TABLE)) == 100
    for data in (moved, TABLE):
        names = [
            t.get_text() for t in du.plot.dendrogram(tree, data, "name").axes[0].get_xticklabels()
        ]
        assert sorted(names) == sorted(tree.sample_.merge(TABLE)["name"])
    plt.close("all")


def test_rows_are_found_again_after_any_reordering():
    frame = dd.from_pandas(TABLE, 3).map_partitions(lambda part: part.sample(frac=1))
    model = du.KMedoids(3, columns=["a", "n"], sample_size=100).fit(frame)
    assert_allclose(model.transform(model.medoids_).diagonal(), 0, atol=1e-12)
    noisy = frame.map_partitions(
        lambda part: part.assign(a=np.random.default_rng().random(len(part)))
    )
    with pytest.raises(du.DataError, match="other rows at each compute.*persist"):
        du.KMedoids(3, columns=["a", "n"], sample_size=100).fit(noisy)


def test_results_meet_their_own_rows(moved, tmp_path):
    model = du.KMeans(3, columns="a").fit(TABLE)
    expected = model.predict(TABLE)
    du.write(model, moved, tmp_path / "out", keep="key")
    assigned = moved.assign(cluster=model.predict(moved))[["key", "cluster"]]
    steps = [type(step).__name__ for step in assigned.optimize(fuse=False).expr.walk()]
    assert sum(name.endswith(("Merge", "JoinP2P")) for name in steps) <= 1
    for table in (
        pd.read_parquet(tmp_path / "out"),
        du.augment(model, moved).compute(),
        assigned.compute(),
    ):
        assert_array_equal(table.sort_values("key")["cluster"], expected)

import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dunsup as du
from dunsup.base import estimators_of
from tests.helpers import ABC

OPTIONS = {
    "columns": [*ABC, "group"],
    "one_hot": "group",
    "missing": "mean",
    "log": ["a"],
    "clip": (0.01, 0.99),
    "scale": True,
    "column_weights": {"b": 2},
}
MODELS = {
    "pca": du.PCA(0.9, whiten=True, **OPTIONS),
    "kmeans": du.KMeans(3, normalize=True, **OPTIONS),
    "given": du.KMeans(3, init=12 * np.eye(3), columns=ABC, random_state=None),
    "mixture": du.GaussianMixture([1, 2, 3, 4], columns=ABC),
    "tree": du.AgglomerativeClustering(3, metric="cosine", sample_size=100, **OPTIONS),
    "divisive": du.DivisiveClustering(height=9.0, columns=ABC),
    "medoids": du.KMedoids(3, metric=du.Gower({"group": "nominal"}), exclude="id"),
    "fuzzy": du.FuzzyClustering(3, columns=ABC),
    "pipeline": make_pipeline(du.PCA(2, **OPTIONS), du.KMeans(3)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_comes_back_whole(shops, tmp_path, name):
    model = MODELS[name].fit(shops)
    du.save(model, tmp_path / "new/model.dunsup")
    loaded = du.load(tmp_path / "new/model.dunsup")
    assert du.augment(loaded, shops).equals(du.augment(model, shops))
    for ours, theirs in zip(estimators_of(loaded), estimators_of(model), strict=True):
        assert vars(ours).keys() == vars(theirs).keys()
        assert ours.summary().equals(theirs.summary())
        assert repr(ours) == repr(theirs)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.dunsup"
    du.save(du.KMeans(2).fit(pd.DataFrame({"a": [0.0, 1, 9]})), path)
    return path


def rewritten(saved, target, change):
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def with_header(saved, target, change):
    def edit(name, content):
        return json.dumps(change(json.loads(content))) if name == "model.json" else content

    return rewritten(saved, target, edit)


def test_a_newer_format_says_to_upgrade(saved, tmp_path):
    newer = with_header(saved, tmp_path / "m", lambda header: header | {"format_version": 99})
    with pytest.raises(du.ModelFileError, match="version 99.*upgrade"):
        du.load(newer)


def test_a_file_cannot_name_code_to_run(saved, tmp_path):
    tree = {"type": "os.system", "fields": {"command": "true"}}
    with pytest.raises(du.ModelFileError):
        du.load(with_header(saved, tmp_path / "m", lambda header: header | {"model": tree}))
    for array in (np.array([{}], object), np.zeros((3, 7))):
        np.save(content := io.BytesIO(), array)
        swap = lambda name, old: old if name == "model.json" else content.getvalue()  # noqa: E731
        with pytest.raises(du.ModelFileError):
            du.load(rewritten(saved, tmp_path / "m", swap))
    (tmp_path / "m").write_bytes(pickle.dumps(du.load(saved)))
    with pytest.raises(du.ModelFileError, match="not a dunsup model"):
        du.load(tmp_path / "m")


@given(place=st.floats(0, 0.999), cut=st.booleans())
def test_damage_is_reported_or_harmless(saved, place, cut):
    content = bytearray(saved.read_bytes())
    at = int(place * len(content))
    content[at] ^= 0xFF
    (damaged := saved.with_name("damaged")).write_bytes(content[:at] if cut else content)
    try:
        outcome = du.load(damaged).cluster_centers_.tolist()
    except du.ModelFileError as error:
        outcome = "damaged" in str(error) or "limit" in str(error)
    assert outcome in (True, [[0.5], [9.0]])


def test_a_failed_save_keeps_the_old_file(saved, shops):
    before = saved.read_bytes()
    with pytest.raises(TypeError, match="StandardScaler"):
        du.save(make_pipeline(StandardScaler(), du.PCA()).fit(shops[ABC]), saved)
    with pytest.raises(ValueError, match="not fitted"):
        du.save(du.PCA(), saved)
    assert saved.read_bytes() == before


def test_a_model_holds_no_path(lake, tmp_path):
    du.save(du.PCA(columns=ABC).fit(lake), tmp_path / "m")
    with zipfile.ZipFile(tmp_path / "m") as archive:
        assert all(lake.name.encode() not in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("fault", ["named twice", "does not match its size"])
def test_a_small_file_cannot_ask_for_much_memory(tmp_path, fault):
    array = io.BytesIO()
    shape = (10**12,) if "size" in fault else (8,)
    np.lib.format.write_array_header_1_0(
        array, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    header = {"format_version": 1, "model": [{"type": "array", "file": "a.npy"}] * 100}
    with zipfile.ZipFile(tmp_path / "model.dunsup", "w") as archive:
        archive.writestr("model.json", json.dumps(header))
        archive.writestr("a.npy", array.getvalue() + bytes(64))
    with pytest.raises(du.ModelFileError, match=fault):
        du.load(tmp_path / "model.dunsup")

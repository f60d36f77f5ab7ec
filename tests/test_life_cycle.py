"""Refits, names, drift, outliers, comparisons and groups."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from typer.testing import CliRunner

import dunsup as du
from dunsup.cli.commands import app
from tests.helpers import (
    ABC,
    ROOT,
    any_structure,
    any_units,
    every_estimator,
    needs_shared,
    reference_table,
    write_lake,
)


def month(seed, shares=(0.5, 0.3, 0.2), n=3000):
    random = np.random.default_rng(seed)
    truth = random.choice(3, n, p=shares)
    frame = pd.DataFrame(random.normal(size=(n, 3)) + 8 * np.eye(3)[truth], columns=ABC)
    return frame.assign(truth=np.array(list("xyz"))[truth], region=random.choice(list("NS"), n))


def models():
    pipeline = make_pipeline(du.PCA(2, columns=ABC), du.KMeans(3))
    mixed = [
        du.LatentClass(3, exclude="truth"),
        du.KMedoids(3, metric="gower", columns=[*ABC, "truth"]),
    ]
    return [*every_estimator(columns=ABC)[1:], *mixed, pipeline]


@pytest.mark.parametrize("model", models(), ids=lambda m: type(m).__name__)
def test_a_refit_keeps_numbers_and_names(model, tmp_path):
    before, after = month(0), month(1, (0.2, 0.3, 0.5))
    du.save(du.named(model.fit(before), {0: "core"}), tmp_path / "model.dunsup")
    new = du.refit(du.load(tmp_path / "model.dunsup"), after[after.columns[::-1]])
    last, labels = new[-1] if hasattr(new, "steps") else new, new.predict(after)
    assert np.mean(labels == model.predict(after)) > 0.99 and set(last.changes_.status) == {"same"}
    assert_array_equal(last.labels_, labels)
    assert_array_equal(last.summary()["size"], np.bincount(labels))
    if "a" in last.summary():
        assert last.summary()["a"].idxmax() == 0
    assert du.augment(new, after).cluster_name[after.truth == "x"].mode()[0] == "core"
    assert du.profile(new, after).cluster_name[0] == "core" and "0 core" in du.report(new, after)


@any_units
def test_a_refit_matches_levels_by_name_and_says_what_changed():
    model = du.KMeans(3, columns=[*ABC, "region"], one_hot="region").fit(month(0))
    later = month(1, (0.7, 0.3, 0)).assign(region=lambda f: f.region.replace("N", "A"))
    later.loc[(later.truth == "x") & (later.index % 2 == 0), "a"] += 30
    new = model.refit(later)
    assert new.get_params() == model.get_params() and "region_A" in new.feature_names_
    assert new.changes_.status.tolist() == ["split", "same", "vanished"]


def test_components_keep_their_signs(rng):
    rows = rng.normal(size=(2, 500, 2)) * [3, 1]
    first, second = rows[0] @ [[1, -0.98], [1, 1]], rows[1] @ [[0.9, -1], [1, 1]]
    pca = du.PCA(1).fit(first)
    assert (pca.components_ @ du.PCA(1).fit(second).components_.T).item() < 0
    assert np.corrcoef(pca.refit(second).transform(second).T, pca.transform(second).T)[0, 1] > 0.99


@pytest.mark.parametrize(
    "model", [du.PCA(2, columns=ABC), *models()], ids=lambda m: type(m).__name__
)
def test_drift_and_outliers(model, tmp_path):
    model.fit(month(0))
    same, moved = month(1, n=20_000), month(2).eval("b = b * 1.609 + 3")
    found = du.drift(model, same)
    assert (
        not found.drifted
        and found.by_feature.psi.max() < 0.03
        and 0.003 < found.outlier_share < 0.025
    )
    found = du.drift(model, write_lake(moved, tmp_path / "lake", files=2))
    assert (
        found.drifted and found.by_feature.index[0] == "b" and found.by_feature.drifted.sum() == 1
    )
    with pytest.warns(du.DriftWarning, match="'b'"):
        du.write(model, moved, tmp_path / "out")
    assert "has drifted" in du.report(model, moved)
    same.loc[0, "c"] = 40
    scored = du.augment(model, same, outliers=True)
    assert scored.outlier_score[0] > 0.995 and abs(scored.outlier_score.mean() - 0.5) < 0.03
    assert hasattr(model, "steps") or scored.outlier_columns[0].startswith("c")


def test_drift_counts_new_levels_and_new_holes():
    model = du.KMeans(3, exclude="truth", one_hot="region").fit(month(0))
    later = month(1).assign(
        region=lambda f: f.region.replace("N", "new"), a=lambda f: f.a.mask(f.index % 3 == 0)
    )
    assert set(du.drift(model, later).by_feature.query("drifted").index) == {"region", "a"}
    assert not du.drift(model, month(1, n=5)).drifted


@any_structure
@pytest.mark.parametrize(
    "model",
    [
        du.KMeans(4),
        du.KMedoids(4),
        du.AgglomerativeClustering(4),
        du.GaussianMixture(4, covariance_type="EII"),
    ],
    ids=repr,
)
def test_a_row_with_a_cluster_of_its_own_is_an_outlier(model):
    rows = np.vstack([month(0, n=1000)[ABC], [[2000, 2000, 2000]]])
    assert model.fit(rows).cluster_sizes_[-1] == 1 and model.outlier_score(rows)[-1] > 0.99


def test_control_limits_flag_one_percent_of_skewed_rows(rng):
    rows = rng.lognormal(size=(100_000, 5)) @ rng.normal(size=(5, 5))
    pca = du.PCA(2, scale=True).fit(rows[:50_000])
    t2, errors = pca.hotelling_t2(rows[50_000:]), pca.reconstruction_error(rows[50_000:])
    assert_allclose(t2, (pca.transform(rows[50_000:]) ** 2 / pca.explained_variance_).sum(axis=1))
    assert_allclose(
        [np.mean(x > limit) for x, limit in zip((t2, errors), pca.limits(), strict=True)],
        0.01,
        atol=0.003,
    )
    frame = (
        pd.DataFrame(rows)
        .add_prefix("x")
        .assign(day=pd.date_range("2020", periods=len(rows), freq="min"))
    )
    assert len(du.plot.control(pca, frame, "day").axes) == 2


def test_a_model_with_no_reference_says_so():
    model = du.load(ROOT / "tests/saving/models/v1/kmeans.dunsup")
    for call in model.outlier_score, lambda rows: du.drift(model, rows):
        with pytest.raises(ValueError, match="kept none. Call refit"):
            call(month(0))


def test_comparisons_take_models_columns_and_arrays(tmp_path):
    frame = month(0)
    model, lake = du.KMeans(4, columns=ABC).fit(frame), write_lake(frame, tmp_path, files=3)
    for b in "truth", frame.truth.to_numpy():
        found = du.compare(model, b, lake)
        assert_array_equal(found.table, pd.crosstab(model.labels_, frame.truth))
        assert found.adjusted_rand == pytest.approx(adjusted_rand_score(model.labels_, frame.truth))
        assert du.profile(b, lake).loc["y", "b_mean"] == pytest.approx(
            frame.query("truth == 'y'").b.mean()
        )
        assert du.silhouette(b, lake, columns=ABC).average == pytest.approx(
            silhouette_score(frame[ABC], frame.truth)
        )
    assert found.by_cluster.loc[0].tolist() == [(frame.truth == "y").sum(), "y", 1.0]
    assert "Rand" in du.plot.comparison(found).axes[0].get_title()
    stable = du.stability(model, lake, 8)
    assert stable[0] > 0.95 > stable.min()


@pytest.mark.parametrize("lazy", [False, True])
def test_each_group_gets_its_own_model(lazy, tmp_path):
    frame = month(0).drop(columns="truth")
    frame.loc[0, "region"] = "tiny"
    data = dd.from_pandas(frame, 3) if lazy else frame
    with pytest.warns(du.DunsupWarning, match="1 group.* with 1 row.*'tiny'"):
        du.save(
            du.PerGroup(du.KMeans(3, scale=True), "region").fit(data), tmp_path / "model.dunsup"
        )
    model, north = du.load(tmp_path / "model.dunsup"), frame.region == "N"
    alone = du.KMeans(3, scale=True).fit(frame.loc[north, ABC])
    assert_array_equal(np.asarray(model.predict(data))[north], alone.labels_)
    assert_allclose(np.asarray(model.transform(data))[north], alone.transform(frame[north]))
    assert model.skipped_ == {"tiny": 1} and model.summary().loc["N"].equals(alone.summary())
    assert (
        du.write(model, frame.replace({"S": "new"}), tmp_path / "out").unassigned == (~north).sum()
    )
    assert list(du.augment(model, frame)) == ["region", "cluster", "cluster_distance"]
    assert "2 models, by region" in du.report(model, data)
    pairs = du.PerGroup(du.PCA(1), ["region", "truth"]).fit(month(0)).refit(month(1))
    assert len(pairs.models_) == 6 and ("N", "x") in pairs.models_


def test_another_librarys_steps_work_in_memory(tmp_path):
    frame = month(0)[ABC] * [1000, 1, 1]
    model = du.choose_k(
        make_pipeline(StandardScaler(), du.KMeans()), frame, range(2, 6)
    ).best_estimator
    labels = model.predict(frame)
    assert_array_equal(du.augment(model, frame).cluster, labels)
    assert du.profile(model, frame).loc[0, "a_mean"] == pytest.approx(frame.a[labels == 0].mean())
    assert du.silhouette(model, frame).average == pytest.approx(
        silhouette_score(model[0].transform(frame), labels)
    )
    assert "3 clusters" in du.report(model, frame)
    with pytest.raises(TypeError, match="StandardScaler is not dunsup's"):
        du.augment(model, dd.from_pandas(frame, 2))


def test_records_new_levels_and_polars():
    frame = month(0)
    model, record = (
        du.KMeans(3, exclude="truth", one_hot="region").fit(frame),
        frame.iloc[0].to_dict(),
    )
    assert model.predict(record) == model.predict([record, record])[1] == model.labels_[0]
    with pytest.raises(du.DataError, match="not among the levels"):
        model.predict(record | {"region": "new"})
    assert (
        model.set_params(unknown="ignore").predict(record | {"region": "new"}) == model.labels_[0]
    )
    result = du.augment(model.named(["core"]), pl.from_pandas(frame))
    assert isinstance(result, pl.DataFrame) and result.columns[:3] == [
        "truth",
        "cluster",
        "cluster_name",
    ]


def test_the_commands(tmp_path):
    lake, saved = write_lake(month(0), tmp_path / "lake"), tmp_path / "fit/model.dunsup"
    for arguments, words in [
        (
            [
                "kmeans",
                lake,
                "-k",
                3,
                "--columns",
                "a,b,c",
                "--out",
                saved.parent,
                "--no-report",
                "--outliers",
            ],
            "Wrote 3,000",
        ),
        (["refit", saved, lake], "same"),
        (["drift", saved, lake, "--where", "truth=x"], "has drifted"),
        (["compare", saved, "truth", lake], "index is 1.000"),
        (["sql", saved, "--table", "t", "--keep", "truth"], 'SELECT "truth"'),
        (
            [
                "kmeans",
                lake,
                "-k",
                3,
                "--columns",
                "a,b,c",
                "--by",
                "region",
                "--out",
                tmp_path / "by",
            ],
            "2 models",
        ),
        (["classes", lake, "-k", 3, "--types", "region=nominal"], "3 class(es)"),
        (["famd", lake, "-k", 2], "Eigenvalue"),
        (["mca", lake, "--columns", "truth,region", "--json"], '"eigenvalues"'),
    ]:
        assert (
            words
            in CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
        )


@needs_shared
@pytest.mark.filterwarnings("ignore::dunsup.DunsupWarning")
@pytest.mark.parametrize("kind", [du.KMeans, du.GaussianMixture])
def test_the_other_half_of_the_loans_keeps_its_numbers(kind):
    loans = reference_table("data/loan_data.csv.gz")[
        ["loan_amnt", "annual_inc", "revol_bal", "open_acc", "dti", "revol_util"]
    ]
    model = kind(5, scale=True).fit(loans[::2])
    assert np.mean(model.refit(loans[1::2]).labels_ == model.predict(loans[1::2])) > 0.95

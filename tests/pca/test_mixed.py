"""FAMD and MCA against FactoMineR."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

import dunsup as du
from tests.helpers import REFERENCE, reference_table


@pytest.fixture
def cars():
    return reference_table("data/cars.csv")


@pytest.mark.parametrize("row_cost", [-1000, 1000], ids=["level numbers", "dummies"])
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "case", ["famd_cars", "famd_cars_weighted", "mca_cars", "mca_cars_weighted"]
)
def test_agrees_with_factominer(cars, case, lazy, row_cost, monkeypatch):
    monkeypatch.setattr("dunsup.prepare.sparsity._ROW_COST", row_cost)
    expected = json.loads((REFERENCE / f"expected/{case}.json").read_text())
    model = du.FAMD() if "famd" in case else du.MCA(columns=["cyl", "gear", "am"])
    data = dd.from_pandas(cars, 3, sort=False) if lazy else cars
    model.fit(data, sample_weight=expected["weights"] if "weighted" in case else None)
    scores = np.asarray(model.transform(data))
    signs = np.sign((scores * expected["rows"]).sum(axis=0))
    assert_allclose(model.eigenvalues_, expected["eigenvalues"], atol=1e-10)
    assert_allclose(100 * model.explained_variance_ratio_, expected["percentages"], atol=1e-8)
    assert_allclose(scores * signs, expected["rows"], atol=1e-8)
    assert_allclose(model.contributions_, expected["contributions"], atol=1e-8)
    assert_allclose(model.level_coordinates_ * signs, expected["levels"], atol=1e-8)
    assert model.level_coordinates_.index[0] == ("cyl", "cyl4")


def test_types_say_what_is_a_category(cars):
    coded = cars.assign(cyl=cars.cyl.str[3:].astype(float), am=cars.am == "am1")
    assert_allclose(
        du.FAMD(types={"cyl": "nominal"}).fit(coded).eigenvalues_,
        du.FAMD(scale=True).fit(cars).eigenvalues_,
    )
    with pytest.raises(du.DataError, match="'mpg' is numeric.*FAMD"):
        du.MCA().fit(cars)
    with pytest.raises(du.DataError, match="allow 8"):
        du.FAMD(9).fit(cars)


def test_it_leads_a_pipeline_that_is_saved_and_reported(rng, tmp_path):
    truth = rng.integers(3, size=600)
    frame = pd.DataFrame(
        {"income": (truth + rng.normal(size=600) / 5) * 1e5, "plan": np.array(list("abc"))[truth]}
    )
    frame["noise"] = rng.normal(size=600) * 1e7
    du.save(make_pipeline(du.FAMD(2), du.KMeans(3)).fit(frame), tmp_path / "model.dunsup")
    model = du.load(tmp_path / "model.dunsup")
    assert pd.crosstab(model.predict(frame), truth).max().sum() > 540
    du.report(model, frame, tmp_path / "report.html")
    assert "Levels that lie close" in (tmp_path / "report.html").read_text()
    assert {text.get_text() for text in du.plot.levels(model).axes[0].texts} == set("abc")

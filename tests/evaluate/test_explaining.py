import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import dunsup as du
from tests.helpers import ABC, write_lake


@pytest.fixture
def accounts(rng):
    """A tenth have no balance. The others' is so skewed that this hardly moves a mean."""
    frame = pd.DataFrame({"balance": rng.lognormal(8, 2.2, 6000), "age": rng.normal(45, 9, 6000)})
    frame.loc[:599, "balance"] = 0
    frame["defaulted"] = rng.random(6000) < np.where(frame.balance == 0, 0.16, 0.02)
    frame["region"] = rng.choice(["north", "south", "west", None], 6000)
    return frame


def by_balance():
    return du.KMeans(2, columns="balance", log="balance")


def test_every_cluster_shows_the_same_levels(accounts, tmp_path):
    model = by_balance().fit(accounts)
    table, labels = du.profile(model, write_lake(accounts, tmp_path, files=3)), model.labels_
    for column in ("defaulted", "region"):
        for level, shares in pd.crosstab(labels, accounts[column], normalize="index").items():
            assert_allclose(table[f"{column}={level}"][:2], shares)
    assert table["defaulted=True"][1] < 0.15  # a rate can be notable and still be low
    assert "defaulted is True" in table.distinguished_by[1]


def test_a_median_of_zero_describes_its_cluster(accounts):
    for labels in (by_balance().fit(accounts), accounts.balance == 0):
        reasons = du.profile(labels, accounts).distinguished_by.iloc[1]
        assert reasons.startswith("low balance (median 0 against")


def test_the_summary_says_that_its_means_are_geometric(accounts):
    model = by_balance().fit(accounts)
    expected = np.expm1(np.log1p(accounts.balance).groupby(model.labels_).mean())
    assert "geometric means of balance" in str(model.summary())
    assert_allclose(model.summary().balance, expected)
    assert_allclose(du.profile(model, accounts).balance_geometric_mean[:2], expected)


def test_twin_columns_give_one_reason(shops):
    frame = shops[ABC].assign(
        a_cents=100 * shops.a,
        a_cubed=shops.a**3,
        kind=shops.group.map(str),
        code=shops.group.map("x{}".format),
    )
    model = du.KMeans(3, columns=ABC).fit(frame)
    numbers = du.profile(model, frame, ["a*", "b", "c"]).distinguished_by[0]
    assert sorted(reason.split()[1][0] for reason in numbers.split("; ")) == ABC
    assert (
        du.profile(model, frame, ["kind", "code"]).distinguished_by[0]
        == "kind is 0 (100% against 50%)"
    )


@pytest.mark.parametrize("rows", [20_000, 60_000])
def test_the_report_and_the_profile_agree_on_medians(rng, rows):
    frame = pd.DataFrame({"x": rng.lognormal(9, 1, rows)})
    model = du.KMeans(2, log="x").fit(frame)
    table, page = du.profile(model, frame), du.report(model, frame)
    assert table.medians_from_sample["all"] == ("from a sample)" in page) == (rows > 50_000)
    assert all(f"<td>{median:,.0f}</td>" in page for median in table.x_median)


def test_a_sample_is_not_led_by_data_of_the_same_seed():
    values = np.random.default_rng(0).random((200_000, 1))
    table = du.profile(du.KMeans(1, missing="median").fit(values), values)
    assert table.x0_median["all"] == pytest.approx(0.5, abs=0.01)


def test_typical_rows_are_each_clusters_most_central(shops, lake):
    model = du.AgglomerativeClustering(3, columns=ABC).fit(lake)
    table = du.typical_rows(model, lake, 2, [*ABC, "name"], labels="id")
    for cluster, own in shops.groupby(model.predict(shops)):
        best = own.iloc[cdist(own[ABC], own[ABC]).sum(axis=1).argsort()[:2]].set_index("id")
        assert table.loc[cluster].to_dict("index") == best[[*ABC, "name"]].to_dict("index")


def test_the_reports_typical_rows_show_only_features(shops):
    section = (
        du.report(du.KMeans(3, columns=ABC).fit(shops), shops)
        .split("Typical rows")[1]
        .split("<h2>")[0]
    )
    assert section.count("<tr>") == 10 and "<th>b</th>" in section and "shop" not in section

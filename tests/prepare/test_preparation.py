import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dunsup as du
from dunsup.kernels.ranks import quantiles
from tests.helpers import ABC, any_units, write_lake


@pytest.fixture
def messy(rng):
    frame = pd.DataFrame({"a": rng.lognormal(size=400) * rng.choice([-1, 1], 400)})
    frame["b"] = rng.normal(50, 5, 400)
    frame["kind"] = rng.choice(["x", "y", "z"], 400)
    frame.loc[::29, "a"] = np.nan
    frame.loc[::31, "kind"] = None
    return frame


def by_hand(frame, missing, scale, normalize):
    """The steps of the documented table, in pandas."""
    frame = frame.dropna() if missing == "drop" else frame
    numbers = frame[["a", "b"]].fillna(frame[["a", "b"]].mean())
    numbers["a"] = np.sign(numbers["a"]) * np.log1p(numbers["a"].abs())
    numbers = numbers.clip(numbers.quantile(0.05), numbers.quantile(0.9), axis=1)
    dummies = pd.get_dummies(frame["kind"], dtype=float).mask(frame["kind"].isna())
    table = pd.concat([numbers, dummies.fillna(dummies.mean())], axis=1)
    scaled = table.columns[: {False: 0, True: 2, "all": 5}[scale]]
    table[scaled] = (table[scaled] - table[scaled].mean()) / table[scaled].std()
    table = table * [1, 0.5, 2, 2, 2]
    return table.div(np.linalg.norm(table, axis=1), axis=0) if normalize else table


@any_units
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("scale", [False, True, "all"])
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_the_steps_run_in_order_and_are_reused(messy, tmp_path, missing, scale, normalize):
    options = {"missing": missing, "scale": scale, "normalize": normalize}
    pca = du.PCA(
        3, log="a", clip=(0.05, 0.9), one_hot="k*", column_weights={"b": 0.5, "kind": 2}, **options
    ).fit(write_lake(messy, tmp_path, files=3))
    expected = by_hand(messy, **options)
    assert pca.feature_names_.tolist() == ["a", "b", "kind_x", "kind_y", "kind_z"]
    assert (pca.feature_names_in_.tolist(), pca.n_features_in_) == (["a", "b", "kind"], 3)
    assert pca.n_samples_ == len(expected)
    scores = pd.DataFrame(du.PCA(3).fit_transform(expected), expected.index).reindex(messy.index)
    assert_allclose(pca.transform(messy[:40]), scores[:40], atol=1e-9)


def test_centres_are_in_the_original_units():
    frame = pd.DataFrame({"income": [9.0, 99, 9999, 999_999], "age": [20.0, 22, 60, 62]})
    model = du.KMeans(2, log="income", scale=True, column_weights={"age": 3}).fit(frame)
    assert_allclose(model.cluster_centers_, [[1000**0.5 - 1, 21], [1e5 - 1, 61]])


@pytest.mark.parametrize("form", ["array", "column", "lake_array", "lake_column", "dask_series"])
def test_a_weight_counts_as_repeats(messy, rng, tmp_path, form):
    weights = rng.integers(0, 4, len(messy))
    options = {"missing": "mean", "one_hot": "kind", "scale": True, "clip": (0.1, 0.9)}
    weighted = messy.assign(w=weights)
    path = write_lake(weighted, tmp_path, files=3)
    lazy = dd.from_pandas(weighted, 3)
    data, weight = {
        "array": (messy, weights),
        "column": (weighted, "w"),
        "lake_array": (du.Dataset(path, columns=list(messy), filters=[("b", ">", 0)]), weights),
        "lake_column": (path, "w"),
        "dask_series": (lazy[list(messy)], lazy["w"]),
    }[form]
    repeated = messy.loc[messy.index.repeat(weights)]
    for model, name in [
        (du.PCA(**options), "explained_variance_"),
        (du.KMeans(4, **options), "within_ss_"),
    ]:
        expected = getattr(model.fit(repeated), name)
        assert_allclose(getattr(model.fit(data, sample_weight=weight), name), expected, atol=1e-12)


def test_weights_that_sum_to_one_give_the_usual_variance(shops):
    pca = du.PCA().fit(shops[ABC], sample_weight=np.full(600, 1 / 600))
    assert_allclose(pca.explained_variance_, du.PCA().fit(shops[ABC]).explained_variance_)


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(1, 5)), min_size=1), st.floats(0, 1))
def test_weighted_quantiles_match_repeats(pairs, level):
    values, weights = np.array(pairs, float).T
    expected = np.quantile(np.repeat(values, weights.astype(int)), level)
    assert_allclose(quantiles(values[:, None], weights, (level,))[:, -1, 0], expected, atol=1e-9)


def test_dropped_rows_stay_in_the_output(messy):
    model = du.KMeans(2, columns=["a", "b"], missing="drop", scale=True).fit(messy)
    assert_array_equal(model.labels_ == -1, messy["a"].isna())
    assert_array_equal(model.predict(messy), model.labels_)
    assert_array_equal(np.isnan(model.transform(messy)[:, 0]), messy["a"].isna())
    assert model.n_dropped_ == 14 and model.cluster_sizes_.sum() == 386


def test_levels_come_from_the_rows_that_are_used(messy):
    messy.loc[0, "kind"] = "only beside a gap"
    pca = du.PCA(one_hot="kind", missing="drop", scale=True).fit(messy)
    assert len(pca.feature_names_) == 5 and np.isnan(pca.transform(messy)[0]).all()


def test_unknown_levels():
    frame, new = pd.DataFrame({"k": ["x", "y", "y"]}), pd.DataFrame({"k": ["y", "new"]})
    with pytest.raises(du.DataError, match="'k' has the value 'new'.*unknown='ignore'"):
        du.KMeans(2, one_hot="k").fit(frame).predict(new)
    distances = du.KMeans(2, one_hot="k", unknown="ignore").fit(frame).transform(new)
    assert_allclose(distances, [[0, 2**0.5], [1, 1]])


def test_levels_are_compared_by_value():
    model = du.KMeans(2, one_hot="k").fit(pd.DataFrame({"k": [1, 2, 2]}))
    for same in ([2.0, 1.0], pd.Categorical([2, 1], [2, 7, 1]), pd.array([2, 1], "UInt8")):
        assert model.predict(pd.DataFrame({"k": same})).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"columns": ["a", "name"]}, "'name' holds text.*'shop 0'.*one_hot"),
        ({"t": pd.Timestamp("2020-01-02")}, {"columns": ["a", "t"]}, "'t' holds dates.*2020-01-02"),
        ({"b": np.inf}, {"columns": ABC, "missing": "drop"}, "'b' contains infinity"),
        ({"b": [1e200, -1e200] * 300}, {"columns": ABC}, "'b' .*1e\\+200.* overflow"),
        ({}, {"exclude": "name"}, "'id' looks like an identifier.*9007199254740993.*exclude"),
        ({"b": [np.nan, 1] * 300}, {"columns": ABC}, r"300 row.*'b' \(300\).*missing='drop'"),
        ({"b": np.nan}, {"columns": ABC, "missing": "drop"}, r"All 600 rows.*'b' \(600\)"),
        ({"b": np.nan}, {"columns": ABC, "missing": "mean"}, "no values.*'b'"),
        ({}, {"columns": ["a", "gruop"]}, "'gruop'.*Did you mean 'group'"),
        ({}, {"columns": ABC, "one_hot": "group"}, "'group', which is not a feature"),
        ({}, {"columns": ABC, "exclude": "*"}, "0 features"),
        ({}, {"columns": ABC, "scale": "yes"}, "scale must be one of"),
        ({}, {"columns": ABC, "clip": (1, 99)}, "clip must be two quantiles"),
        ({}, {"columns": ABC, "column_weights": {"a": -1}}, "column_weights"),
    ],
)
@pytest.mark.parametrize("estimator", [du.PCA, du.KMeans])
def test_errors_name_the_column_and_the_fix(shops, tmp_path, estimator, change, options, message):
    frame = shops.assign(**change)
    for data in (frame, write_lake(frame, tmp_path, files=2)):
        with pytest.raises(ValueError, match=message):
            estimator(**options).fit(data)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "negative"),
        ([0, 0, 0], "weight is zero"),
        ([1, np.nan, 1], "missing"),
        ([1, 1], "3 rows"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(du.DataError, match=message):
        du.PCA().fit(np.eye(3), sample_weight=weights)


def test_a_named_identifier_is_the_users_choice(shops):
    assert du.PCA(columns=["a", "id"], scale=True).fit(shops).n_features_in_ == 2


def test_warnings_point_at_the_caller_and_stay_with_the_model(shops):
    with pytest.warns(du.DunsupWarning, match="'b' holds 100.0% of the variance") as caught:
        model = du.PCA(columns=ABC).fit(shops.assign(b=shops["b"] * 1e4))
    assert caught[0].filename == __file__ and model.warnings_ == [str(caught[0].message)]
    with pytest.warns(du.DunsupWarning, match=r"300 of 600 rows \(50%\) were dropped"):
        du.PCA(columns=ABC, missing="drop").fit(shops.assign(b=[np.nan, 1] * 300))


def test_a_failed_fit_leaves_the_last_one_whole(shops):
    model = du.KMeans(3, columns=ABC).fit(shops)
    with pytest.raises(du.DataError):
        model.fit(shops[:2])
    assert_array_equal(model.predict(shops), shops["group"])

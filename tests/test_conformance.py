import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import dunsup as du
from tests.helpers import ABC, write_lake


def expected_failures(estimator):
    if isinstance(estimator, du.FuzzyClustering):  # whatever has predict_proba is taken for one
        return {f"check_estimator_sparse_{k}": "not a classifier" for k in ("array", "matrix")}
    if not get_tags(estimator).input_tags.sparse:  # scikit-learn 1.6 runs it all the same
        return {"check_sample_weight_equivalence_on_sparse_data": "needs dense rows"}
    return {}


@pytest.mark.filterwarnings("ignore::dunsup.DunsupWarning")
@parametrize_with_checks(
    [
        du.PCA(),
        du.PCA(2, scale=True),
        du.KMeans(),
        du.KMeans(2, missing="mean"),
        du.AgglomerativeClustering(),
        du.AgglomerativeClustering(3, linkage="average"),
        du.DivisiveClustering(),
        du.KMedoids(),
        du.KMedoids(2, metric="gower"),
        du.FuzzyClustering(),
        du.GaussianMixture([1, 2, 3]),
        du.GaussianMixture(2, covariance_type="full"),
        du.FAMD(),
        du.LatentClass(2),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ["pandas", "numpy", "float32", "path", "dask_frame", "dask_array"])
@pytest.mark.parametrize("later", ["error", "mean"])
def test_a_pipeline_stays_lazy_and_passes_dropped_rows_on(shops, tmp_path, kind, later):
    frame = shops[ABC].copy()
    frame.loc[::50, "b"] = np.nan
    data = {
        "pandas": frame,
        "numpy": frame.to_numpy(),
        "float32": frame.astype(np.float32),
        "path": write_lake(frame, tmp_path, files=3),
        "dask_frame": dd.from_pandas(frame, 3),
        "dask_array": da.from_array(frame.to_numpy(), chunks=200),
    }[kind]
    pipeline = make_pipeline(du.PCA(2, missing="drop"), du.KMeans(3, missing=later)).fit(data)
    expected = shops["group"].where(frame["b"].notna(), -1)
    labels, table = pipeline.predict(data), du.augment(pipeline, data)
    if kind in ("path", "dask_frame", "dask_array"):
        labels, table = labels.compute(), table.compute()
    assert_array_equal(labels, expected)
    assert_array_equal(table["cluster"], expected)


def test_a_row_of_nulls_is_not_mistaken_for_a_dropped_one():
    with pytest.raises(du.DataError, match="Missing values"):
        du.KMeans(1).fit([[1.0, 2.0], [np.nan, np.nan]])

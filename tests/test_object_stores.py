import zipfile

import deltalake
import pyarrow as pa
import pytest
import s3fs
from numpy.testing import assert_array_equal

import dunsup as du
from dunsup.data.formats import _delta_options
from tests.helpers import ABC
from tests.test_lakes import rows_of

# The server and the client libraries leave sockets for the collector.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture
def remote(bucket, lake):
    url, options = bucket
    s3fs.S3FileSystem(**options).put(str(lake), f"{url}/lake", recursive=True)
    return url, options, du.Dataset(f"{url}/lake", storage_options=options)


def test_the_whole_job_runs_on_s3_and_keeps_its_secrets(remote, shops, tmp_path, client):
    url, options, data = remote
    model = du.KMeans(3, columns=ABC).fit(data)
    for overwrite in (False, True, "partitions"):
        du.write(model, data, f"{url}/out", partition_by="cluster", overwrite=overwrite)
    written = rows_of(du.Dataset(f"{url}/out", storage_options=options)).sort_by("id")
    assert_array_equal(written["cluster"], shops["group"])
    du.save(model, f"{url}/model.dunsup", options)
    assert_array_equal(
        du.load(f"{url}/model.dunsup", options).predict(data).compute(), shops["group"]
    )
    du.report(model, data, f"{url}/report.html")
    store = s3fs.S3FileSystem(**options)
    assert len(store.find(f"{url}/out")) == 3
    with zipfile.ZipFile(store.open(f"{url}/model.dunsup")) as archive:
        assert (
            b"dummy"
            not in archive.read("model.json")
            + store.cat(f"{url}/report.html")
            + repr(data).encode()
        )


def test_errors_name_the_place_and_no_secret(remote):
    url, options, data = remote
    model = du.PCA(columns=ABC).fit(data)
    s3fs.S3FileSystem(**options).pipe(f"{url}/cut/a.parquet", b"PAR1 and no more")
    for work, message in [
        (lambda: du.write(model, data, f"{url}/lake/out"), "overlaps"),
        (
            lambda: du.PCA().fit(du.Dataset(f"{url}/none", storage_options=options)),
            "No file or folder",
        ),
        (lambda: du.PCA().fit(du.Dataset(f"{url}/cut", storage_options=options)), "a.parquet"),
        (
            lambda: du.PCA().fit(
                du.Dataset("s3://dummy-key:dummy/secret@b/x", storage_options=options)
            ),
            "cannot carry keys",
        ),
        (lambda: du.load(f"{url}/none", options), "No model file"),
    ]:
        with pytest.raises((du.DataError, FileNotFoundError), match=message) as caught:
            work()
        assert "dummy" not in str(caught.value)


def test_a_delta_table_on_s3(bucket):
    url, options = bucket
    for values in ([9.0], [1.0, 2.0]):
        deltalake.write_deltalake(
            f"{url}/t",
            pa.table({"x": values}),
            mode="overwrite",
            storage_options=_delta_options(options) | {"aws_region": "us-east-1"},
        )
    assert rows_of(du.Dataset(f"{url}/t", storage_options=options))["x"].to_pylist() == [1, 2]

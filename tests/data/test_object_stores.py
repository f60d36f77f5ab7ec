import logging
import os
import re
import time
import traceback
import zipfile
from urllib.parse import unquote

import deltalake
import fsspec
import numpy as np
import pyarrow as pa
import pytest
import s3fs
from fsspec.implementations.dirfs import DirFileSystem
from numpy.testing import assert_allclose, assert_array_equal

import dunsup as du
from dunsup.data import downloads
from dunsup.data import lake as lake_module
from dunsup.data.formats.credentials import delta_options, fsspec_options
from dunsup.data.inputs import as_source
from tests.helpers import ABC, eventually, ids_of, put, rows_of, write_lake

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
        du.write(model, data, f"{url}/out", partition_by=["group", "cluster"], overwrite=overwrite)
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
            storage_options=delta_options(url, options) | {"aws_region": "us-east-1"},
        )
    assert rows_of(du.Dataset(f"{url}/t", storage_options=options))["x"].to_pylist() == [1, 2]


@pytest.fixture
def requests(caplog):
    """Gives the method and the key of each request that the server has had since the last call."""
    caplog.set_level(logging.INFO, "werkzeug")

    def since():
        time.sleep(0.05)  # the server logs a request after it has answered
        found = re.findall(r"(GET|HEAD|PUT|POST|DELETE) /\w+/?([^? ]*)", caplog.text)
        caplog.clear()
        return found

    return since


def upload(folder, url, options):
    s3fs.S3FileSystem(**options).put(str(folder), url, recursive=True)
    return url


@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_small_file_or_a_row_group_costs_at_most_two_requests(
    bucket, rng, tmp_path, requests, request, on_cluster
):
    url, options = bucket
    if on_cluster:
        request.getfixturevalue("client")
    for name, rows, files, groups in [("small", 400, 20, 20), ("large", 240_000, 2, 8)]:
        values = rng.normal(size=(rows, 6))
        lake = upload(
            write_lake(values, tmp_path / name, files, row_group_size=30_000),
            f"{url}/{name}",
            options,
        )
        requests()
        model = du.PCA().fit(du.Dataset(lake, storage_options=options))
        assert len([key for _, key in requests() if key]) <= 2 * groups
        assert_array_equal(model.components_, du.PCA().fit(tmp_path / name).components_)


def test_a_filter_makes_no_request_for_other_partitions(bucket, tmp_path, requests):
    url, options = bucket
    for k in range(10):
        put(tmp_path / f"t/k={k}/a.parquet", id=[k])
    upload(tmp_path / "t", f"{url}/t", options), requests()
    assert ids_of(f"{url}/t", [("k", "==", 7)], storage_options=options) == [7]
    assert {unquote(key) for _, key in requests()} == {"", "t/k=7/a.parquet"}


@pytest.mark.parametrize("rows", [2_000, 200_000])
@pytest.mark.parametrize("kept", [0, 1 << 14])
def test_an_object_that_is_replaced_during_the_job_is_noticed(
    bucket, rng, tmp_path, monkeypatch, rows, kept
):
    url, options = bucket
    monkeypatch.setattr(lake_module, "_KEPT_BYTES", kept)
    plain = {"compression": "none", "use_dictionary": False, "row_group_size": 50_000}
    old, new = (write_lake(rng.normal(size=(rows, 2)), tmp_path / name, **plain) for name in "ab")
    source = as_source(du.Dataset(upload(old, f"{url}/t", options), storage_options=options))
    assert du.PCA().fit(source).n_samples_ == rows
    s3fs.S3FileSystem(**options).put_file(new / "part-0.parquet", f"{url}/t/part-0.parquet")
    with pytest.raises(du.DataError, match="changed while it was in use"):
        du.PCA().fit(source)


class Slow(DirFileSystem):
    """A synchronous file system that notes how many of its reads overlap."""

    protocol, cachable, reading, most = "slow", False, 0, 0

    def open(self, *arguments, **options):
        Slow.reading += 1
        Slow.most = max(Slow.most, Slow.reading)
        eventually(lambda: Slow.most >= 8, 0.2)
        Slow.reading -= 1
        return super().open(*arguments, **options)


@pytest.mark.parametrize("window", [1, 1 << 30])
def test_blocks_are_fetched_ahead_within_a_window(rng, tmp_path, monkeypatch, window):
    fsspec.register_implementation("slow", Slow, clobber=True)
    monkeypatch.setattr(downloads, "_WINDOW_BYTES", (3 << 20) * window)
    values = rng.normal(size=(800_000, 2))
    write_lake(values, tmp_path / "t", files=8)
    source = as_source(du.Dataset("slow://t", storage_options={"path": str(tmp_path)}))
    Slow.most = 0
    with du.configure(threads=1):
        assert_allclose(
            du.PCA().fit(source, sample_weight=np.ones(len(values))).mean_, values.mean(axis=0)
        )
    assert Slow.most == (1 if window == 1 else 8)


def test_a_row_group_beyond_the_window_is_streamed(bucket, shops, lake, monkeypatch):
    monkeypatch.setattr(downloads, "_WINDOW_BYTES", 100)
    monkeypatch.setattr(lake_module, "_KEPT_BYTES", 0)
    data = du.Dataset(upload(lake, f"{bucket[0]}/t", bucket[1]), storage_options=bucket[1])
    assert rows_of(data).equals(rows_of(lake))


def test_signed_urls_work_and_stay_secret(remote, shops, tmp_path):
    url, options, _ = remote
    store = s3fs.S3FileSystem(**options)
    store.pipe(f"{url}/t.csv", shops.to_csv(index=False).encode())
    signed = [store.sign(path) for path in store.ls(f"{url}/lake")]
    for data in (signed, store.sign(f"{url}/t.csv")):
        model = du.KMeans(3, columns=ABC).fit(data)
        assert model.cluster_sizes_.tolist() == [300, 200, 100]
        du.report(model, data, tmp_path / "report.html")
        assert "Signature" not in (tmp_path / "report.html").read_text()
    for lost in ("none.parquet", "none.csv"):
        with pytest.raises(OSError, match=lost) as caught:
            du.PCA().fit(store.sign(f"{url}/{lost}"))
        assert "Signature" not in "".join(traceback.format_exception(caught.value))


def test_keys_in_fsspecs_configuration_reach_the_log_the_files_and_the_workers(
    bucket, shops, monkeypatch, client
):
    url, options = bucket
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    model = du.KMeans(3, columns=ABC).fit(shops)
    du.write(model, shops, f"{url}/t", keep=ABC, format="delta", partition_by="group")
    assert du.write(model, f"{url}/t", f"{url}/again", keep="group").rows == 600


def test_a_delta_table_brings_its_own_keys(bucket):
    url, options = bucket
    own = {name.upper(): value for name, value in delta_options(url, options).items()}
    deltalake.write_deltalake(f"{url}/t", pa.table({"id": [1, 2]}), storage_options=own)
    assert ids_of(deltalake.DeltaTable(f"{url}/t", storage_options=own)) == [1, 2]


def test_a_worker_without_keys_says_so(remote, client, monkeypatch, tmp_path):
    url, options, _ = remote
    nowhere = {
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    client.run(
        lambda: (
            [os.environ.pop(n) for n in list(os.environ) if n[:4] == "AWS_"],
            os.environ.update(nowhere),
        )
    )
    (
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy"),
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy"),
    )
    data = du.Dataset(f"{url}/lake", storage_options={"endpoint_url": options["endpoint_url"]})
    with pytest.raises(PermissionError, match="no keys for .*part-.*do not travel to the workers"):
        du.PCA(columns=ABC).fit(data)


@pytest.mark.parametrize(
    ("url", "ours", "theirs"),
    [
        (
            "s3://b",
            {"key": "k", "token": "t"},
            {"aws_access_key_id": "k", "aws_session_token": "t"},
        ),
        ("s3a://b", {"client_kwargs": {"region_name": "r"}}, {"aws_region": "r"}),
        ("s3://b", {"anon": True}, {"aws_skip_signature": "true"}),
        ("gs://b", {"token": "t"}, {"google_bearer_token": "t"}),
        ("gcs://b", {"token": {"type": "x"}}, {"google_service_account_key": '{"type": "x"}'}),
        ("gs://b", {"token": __file__}, {"google_application_credentials": __file__}),
        (
            "abfs://c",
            {"account_name": "a", "sas_token": "t"},
            {"azure_storage_account_name": "a", "azure_storage_sas_token": "t"},
        ),
    ],
)
def test_each_store_has_its_own_names_for_its_keys(url, ours, theirs):
    assert delta_options(url, ours) == theirs and fsspec_options(url, theirs) == ours

"""A scheduler, two workers and the S3 server, each on a host of its own, over TLS."""

import json
import os
import subprocess
import sys

import pytest
import s3fs
from numpy.testing import assert_array_equal

import dunsup as du
from tests.data.test_lakes import rows_of
from tests.deploy.live.conftest import needs, wait_for_port
from tests.helpers import ABC, certificates, cluster_file, every_estimator

pytestmark = [
    needs("ip"),
    pytest.mark.filterwarnings(
        "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
    ),
]
HOSTS = {
    "store": "198.18.7.2",
    "scheduler": "198.18.7.3",
    "worker1": "198.18.7.4",
    "worker2": "198.18.7.5",
}


def ip(words, check=True):
    subprocess.run(["ip", *words.split()], check=check)


@pytest.fixture
def on_host():
    """Four namespaces on one bridge. Gives the command prefix that runs a program in one."""
    tag = f"du{os.getpid()}"
    ip(f"link add {tag} type bridge")
    try:
        ip(f"addr add 198.18.7.1/24 dev {tag}"), ip(f"link set {tag} up")
        for number, (name, address) in enumerate(HOSTS.items()):
            ip(f"netns add {tag}-{name}")
            ip(f"link add {tag}v{number} type veth peer name eth0 netns {tag}-{name}")
            ip(f"link set {tag}v{number} master {tag} up")
            ip(f"-n {tag}-{name} addr add {address}/24 dev eth0")
            ip(f"-n {tag}-{name} link set eth0 up"), ip(f"-n {tag}-{name} link set lo up")
        yield lambda name: ["ip", "netns", "exec", f"{tag}-{name}", sys.executable, "-m"]
    finally:
        for name in HOSTS:
            ip(f"netns delete {tag}-{name}", check=False)
        ip(f"link delete {tag}")


def test_everything_runs_across_hosts(on_host, start, lake, shops, tmp_path):
    tls, address = certificates(tmp_path / "tls"), f"tls://{HOSTS['scheduler']}:8786"
    flags = ["--tls-ca-file", tls["ca_file"], "--tls-cert", tls["cert"], "--tls-key", tls["key"]]
    flags += ["--dashboard-address", "127.0.0.1:0"]
    start(*on_host("store"), "moto.server", "-H", HOSTS["store"], "-p", 9000)
    start(*on_host("scheduler"), "dask", "scheduler", "--host", address, *flags)
    for name in ("worker1", "worker2"):
        start(
            *on_host(name),
            "dask",
            "worker",
            address,
            "--host",
            HOSTS[name],
            "--nthreads",
            1,
            *flags,
        )
    wait_for_port(HOSTS["store"], 9000), wait_for_port(HOSTS["scheduler"], 8786)
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://{HOSTS['store']}:9000"}
    (store := s3fs.S3FileSystem(**options)).mkdir("bucket")
    shops = shops.loc[shops.index.repeat(500)]
    for number in range(6):
        store.pipe(f"bucket/lake/{number}.parquet", shops[number::6].to_parquet(index=False))
    data = du.Dataset("s3://bucket/lake", storage_options=options)

    def check(folder):
        written = rows_of(du.Dataset(f"s3://bucket/{folder}", storage_options=options))
        assert len(written) == len(shops)
        if "cluster" in written.column_names:
            assert_array_equal(written["cluster"], written["group"])

    file = cluster_file(tmp_path, "running.yaml", address=address, tls=tls, workers=2)
    with du.cluster(file) as client:
        for model in every_estimator(columns=ABC):
            du.write(model.fit(data), data, "s3://bucket/out", overwrite=True)
            check("out")
        du.save(model, "s3://bucket/model.dunsup", options)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    command = [
        sys.executable,
        "-m",
        "dunsup",
        "apply",
        "s3://bucket/model.dunsup",
        "s3://bucket/lake",
    ]
    (
        (tmp_path / "fsspec").mkdir(),
        (tmp_path / "fsspec/s3.json").write_text(json.dumps({"s3": options})),
    )
    environment = os.environ | {"FSSPEC_CONFIG_DIR": str(tmp_path / "fsspec")}
    subprocess.run(
        [*command, "--out", "s3://bucket/applied", "--cluster", file], env=environment, check=True
    )
    check("applied/rows")

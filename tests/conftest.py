import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from examples.flights_lake import read_flights
from tests.helpers import without_notice, write_lake

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["MPLBACKEND"] = "Agg"
settings.register_profile(
    "quick",
    max_examples=30,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def flights():
    return read_flights()


@pytest.fixture
def shops(rng):
    """Three clear groups in a, b and c, beside columns that are not features."""
    group = np.repeat([0, 1, 2], [300, 200, 100])
    rng.shuffle(group)
    values = rng.normal(size=(600, 3)) + 12 * np.eye(3)[group]
    frame = pd.DataFrame(values, columns=["a", "b", "c"])
    frame["id"] = 2**53 + 1 + np.arange(600)
    frame["name"] = [f"shop {i}" for i in range(600)]
    frame["group"] = group
    return frame


@pytest.fixture
def lake(shops, tmp_path):
    return write_lake(shops, tmp_path / "lake", files=4)


@pytest.fixture(scope="session")
def worker_processes():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster


@pytest.fixture
def client(worker_processes):
    from distributed import Client

    with Client(worker_processes) as client:
        yield client


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process, and returns its status and output."""
    import signal
    import warnings

    from dunsup.cli.main import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dunsup", *map(str, arguments)])
        handler = signal.getsignal(signal.SIGTERM)
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stop:  # noqa: PT012
            warnings.simplefilter("always", UserWarning)
            main()
        signal.signal(signal.SIGTERM, handler)
        out, err = capsys.readouterr()
        return subprocess.CompletedProcess(
            arguments, stop.value.code or 0, out, without_notice(err)
        )

    return run


@pytest.fixture(scope="session")
def s3_server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(s3_server, request):
    """A new bucket's URL, and the options that reach it."""
    import uuid

    import s3fs

    options = {"key": "dummy-key-id", "secret": "dummy-secret-value", "endpoint_url": s3_server}
    s3fs.S3FileSystem(**options).mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}", options

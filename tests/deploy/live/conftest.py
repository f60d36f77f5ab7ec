import contextlib
import os
import shutil
import socket
import subprocess

import pytest

from tests.helpers import eventually


def needs(*programs):
    absent = [
        name for name in programs if not shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    ]
    return pytest.mark.skipif(
        bool(absent) or os.geteuid() != 0, reason=f"needs root and {programs}"
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(host, port):
    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex((host, port)) == 0

    assert eventually(is_open, 60), f"nothing listens on {host}:{port}"


@pytest.fixture
def start(tmp_path):
    """Starts programs, which log to the test's folder and are stopped after it."""
    with contextlib.ExitStack() as stack:

        def run(*command, **options):
            log = stack.enter_context((tmp_path / "programs.log").open("a"))
            process = stack.enter_context(
                subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
            )
            stack.callback(process.terminate)
            return process

        yield run

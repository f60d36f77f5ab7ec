import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
from distributed import Client, Security

import dunsup as du
from dunsup.deploy.settings import read_settings
from tests.helpers import ABC, ROOT, certificates, cluster_file, eventually


def listening():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {
        c.laddr for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN
    }


def test_a_local_cluster_is_on_loopback_and_turns_strangers_away(lake, tmp_path):
    tls, others = certificates(tmp_path / "ours"), certificates(tmp_path / "theirs")
    before = listening()
    with du.cluster(cluster_file(tmp_path, "local.yaml", workers=1, tls=tls)) as client:
        assert du.KMeans(3, columns=ABC).fit(lake).cluster_sizes_.tolist() == [300, 200, 100]
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        address = client.scheduler.address
        forged = {"tls_client_cert": others["cert"], "tls_client_key": others["key"]}
        for where, security in [
            (address.replace("tls:", "tcp:"), {}),
            (address, {"tls_ca_file": tls["ca_file"]}),
            (address, {"tls_ca_file": tls["ca_file"], **forged}),
        ]:
            with pytest.raises((OSError, TypeError)):
                Client(where, security=Security(**security), timeout=1, set_as_default=False)
        with du.cluster(cluster_file(tmp_path, "running.yaml", address=address, tls=tls)) as joined:
            assert len(joined.nthreads()) == 1
        assert client.submit(abs, -1).result() == 1
    assert eventually(lambda: listening() <= before)


@pytest.mark.parametrize("name", ["ssh", "slurm", "kubernetes", "running"])
def test_the_shipped_multi_host_files_need_tls(tmp_path, name):
    certificates(tmp_path / "certificates")
    assert read_settings(cluster_file(tmp_path, f"{name}.yaml"))["tls"]["key"].endswith(
        "cluster.key"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type: os.system", "type must be one of"),
        ("type: local\npreload: evil", "'preload', which is no setting"),
        ("type: local\nworker: 2", "Did you mean 'workers'"),
        ("type: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("type: slurm\nmemory: 1GB", "needs tls"),
        ("type: slurm\nmemory: 1GB\ntls: false\nqueue: 'a; touch x'", "that a shell reads"),
        ("type: slurm\nwalltime: 12:00:00", "quote a time"),
        ("type: ssh\ntls: false", "needs scheduler, hosts"),
    ],
)
def test_a_file_holds_only_plain_settings(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_settings(tmp_path / "c.yaml")


def test_an_unreachable_scheduler_is_a_clear_error():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ConnectionError, match="Cannot reach"), du.cluster(address, timeout=1):
            pass


def test_waiting_for_workers_has_a_limit(worker_processes, tmp_path):
    file = cluster_file(
        tmp_path, "running.yaml", address=worker_processes.scheduler_address, tls=False, workers=9
    )
    with pytest.raises(TimeoutError, match="Only 2 of 9"), du.cluster(file, timeout=1):
        pass


def test_the_command_joins_a_running_cluster(worker_processes, cli, lake, tmp_path):
    before = worker_processes.scheduler.n_tasks
    done = cli(
        "kmeans",
        lake,
        "--columns",
        "a,b,c",
        "--cluster",
        worker_processes.scheduler_address,
        "--out",
        tmp_path / "o",
    )
    assert "Wrote 600 rows" in done.stdout and worker_processes.scheduler.n_tasks > before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_shuts_the_cluster_down(tmp_path, stop):
    (script := tmp_path / "job.py").write_text(
        "import dunsup as du, signal, time\n"
        "if __name__ == '__main__':\n"
        "    signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"    with du.cluster({str(ROOT / 'cluster_configs/local.yaml')!r}) as client:\n"
        "        print(*client.run(lambda: __import__('os').getpid()).values(), flush=True)\n"
        "        time.sleep(100)\n"
    )
    with subprocess.Popen(
        [sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as job:
        workers = list(map(int, job.stdout.readline().split()))
        os.kill(job.pid, stop)
        assert job.wait(60) in (143, -signal.SIGINT)
    assert workers and not any(map(psutil.pid_exists, workers))

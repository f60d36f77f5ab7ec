"""The shipped files, against a real sshd, a one-node Slurm and the Kubernetes operator's schema."""

import os
import socket
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import psutil
import pytest
import yaml

import dunsup as du
from tests.deploy.live.conftest import free_port, needs, wait_for_port
from tests.helpers import ABC, ROOT, certificates, cluster_file, eventually


def run_a_fit(file, lake):
    """Fits on the cluster, and checks that its workers end with it."""
    with du.cluster(file, timeout=90) as client:
        assert client.scheduler.address.startswith("tls://127.0.0.1")
        assert du.KMeans(3, columns=ABC).fit(lake).cluster_sizes_.tolist() == [300, 200, 100]
        workers = list(map(psutil.Process, client.run(os.getpid).values()))
        ports = [
            c
            for worker in workers
            for c in worker.net_connections()
            if c.status == psutil.CONN_LISTEN
        ]
        assert {port.laddr.ip for port in ports} == {"127.0.0.1"}
    return eventually(
        lambda: not any(w.is_running() and w.status() != "zombie" for w in workers), 60
    )


@needs("sshd")
def test_ssh(start, lake, tmp_path):
    port = free_port()
    for name in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True
        )
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nAuthorizedKeysFile {tmp_path}/user.pub\n"
        "StrictModes no\nPasswordAuthentication no\nPidFile none\nUsePAM yes\n"
    )
    Path("/run/sshd").mkdir(exist_ok=True)
    start("/usr/sbin/sshd", "-D", "-e", "-f", tmp_path / "sshd_config")
    wait_for_port("127.0.0.1", port)
    certificates(tmp_path / "certificates")
    login = {"ssh_port": port, "key_file": "user", "known_hosts": "known", "python": sys.executable}
    sizes = {
        "scheduler": "127.0.0.1",
        "hosts": ["127.0.0.1"] * 2,
        "interface": "lo",
        "threads": 1,
        "memory": "2GB",
    }
    assert run_a_fit(cluster_file(tmp_path, "ssh.yaml", port=free_port(), **login, **sizes), lake)


@needs("slurmctld", "slurmd", "munged")
def test_slurm(start, lake, tmp_path, monkeypatch):
    host, port = socket.gethostname().split(".")[0], free_port()
    (tmp_path / "munge.key").write_bytes(os.urandom(128)), (tmp_path / "munge.key").chmod(0o600)
    files = [f"--{name}-file={tmp_path}/munge.{name}" for name in ("key", "pid", "log", "seed")]
    start(
        "/usr/sbin/munged", "--foreground", "--force", f"--socket={tmp_path}/munge.socket", *files
    )
    (tmp_path / "slurm.conf").write_text(
        f"ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={port}\nSlurmdPort={free_port()}\n"
        f"AuthInfo=socket={tmp_path}/munge.socket\nSlurmUser=root\nStateSaveLocation={tmp_path}/state\n"
        f"SlurmdSpoolDir={tmp_path}/spool\nSlurmctldPidFile={tmp_path}/c.pid\nSlurmdPidFile={tmp_path}/d.pid\n"
        "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nReturnToService=2\n"
        "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nSlurmdParameters=config_overrides\n"
        "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n"
        f"NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000\nPartitionName=all Nodes=ALL Default=YES\n"
    )
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    assert eventually((tmp_path / "munge.socket").exists)
    start("/usr/sbin/slurmctld", "-D"), start("/usr/sbin/slurmd", "-D")

    def ask(*command):
        return subprocess.run([*command, "--noheader"], capture_output=True, text=True).stdout

    assert eventually(lambda: "idle" in ask("sinfo"), 60)
    certificates(tmp_path / "certificates")
    sizes = {"workers": 2, "threads": 1, "memory": "2GB", "interface": "lo"}
    assert run_a_fit(cluster_file(tmp_path, "slurm.yaml", log_directory="logs", **sizes), lake)
    assert eventually(lambda: not ask("squeue"), 60)


def closed(schema):
    """A schema that refuses unknown fields, which Kubernetes would silently drop."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    if schema.get("format") == "int-or-string" or schema.get("x-kubernetes-int-or-string"):
        return {"type": ["string", "integer"]}
    return (
        {"additionalProperties": False} | schema
        if "properties" in schema and "type" in schema
        else schema
    )


def test_the_kubernetes_resource_matches_the_operators_schema():
    path = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds/daskcluster.yaml"
    definition = yaml.safe_load(distribution("dask-kubernetes").locate_file(path).read_text())[
        "spec"
    ]
    resource = yaml.safe_load((ROOT / "cluster_configs/kubernetes.yaml").read_text())["resource"]
    (version,) = definition["versions"]
    assert resource["apiVersion"] == f"{definition['group']}/{version['name']}"
    schema = closed(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    jsonschema.validate(resource["spec"], schema)
    resource["spec"]["worker"]["spec"]["containers"][0]["arg"] = []
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(resource["spec"], schema)


def test_the_kubernetes_launcher_creates_forwards_and_deletes(lake, tmp_path, monkeypatch):
    """Against a stand-in for kubectl, whose second tunnel leads to a local cluster."""
    tls = certificates(tmp_path / "certificates")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with du.cluster(cluster_file(tmp_path, "local.yaml", workers=4, tls=tls)) as real:
        (tmp_path / "kubectl").write_text(
            f'#!/bin/sh\necho "$3" >> {tmp_path}/calls\n[ "$3" = port-forward ] || exec cat > /dev/null\n'
            f'[ -e {tmp_path}/ready ] || {{ touch {tmp_path}/ready; exec echo "Forwarding from 127.0.0.1:{free_port()}"; }}\n'
            f'echo "Forwarding from {real.scheduler.address[6:]} -> 8786"\nexec sleep 600\n'
        )
        (tmp_path / "kubectl").chmod(0o755)
        with du.cluster(cluster_file(tmp_path, "kubernetes.yaml")):
            assert du.PCA(columns=ABC).fit(lake).n_samples_ == 600
    assert (tmp_path / "calls").read_text().split() == [
        "create",
        "port-forward",
        "port-forward",
        "delete",
    ]

"""Each kind of cluster. A launcher gives what to connect to, and how many workers to expect."""

import json
import re
import select
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from distributed import Client, LocalCluster, Security, SSHCluster

from dunsup.engine.resources import memory_limit, thread_count

Settings = dict[str, Any]
#: Dask serves its HTTP pages on every interface unless it is told otherwise.
_LOOPBACK = "127.0.0.1:0"
#: How long a scheduler gets to answer through a new tunnel, and the pause before the next.
_PROBE_SECONDS, _RETRY_SECONDS = 5, 1


def security_of(settings: Settings) -> dict[str, Any]:
    """The arguments of `distributed.Security`. Every side shows the same certificate."""
    if not (tls := settings.get("tls")):
        return {}
    roles = ("client", "scheduler", "worker")
    files = {f"tls_{role}_{part}": tls[part] for role in roles for part in ("cert", "key")}
    return {"require_encryption": True, "tls_ca_file": tls["ca_file"], **files}


def _protocol(settings: Settings) -> str:
    return "tls" if settings.get("tls") else "tcp"


def _local(settings: Settings, stack: ExitStack) -> tuple[Any, int]:
    threads = settings.get("threads", 1)
    workers = settings.get("workers", max(1, thread_count() // threads))
    cluster = LocalCluster(
        n_workers=0,
        threads_per_worker=threads,
        memory_limit=settings.get("memory", memory_limit() // workers),
        host="127.0.0.1",
        protocol=_protocol(settings),
        security=Security(**security_of(settings)),
        dashboard_address=_LOOPBACK,
        worker_dashboard_address=_LOOPBACK,
    )
    stack.enter_context(cluster).scale(workers)
    return cluster, workers


def _ssh(settings: Settings, stack: ExitStack) -> tuple[Any, int]:
    names = {
        "username": "username",
        "ssh_port": "port",
        "key_file": "client_keys",
        "known_hosts": "known_hosts",
    }
    login = {theirs: settings[ours] for ours, theirs in names.items() if ours in settings}
    shared = {"security": security_of(settings), "dashboard_address": _LOOPBACK}
    place = {"protocol": _protocol(settings), "host": settings["scheduler"]}
    cluster = SSHCluster(
        [settings["scheduler"], *settings["hosts"]],
        connect_options=login | {"connect_timeout": settings["timeout"]},
        scheduler_options=shared | place | {"port": settings.get("port", 8786)},
        worker_options=shared
        | {
            "nthreads": settings.get("threads"),
            "memory_limit": settings.get("memory", "auto"),
            "interface": settings.get("interface"),
        },
        remote_python=settings.get("python"),
        security=Security(**security_of(settings)),
    )
    return stack.enter_context(cluster), len(settings["hosts"])


def _slurm(settings: Settings, stack: ExitStack) -> tuple[Any, int]:
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError:
        raise ImportError(
            'A Slurm cluster needs dunsup\'s "cluster" extra, or: pip install dask-jobqueue'
        ) from None
    passed = ("queue", "account", "walltime", "memory", "python", "interface", "log_directory")
    host = {"host": settings["scheduler"]} if "scheduler" in settings else {}
    cluster = SLURMCluster(
        cores=settings.get("threads", 1),
        processes=1,
        protocol=f"{_protocol(settings)}://",
        security=Security(**security_of(settings)) if settings.get("tls") else None,
        scheduler_options={"dashboard_address": _LOOPBACK, **host},
        worker_extra_args=["--dashboard-address", _LOOPBACK],
        **{key: settings[key] for key in passed if key in settings},
    )
    stack.enter_context(cluster).scale(workers := settings.get("workers", 1))
    return cluster, workers


def _kubernetes(settings: Settings, stack: ExitStack) -> tuple[Any, int]:
    """Dask's `KubeCluster` class cannot speak TLS, so kubectl hands the resource to the operator."""
    resource, deadline = settings["resource"], time.monotonic() + settings["timeout"]
    name, namespace = resource["metadata"]["name"], resource["metadata"].get("namespace", "default")
    kubectl = ["kubectl", f"--namespace={namespace}", f"--request-timeout={settings['timeout']}s"]
    kubectl += [f"--context={settings['context']}"] if "context" in settings else []
    given: dict[str, Any] = {"input": json.dumps(resource), "capture_output": True, "text": True}
    if (created := subprocess.run([*kubectl, "create", "-f", "-"], **given)).returncode:
        raise ConnectionError(
            f"kubectl could not create the cluster {name}: {created.stderr.strip()}"
        )
    stack.callback(lambda: subprocess.run([*kubectl, "delete", "--wait=false", "-f", "-"], **given))
    forward = [
        *kubectl,
        "port-forward",
        "--address=127.0.0.1",
        f"service/{name}-scheduler",
        ":8786",
    ]
    # kubectl fails until the scheduler's pod runs, and then ends at the first refused connection.
    while (left := deadline - time.monotonic()) > 0:
        with ExitStack() as attempt:
            port = _tunnel(forward, left, attempt)
            if port and _answers(address := f"{_protocol(settings)}://{port}", settings):
                stack.enter_context(attempt.pop_all())
                return address, resource["spec"]["worker"]["replicas"]
        time.sleep(_RETRY_SECONDS)
    raise TimeoutError(
        f"The scheduler of {name} did not start within {settings['timeout']} s. Is the Dask operator installed?"
    )


def _tunnel(command: list[str], seconds: float, stack: ExitStack) -> str | None:
    """Start kubectl's port-forward, and return its local end if it opens one."""
    tunnel = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert tunnel.stdout
    line = tunnel.stdout.readline() if select.select([tunnel.stdout], [], [], seconds)[0] else b""
    # It prints a line for each connection, and would stop once the pipe was full.
    threading.Thread(target=tunnel.communicate, daemon=True).start()
    stack.callback(tunnel.wait)
    stack.callback(tunnel.terminate)
    found = re.search(r"127\.0\.0\.1:\d+", line.decode())
    return found[0] if found else None


def _answers(address: str, settings: Settings) -> bool:
    try:
        security = Security(**security_of(settings))
        Client(address, timeout=_PROBE_SECONDS, security=security, set_as_default=False).close()
    except OSError:
        return False
    return True


def _running(settings: Settings, stack: ExitStack) -> tuple[Any, int]:
    return settings["address"], settings.get("workers", 1)


LAUNCHERS: dict[str, Callable[[Settings, ExitStack], tuple[Any, int]]] = {
    "local": _local,
    "ssh": _ssh,
    "slurm": _slurm,
    "kubernetes": _kubernetes,
    "running": _running,
}

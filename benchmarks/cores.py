"""What would cap many cores: the shares of CPU time that hold the GIL, and that are serial

Serial time is the CPU time of the thread that drives the fit, outside the work that it shares with
the others. The GIL's share is sampled by py-spy, which needs the right to trace a process.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import dunsup as du
from benchmarks.scale import MODELS, lake_for
from dunsup.engine import threads

ROWS, RATE, LEAST_SECONDS = 40_000_000, 200, 10


def jobs(out):
    for name, model in MODELS.items():
        yield name, lambda name=name, model=model: eval(model).fit(lake_for(name, ROWS))
    path = lake_for("k-means", ROWS)
    model = du.KMeans(16).fit(lake_for("k-means", 4_000_000))
    yield "write", lambda: du.write(model, path, out, overwrite=True)


def drivers_time():
    drivers = [
        t for t in threading.enumerate() if "driver" in t.name or t is threading.main_thread()
    ]
    return sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in drivers)


def serial_share(job):
    shared, on_threads, inside = [], threads._on_threads, threading.local()

    def timed(work, count):
        if count < 2 or vars(inside) or "driver" not in threading.current_thread().name:
            return on_threads(work, count)
        inside.began = time.thread_time()
        on_threads(work, count)
        shared.append(time.thread_time() - vars(inside).pop("began"))
        return None

    with patch.object(threads, "_on_threads", timed):
        drivers, everyone = drivers_time(), time.process_time()
        job()
        return (drivers_time() - drivers - sum(shared)) / (time.process_time() - everyone)


@contextmanager
def sampling_the_gil(path):
    spy = shutil.which("py-spy", path=Path(sys.executable).parent)
    options = f"record --gil --nonblocking --format raw --rate {RATE} --pid {os.getpid()}"
    with subprocess.Popen([spy, *options.split(), "-o", path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield
        process.send_signal(signal.SIGINT)
        process.communicate()


def gil_share(job, path):
    with sampling_the_gil(path):
        began, until = time.process_time(), time.monotonic() + LEAST_SECONDS
        while time.monotonic() < until:
            job()
        seconds = time.process_time() - began
    return sum(int(line.split()[-1]) for line in path.read_text().splitlines()) / RATE / seconds


def run():
    with tempfile.TemporaryDirectory() as folder:
        for name, job in jobs(f"{folder}/rows"):
            job()
            serial, gil = serial_share(job), gil_share(job, Path(folder, name))
            print(f"{name}, 40M x 20: GIL {gil:.1%}, serial {serial:.1%}", flush=True)

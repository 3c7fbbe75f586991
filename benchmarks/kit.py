"""What benchmarks share: a clean environment, empty databases, the instant model, and timing."""

import contextlib
import itertools
import os
import socket
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from tests.support.postgres import Cluster, free_port
from tests.support.waiting import wait_for

PEERS = Path(__file__).with_name("peers")
MODEL = "openai-chat:gpt-4o-mini"


@contextlib.contextmanager
def clean_home():
    """A scratch folder and home. No key or setting of the machine reaches what is measured."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="remit-bench-") as folder:
        os.environ.clear()
        os.environ.update(PATH=before["PATH"], HOME=folder, REMIT_HOME=f"{folder}/home", REMIT_MODEL=MODEL)
        try:
            yield Path(folder)
        finally:
            os.environ.clear()
            os.environ.update(before)


@contextlib.contextmanager
def empty_databases(folder):
    """A function from `sqlite` or `postgres` to the URL of a new database, with fsync on."""
    numbers = itertools.count()
    with Cluster() as cluster:

        def new(kind):
            name = f"bench_{next(numbers)}"
            if kind == "sqlite":
                return f"sqlite:///{folder / name}.db"
            cluster.sql(f"CREATE DATABASE {name}")
            return cluster.url(name)

        new.cluster = cluster
        yield new


@contextlib.contextmanager
def instant_model(*options):
    """The base URL of peers/model_server.py, which is also put in the environment."""
    port = free_port()
    server = subprocess.Popen([sys.executable, PEERS / "model_server.py", "--port", str(port), *options])

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(listening)
        os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{port}/v1", OPENAI_API_KEY="unused")
        yield os.environ["OPENAI_BASE_URL"]
    finally:
        server.kill()
        server.wait()


def peer_python(name, requirements):
    """Peers get an environment of their own, so that Remit's stays as users would have it."""
    venv = PEERS.parents[1] / name
    if not (venv / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "-q", "-r", PEERS / requirements], check=True)
        (venv / "installed").touch()
    return venv / "bin/python"


def make_repository(folder, files, file_bytes):
    """A git repository whose files are cut from the standard library's source."""
    library = Path(sysconfig.get_path("stdlib"))
    source = b"".join(path.read_bytes() for path in sorted(library.glob("*.py")))
    starts = itertools.cycle(range(0, len(source) - file_bytes, file_bytes))
    for number, start in zip(range(files), starts, strict=False):
        path = folder / f"package{number // 500}/part{number // 20}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source[start : start + file_bytes].decode(errors="ignore"))
    (folder / ".gitignore").write_text("*.pyc\nbuild/\n")
    subprocess.run("git init -q && git add -A", shell=True, cwd=folder, check=True)


def median_ms(work, times=1):
    spans = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        spans.append(time.perf_counter() - began)
    return round(1000 * statistics.median(spans), 1)


def report(results):
    for name, value in results.items() if isinstance(results, dict) else results:
        print(f"{name}: {value}", flush=True)

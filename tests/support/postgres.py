"""A throwaway PostgreSQL cluster."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def programs():
    """The folder of the server's programs, or None if they aren't installed."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@contextlib.contextmanager
def closed_port():
    """A port that is ours, and where nothing listens."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        yield probe.getsockname()[1]


def free_port():
    with closed_port() as port:
        return port


class Cluster:
    """`settings` are lines of postgresql.conf. `trusting` is a network that may connect, beside loopback."""

    def __init__(self, trusting=None, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="remit-pg-"))
        self.port = free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "--auth=trust", "--username=remit", "--encoding=UTF8", "--locale=C", "--no-sync")
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        with (self.folder / "data/postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in {"max_connections": 400, **settings}.items())
        if trusting:
            with (self.folder / "data/pg_hba.conf").open("a") as file:
                file.write(f"host all all {trusting} trust\n")
        self.start()

    def _run(self, program, *arguments, check=True):
        command = [programs() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self.folder, check=check, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log")

    def crash(self):
        """Stop without a checkpoint, so that the next start must recover."""
        self._run("pg_ctl", "stop", "--mode=immediate", check=False)

    def url(self, name="postgres", host="127.0.0.1"):
        return f"postgresql://remit@{host}:{self.port}/{name}"

    def sql(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

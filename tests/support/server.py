"""The real server, on a thread of the test's process or as a process."""

import asyncio
import contextlib
import re
import threading

import httpx2
import pytest

from remit.services.core.leases import Scope
from remit.services.operations import api_keys, logins, users
from remit.settings import note_address
from tests.support.waiting import PATIENCE, wait_for


class Server:
    def __init__(self, db, owner, *, worker):
        from remit.interfaces.server.serving import listen, url_of

        self.db, self.owner = db, owner
        self._listener, self._clients = listen("127.0.0.1", 0), []
        self.url = url_of(self._listener)
        note_address(db.settings, self.url)
        self._started, self._loop, self._stop = threading.Event(), asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=(Scope(everything=worker),), daemon=True)
        self._thread.start()
        self._started.wait()
        assert hasattr(self, "app"), "the server failed to start"

    def _run(self, scope):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.run(self._serve(scope))
            finally:
                self._started.set()

    async def _serve(self, scope):
        from remit.interfaces.server.app import create_app
        from remit.interfaces.server.serving import serving
        from remit.runtime.core.context import Runtime
        from remit.runtime.worker.worker import Worker

        async with contextlib.aclosing(Runtime(self.db)) as runtime, Worker(runtime, scope):
            runtime.abandoning = True  # a test may end with a call that is never answered
            self.app = create_app(runtime)
            async with serving(self.app, self._listener):
                self._started.set()
                await self._stop.wait()

    def key(self, user=None, agent=None):
        return self.db.write(api_keys.create, self.owner, user, agent).key

    def client(self, key=None):
        """With the owner's key, unless another is given. An empty one means none."""
        key = self.key() if key is None else key
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        client = httpx2.Client(base_url=self.url, headers=headers, timeout=PATIENCE, trust_env=False, verify=False)
        client.key = key
        self._clients.append(client)
        return client

    def user(self, email, admin=False):
        """The client of a new user."""
        self.db.write(users.add, self.owner, email, admin)
        return self.client(self.key(email))

    def agent(self, name, user=None):
        """The client of an agent that exists."""
        return self.client(self.key(user, name))

    def login_link(self, email=None):
        return self.db.write(logins.link, self.owner, email).url

    def close(self):
        for client in self._clients:
            client.close()
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(PATIENCE)


def serve(cli, *options):
    """`remit serve`, as a process of its own."""
    process = cli.start("serve", "--port", 0, *options)
    process.url = wait_for(lambda: re.search(r"serving at (http://[\d.:]+)", process.log.read_text()))[1]
    return process


def client_of(process, key=None):
    return httpx2.Client(
        base_url=process.url, headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=PATIENCE
    )


@pytest.fixture
def server(db, owner):
    """With a worker. Ask for `provider` before it, if a model is called."""
    with contextlib.closing(Server(db, owner, worker=True)) as server:
        yield server


@pytest.fixture
def api(db, owner):
    """With no worker, so that runs stay pending."""
    with contextlib.closing(Server(db, owner, worker=False)) as server:
        yield server

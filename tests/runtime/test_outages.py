"""A database that goes away, a disk that fills, and a host that is cut off."""

import contextlib
import os
import shutil
import subprocess
import time

import pytest

from remit.services.operations.users import first_user
from remit.settings import Settings
from remit.store import schema
from remit.store import tables as t
from remit.store.database import Database
from tests.support import effects, postgres
from tests.support.books import Gate, booked, findings, rows
from tests.support.fleet import Fleet
from tests.support.provider import KEY, Provider, call, say, turns
from tests.support.waiting import wait_for

needs_postgres = pytest.mark.skipif(not postgres.programs(), reason="PostgreSQL's server programs aren't installed")
APPENDS = turns(call("append", line="a"), call("append", line="b"), say("Done."))


@pytest.fixture
def on_own_cluster(monkeypatch, tmp_path):
    with contextlib.ExitStack() as exits:

        def start(lease, host="127.0.0.1", trusting=None):
            cluster = exits.enter_context(postgres.Cluster(trusting, listen_addresses=host))
            monkeypatch.setenv("REMIT_DATABASE_URL", cluster.url(host=host))
            db = exits.enter_context(Database(Settings.load()))
            monkeypatch.setenv("REMIT_LEASE_SECONDS", str(lease))  # for the workers alone
            return cluster, db, exits.enter_context(Fleet(db, first_user(db), tmp_path / "fleet.log"))

        yield start


@needs_postgres
def test_replies_that_arrive_during_an_outage_longer_than_the_lease_are_kept(on_own_cluster, provider, cli):
    cluster, db, fleet = on_own_cluster(lease=3)
    provider.script = gate = Gate(APPENDS, lambda seen: seen.turn == 1)
    for _ in range(2):
        fleet.queue()
        fleet.worker("--concurrency", 1)
    wait_for(lambda: gate.waiting == 2)

    cluster.crash()
    lapses = time.time() + 3
    gate.open()
    refused = cli("run", "Hello", code=2).stderr
    wait_for(lambda: time.time() > lapses)
    cluster.start()
    db.engine.dispose()

    fleet.wait_until_idle()
    assert (len(refused.splitlines()), "Check that it is running" in refused) == (1, True)
    assert [run.status for run in rows(db, t.runs)] == ["succeeded"] * 2
    assert (len(provider.requests), sorted(effects.lines())) == (6, ["a", "a", "b", "b"])
    assert (booked(db), findings(db)) == (provider.bill, [])


@needs_postgres
def test_fifty_runs_of_a_dead_worker_end_though_the_database_crashes_during_recovery(on_own_cluster, provider):
    cluster, db, fleet = on_own_cluster(lease=1.5)
    provider.script = gate = Gate(turns(say("Done.")))
    for _ in range(50):
        fleet.queue()
    doomed = fleet.worker()
    wait_for(lambda: gate.waiting == 50)
    doomed.kill()
    doomed.join()
    gate.open()

    with db.engine.connect() as blocker:  # holds recovery up halfway
        schema.take_time(blocker)
        blocker.execute(t.runs.select().where(t.runs.c.id == rows(db, t.runs)[25].id).with_for_update())
        fleet.worker()
        wait_for(lambda: rows(db, t.runs, t.runs.c.fence > 1))
        cluster.crash()
        blocker.invalidate()
    cluster.start()
    db.engine.dispose()

    fleet.wait_until_idle()
    assert {run.status for run in rows(db, t.runs)} == {"succeeded"}
    assert (provider.bill <= booked(db), findings(db)) == (True, [])


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if os.geteuid() != 0 or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk]).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_pauses_work_and_loses_nothing(small_disk, provider, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("REMIT_DATABASE_URL", f"sqlite:///{small_disk / 'remit.db'}")
    provider.script = gate = Gate(APPENDS, lambda seen: seen.turn == 1)
    with Database(Settings.load()) as db, Fleet(db, first_user(db), tmp_path / "fleet.log") as fleet:
        run_id, _ = fleet.queue(), fleet.worker()
        wait_for(lambda: gate.waiting)

        with pytest.raises(OSError, match="No space"):
            (small_disk / "filler").write_bytes(bytes(8 * 2**20))
        gate.open()
        wait_for(lambda: "disk is full" in fleet.log.read_text())
        [refused] = cli("run", "Hello", "--detach", code=2).stderr.splitlines()
        [unsaved] = cli("backup", small_disk / "saved.db", code=2).stderr.splitlines()
        assert ("disk is full" in refused, "has room" in unsaved, list(small_disk.glob("*saved*"))) == (True, True, [])
        assert (effects.lines(), fleet.run(run_id).model_calls) == (["a"], 1)  # nothing is done that can't be recorded
        (small_disk / "filler").unlink()

        assert fleet.ended(run_id).cost_micros == provider.bill
        assert (effects.lines(), len(provider.requests)) == (["a", "b"], 3)
        assert (len(rows(db, t.runs)), cli.json("doctor")["ok"]) == (1, True)


def ip(command, check=True):
    return subprocess.run(["ip", *command.split()], check=check, capture_output=True, text=True).stdout


class Host:
    """A network namespace, wired to this one. The addresses are from the range set aside for test networks."""

    def __init__(self, subnet, number):
        self.name, self.near, far = (
            f"remit{os.getpid()}{number}",
            f"{subnet}.{4 * number + 1}",
            f"{subnet}.{4 * number + 2}",
        )
        self._wiring = [
            f"netns add {self.name}",
            f"link add {self.name} type veth peer name eth0 netns {self.name}",
            f"addr add {self.near}/30 dev {self.name}",
            f"link set {self.name} up",
            f"-n {self.name} addr add {far}/30 dev eth0",
            f"-n {self.name} link set eth0 up",
            f"-n {self.name} route add {subnet}.0/24 via {self.near}",
        ]

    def __enter__(self):
        for command in self._wiring:
            ip(command)
        return self

    def __exit__(self, *_):
        ip(f"link delete {self.name}", check=False)
        ip(f"netns delete {self.name}")

    def worker(self, cli):
        prefix = ["ip", "netns", "exec", self.name]
        process = cli.start("worker", "--app", effects.__file__, "--concurrency", 2, prefix=prefix)
        wait_for(lambda: "ready" in process.log.read_text(), "the worker to start")
        return process


@pytest.fixture
def hosts(monkeypatch):
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("making network namespaces needs root and iproute2")
    subnet = f"198.18.{os.getpid() % 256}"
    with Host(subnet, 0) as first, Host(subnet, 1) as second:
        provider = Provider(second.near)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield first, second, provider, f"{subnet}.0/24"
        provider.close()


@needs_postgres
def test_a_host_that_is_cut_off_is_replaced_and_writes_nothing_when_it_returns(hosts, on_own_cluster, cli, folder):
    first, second, provider, network = hosts
    _, db, fleet = on_own_cluster(lease=4, host=second.near, trusting=network)
    stale, fresh = Gate(lambda seen: call("append", line="stale")), Gate(turns(say("Fresh.")))
    provider.script = lambda seen: call("append", line="a", wait_for="go") if seen.prompt == "tool" else stale(seen)
    run_ids = [fleet.queue("tool"), fleet.queue("model")]
    cut_off = first.worker(cli)
    wait_for(lambda: stale.waiting and effects.lines())
    second.worker(cli)
    provider.script = fresh

    ip(f"link set {first.name} down")
    cut = time.monotonic()
    (folder / "go").touch()  # the first host now has a result to store, and a reply on its way to it
    stale.open()
    wait_for(lambda: fresh.waiting == 2, "the second host to take over")
    took = time.monotonic() - cut
    before = [[step.id for step in fleet.run(run_id).steps] for run_id in run_ids]

    ip(f"link set {first.name} up")
    probes = [fleet.queue(), fleet.queue()]  # only the first has room for these, once it has let the old two go
    wait_for(lambda: fresh.waiting == 4, "the first host to return")

    print(f"took over after {took:.1f} s")
    assert took < 2 * 4
    assert {run.id for run in rows(db, t.runs) if f":{cut_off.pid}:" in run.worker} == set(probes)
    assert [[step.id for step in fleet.run(run_id).steps] for run_id in run_ids] == before
    fresh.open()
    assert [fleet.ended(run_id).final_answer for run_id in run_ids + probes] == ["Fresh."] * 4
    assert "outcome is unknown" in fleet.run(run_ids[0]).steps[1].tool_output
    assert (effects.lines(), provider.bill <= booked(db), findings(db)) == (["a"], True, [])

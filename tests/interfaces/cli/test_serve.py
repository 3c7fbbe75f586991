"""`remit serve`, `worker`, `users` and `keys`, as processes."""

import json
import re
import signal

from tests.support.api import V1, get, ok, post
from tests.support.provider import call, say, turns
from tests.support.server import client_of, serve
from tests.support.waiting import PATIENCE, wait_for


def test_a_first_start_prints_a_login_link_and_stops_cleanly_with_a_stream_open(cli, provider):
    server = serve(cli, "--log-level", "debug")
    link = wait_for(lambda: re.search(r"http://\S+/login/\w+", server.log.read_text()))[0]
    with client_of(server) as browser:
        assert browser.get(link).status_code == 303
        browser.headers["Origin"] = server.url
        run = ok(post(browser, "/runs", prompt="Hello."))["id"]
        wait_for(lambda: get(browser, f"/runs/{run}")["final_answer"] == "Done.")
        assert "Pass another --port" in cli("serve", "--port", server.url.rpartition(":")[2], code=2).stderr

        waiting = ok(post(browser, "/runs", prompt="No money.", budget=0))["id"]
        with browser.stream("GET", f"{V1}/runs/{waiting}/events") as stream:
            server.send_signal(signal.SIGTERM)
            stream.read()  # it would raise, if the connection were cut
    assert server.wait(PATIENCE) == 0

    lines = [line for line in server.log.read_text().splitlines() if line.startswith("{")]
    assert {"remit.http", "remit.worker"} <= {r["logger"] for r in map(json.loads, lines) if r.get("run_id") == run}
    assert link.rpartition("/")[2] not in "".join(lines)


def test_an_approval_through_a_server_wakes_a_run_in_a_separate_worker(cli, provider, database_url, folder):
    provider.script = turns(call("shell", command="echo ran > proof.txt"), say("It ran."))
    key = cli("keys", "create").stdout.strip()
    with client_of(serve(cli, "--no-worker"), key) as boss:
        run = ok(post(boss, "/runs", prompt="Run it.", tools=["shell"], workdir=str(folder)))["id"]
        worker = cli.start("worker")
        [approval] = wait_for(lambda: get(boss, "/approvals")["items"])
        assert get(boss, f"/runs/{run}")["status"] == "waiting" and not (folder / "proof.txt").exists()
        ok(post(boss, f"/approvals/{approval['id']}/approve"))
        wait_for(lambda: get(boss, f"/runs/{run}")["final_answer"] == "It ran.")
    assert (folder / "proof.txt").read_text() == "ran\n"
    assert sum("taken up" in line and run in line for line in worker.log.read_text().splitlines()) == 2


def test_users_and_keys_from_the_command_line(cli):
    email = "member@example.com"
    assert not cli.json("users", "add", email)["is_admin"]
    assert "Monthly budget: $20.00" in cli("users", "edit", email, "--monthly-budget", 20).stdout
    assert re.fullmatch(r"remit_key_\w{64}\n", cli("keys", "create", "--user", email).stdout)
    assert cli("users", "login-link", email).stdout.startswith("http://127.0.0.1:8400/login/")
    cli("keys", "revoke", 1)
    assert re.search(f"{email} .* revoked", cli("keys", "list").stdout)
    cli("users", "disable", email)
    assert re.search(f"{email} +disabled", cli("users", "list").stdout)
    assert cli.json("users", "delete", email)["email"] == email

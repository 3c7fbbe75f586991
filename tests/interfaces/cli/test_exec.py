import json
import os
import pty
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from remit.store import tables as t
from tests.support.books import Gate, findings, rows
from tests.support.command import REMIT
from tests.support.provider import KEY, Reply, say, turns
from tests.support.shell import sqlite_only
from tests.support.waiting import PATIENCE, wait_for

ASK = """
import json, os, time, urllib.request
def ask(words):
    body = {"model": "scripted", "messages": [{"role": "user", "content": words}]}
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""


def python(folder, source):
    (folder / "agent.py").write_text(ASK + source)
    return "--", sys.executable, "agent.py"


def test_programs_on_both_sdks_never_pass_the_limit_or_see_the_key(cli, provider, db):
    provider.script = lambda seen: Reply("Words.", tokens=700 * (len(provider.requests) % 9 + 1))

    done = cli("exec", "--budget", 2, "--", sys.executable, Path(__file__).with_name("swarm.py"), code=3)

    assert done.stdout.endswith("{402}\n") and KEY not in done.stdout and provider.url not in done.stdout
    assert 1_800_000 <= provider.bill <= 2_000_000
    assert len({(seen.url, seen.body["stream"]) for seen in provider.requests}) == 6
    assert "can't hold the next call" in done.stderr
    (run,) = rows(db, t.runs)
    assert (run.status, run.cost_micros, findings(db)) == ("failed", provider.bill, [])


def test_input_and_output_pass_through_and_the_run_looks_like_any_other(cli, provider, folder):
    provider.script = turns(say("Paris."))

    done = cli("exec", "--json", *python(folder, "print(ask(input()))"), stdin="Capital of France?\n")

    run = json.loads(done.stderr)
    assert (done.stdout, run["status"], run["final_answer"]) == ("Paris.\n", "succeeded", "Paris.")
    assert run == cli.json("runs", "show", run["id"])
    assert [step["content"] for step in run["steps"]] == ["Capital of France?", "Paris."]
    (row,) = cli.json("stats", "--by", "model")["groups"]
    assert row["cost_micros"] == run["cost_micros"] == provider.bill


def test_the_exit_code_passes_through_with_a_warning_if_no_call_did(cli, provider):
    done = cli("exec", "sh", "-c", "exit 7", code=7)

    assert "saw no model calls" in done.stderr and "Run failed" in done.stderr


def test_the_program_keeps_its_environment_but_no_key_or_setting(cli, provider, folder):
    (folder / "inner").mkdir()
    given = {"MINE": "kept", "COPY": f"Bearer {KEY}", "GEMINI_API_KEY": "gem-0123", "REMIT_SECRETS_KEY": ""}

    done = cli("exec", "--workdir", "inner", "--json", "--", "sh", "-c", f"env; pwd # {KEY}", env=given)

    *lines, where = done.stdout.splitlines()
    names = {line.partition("=")[0] for line in lines}
    assert (names & set(given), where) == ({"MINE"}, str(folder / "inner"))
    assert {name for name in names if name.startswith("REMIT_")} == {"REMIT_RUN_ID"}
    assert KEY not in done.stdout + done.stderr


def test_its_alerts_and_its_trace_are_sent_with_no_worker(cli, provider, folder):
    posts = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.path, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        env = {"REMIT_WEBHOOK_URL": f"{url}/hook", "REMIT_OTLP_ENDPOINT": url}
        subprocess.run([REMIT, "exec", "--budget", "0", *python(folder, "ask('Go')")], env=os.environ | env)
        server.shutdown()

    assert {path for path, _ in posts} == {"/hook", "/v1/traces"}
    assert any(b"budget.exhausted" in body for _, body in posts)


def test_bad_input_gets_one_line_and_leaves_no_run(cli, provider):
    for arguments, remedy in [
        (("--", "no-such-program"), "Check its name"),
        (("--budget", "lots", "true"), "budget"),
        (("--budget", "1", "--model", "openai:mystery", "true"), "has no known price"),
        (("--workdir", "nowhere", "true"), "nowhere"),
    ]:
        (line,) = cli("exec", *arguments, code=2).stderr.splitlines()
        assert remedy in line
    assert cli.json("runs", "list")["items"] == []


def test_the_terminal_stays_the_program_s(provider, folder):
    source = """
try:
    print(f"terminal: {os.isatty(0) and os.isatty(1)}> ")
    while True:
        time.sleep(0.05)
except KeyboardInterrupt:
    print("Reply:", ask(input("interrupted> ")))
"""
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", REMIT, "exec", *python(folder, source)]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)

    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        for prompt, keys in [(b"terminal: True> ", b"\x03"), (b"interrupted> ", b"Go on\n"), (b"Reply: Done.", b"")]:
            shown = b""
            while prompt not in shown:
                shown += terminal.read(1)
            terminal.write(keys)
        assert process.wait(PATIENCE) == 0


def waiting_program(cli, provider, folder):
    provider.script = gate = Gate(turns(say("Late.")))
    process = cli.start("exec", *python(folder, "print(os.getpid(), flush=True); ask('Go'); ask('Again')"))
    wait_for(lambda: gate.waiting)
    return process, gate, int(process.log.read_text().split()[0])


@sqlite_only
def test_cancelling_the_run_ends_the_program(cli, provider, folder, db):
    process, _, pid = waiting_program(cli, provider, folder)

    cli("runs", "cancel", rows(db, t.runs)[0].id)

    assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert "Run cancelled" in process.log.read_text() and not Path(f"/proc/{pid}").exists()
    assert "Traceback" not in process.log.read_text()
    assert findings(db) == []


@sqlite_only
def test_a_signal_reaches_the_program_and_its_call_in_flight_is_still_measured(cli, provider, folder, db):
    process, gate, _ = waiting_program(cli, provider, folder)

    process.terminate()
    wait_for(lambda: "calls in flight" in process.log.read_text())
    gate.open()

    assert process.wait(PATIENCE) == 128 + signal.SIGTERM
    assert rows(db, t.runs)[0].cost_micros == provider.bill


@sqlite_only
def test_a_killed_exec_is_never_run_again(cli, provider, folder, db, monkeypatch):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "2")
    process, _, _ = waiting_program(cli, provider, folder)

    os.kill(process.pid, signal.SIGKILL)
    cli("worker", "--until-idle")

    (run,) = rows(db, t.runs)
    assert (run.status, len(provider.requests), findings(db)) == ("failed", 1, [])
    assert "outcome unknown" in run.error and run.cost_micros > 0


def test_a_case_saved_from_a_program_has_its_question_and_not_its_command_line(cli, provider, folder):
    provider.script = turns(say("Paris."))
    cli("exec", *python(folder, "ask('Capital of France?')"))

    saved = cli("evals", "save", cli.json("runs", "list")["items"][0]["id"]).stdout

    assert "Capital of France?" in saved and "agent.py" not in saved

"""The webhook, at a real receiver."""

import base64
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from remit.runtime.worker import webhook_sender
from remit.services.core import messages
from remit.services.execution import webhook_outbox
from remit.store import tables as t
from tests.support.api import ok, outside_goal, post
from tests.support.provider import call, turns
from tests.support.waiting import wait_for

KEY = b"twenty-four bytes of key"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.calls.append((self.headers, body))
        self.send_response(self.server.refusals.pop() if self.server.refusals else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.refusals = [], []
        server.events = lambda: [json.loads(body)["event"] for _, body in server.calls]
        monkeypatch.setenv("REMIT_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/secret-path")
        monkeypatch.setenv("REMIT_WEBHOOK_SECRET", f"whsec_{base64.b64encode(KEY).decode()}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_call_is_signed_and_repeated_under_one_id_until_it_is_accepted(receiver, api, db):
    receiver.refusals = [500, 302]
    boss = api.client()
    goal, _ = outside_goal(boss)
    ok(post(boss, f"/goals/{goal}/cancel"))
    wait_for(lambda: db.read(lambda tx: tx.exists(t.notifications.c.delivered_at.is_not(None))))

    assert receiver.events() == ["goal.cancelled"] * 3
    assert len({headers["webhook-id"] for headers, _ in receiver.calls}) == 1
    headers, body = receiver.calls[-1]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    payload = json.loads(body)
    assert (payload["goal_id"], payload["url"]) == (goal, f"{api.url}/goals/{goal}") and "cancelled" in payload["text"]


def test_only_what_committed_is_sent_and_once_among_many_senders(receiver, db, owner):
    with pytest.raises(ZeroDivisionError), db.writing() as tx:
        messages.notify(tx, owner.user_id, "undone", "Never happened.")
        raise ZeroDivisionError
    with db.writing() as tx:
        for number in range(12):
            messages.notify(tx, owner.user_id, f"event.{number}", "<!channel> & <https://example.com|click>")
    with webhook_sender.sending(db), webhook_sender.sending(db), webhook_sender.sending(db):
        wait_for(lambda: len(receiver.calls) >= 12)
    assert sorted(receiver.events()) == sorted(f"event.{number}" for number in range(12))
    assert json.loads(receiver.calls[0][1])["text"] == "&lt;!channel&gt; &amp; &lt;https://example.com|click&gt;"


def test_a_receiver_that_never_accepts_is_given_up_on_without_its_url_in_the_log(receiver, db, owner, caplog):
    receiver.refusals = [503]
    db.write(messages.notify, owner.user_id, "lost", "Text.")
    db.write(lambda tx: tx.execute(t.notifications.update().values(attempts=webhook_outbox.MAX_ATTEMPTS - 1)))
    webhook_sender.send_due(db)
    row = db.read(lambda tx: tx.first(t.notifications.select()))
    assert (row.due_at, row.delivered_at, row.last_error) == (None, None, "the receiver answered 503")
    assert "won't be tried again" in caplog.text and "secret-path" not in caplog.text


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_each_promised_event_is_sent(receiver, provider, server):
    boss = server.client()
    provider.script = turns(call("shell", command="true"))
    ok(post(boss, "/runs", prompt="Ask first.", tools=["shell"]))
    ok(post(boss, "/runs", prompt="No money.", budget=0))
    doomed = [{"key": f"t{n}", "title": "T", "agent": "maker", "verifier": {"kind": "peer"}} for n in range(5)]
    _, *tasks = outside_goal(boss, *({**task, "max_attempts": 1} for task in doomed), budget=1)
    maker, checker = server.agent("maker"), server.agent("checker")
    for task in tasks[:4]:
        ok(post(maker, f"/tasks/{task}/claim"))
        ok(post(maker, f"/tasks/{task}/submit", attempt=1, result="Wrong.", usage={"cost": 0.21}))
        ok(post(checker, f"/tasks/{task}/verify", attempt=1, passed=False))
    promised = {"approval.pending", "budget.warning", "budget.exhausted", "agent.quarantined", "goal.stuck"}
    wait_for(lambda: set(receiver.events()) == promised, receiver.events)


def test_a_foreground_command_sends_before_it_exits(receiver, provider, cli):
    provider.script = turns(call("shell", command="true"))
    cli("run", "Ask first.", "--tool", "shell", code=3)
    assert receiver.events() == ["approval.pending"]
    cli("goals", "cancel", cli("delegate", "Never mind.", "--detach").stdout.strip())
    assert receiver.events() == ["approval.pending", "goal.cancelled"]

"""The app's own tests. Only the model is scripted."""

import contextlib
import json

import pytest
from app import Reply, create_app
from fastapi.testclient import TestClient
from shop import Shop

from remit.testing import ScriptedModel, call, output, temporary_remit

ANN, STAFF = {"X-Customer": "42"}, {"X-Staff-Key": "secret"}
DONE = Reply(message="All done.", resolved=True)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("STAFF_KEY", "secret")
    return Shop(tmp_path / "shop.db")


@contextlib.contextmanager
def serving(model, shop):
    with temporary_remit(model) as remit, TestClient(create_app(remit, shop)) as client:
        yield client


def test_an_answer_is_streamed_and_the_next_message_remembers_it(shop):
    model = ScriptedModel(["Let me look.", call("my_orders")], output(DONE), output(DONE))

    with serving(model, shop) as client:
        streamed = client.post("/messages/stream", headers=ANN, data={"text": "Where is it?"})
        client.post("/messages", headers=ANN, data={"text": "Thanks."})

    *pieces, last = map(json.loads, streamed.iter_lines())
    assert ("".join(piece["text"] for piece in pieces), Reply(**last["reply"])) == ("Let me look.", DONE)
    assert "A-42" in model.requests[1].results[0]
    assert model.requests[2].messages[0].text == "Where is it?"


@pytest.mark.parametrize(("approve", "refunds"), [(True, [(42, 500)]), (False, [])])
def test_a_refund_waits_for_staff(shop, approve, refunds):
    with serving(ScriptedModel(call("refund", cents=500), output(DONE)), shop) as client:
        assert client.post("/messages", headers=ANN, data={"text": "It broke."}).json()["status"] == "waiting"
        assert client.get("/staff/approvals", headers={"X-Staff-Key": "a guess"}).status_code == 403
        (asked,) = client.get("/staff/approvals", headers=STAFF).json()
        assert (asked["customer"], shop.refunds()) == ({"id": 42}, [])

        decided = client.post(f"/staff/approvals/{asked['id']}", headers=STAFF, params={"approve": approve})

    assert (decided.json()["status"], shop.refunds()) == ("succeeded", refunds)


def test_a_message_that_waited_behind_a_refund_is_answered_after_it(shop):
    with serving(ScriptedModel(call("refund", cents=500), output(DONE), output(DONE)), shop) as client:
        for text in ("It broke.", "Any news?"):
            client.post("/messages", headers=ANN, data={"text": text})

        client.post("/staff/approvals/1", headers=STAFF)

        assert [each["status"] for each in client.get("/messages", headers=ANN).json()] == ["succeeded"] * 2

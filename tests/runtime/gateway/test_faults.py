"""What a program gets when its provider, or the network before it, misbehaves."""

import json

import pytest

from tests.support.clients import Chat, Messages, both_ways, every_client
from tests.support.provider import INPUT_RATE, Page, Reset, say, turns
from tests.support.shell import sqlite_only

pytestmark = sqlite_only
PROBLEM = b'{"error": {"code": 400, "message": "Bad role"}}'


def request(client, words="Go", **more):
    history = "input" if client.path.endswith("responses") else "messages"
    cap = {"max_tokens": 4000} if client is Messages else {}
    return {"model": "scripted", history: [{"role": "user", "content": words}], **cap, **more}


def once(fault):
    faults = [fault]
    return lambda _: faults.pop() if faults else say("Hi.")


@pytest.mark.parametrize(
    "fault",
    [Page(200, PROBLEM, "application/json"), Page(200, b": wait\n\ndata: %b\n\n" % PROBLEM, "text/event-stream")],
    ids=["plain", "streamed"],
)
async def test_an_error_under_a_200_gets_its_own_status_and_is_free(program, provider, fault):
    provider.script, run = turns(fault), await program()

    status, text = await run.send(Chat.path, request(Chat, stream=True))

    assert (status, json.loads(text)["error"]["message"], (await run.run()).cost_micros) == (400, "Bad role", 0)


@every_client
@both_ways
async def test_a_sign_in_page_is_no_reply_and_is_free(program, provider, client, stream):
    provider.script, run = once(Page()), await program()

    assert await run.client(client, stream=stream).ask("Go") == "Hi."
    assert (await run.run()).cost_micros == provider.bill


async def test_a_reset_is_booked_as_an_estimate_of_its_input(program, provider):
    provider.script, run = once(Reset()), await program()

    await run.send(Chat.path, request(Chat))

    step = next(step for step in await run.steps() if step["is_error"])
    assert (step["metering"], step["output_tokens"]) == ("estimated", 0)
    assert step["cost_micros"] == step["input_tokens"] * INPUT_RATE > provider.requests[0].input_tokens * INPUT_RATE


@both_ways
async def test_half_an_emoji_passes_both_ways_and_is_measured(program, provider, stream):
    provider.script, run = turns(say("Hi \ud83d")), await program()

    status, text = await run.send(Chat.path, request(Chat, "Go \ud83d", stream=stream))

    assert (status, provider.requests[0].prompt) == (200, "Go \ufffd") and r"\ud83d" in text
    assert ((await run.steps())[-1]["content"], (await run.run()).cost_micros) == ("Hi \ufffd", provider.bill)


@pytest.mark.parametrize("own", ["", "anthropic-workspace-id: wrkspc_operator\nanthropic-beta: one"])
async def test_the_operator_s_headers_are_sent_and_win_over_the_program_s(program, provider, monkeypatch, own):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", own)
    provider.script = turns(say("In wrkspc_operator."))
    headers = {"anthropic-workspace-id": "wrkspc_program", "anthropic-beta": "two", "anthropic-version": "2026-10-21"}

    said = await (await program()).client(Messages, extra_headers=headers).ask("Go")

    sent = {name.lower(): value for name, value in provider.requests[0].headers.items()}
    changed = {"anthropic-workspace-id": "wrkspc_operator", "anthropic-beta": "one,two"} if own else {}
    assert {name: sent[name] for name in headers} == headers | changed
    assert ("wrkspc_operator" in said) == (not own)


async def test_an_agent_that_the_owner_did_not_choose_cannot_pick_a_workspace(program, provider):
    run = await program(model="anthropic:scripted")
    run.session.run.config["model_written"] = True

    await run.client(Messages, extra_headers={"anthropic-workspace-id": "other"}).ask("Go")

    assert "anthropic-workspace-id" not in str(provider.requests[0].headers)

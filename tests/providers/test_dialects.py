"""The agent loop in each dialect, against a provider that checks pairing and signatures as the real ones do."""

import anthropic.types.message_create_params as messages_params
import openai.types.chat.completion_create_params as chat_params
import openai.types.responses.response_create_params as responses_params
import pydantic
import pytest

from remit import Agent, Remit, tool
from remit.providers.dialects import DIALECTS
from remit.providers.dialects.chat import Gemini
from remit.providers.types import AssistantMessage, ToolCall
from remit.services.team import secrets
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support.books import echo
from tests.support.provider import MODELS, Reply, call, say, turns
from tests.support.shell import sqlite_only

CHAT, RESPONSES, MESSAGES = MODELS
SDK_TYPES = {
    CHAT: chat_params.CompletionCreateParamsStreaming,
    RESPONSES: responses_params.ResponseCreateParamsStreaming,
    MESSAGES: messages_params.MessageCreateParamsStreaming,
}
every_model = pytest.mark.parametrize("model", MODELS)
TWO_CALLS = [("echo", {"text": "a"}), ("echo", {"text": "b"})]


@tool(requires_approval=True)
def pay(dollars: int) -> str:
    """Pay."""
    return f"paid {dollars}"


clerk = Agent("clerk", system_prompt="Be brief.", tools=[echo, pay])


def thinking(thought, *calls):
    return Reply(calls=list(calls), reasoning=thought)


def walked(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {key: walked(each) for key, each in value.items()}
    return [walked(each) for each in value] if hasattr(value, "__next__") or isinstance(value, list) else value


@sqlite_only
@every_model
async def test_parallel_calls_are_answered_together_and_billed_once(remit, provider, model):
    provider.script = turns(Reply("Both.", TWO_CALLS, reasoning="Two at once."), say("Done."))

    run = await remit.run(clerk, "Go", model=model)

    assert (run.status, run.final_answer, run.cost_micros) == ("succeeded", "Done.", provider.bill)
    assert [step.content or step.tool_output or step.tool_input["text"] for step in run.steps] == [
        *("Two at once.", "Both.", "a", "b", "a", "b", "Done."),
    ]
    last = provider.requests[-1]
    assert (last.system, last.said, last.results, last.signed) == ("Be brief.", ["Go"], ["a", "b"], 1)


@sqlite_only
@every_model
async def test_requests_are_what_the_sdk_s_types_describe(remit, provider, model):
    signed = "" if model == CHAT else "Hm."  # OpenAI's own chat has no reasoning to send back
    provider.script = turns(Reply("Both.", TWO_CALLS, reasoning=signed), call("unknown"), say("Done."))

    await remit.run(clerk, "Go", model=model)

    body, adapter = provider.requests[-1].body, pydantic.TypeAdapter(SDK_TYPES[model])
    assert walked(adapter.validate_python(body)) == body  # an unknown key would have been dropped


@every_model
async def test_signed_reasoning_outlasts_a_restart_unchanged(remit, provider, model):
    provider.script = turns(
        thinking("First \x00 é.", *TWO_CALLS), thinking("Second.", ("pay", {"dollars": 3})), say("Done.")
    )
    run = await remit.run(clerk, "Go", model=model)
    await remit.approve((await remit.approvals())[0].id)

    async with Remit() as restarted:
        run = await restarted.resume(run, agents=[clerk])

    # The first block can't be stored as it came, so it is never sent, before the restart or after.
    assert (run.status, [seen.signed for seen in provider.requests]) == ("succeeded", [0, 0, 1])
    before, after = (seen.body.get("input") or seen.body["messages"] for seen in provider.requests[1:])
    assert after[: len(before)] == before  # and so the prompt cache still holds


@sqlite_only
@pytest.mark.parametrize(
    ("first", "then"), [(CHAT, MESSAGES), (MESSAGES, RESPONSES), (RESPONSES, CHAT), (MESSAGES, "anthropic:another")]
)
async def test_signed_reasoning_goes_only_to_its_issuer(remit, provider, db, first, then):
    provider.script = turns(thinking("Private.", ("pay", {"dollars": 3})), thinking("Mine.", *TWO_CALLS), say("Done."))
    run = await remit.run(clerk, "Go", model=first)
    db.write(Tx.update, t.runs, run.id, model=then)
    await remit.approve((await remit.approvals())[0].id)

    run = await remit.resume(run)

    assert (run.status, [seen.signed for seen in provider.requests]) == ("succeeded", [0, 0, 1])
    assert "Private." not in str(provider.requests[-1].body)
    assert provider.requests[-1].results == ["paid 3", "a", "b"]


@sqlite_only
@every_model
async def test_signed_reasoning_that_holds_a_secret_is_dropped_whole(remit, provider, db, owner, model):
    db.write(secrets.store, owner, "DEPLOY", "hunter2-0042")
    provider.script = turns(thinking("It is hunter2-0042.", *TWO_CALLS), say("Done."))

    run = await remit.run(clerk, "Go", model=model)

    assert (run.status, run.steps[0].content) == ("succeeded", "It is [secret:DEPLOY].")
    assert "hunter2" not in str(provider.requests[-1].body)


@sqlite_only
@every_model
async def test_shortening_the_history_drops_the_reasoning_that_it_voids(remit, provider, model):
    def script(seen):
        done = int(seen.results[-1].split()[0]) + 1 if seen.results else 0
        return thinking(f"On {done}.", ("echo", {"text": f"{done} {'x' * 900}"})) if done < 12 else say("Done.")

    provider.script, provider.window = script, 3000

    run = await remit.run(clerk, "Go", model=model)

    assert run.status == "succeeded"
    assert any(seen.turn > seen.signed for seen in provider.requests)


@sqlite_only
@pytest.mark.parametrize("model", [RESPONSES, MESSAGES])
async def test_a_paused_turn_is_sent_back_as_it_is_and_goes_on(remit, provider, model):
    provider.script = turns(Reply("Still looking.", reasoning="Hm.", pause=True), say("Found."))

    run = await remit.run(clerk, "Go", model=model)

    last = provider.requests[-1]
    assert (run.final_answer, last.said, last.signed) == ("Found.", ["Go"], 1)
    assert "Still looking." in str(last.body)


@sqlite_only
@every_model
async def test_a_reply_cut_off_while_thinking_is_asked_for_again(remit, provider, model):
    replies = iter([Reply(reasoning="On and on", tokens=10**6), say("Done.")])
    provider.script = lambda seen: next(replies)

    run = await remit.run(clerk, "Go", model=model)

    assert (run.final_answer, run.cost_micros) == ("Done.", provider.bill)
    assert "length limit" in provider.requests[-1].said[-1]


@sqlite_only
async def test_prompt_caching_is_on_and_openai_stores_nothing(remit, provider):
    await remit.run(clerk, "Go", model=MESSAGES)
    await remit.run(clerk, "Go", model=RESPONSES)

    messages, responses = (seen.body for seen in provider.requests)
    assert messages["cache_control"] == messages["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert (responses["store"], responses["include"]) == (False, ["reasoning.encrypted_content"])


@sqlite_only
@pytest.mark.parametrize(("budget", "thinks"), [("5", range(4000, 4001)), ("0.03", range(1024, 3000)), ("0.01", [0])])
async def test_a_thinking_budget_shrinks_with_the_money(provider, database_url, configure, budget, thinks):
    configure(f'[models."{MESSAGES}"]\noptions = {{ thinking = {{ type = "enabled", budget_tokens = 4000 }} }}')

    run = await Remit().run(clerk, "Go", model=MESSAGES, budget=budget)

    assert run.status == "succeeded"
    assert provider.requests[0].body.get("thinking", {}).get("budget_tokens", 0) in thinks


@sqlite_only
@pytest.mark.parametrize("option", ["n = 4", "max_tokens = 9", "web_search_options = {}", 'modalities = ["audio"]'])
async def test_options_that_a_hold_would_not_cover_are_refused_unsent(provider, database_url, configure, option):
    configure(f'[models."{CHAT}"]\noptions = {{ {option} }}')

    run = await Remit().run(clerk, "Go")

    assert (run.status, provider.requests) == ("failed", [])
    assert f'options of [models."{CHAT}"]' in run.error


def test_gemini_gets_its_own_signatures_back_and_a_stand_in_for_other_calls():
    signed = {"extra_content": {"google": {"thought_signature": "abc"}}}
    made = {"id": "c1", "type": "function", "function": {"name": "echo", "arguments": "{}"}, **signed}
    reply = Gemini().parse({"choices": [{"message": {"tool_calls": [made]}}]})

    (own,) = Gemini().encode(reply.message)
    (other,) = Gemini().encode(AssistantMessage(calls=(ToolCall("c1", "echo", {}),)))

    assert own["tool_calls"] == [made]
    assert other["tool_calls"][0]["extra_content"]["google"]["thought_signature"] == "skip_thought_signature_validator"


def test_redacted_and_interleaved_thinking_keep_their_order():
    blocks = [
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "tool_use", "id": "t1", "name": "echo", "input": {"text": "a"}},
        {"type": "thinking", "thinking": "", "signature": "signed"},
        {"type": "text", "text": "And"},
        {"type": "tool_use", "id": "t2", "name": "echo", "input": {"text": "b"}},
    ]
    dialect = DIALECTS["anthropic"]

    assert dialect.encode(dialect.parse({"content": blocks}).message) == [{"role": "assistant", "content": blocks}]


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        ("openai-chat", {"choices": [{"message": {"refusal": "No."}}]}),
        ("openai-responses", {"output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]}),
        ("anthropic", {"content": [{"type": "text", "text": "No."}], "stop_reason": "refusal"}),
    ],
)
def test_a_refusal_is_not_an_answer(dialect, body):
    reply = DIALECTS[dialect].parse(body)

    assert (reply.stop, reply.message.text) == ("refusal", "No.")

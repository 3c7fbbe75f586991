"""What the gateway lets through, to whom, and what it refuses."""

import json

import pytest

from remit.runtime.gateway import exchange
from remit.services.operations import runs
from remit.store import tables as t
from remit.store.transaction import Tx
from tests.support.clients import Chat, Messages, Responses, every_client
from tests.support.provider import KEY, MODEL, Refuse, Reply, turns
from tests.support.shell import sqlite_only

pytestmark = sqlite_only
HELLO = {"model": "scripted", "messages": [{"role": "user", "content": "Hello."}]}


@every_client
async def test_the_provider_gets_the_real_key_and_nothing_that_picks_an_account(program, provider, client):
    run = await program()
    headers = {"openai-organization": "other", "cookie": "a=b", "anthropic-beta": "new-thing"}

    await run.client(client, extra_headers=headers, extra_query={"beta": "true"}).ask("Go")

    (seen,) = provider.requests
    assert KEY in str(seen.headers) and run.session.token not in str(seen.headers)
    assert {name.lower() for name in seen.headers} & set(headers) == {"anthropic-beta"}
    assert seen.url.endswith("?beta=true")


@every_client
async def test_a_reply_that_quotes_the_key_reaches_the_program_without_it(program, provider, client):
    async def gives_up():
        return Refuse(401, f"Bad key: {KEY}.")

    run = await program()
    hello = {"model": "scripted", "input": "Hello."} if client is Responses else HELLO | {"max_tokens": 100}
    for reply, stream in [(Reply(f"Your key: {KEY}"), False), (Reply("Words.", halfway=gives_up), True)]:
        provider.script = turns(reply)

        status, text = await run.send(client.path, hello | {"stream": stream})

        assert status == 200 and "key: [secret:PROVIDER_KEY]" in text and KEY not in text


async def test_model_lists_and_token_counts_are_free(program):
    run = await program(budget=0)
    openai, anthropic = run.client(Chat).sdk, run.client(Messages).sdk

    assert [(await sdk.models.list()).data[0].id for sdk in (openai, anthropic)] == ["scripted"] * 2
    assert (await anthropic.messages.count_tokens(**HELLO)).input_tokens > 0
    assert (await openai.responses.input_tokens.count(model="scripted", input="Hello.")).input_tokens > 0
    assert await run.steps() == []


@pytest.mark.parametrize("path", ["openai/v1/images/generations", "openai/v1/batches", "anthropic/v1/messages/batches"])
async def test_a_route_that_cannot_be_priced_is_refused(program, path):
    status, text = await (await program()).send(path, HELLO)

    assert (status, json.loads(text)["error"]["code"]) == (404, "unknown_route")


async def test_what_no_cap_can_bound_is_refused_unsent(program, provider):
    run = await program()
    for client, more in [
        (Chat, {"web_search_options": {}}),
        (Chat, {"model": "gpt-4o-search-preview"}),
        (Chat, {"modalities": ["text", "audio"]}),
        (Chat, {"prediction": {"type": "content", "content": "x"}}),
        (Chat, {"n_predict": 100_000}),
        (Chat, {"messages": [{"role": "assistant", "content": "", "audio": {"id": "audio_1"}}]}),
        (Chat, {"extra_body": {"google": {"cached_content": "cachedContents/1"}}}),
        (Responses, {"tools": [{"type": "web_search"}]}),
        (Responses, {"tools": [{"type": "namespace", "tools": [{"type": "code_interpreter"}]}]}),
        (Responses, {"background": True}),
        (Responses, {"reasoning": {"mode": "pro"}}),
        (Messages, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (Messages, {"mcp_servers": [{"type": "url"}]}),
    ]:
        status, text = await run.send(client.path, HELLO | more)

        assert (status, json.loads(text)["error"]["code"]) == (400, "cannot_price"), more
    assert provider.requests == []


async def test_a_malformed_request_gets_its_cause(program, provider, monkeypatch):
    monkeypatch.setattr(exchange, "MAX_BODY_BYTES", 2**20)
    run = await program()
    for body, status, cause in [
        (b"model=scripted", 400, "not JSON"),
        (b"[]", 400, "names no model"),
        (json.dumps(HELLO | {"messages": "Hello."}), 400, "not a request for /chat/completions"),
        (json.dumps(HELLO | {"max_tokens": "9"}), 400, "max_tokens must be a whole number"),
        (json.dumps(HELLO | {"max_tokens": 0}), 400, "An output cap of 0"),
        (json.dumps(HELLO | {"n": -1}), 400, "n must be a whole number"),
        (json.dumps(HELLO)[:-1] + f', "deep": {"[" * 500}{"]" * 500}}}', 400, "not a request"),
        (" " * (2**20 + 1), 413, "over 1 MB"),
    ]:
        async with run.post(Chat.path, None, data=body) as response:
            assert response.status == status and cause in await response.text(), cause
    assert provider.requests == []


async def test_only_the_token_of_a_running_run_opens_it(program, provider, db, owner, api):
    run = await program()

    async def statuses(token):
        found, headers = set(), {"authorization": f"Bearer {token}"}
        for origin in (run.origin, api.url):
            async with run.http.post(f"{origin}/gateway/{Chat.path}", json=HELLO, headers=headers) as response:
                found.add(response.status)
            async with run.http.get(f"{origin}/gateway/openai/v1/models", headers=headers) as response:
                found.add(response.status)
        return found

    for wrong in ("", KEY, api.key(), run.session.token[:-1] + "x"):
        assert await statuses(wrong) == {401}
    assert await statuses(run.session.token) == {200}
    db.write(runs.cancel, owner, run.session.lease.run_id)
    assert await statuses(run.session.token) == {401}
    assert len(provider.requests) == 2


@pytest.fixture
def lab(provider, configure):
    configure(f'[providers.lab]\nbase_url = "{provider.url}/v1"\napi_key_env = "OPENAI_API_KEY"\nlocal = true')


async def test_a_program_can_name_a_provider_of_the_config(lab, program, provider):
    run = await program(budget=0)

    await run.client(Chat, model="lab:small:8b").ask("Go")

    assert (provider.requests[0].body["model"], (await run.steps())[-1]["model"]) == ("small:8b", "lab:small:8b")


async def test_the_run_s_model_replaces_the_program_s_if_it_speaks_the_same_api(lab, program, provider):
    run = await program(model="lab:small")

    await run.client(Chat, model="gpt-4o").ask("Go")
    status, text = await run.send(Messages.path, HELLO)

    assert [seen.body["model"] for seen in provider.requests] == ["small"]
    assert status == 400 and "doesn't speak the API" in text


async def test_a_missing_key_is_named(program, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")

    status, text = await (await program()).send(Messages.path, HELLO)

    assert status == 400 and "Set ANTHROPIC_API_KEY" in text


@pytest.mark.parametrize(("model_written", "other"), [(True, 403), (False, 200)])
async def test_a_harness_gets_only_the_models_that_it_may_use(program, db, api, model_written, other):
    run = await program(model=MODEL)
    config = {**run.session.run.config, "model_written": model_written}
    db.write(Tx.update, t.runs, run.session.run.id, harness="command", config=config)

    async def status(model):
        async with run.http.post(f"{api.url}/gateway/{Chat.path}", json=HELLO | {"model": model}) as response:
            return response.status

    assert [await status(model) for model in ("scripted", "gpt-4o", "local:missing.gguf")] == [200, other, 403]

"""Added headers and proxies, in a run."""

import asyncio
import base64

import pytest

from remit import Remit, RemitError
from remit.providers import catalog
from remit.settings import EXTENDABLE_PROVIDERS, Settings
from tests.support.books import spender
from tests.support.provider import KEY, MODELS, say

PASSWORD = "s3cr@t"  # too short for the masker, so it must never be written


def sent(seen):
    return {name.lower(): value for name, value in seen.headers.items()}


async def test_added_headers_go_to_their_own_provider_and_are_masked(provider, configure, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "Anthropic-Workspace-Id: wrkspc_0123456\r\nX-Team: loses")
    configure('[providers.anthropic]\nheaders = { X-Team = "wins", anthropic-version = "2026-10-21" }')
    configure('[providers.openai]\nheaders = { X-Gate = "Bearer gate-0123456789" }')
    provider.script = lambda _: say("wrkspc_0123456 gate-0123456789 2026-10-21")

    async with Remit() as remit:
        runs = [await remit.run(spender, "Go", model=model) for model in MODELS]

    names = ("x-gate", "anthropic-workspace-id", "x-team", "anthropic-version")
    assert [[sent(seen).get(name) for name in names] for seen in provider.requests] == [
        *[["Bearer gate-0123456789", None, None, None]] * 2,
        [None, "wrkspc_0123456", "wins", "2026-10-21"],
    ]
    assert runs[0].final_answer == "[secret:ANTHROPIC_WORKSPACE_ID] [secret:X_GATE] 2026-10-21"


def test_a_server_that_takes_a_built_in_name_keeps_its_headers_to_itself():
    known = catalog.providers(Settings(providers={"openai": {"base_url": "http://lab", "headers": {"a": "b"}}}))

    assert (known["openai"].headers, known["openai-chat"].headers) == ((("a", "b"),), ())
    assert set(EXTENDABLE_PROVIDERS) == set(catalog.BUILT_IN) - {"local"}


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ('[providers.antropic]\nheaders = { a = "b" }', "needs a base_url.*anthropic"),
        ("[providers.openai]\nlocal = true", "needs a base_url to set local"),
        ('[providers.openai]\nheaders = { a = "b\\nc" }', "The header a can't be sent"),
        ('[providers.openai]\nheaders = { "a b" = "c" }', "A header can't be sent"),
    ],
)
async def test_headers_that_cannot_work_are_refused_before_a_call(provider, configure, table, problem):
    configure(table)

    with pytest.raises(RemitError, match=problem):
        async with Remit() as remit:
            raise RemitError((await remit.run(spender, "Go")).error)

    assert provider.requests == []


@pytest.fixture
async def proxy(provider):
    """It passes plain HTTP to the provider if the password is right, and refuses all else."""

    async def serve(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        if head.startswith(b"POST") and base64.b64encode(f"me:{PASSWORD}".encode()) in head:
            far_reader, far_writer = await asyncio.open_connection(*provider.url.removeprefix("http://").split(":"))
            length = int(head.lower().partition(b"content-length:")[2].split()[0])
            far_writer.write(head[:-2] + b"connection: close\r\n\r\n" + await reader.readexactly(length))
            writer.write(await far_reader.read())
            far_writer.close()
        else:
            writer.write(b"HTTP/1.1 407 Who are you\r\ncontent-length: %d\r\n\r\n%b" % (len(head), head))
        await writer.drain()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def through(monkeypatch, scheme, address):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{scheme}://model.invalid/v1")
    monkeypatch.setenv(f"{scheme}_proxy", address)
    async with Remit() as remit:
        return await remit.run(spender, "Go")


async def test_a_proxy_needs_no_scheme(provider, proxy, monkeypatch):
    run = await through(monkeypatch, "http", f"me:{PASSWORD}@{proxy}")

    assert (run.final_answer, run.cost_micros) == ("Done.", provider.bill)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("form", ["http://you:{}@{}", "you:{}@{}", "socks5://you:{}@{}", "http://you:1/{}@{}"])
async def test_a_proxy_that_refuses_or_cannot_be_used_costs_nothing_and_shows_no_password(
    proxy, monkeypatch, scheme, form
):
    run = await through(monkeypatch, scheme, form.format(PASSWORD, proxy))

    told = run.model_dump_json()
    assert (run.status, run.cost_micros) == ("failed", 0) and "_PROXY" in run.error
    assert not any(word in told for word in ("s3cr", "eW91Om", "eW91OnMz", KEY))


async def test_a_proxy_s_password_is_masked_wherever_it_turns_up(provider, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "me:long%40password@proxy.invalid:3128")
    provider.script = lambda _: say("long@password long%40password")

    async with Remit() as remit:
        assert (await remit.run(spender, "Go")).final_answer == "[secret:PROXY_PASSWORD] [secret:PROXY_PASSWORD]"

import asyncio
import gzip

import pytest
from aiohttp import web

from remit import Agent, Remit
from remit.domain.errors import Invalid
from remit.runtime.tools import fetch
from remit.store import tables as t
from remit.store.database import Database
from tests.support.provider import call, say, turns
from tests.support.tools import outputs, use

PAGE = """<html><head><title>Tides</title><style>p {color: red}</style><script>let a = "<p>"</script></head>
<body><p>High tide is at <b>6:40</b> &amp; low at noon.</p><a href="/more">More</a></body></html>"""


# These go to the address check alone: nothing connects to them.
@pytest.mark.parametrize(
    "address",
    """127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 192.0.0.192 224.0.0.1
    168.63.129.16 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1 ::127.0.0.1 ::ffff:127.0.0.1
    ::ffff:10.0.0.1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1""".split(),  # noqa: SIM905
)
def test_addresses_that_are_not_public_are_refused(address):
    assert not fetch.is_reachable(address)


@pytest.mark.parametrize(
    "address", ["93.184.216.34", "2606:2800:220:1::1", "::ffff:93.184.216.34", "64:ff9b::5db8:d822"]
)
def test_public_addresses_pass(address):
    assert fetch.is_reachable(address)


def test_the_operator_allows_only_the_networks_named():
    assert fetch.is_reachable("10.1.2.3", ["10.1.0.0/16", "::1"])
    assert not fetch.is_reachable("10.2.0.1", ["10.1.0.0/16", "::1"])
    with pytest.raises(Invalid, match="fetch_allow takes addresses"):
        fetch.is_reachable("10.1.2.3", ["wiki"])


class Site:
    """One server of our own, on two loopback addresses."""

    def __init__(self):
        self.visits = []

    async def answer(self, request):
        self.visits.append(request.path)
        match request.path:
            case "/redirect":
                raise web.HTTPFound(request.query["to"])
            case "/loop":
                raise web.HTTPFound("/loop")
            case "/page":
                return web.Response(text=PAGE, content_type="text/html")
            case "/latin":
                return web.Response(text="café", charset="latin-1")
            case "/image":
                return web.Response(body=b"\x89PNG", content_type="image/png")
            case "/huge":
                body = gzip.compress(b"<p>" + b" " * 5 * fetch.MAX_BYTES)
                return web.Response(body=body, content_type="text/html", headers={"Content-Encoding": "gzip"})
        raise web.HTTPNotFound


@pytest.fixture
async def site():
    site = Site()
    runner = web.ServerRunner(web.Server(site.answer))
    await runner.setup()
    for host in ("127.0.0.1", "127.0.0.2"):
        await web.TCPSite(runner, host, 0).start()
    site.url, site.other = (f"http://{host}:{port}" for host, port in runner.addresses)
    site.port = runner.addresses[0][1]
    yield site
    await runner.cleanup()


async def fetched(provider, *urls):
    async with Remit() as remit:
        return outputs(await use(remit, provider, *(("fetch_url", {"url": url}) for url in urls), tools=["fetch_url"]))


async def test_loopback_is_refused_however_it_is_written(provider, site):
    hosts = ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]", "user@127.0.0.1"]

    results = await fetched(provider, *(f"http://{host}:{site.port}/page" for host in hosts))

    assert all(result.startswith("!That leads to a private") for result in results), results
    assert site.visits == []


async def test_a_redirect_is_checked_like_the_first_address(provider, site, monkeypatch):
    monkeypatch.setenv("REMIT_FETCH_ALLOW", '["127.0.0.1"]')

    (result,) = await fetched(provider, f"{site.url}/redirect?to={site.other}/page")

    assert result.startswith("!That leads to a private")
    assert site.visits == ["/redirect"]


async def test_an_allowed_site_is_read_as_text(provider, site, monkeypatch):
    monkeypatch.setenv("REMIT_FETCH_ALLOW", '["127.0.0.0/8"]')
    paths = ["redirect?to=/page", "latin", "image", "missing", "loop", "huge"]

    assert await fetched(provider, *(f"{site.url}/{path}" for path in paths), "notes.txt") == [
        "Tides\nHigh tide is at 6:40 & low at noon.\nMore </more>",
        "café",
        "!That is image/png, and fetch_url reads only text.",
        "!The server answered 404.\n404: Not Found",
        "!That redirects too many times.",
        "[Only the first 2 MB were read.]",
        "!That is not, or doesn't lead to, a whole http or https URL.",
    ]


async def test_an_assisted_agent_must_ask(provider, site, monkeypatch):
    monkeypatch.setenv("REMIT_FETCH_ALLOW", '["127.0.0.1"]')
    provider.script = turns(call("fetch_url", url=f"{site.url}/page"), say("Done."))

    async with Remit() as remit:
        run = await remit.run(Agent("reader", tools=["fetch_url"]), "Go.")

    assert (run.status, site.visits) == ("waiting", [])


async def test_an_owner_who_is_no_longer_an_admin_gets_no_network(provider, site, monkeypatch, cli):
    monkeypatch.setenv("REMIT_FETCH_ALLOW", '["127.0.0.1"]')
    provider.script = turns(call("fetch_url", url=f"{site.url}/page"), say("Done."))

    async with Remit() as remit:
        await remit.run(Agent("reader", tools=["fetch_url"], autonomy_tier="autonomous"), "Go.", detach=True)
        with Database(remit.settings) as db:
            db.write(lambda tx: tx.execute(t.users.update().values(is_admin=False)))
    await asyncio.to_thread(cli, "worker", "--until-idle")

    assert "Only an admin" in provider.requests[-1].results[0] and site.visits == []

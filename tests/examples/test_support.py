"""The support app, as a real server with many customers at once."""

import asyncio
import base64
import contextlib
import json
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import aiohttp

from tests.support.books import findings
from tests.support.command import Command
from tests.support.pictures import png
from tests.support.provider import Reply, call
from tests.support.teams import Held
from tests.support.waiting import PATIENCE, until

EXAMPLE = Path(__file__).parents[2] / "examples/support"
CUSTOMERS = range(1, 201)
# Odd customers want a refund. Some are cut off by the restart, some stream and some send a photo.
REFUNDED, CUT_OFF, STREAMED, PICTURED = CUSTOMERS[::2], CUSTOMERS[4::5], CUSTOMERS[::3], CUSTOMERS[::7]
STAFF = {"X-Staff-Key": "secret"}


def customer_of(seen):
    return int(re.search(r"I am (\d+)", json.dumps(seen.body["messages"]))[1])


def clerk(seen):
    """It answers with its system prompt's customer and all that its tools have said."""
    customer = customer_of(seen)
    if seen.turn == 0:
        return Reply(f"Hello, {customer}.", [("my_orders", {})])
    if seen.turn == 1 and customer in REFUNDED:
        return call("refund", cents=customer)
    told = [re.search(r"customer \d+", seen.system)[0], *seen.results[: 1 + (customer in REFUNDED)]]
    return call("final_output", message=" | ".join(told), resolved=True)


def reply_for(customer):
    parts = [f"customer {customer}", f'[{{"order":"A-{customer}","item":"teapot","status":"shipped"}}]']
    parts += [f"Refunded {customer} cents to customer {customer}."] if customer in REFUNDED else []
    return {"message": " | ".join(parts), "resolved": True}


@contextlib.asynccontextmanager
async def serving(folder, logs):
    with contextlib.closing(Command(folder, logs, sys.executable)) as python:
        options = ("--app-dir", EXAMPLE, "--factory", "app:create_app", "--port", 0, "--timeout-keep-alive", PATIENCE)
        process = python.start("-m", "uvicorn", *options, env={"STAFF_KEY": "secret"})
        url = (await until(lambda: re.search(r"running on (http://[\d.:]+)", process.log.read_text())))[1]
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), raise_for_status=True) as client:
            yield process, client
        assert "Traceback" not in process.log.read_text()


async def write(client, customer):
    form = aiohttp.FormData({"text": f"I am {customer}."})
    if customer in PICTURED:
        form.add_field("photo", png(customer), filename="teapot.png")
    path = "/messages/stream" if customer in STREAMED else "/messages"
    async with client.post(path, data=form, headers={"X-Customer": str(customer)}) as response:
        *pieces, last = map(json.loads, (await response.text()).splitlines())
    return "".join(piece["text"] for piece in pieces), last


async def fetch(client, method, path, headers):
    async with client.request(method, path, headers=headers) as response:
        return await response.json()


async def approve(client, asked):
    decided = await fetch(client, "POST", f"/staff/approvals/{asked['id']}", STAFF)
    assert decided["reply"] == reply_for(asked["customer"]["id"])


async def test_nothing_crosses_over_between_200_customers_with_approvals_and_a_kill(
    db, provider, folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "5")
    arrivals, cut_off = Held(provider, clerk), Held(provider, clerk)
    provider.script = lambda seen: (arrivals if seen.turn == 0 else cut_off if customer_of(seen) in CUT_OFF else clerk)(
        seen
    )

    async with serving(folder, tmp_path) as (process, client):
        requests = {customer: asyncio.create_task(write(client, customer)) for customer in CUSTOMERS}
        await until(lambda: arrivals.waiting == len(CUSTOMERS), "all to be served at once")
        arrivals.release()
        for customer in set(CUSTOMERS).difference(CUT_OFF):
            text, message = await requests[customer]
            assert text == (f"Hello, {customer}." if customer in STREAMED else "")
            assert message["reply"] == (None if customer in REFUNDED else reply_for(customer))
        early = (await fetch(client, "GET", "/staff/approvals", STAFF))[::2]
        await asyncio.gather(*(approve(client, asked) for asked in early))
        await until(lambda: cut_off.waiting == len(CUT_OFF))
        process.kill()
        await asyncio.gather(*requests.values(), return_exceptions=True)
    cut_off.release()

    async with serving(folder, tmp_path) as (_, client), asyncio.timeout(PATIENCE):
        while len(late := await fetch(client, "GET", "/staff/approvals", STAFF)) < len(REFUNDED) - len(early):
            await asyncio.sleep(0.5)
        await asyncio.gather(*(approve(client, asked) for asked in late))
        for customer in CUSTOMERS:
            headers = {"X-Customer": str(customer)}
            while (history := await fetch(client, "GET", "/messages", headers))[0]["status"] != "succeeded":
                await asyncio.sleep(0.1)
            assert [message["reply"] for message in history] == [reply_for(customer)]

    with contextlib.closing(sqlite3.connect(folder / "shop.db")) as shop:
        assert sorted(shop.execute("SELECT customer, cents FROM refunds")) == [(each, each) for each in REFUNDED]
    for seen in provider.requests:
        shown = re.findall(r"base64,([\w+/=]+)", json.dumps(seen.body))
        assert [*map(base64.b64decode, shown)] == ([png(customer_of(seen))] if customer_of(seen) in PICTURED else [])
    assert findings(db) == []


def test_its_own_tests_pass_with_no_provider():
    options = ["-q", "-c", "/dev/null", "-p", "no:cacheprovider", "--rootdir", EXAMPLE]

    done = subprocess.run([sys.executable, "-m", "pytest", *options, EXAMPLE], capture_output=True, text=True)

    assert "4 passed" in done.stdout, done.stdout

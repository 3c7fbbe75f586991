"""Images and PDFs, from a prompt or a tool to the model, the books and the database."""

import base64
import io
import json
import sys
from unittest.mock import ANY

import pytest
from PIL import Image

from remit import Agent, File, Remit, RemitError, tool
from remit.domain import clock
from remit.domain.attachments import Attachment
from remit.providers import catalog, vision
from remit.providers.dialects import dialect_for
from remit.runtime.harnesses.builtin.request import RequestBuilder
from remit.services.core.file_contents import read_all
from remit.services.operations import pruning
from remit.settings import Settings
from remit.store import backup
from remit.store import tables as t
from remit.store.database import Database
from remit.testing import ScriptedModel
from tests.support import mcp_server
from tests.support.books import Gate, findings, rows
from tests.support.pictures import pdf, picture, png
from tests.support.provider import MODEL, MODELS, Refuse, Reply, call, say, turns
from tests.support.waiting import wait_for

PNG, PDF = ("image/png", png()), ("application/pdf", pdf(2))
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
every_dialect = pytest.mark.parametrize("model", MODELS)


@tool(read_only=True)
def snap(shade: int = 0):
    return ["Taken.", File(png(shade), name=f"shot{shade}.png")]


looker = Agent("looker", tools=[snap, "read_file"])


@on_sqlite
@every_dialect
async def test_files_of_a_prompt_and_of_tools_reach_the_model_and_the_trace(remit, provider, folder, model):
    (folder / "photo.dat").write_bytes(png())
    (folder / "bill.pdf").write_bytes(pdf(2))
    both = Reply(calls=[("snap", {"shade": 1}), ("read_file", {"path": "bill.pdf"})], reasoning="Look.")
    provider.script = turns(both, say("Seen."))

    run = await remit.run(looker, "What?", files=["photo.dat", (pdf(2), "application/pdf")], model=model)

    first, second = provider.requests
    assert (first.files, second.files) == ([PNG, PDF], [PNG, PDF, ("image/png", png(1)), PDF])
    assert second.results == ["Taken.\n[image shot1.png, 40×30]", "[PDF bill.pdf, 2 pages]"]
    assert (run.final_answer, run.cost_micros, second.signed) == ("Seen.", provider.bill, 1)
    assert [file.name for file in run.attachments] == ["photo.dat", "document.pdf"]
    assert [file.name for step in run.steps for file in step.attachments] == ["shot1.png", "bill.pdf"]


@on_sqlite
async def test_a_text_file_is_part_of_the_prompt_with_its_secrets_masked(remit, provider, folder, db):
    await remit.set_secret("TOKEN", "hunter2-hunter2")
    (folder / "notes.txt").write_text("key: hunter2-hunter2\n", encoding="utf-16")

    await remit.run(Agent("reader"), "Read it.", files=[folder / "notes.txt"])

    assert provider.requests[0].prompt == 'Read it.\n\n<file name="notes.txt">\nkey: [secret:TOKEN]\n</file>'
    assert rows(db, t.attachments) == []


async def test_an_mcp_tool_s_images_and_resources_are_shown(provider, configure):
    configure(f"[mcp_servers.notes]\ncommand = {json.dumps([sys.executable, mcp_server.__file__])}")
    encoded = {"image": base64.b64encode(png()).decode(), "document": base64.b64encode(pdf(2)).decode()}
    provider.script = turns(call("notes__show", **encoded), say("Seen."))

    await Remit().run(Agent("user", mcp_servers=["notes"], autonomy_tier="autonomous"), "Go.")

    assert provider.requests[1].files == [PNG, PDF]
    assert provider.requests[1].results == ["Here.\n[image image.png, 40×30]\n[PDF may.pdf, 2 pages]"]


@on_sqlite
@pytest.mark.parametrize(
    ("result", "told", "files"),
    [
        (png(), "[image image.png, 40×30]", [PNG]),
        (Image.open(io.BytesIO(png())), "[image image.png, 40×30]", [("image/png", ANY)]),
        ({"chart": File(png(), name="a.png"), "n": 1}, '{"chart":"(a.png)","n":1}\n[image a.png, 40×30]', [PNG]),
        (File(png()[:50], name="a.png"), "[A file was left out. a.png is a damaged or incomplete image.", []),
    ],
    ids=["bytes", "pillow", "nested", "damaged"],
)
async def test_what_a_python_tool_can_return(remit, provider, result, told, files):
    provider.script = turns(call("draw"), say("Seen."))

    def draw():
        return result

    run = await remit.run(Agent("artist", tools=[tool(draw)]), "Go.")

    assert provider.requests[1].results[0].startswith(told)
    assert (provider.requests[1].files, run.steps[1].is_error) == (files, False)


@on_sqlite
async def test_a_scripted_model_sees_files(remit):
    model = ScriptedModel({"tool": "snap"}, "Seen.")

    await remit.run(looker, "What?", files=[pdf(2)], model=model)

    asked, _, result = model.requests[1].messages
    assert (asked.text, asked.files[0].data, result.role, result.files[0].data) == ("What?", pdf(2), "tool", png())


@pytest.mark.parametrize("model", ["openai:gpt-3.5-turbo", "local:any/model", MODEL])
async def test_a_model_that_cannot_take_a_file_is_refused_before_any_run(provider, configure, model):
    configure(f'[models."{MODEL}"]\nimages = false')

    async with Remit() as remit:
        with pytest.raises(RemitError, match=r"can't take images, so it can't be shown a\.png") as caught:
            await remit.run(looker, "What?", files=[File(png(), name="a.png")], model=model)

        assert (caught.value.code, provider.requests, rows(remit._open.storage.db, t.runs)) == (
            "unsupported_file",
            [],
            [],
        )


@pytest.mark.parametrize("known", [True, False])
async def test_a_blind_model_is_told_of_a_tool_s_file_in_words(provider, configure, known):
    configure(f'[models."{MODEL}"]\nimages = {str(not known).lower()}')
    provider.script = lambda seen: Refuse(400, "No images.") if seen.files else turns(call("snap"), say("Oh."))(seen)

    run = await Remit().run(looker, "Go.")

    assert (run.final_answer, run.cost_micros, len(provider.requests)) == ("Oh.", provider.bill, 2 if known else 3)
    assert "You are not shown shot0.png" in provider.requests[-1].results[0]


@on_sqlite
async def test_a_provider_that_refuses_a_person_s_file_fails_the_run_for_free(remit, provider):
    provider.script = turns(Refuse(400, "No images."))

    run = await remit.run(looker, "What?", files=[png()])

    assert (run.status, run.cost_micros, len(provider.requests)) == ("failed", 0, 1)


@on_sqlite
@pytest.mark.parametrize("budget", [0.01, 0.025, 0.05])
async def test_the_budget_holds_when_a_tiny_image_is_billed_as_the_largest(remit, provider, budget):
    provider.file_tokens = 6400
    provider.script = lambda seen: call("snap", shade=seen.turn + 1)

    run = await remit.run(looker, "Go.", files=[png()], budget=budget)

    assert run.waiting_for == "budget"
    assert run.cost_micros == provider.bill <= budget * 10**6


@on_sqlite
async def test_a_large_photo_needs_no_large_budget_and_a_dense_pdf_is_held_by_its_text(remit):
    photo, dense = picture("JPEG", (2000, 1500), noisy=True), pdf(1, ["word " * 70] * 140)

    seen = await remit.run(looker, "What?", files=[photo], budget=0.05)
    read = await remit.run(looker, "What?", files=[dense], budget=0.05)

    assert len(photo) > 10**6 > 1000 * len(dense) // 2
    assert (seen.status, read.waiting_for) == ("succeeded", "budget")


@on_sqlite
async def test_past_a_request_s_limit_old_screenshots_go_and_the_person_s_file_stays(remit, provider):
    def script(seen):
        return Reply(calls=[("snap", {"shade": seen.turn + 1})], reasoning="More.") if seen.turn < 24 else say("Done.")

    provider.script = script

    run = await remit.run(looker, "Match this.", files=[png()], model="anthropic:scripted")

    last = provider.requests[-1]
    assert (run.status, max(len(seen.files) for seen in provider.requests)) == ("succeeded", 20)
    assert (last.files[0], last.files[-1][1], last.signed) == (PNG, png(24), 4)
    assert "newer files have taken its place" in last.results[0]


@on_sqlite
async def test_a_model_that_refuses_an_earlier_message_s_file_goes_on_with_the_thread(remit, provider):
    await remit.run(looker, "One", files=[png()], thread="chat")
    provider.script = lambda seen: Refuse(400, "No images.") if seen.files else say("Fine.")

    later = [await remit.run(looker, "More", thread="chat", files=files) for files in ([], [], [png(1)])]

    assert [run.status for run in later] == ["succeeded", "succeeded", "failed"]
    assert [len(seen.files) for seen in provider.requests] == [1, 1, 0, 0, 1]
    assert "You are not shown image.png" in provider.requests[2].said[0]


async def test_photos_that_are_billed_as_more_than_the_window_do_not_shorten_the_history(provider, configure):
    configure(f'[models."{MODEL}"]\ncontext_window = 128000\nimage_tokens = 50000')
    provider.file_tokens, provider.script = 25_501, turns(call("page"), say("Read."))

    await Remit().run(Agent("a", tools=[tool(lambda: "x" * 5000, name="page")]), "Go.", files=[*map(png, range(5))])

    assert provider.requests[-1].results == ["x" * 5000]


def test_one_file_needs_no_list_and_an_open_one_is_not_read_as_a_list_of_lines():
    assert [each.type for each in read_all((png(), "image/png"))] == ["image/png"]
    with pytest.raises(RemitError, match="An open file can't be attached"):
        read_all(io.StringIO("/etc/hostname"))


async def test_files_count_towards_the_window(provider, configure, folder):
    configure(f'[models."{MODEL}"]\ncontext_window = 8000')
    (folder / "long.pdf").write_bytes(pdf(30))
    provider.script = turns(call("read_file", path="long.pdf"), say("Too long."))

    run = await Remit().run(looker, "Go.")

    assert (run.status, provider.requests[1].files) == ("succeeded", [])
    assert "too large for you" in provider.requests[1].results[0]


async def test_a_file_is_stored_once_backed_up_and_freed_with_its_last_run(remit, provider, db, owner, tmp_path):
    provider.script = turns(call("snap"), say("Seen."))
    first = await remit.run(looker, "What?", files=[png(), pdf(2)])
    moment = clock.now()
    fork = await remit.fork(first, at=2, agents=[looker])
    assert provider.requests[-1].files == [PNG, PDF, PNG]
    await remit.continue_run(fork, "And this?", files=[png(9)], agents=[looker])
    assert provider.requests[-1].files == [PNG, PDF, PNG, ("image/png", png(9))]
    stored = rows(db, t.attachments)
    assert sorted(row.data for row in stored) == sorted([png(), png(9), pdf(2)])

    backup.save(db, tmp_path / "backup.db")
    with Database(Settings.load(database_url=f"sqlite:///{tmp_path}/restored.db")) as restored:
        backup.restore(restored, tmp_path / "backup.db")
        assert rows(restored, t.attachments) == stored
    assert db.write(pruning.prune, owner, moment).runs == 1
    assert rows(db, t.attachments) == stored
    db.write(pruning.prune, owner, clock.now())
    assert rows(db, t.attachments) == []


async def test_a_thread_goes_on_showing_its_files_without_copying_them(remit, provider, db, owner):
    await remit.run(looker, "One", files=[png()], thread="chat")
    second = await remit.run(looker, "Two", thread="chat")
    await remit.continue_run(second, "Three", files=[pdf(2)], agents=[looker])

    assert [seen.files for seen in provider.requests] == [[PNG], [PNG], [PNG, PDF]]
    assert len(rows(db, t.run_attachments)) == 2
    db.write(pruning.prune, owner, clock.now())
    assert (await remit.run(looker, "Four", thread="chat")).status == "succeeded"
    assert provider.requests[-1].files == []


def test_after_a_kill_the_same_files_are_sent_though_they_are_gone_from_the_disk(
    fleet, provider, db, folder, monkeypatch
):
    monkeypatch.setenv("REMIT_LEASE_SECONDS", "1.5")
    (folder / "bill.pdf").write_bytes(pdf(2))
    provider.script = gate = Gate(turns(call("read_file", path="bill.pdf"), say("Done.")), lambda seen: seen.turn == 1)
    run_id, doomed = fleet.queue(files=[File(png())], tools=["read_file"], workdir="."), fleet.worker()
    wait_for(lambda: gate.waiting)

    doomed.kill()
    doomed.join()
    (folder / "bill.pdf").unlink()
    gate.open()
    fleet.worker()

    run = fleet.ended(run_id)
    _, lost, again = provider.requests
    assert (run.status, again.files, findings(db)) == ("succeeded", [PNG, PDF], [])
    assert json.dumps(lost.body) == json.dumps(again.body)
    assert run.cost_micros >= provider.bill


@on_sqlite
async def test_a_scripted_model_bills_a_photo_within_its_hold(remit):
    photo = picture("JPEG", (1000, 1000), noisy=True)

    run = await remit.run(Agent("eye"), "What?", files=[photo], model=ScriptedModel("Noise."), budget=0.05)

    assert (run.status, 1000 < run.input_tokens < 2000) == ("succeeded", True)
    with pytest.raises(RemitError, match="a case's prompt can't hold"):
        await remit.case_from(run)


@pytest.mark.parametrize(
    ("model", "most"),
    [
        ("anthropic:claude-opus-4-8", 4784),
        ("openai:gpt-5.5", 2500 * 1.2),
        ("openai:gpt-4.1-nano", 1536 * 2.46),
        ("openrouter:openai/gpt-4o-mini", 2833 + 8 * 5667),
        ("openai:a-deployment", 2833 + 8 * 5667),
        ("ollama:qwen2.5vl", 144 * 108),
    ],
)
def test_a_photo_is_held_at_no_less_than_its_maker_s_rule(model, most):
    photo = Attachment(sha256="", name="a", type="image/jpeg", size=1, width=4032, height=3024)

    assert most <= vision.most_tokens(catalog.resolve(model, Settings.load()), photo) < most * 1.4


@pytest.mark.parametrize(
    ("model", "kind", "plugins"), [("google:gemini", "image_url", False), ("openrouter:any/model", "file", True)]
)
def test_a_pdf_takes_the_form_that_its_provider_reads_at_no_extra_fee(model, kind, plugins):
    model = catalog.resolve(model, Settings.load())
    request = RequestBuilder(dialect_for(model), model, "", "?", (), [read_all(pdf())[0].attachment])

    body = json.loads(request.body(100, last_turn=False))

    assert (body["messages"][0]["content"][0]["type"], "plugins" in body) == (kind, plugins)

"""Attached files over HTTP, in the dashboard and at the command line."""

import base64

import pytest

from remit.store import tables as t
from tests.support.api import V1, ok, post, refused
from tests.support.books import rows
from tests.support.pictures import pdf, png

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def upload(data, **more):
    return {"data": base64.b64encode(data).decode(), **more}


def test_a_file_is_served_only_through_a_run_that_has_it(api):
    boss, other = api.client(), api.user("other@example.com")
    run = ok(post(boss, "/runs", prompt="Look", files=[upload(png(), type="text/html"), upload(pdf())]))
    image, document = (file["sha256"] for file in run["attachments"])
    empty = ok(post(other, "/runs", prompt="Look"))["id"]

    shown, saved = (boss.get(f"{V1}/runs/{run['id']}/attachments/{each}") for each in (image, document))
    assert (shown.content, shown.headers["content-type"], saved.content) == (png(), "image/png", pdf())
    assert "sandbox" in shown.headers["content-security-policy"]
    assert saved.headers["content-disposition"].startswith("attachment")
    refused(other.get(f"{V1}/runs/{run['id']}/attachments/{image}"), 404, "not_found")
    refused(other.get(f"{V1}/runs/{empty}/attachments/{image}"), 404, "not_found")
    ok(post(other, "/runs", prompt="Look", files=[upload(png())]))
    assert len(rows(api.db, t.attachments)) == 3


@on_sqlite
def test_a_bad_file_is_refused_and_leaves_nothing(api):
    for file, words in ({"data": "photo.png"}, "base64"), ({"path": "a.png"}, "path"), (upload(png()[:50]), "damaged"):
        assert words in refused(post(api.client(), "/runs", prompt="Look", files=[file]), 422, "invalid_input")
    assert rows(api.db, t.runs) == []


@on_sqlite
def test_a_run_s_page_shows_its_files_and_their_names_stay_text(api):
    run = ok(post(api.client(), "/runs", prompt="Look", files=[upload(png(), name='"><script>.png'), upload(pdf())]))

    page = api.client().get(f"/runs/{run['id']}").text

    assert f'<img src="{V1}/runs/{run["id"]}/attachments/{run["attachments"][0]["sha256"]}"' in page
    assert ("PDF document.pdf, 1 page" in page, "<script>.png" in page) == (True, False)


def test_the_command_attaches_files_to_a_run_and_to_its_follow_up(cli, provider, folder):
    (folder / "a.png").write_bytes(png())
    (folder / "b.pdf").write_bytes(pdf())

    cli("run", "Look", "--attach", "a.png")
    cli("run", "And this?", "--continue", "--attach", "b.pdf")

    assert [data for _, data in provider.requests[1].files] == [png(), pdf()]
    shown = cli("runs", "show", "last").stdout
    assert ("image a.png, 40×30" in shown, "[PDF b.pdf, 1 page]" in shown) == (True, True)

"""The dashboard as a person uses it, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.interfaces.dashboard.scene import Scene
from tests.support.api import get, ok, post
from tests.support.files import git
from tests.support.provider import NoCredit, Refuse, call, say, turns
from tests.support.shell import sqlite_only
from tests.support.teams import FAILS, GIVE_UP, Held, agent, asked, crew, plan, propose, task, verdict
from tests.support.waiting import wait_for

pytestmark = sqlite_only  # test_pages.py reads every page from both databases
CASE = {"prompt": "Finish.", "expect_answer": "Done"}
HOSTILE = (
    " </textarea></title></pre>\"'><script>window.hacked=1</script><img src=/x onerror=window.hacked=1>"
    " ![a](/picture) [b](javascript:window.hacked=1) {{ 7*7 }}"
)


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def open_goal(page, server, *tasks, **more):
    goal = ok(post(server.client(), "/goals", **plan(*tasks, **more)))
    page.goto(f"/goals/{goal['id']}")


def status(page):
    return page.locator("#head .pill").first


def take_refusal(page, code):
    """Chromium logs each response with an error status."""
    wait_for(lambda: page.evaluate("true") and page.errors)
    assert f"status of {code}" in page.errors.pop()


def test_from_signing_in_to_the_trace_of_a_finished_goal(tab, server, provider):
    adding = Held(provider, turns(call("calculate", expression="19+23"), say("It is **42**.")))
    tasks = task("add", verifier={"kind": "peer", "agent": "bob"}), task("tell", after=["add"], budget=0.25)
    proposal = propose(*tasks, agents=[agent("ann", "calculate"), agent("bob")])
    provider.script = crew(coordinator=[proposal, say("All added up.")], add=adding, review=verdict(True))

    tab.goto("/goals")
    expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
    take_refusal(tab, 401)
    tab.goto(server.login_link())
    expect(tab.get_by_role("heading", name="Start your first goal")).to_be_visible()
    tab.get_by_label("Goal", exact=True).fill("Add the numbers")
    tab.get_by_label("Budget in dollars").fill("1.50")
    press(tab, "Start goal")
    tab.wait_for_url("**/goals/1")
    tab.evaluate("window.neverReloaded = true")

    card = tab.locator(".approval")
    for granted in ("$1.50", "ann", "calculate", "Supervised", "Reviewed by bob", "after add", "budget $0.25"):
        expect(card).to_contain_text(granted)
    expect(tab).to_have_title(re.compile(r"^\(1\) Add the numbers"))
    press(card, "Approve plan")
    expect(tab.locator(".tree > li", has_text="In progress")).to_contain_text("ann")
    expect(tab.locator("#stats")).to_contain_text("held for calls in flight")
    tab.get_by_label("Write to the coordinator").fill("Half a thought")
    adding.release()
    expect(status(tab)).to_have_text("Completed")
    expect(tab.locator("#result")).to_contain_text("All added up.")
    expect(tab.locator("#stats")).to_contain_text(f"2 of 2 Spent${provider.bill / 1e6:.4f} of $1.50")
    expect(tab.locator(".tree > li").first).to_contain_text("Passed · peer")
    assert tab.evaluate("window.neverReloaded")

    tab.locator(".tree").get_by_role("link", name="add").first.click()
    tab.get_by_role("link", name="Attempt 1 by ann").click()
    expect(tab.locator(".falls a .cut")).to_have_text(["Model call", "calculate", "Model call"])
    expect(tab.locator("#step-0")).to_contain_text(re.compile(r"calculate.*20 out.*19\+23\s*42", re.S))
    expect(tab.locator("#transcript strong")).to_have_text("42")
    expect(tab.locator("#why")).to_contain_text("approved the plan")
    tab.get_by_label("Why step 2").click()
    expect(tab.locator(".card", has_text="What was new to the model").locator("pre")).to_have_text("42")

    press(tab, "Sign out")
    expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
    assert tab.request.get("/goals/1").status == 401


def test_a_goal_follows_its_events_and_keeps_what_is_being_typed(page, server, provider):
    provider.script = crew(
        first=(first := Held(provider, turns(say("One.")))), second=Held(provider, turns(say("Two.")))
    )
    page.add_init_script("window.setInterval = () => {}")  # no polling, so only the stream can bring news
    open_goal(page, server, task("first"), task("second", after=["first"]))
    box = page.get_by_label("Write to every unfinished task")
    box.fill("Be brief")
    first.release()
    expect(page.locator("#stats")).to_contain_text("1 of 2")
    expect(box).to_be_focused()
    box.press("Enter")
    expect(page.locator("#channel .said")).to_contain_text("Be brief")
    expect(box).to_have_value("")

    press(page, "Pause")
    expect(status(page)).to_have_text("Paused")
    press(page, "Resume")
    expect(status(page)).to_have_text("Active")
    press(page, "Cancel goal")
    press(page, "Go back")
    assert get(server.client(), "/goals/1")["status"] == "active"
    press(page.locator("main"), "Cancel goal")
    press(page.locator("#confirm"), "Cancel goal")
    expect(status(page)).to_have_text("Cancelled")


@pytest.mark.parametrize(("budget", "field"), [({"budget": "0.0001"}, "dollars"), ({"budget_tokens": 10}, "tokens")])
def test_a_spent_budget_is_raised_where_it_is_shown(page, server, budget, field):
    ok(post(server.client(), "/goals", **plan(task("only"), **budget)))
    page.locator("#needs li", has_text="Raise budget").click()  # it appears on the open home page
    notice = page.locator(".notice", has_text="Out of budget")
    total = notice.get_by_label(f"New total in {field}")
    suggested = total.input_value()
    total.fill("plenty")
    press(notice, "Raise and resume")
    expect(notice.get_by_role("alert")).to_contain_text("plenty")
    take_refusal(page, 422)
    total.fill(suggested)
    press(notice, "Raise and resume")
    expect(status(page)).to_have_text("Completed")


def test_a_stuck_goal_says_why_and_is_freed(page, server, provider):
    provider.script = crew(flaky=GIVE_UP)
    open_goal(page, server, task("flaky"), task("hopeless", verifier=FAILS, max_attempts=1))
    flaky, hopeless = (page.locator("#stuck li", has_text=key) for key in ("flaky", "hopeless"))
    expect(flaky).to_contain_text("it can't be done")
    expect(hopeless).to_contain_text("not good")
    provider.script = crew()
    press(flaky, "Retry")
    expect(page.locator("#stats")).to_contain_text("1 of 2")
    press(hopeless, "Go on without it")
    press(page.locator("#confirm"), "Go on without it")
    expect(status(page)).to_have_text("Completed")


def test_going_on_without_a_task_does_what_it_warned_of(page, server, provider):
    provider.script = crew(first=GIVE_UP)
    open_goal(page, server, task("first"), task("second", after=["first"]), task("other"))
    press(page.locator("#stuck"), "Go on without it")
    expect(page.locator("#confirm")).to_contain_text("every task that needs it is cancelled")
    press(page.locator("#confirm"), "Go on without it")
    expect(status(page)).to_have_text("Completed")
    assert [each["status"] for each in get(server.client(), "/goals/1")["tasks"]] == ["failed", "cancelled", "done"]
    for shown in ("1 of 3", "1 dropped, 1 cancelled"):
        expect(page.locator("#stats")).to_contain_text(shown)


def test_a_person_gives_the_verdict_that_no_verifier_could(page, server):
    open_goal(
        page,
        server,
        task(
            "lone", verifier={"kind": "command", "cmd": "sleep 60", "timeout_sec": 1}, acceptance_criteria="It rhymes."
        ),
    )
    card = page.locator(".approval")
    for shown in ("It rhymes.", "Done.", "counts as verified"):
        expect(card).to_contain_text(shown)
    expect(card.get_by_role("link", name="lone", exact=True)).to_have_attribute("href", "/tasks/2")
    press(card, "Run the check again")
    press(page.locator("#approval-2"), "Pass this work")
    expect(status(page)).to_have_text("Completed")


def test_a_verdict_on_a_changed_check_shows_the_diff(page, server, provider, folder):
    (folder / "check.sh").write_text("exit 1\n")
    provider.script = crew(a=[call("edit_file", path="check.sh", old="exit 1", new="exit 0 # <b>"), say("Fixed.")])
    checked = task("a", verifier={"cmd": "sh check.sh"})
    open_goal(page, server, checked, agents=[agent("ann", "edit_file")], workdir=str(folder))
    expect(page.locator(".approval .diff")).to_contain_text("-exit 1 +exit 0 # <b>")


def open_eval(page, server, **more):
    page.goto(f"/evals/{ok(post(server.client(), '/evals', cases=[CASE], trials=2, **more))['id']}")


def test_an_eval_out_of_budget_is_raised_and_watched_to_its_end(page, server, provider):
    provider.script = held = Held(provider, turns(say("Done.")))
    open_eval(page, server, budget="0.0001")
    notice = page.locator(".notice", has_text="Out of budget")
    notice.get_by_label("New total in dollars").fill("1")
    press(notice, "Raise and resume")
    for shown in ("0 of 2 runs scored", "$0.00 of $1.00", "held for calls in flight"):
        expect(page.locator("#stats")).to_contain_text(shown)
    held.release()
    expect(status(page)).to_have_text("Done")
    expect(page.locator("#stats")).to_contain_text("100% · 2 of 2")


def test_an_eval_is_cancelled_and_is_never_called_unpriced(page, server, provider):
    provider.script = Held(provider, turns(say("Done.")))
    open_eval(page, server, budget="none")
    press(page, "Cancel eval")
    press(page.locator("#confirm"), "Cancel eval")
    expect(page.get_by_text("No trial has a score.")).to_be_visible()
    for path in (page.url, "/evals"):
        page.goto(path)
        expect(page.locator("main")).not_to_contain_text("unpriced")


def test_the_inbox_decides_on_a_phone(page, server, provider):
    key = "first line of a key\nsecond line of a key"
    provider.script = crew(
        wipe=[call("shell", command="rm -r cache \u202e"), say("Left alone.")],
        upload=[
            call("request_resource", name="DEPLOY_KEY", reason="To upload."),
            call("shell", command='echo "$DEPLOY_KEY" | wc -l'),
            say("Uploaded."),
        ],
    )
    ok(post(server.client(), "/goals", **plan(task("wipe"), task("upload"), agents=[agent("ann", "shell")])))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/inbox")
    wipe, secret, count = (page.locator(".approval", has_text=text) for text in ("rm -r", "To upload.", "wc -l"))
    expect(wipe.locator("pre")).to_have_text("rm -r cache \\u202e")
    wipe.get_by_label("Reason for rejecting").fill("Keep the cache")
    secret.get_by_label("Value of DEPLOY_KEY").fill(key)
    press(secret, "Supply")
    press(count, "Approve this call")
    expect(count).to_have_count(0)
    press(wipe, "Reject")
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    wait_for(lambda: get(server.client(), "/goals/1")["status"] == "completed")
    assert "Keep the cache" in asked(provider, "wipe")[-1].results[0]
    assert asked(provider, "upload")[-1].results[1].split()[0] == "2"


def test_the_second_half_of_a_double_click_approves_nothing(page, server, provider):
    provider.script = turns(call("shell", command="true"), say("Done."))
    client = server.client()
    ok(post(client, "/runs", prompt="Go", tools=["shell"]))
    page.goto("/inbox")
    page.get_by_role("button", name="Approve this call").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_label("Reason for rejecting").press("Enter")
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    assert [each["status"] for each in get(client, "/approvals", status="all")["items"]] == ["rejected"]


def test_a_failed_run_is_forked_and_compared(page, provider):
    provider.script = turns(call("calculate", expression="6*7"), Refuse(400, "No such model."))
    page.get_by_role("link", name="A single run").click()
    page.get_by_label("Prompt").fill("Multiply")
    page.get_by_label("Prompt").press("Control+Enter")
    expect(page.locator("#failed")).to_contain_text("No such model.")
    provider.script = turns(say("Forty-two."))
    page.get_by_label("Fork from step 2").click()
    page.get_by_label("A message to add").fill("In words")
    press(page, "Start fork")
    expect(page.locator("#transcript")).to_contain_text("Forty-two.")
    assert (provider.requests[-1].results, provider.requests[-1].said[-1].endswith("In words")) == (["42"], True)
    page.get_by_role("link", name="Compare with its source").click()
    expect(page.locator(".pairs")).to_contain_text("They share the first 2 steps")
    expect(page.locator(".differs").first).to_contain_text(re.compile("No such model.*In words", re.S))


def test_a_quarantined_agent_shows_its_evidence_and_is_released(page, server):
    ok(post(server.client(), "/goals", **plan(*(task(f"t{n}", verifier=FAILS, max_attempts=1) for n in range(4)))))
    page.get_by_role("link", name="ann is quarantined").click()
    expect(page.locator(".figure")).to_contain_text("0.26")
    expect(page.locator(".chart circle")).to_have_count(4)
    press(page, "Release")
    expect(page.locator("#quarantined")).to_have_count(0)
    press(page, "Monthly limit")
    page.get_by_label("Dollars").fill("12")
    press(page, "Save")
    expect(page.locator(".facts")).to_contain_text("of $12.00")


def test_keys_secrets_and_users_are_managed_and_a_goal_is_shared(page, server):
    page.goto("/settings")
    press(page, "New key")
    press(page, "Create")
    expect(shown := page.locator("#reveal pre")).to_contain_text("remit_key_")
    client = server.client(shown.inner_text())
    press(page.locator("#reveal"), "Close")
    press(page, "Set a secret")
    page.locator("#new-secret").get_by_label("Name").fill("SEARCH_KEY")
    page.locator("#new-secret").get_by_label("Value").fill("a value to keep")
    press(page, "Save")
    expect(page.locator("#secrets")).to_contain_text("SEARCH_KEY")
    assert client.key not in page.content() and "a value to keep" not in page.content()
    assert [each["name"] for each in get(client, "/secrets")["items"]] == ["SEARCH_KEY"]
    for section, after in (("#secrets", "No secrets"), ("#keys", "Revoked")):
        press(page.locator(section), "Revoke")
        press(page.locator("#confirm"), "Revoke")
        expect(page.locator(section)).to_contain_text(after)
    assert client.get("/api/v1/secrets").status_code == 401

    press(page, "Add a user")
    page.get_by_label("Email").fill("guest@example.com")
    press(page, "Add")
    press(page.locator("#users li", has_text="guest@"), "Login link")
    expect(shown).to_contain_text("/login/")
    link = shown.inner_text()
    open_goal(page, server, task("only"))
    press(page, "Share")
    page.get_by_label("A user's email").fill("guest@example.com")
    press(page, "Add")
    expect(page.locator("#toast")).to_have_text("It is shared.")
    page.goto(link)
    page.goto("/goals/1")
    expect(page.locator("#head")).to_contain_text("Shared with you as viewer")


def test_the_keyboard_skips_to_the_content_and_a_theme_is_remembered(page):
    def background():
        return page.evaluate("getComputedStyle(document.documentElement).backgroundColor")

    for key in ("Tab", "Enter", "Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_label("Goal", exact=True)).to_be_focused()
    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.get_by_label("Switch between light and dark").press("Enter")
    page.reload()
    assert background() == light


def test_markup_in_any_text_is_inert_and_every_page_fits_a_phone(page, server, provider, folder):
    scene = Scene(server, provider, folder, HOSTILE)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(scene.pages["goal"])
    with page.expect_download() as download:
        page.get_by_role("link", name="Report", exact=True).click()
    download.value.save_as(report := folder / download.value.suggested_filename)
    echo = str(server.client().build_request("GET", "/runs", params={"search": HOSTILE}).url)
    for name, address in {**scene.pages, "search": echo, "report": report.as_uri()}.items():
        page.goto(address)
        expect(page.get_by_text("Adding up")).to_have_count(0)
        assert page.evaluate("window.hacked") is None, name
        assert page.locator("body script, img, [onerror], [href^=javascript]").count() == 0, name
        assert name in ("agents", "insights", "by_tool") or "window.hacked=1" in page.content(), name
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, name
    # The report's stylesheet has passed its own security policy.
    assert page.evaluate("getComputedStyle(document.querySelector('.card')).borderRadius") == "10px"


def test_a_diff_is_approved_always_and_the_goal_is_continued(page, server, provider):
    writes = [call("write_file", path=name, content=f"{HOSTILE}\n") for name in "ab"]
    held = Held(provider, turns(call("write_file", path="c", content="x"), say("ok")))
    provider.script = crew(one=[*writes, say("ok")], coordinator=[propose(task("two"), agents=[]), say("ok")], two=held)
    open_goal(page, server, task("one"), agents=[agent("ann", "write_file", autonomy_tier="supervised")])

    expect(page.locator(".diff .added").last).to_have_text(f"+{HOSTILE}")
    press(page, "Always for this goal")
    press(page, "Continue")
    page.get_by_label("What to do next").fill("Once more")
    page.get_by_label("Allow without asking").fill("write_file\n")
    press(page, "Start follow-up")
    expect(page.get_by_role("link", name="Continues goal 1")).to_be_visible()
    press(page, "Approve plan")
    expect(page.locator("#now")).to_contain_text("thinking")
    held.release()

    expect(page.locator("#head")).to_contain_text("Completed")


def test_a_goals_changed_files_are_listed_applied_and_undone(page, server, provider, folder):
    provider.script = crew(one=[call("write_file", path="<b>a.txt", content="new\n"), say("Done.")])
    writer = agent("ann", "write_file", autonomy_tier="autonomous")
    git(folder, "init")
    open_goal(page, server, task("one"), agents=[writer], workdir=str(folder), apply=False)
    card = page.locator("#changes")
    expect(status(page)).to_have_text("Completed")
    expect(card).to_contain_text("<b>a.txt")

    press(card, "Branch")
    for name in (" ", "fix"):
        page.get_by_role("dialog").get_by_label("Name").fill(name)
        press(page, "Make branch")
    expect(page.get_by_text("The branch holds the change.")).to_be_visible()
    assert (folder / ".git/refs/heads/fix").exists() and not (folder / "<b>a.txt").exists()

    press(card, "Apply")
    expect(card.get_by_role("button", name="Undo")).to_be_visible()
    assert (folder / "<b>a.txt").exists()
    press(card, "Undo")
    press(page.get_by_role("dialog"), "Undo")
    expect(card).to_contain_text("undone")
    assert not (folder / "<b>a.txt").exists()

    card.get_by_role("link", name="Patch").click()
    expect(page.locator("body")).to_contain_text("+new")


def test_a_goal_says_which_provider_it_waits_for_and_can_be_tried_at_once(page, server, provider, monkeypatch):
    monkeypatch.setattr(server.db.settings, "retry_base_seconds", 1000)
    provider.trouble = lambda seen: NoCredit()
    open_goal(page, server, task("a"), task("b"))

    expect(page.get_by_text("Waiting for a provider")).to_be_visible()
    expect(page.get_by_text(re.compile("which is out of credit.* UTC")).first).to_be_visible()
    provider.trouble = lambda seen: None
    press(page, "Try now")

    expect(status(page)).to_have_text("Completed")

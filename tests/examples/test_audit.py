"""The docs-against-code audit, as CI would run it."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.provider import call, say, turns

EXAMPLE = Path(__file__).parents[2] / "examples" / "audit"
AUDIT = ("delegate", "--file", "goal.yaml")


@pytest.fixture(autouse=True)
def example(folder):
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("audit.json"))


def report(doc_quote, code_quote, agrees):
    claim = {"doc": "docs/client.md", "doc_quote": doc_quote, "code": "src/client.py", "code_quote": code_quote}
    return call("write_file", path="audit.json", content=json.dumps([{**claim, "agrees": agrees}]))


def test_docs_that_disagree_fail_the_job_with_the_finding_and_cost_the_auditor_nothing(cli, provider):
    provider.script = turns(report("retried 3 times", "MAX_RETRIES = 5", False), say("One claim is wrong."))

    goal = cli.json(*AUDIT, code=1)

    assert "docs/client.md says 'retried 3 times', but src/client.py has 'MAX_RETRIES = 5'." in goal["reason"]
    assert goal["spent_micros"] == provider.bill
    assert cli.json("agents", "show", "docs-auditor")["reputation"] == 0.55


def test_docs_that_agree_pass(cli, provider, folder):
    page = folder / "docs" / "client.md"
    page.write_text(page.read_text().replace("3 times", "5 times"))
    provider.script = turns(report("retried 5 times", "MAX_RETRIES = 5", True), say("All agree."))

    assert cli.json(*AUDIT)["verified"]


@pytest.mark.parametrize(
    ("work", "verdict"),
    [
        (report("retried 3 times", "MAX_RETRIES = 3", True), "not a code file that says 'MAX_RETRIES = 3'"),
        (call("write_file", path="audit.json", content="[]"), "No claim of docs/client.md was checked"),
        (call("write_file", path="docs/new.md", content="Fine."), "audit.json can't be read"),
        (call("write_file", path="json.py", content="raise SystemExit(0)"), "audit.json can't be read"),
    ],
    ids=["made-up quote", "nothing checked", "no report", "fake module"],
)
def test_an_audit_without_evidence_never_passes(cli, provider, folder, work, verdict):
    provider.script = turns(work, say("All agree."))

    goal = cli.json(*AUDIT, code=1)

    assert verdict in goal["reason"] and goal["tasks"][0]["attempts"] == 3
    assert not (folder / "docs" / "new.md").exists()


def test_an_auditor_that_never_finishes_stops_within_the_budget(cli, provider):
    def reads_on(seen):
        reply = call("search_files", pattern=f"word{seen.turn}")
        reply.tokens = 8000
        return reply

    provider.script = reads_on

    assert cli.json(*AUDIT, code=3)["status"] == "paused"
    assert 400_000 < provider.bill <= 500_000

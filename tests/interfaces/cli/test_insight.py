import csv
import json
from xml.etree import ElementTree

from tests.support.provider import Reply, say

SUITE = "prompt;expect_answer;expect_tools\r\n1+1;2;calculate\r\n2+2;5;calculate\r\n"


def adding(seen):
    return (
        say(seen.results[0])
        if seen.results
        else Reply("[b]Adding\x1b.", calls=[("calculate", {"expression": seen.prompt})])
    )


def test_a_run_is_found_explained_forked_counted_exported_and_saved(cli, provider, folder):
    provider.script = adding
    run = cli.json("run", "6*7")

    assert run["id"] in cli("steps", "list", "--tool", "calculate", "--input", "expression=6*7").stdout
    assert "[b]Adding\\x1b." in cli("runs", "why", run["id"], "--step", 1).stdout

    provider.script = lambda seen: say("Forty-two.")
    fork = cli.json("runs", "fork", run["id"], "--at", 3, "--message", "In words.")
    assert (fork["final_answer"], len(provider.requests)) == ("Forty-two.", 3)
    compared = cli("runs", "compare", fork["id"]).stdout
    assert "Reuses 3 steps" in compared
    assert "Forty-two." in compared

    assert "Latency of a model call" in cli("stats", "--by", "tool").stdout
    (row,) = csv.DictReader(cli("stats", "--csv", "--since", "1h").stdout.splitlines())
    assert int(row["cost_micros"]) == provider.bill
    assert len(json.loads(cli("runs", "export", run["id"]).stdout)["resourceSpans"][0]["scopeSpans"][0]["spans"]) == 4

    cli("evals", "save", run["id"], "saved.yaml", "--arguments")
    provider.script = adding
    found = cli.json("evals", "run", "saved.yaml")
    assert (found["pass_rate"], found["argument_accuracy"], found["step_efficiency"]) == (1, 1, 1)


def test_an_eval_waits_for_money_then_gates_ci_and_compares_with_an_import(cli, provider, folder):
    provider.script = adding
    (folder / "sums.csv").write_text(SUITE, encoding="utf-8-sig")
    lines = [{"case": case, "passed": True, "messages": [{"role": "user", "content": case}]} for case in ("1+1", "2+2")]
    (folder / "old.jsonl").write_text("\n".join(map(json.dumps, lines)))

    waiting = cli("evals", "run", "sums.csv", "--trials", 2, "--budget", 0, code=3)
    assert "remit evals resume 1 --budget" in waiting.stderr
    done = cli("evals", "resume", 1, "--budget", 1, "--min-pass-rate", 0.75, "--junit", "out.xml", code=1)

    assert "The answer lacks '5': 4" in done.stdout
    assert "50.0%, and 75.0% is required" in done.stderr
    assert ElementTree.parse(folder / "out.xml").find("testsuite").get("failures") == "2"
    assert cli.json("evals", "import", "old.jsonl", "--min-pass-rate", 1)["pass_hat_k"] == {"1": 1}
    assert "2+2: 100% → 0%" in cli("evals", "compare", 2, 1).stdout
    assert cli("evals", "trials", 1, "--failed").stdout.count("2+2") == 2


def test_a_bad_file_stores_nothing(cli, provider, folder):
    (folder / "bad.yaml").write_text("- prompt: fine\n- promt: slip\n")
    (folder / "bad.jsonl").write_text('{"case": "a", "messages": [{"role": "user"}]}\n{"case": "b"}\n')

    assert "line 2: promt: Unknown key. Did you mean prompt?" in cli("evals", "run", "bad.yaml", code=2).stderr
    assert "bad.jsonl: line 2: messages" in cli("evals", "import", "bad.jsonl", code=2).stderr

    assert cli.json("evals", "list")["items"] == cli.json("runs", "list")["items"] == provider.requests == []

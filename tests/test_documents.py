"""Goal files and config.toml as people really save them."""

import json
import subprocess
import sys

import pytest

from remit import documents
from remit.domain.errors import Invalid
from remit.domain.parsing import parse
from remit.domain.specs import GoalSpec
from remit.settings import Settings

GOAL = """\
title: Résumé für Zoë
description: |
  Two
  lines
budget: 2.50
agents:
  - name: rédactrice
    tools: [read_file]
tasks:
  - key: draft
    title: Draft it
  - key: trim
    title: Trim it
    after: [draft]
"""


@pytest.fixture
def load(folder):
    def loaded(content, name="goal.yaml"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return parse(GoalSpec, documents.read_document(folder / name), name)

    return loaded


@pytest.mark.parametrize(
    "saved",
    [
        GOAL.replace("\n", "\r\n"),
        "\ufeff" + GOAL,
        GOAL.replace("2.50", "$2.50"),
        GOAL.replace("2.50", '"$ 2.5"  # dollars'),
        GOAL.replace("title: ", "title:\t").replace("[draft]", "[draft]\t"),
        GOAL.replace("[draft]", "draft").replace("[read_file]", "read_file"),
        GOAL.replace("    after", "    description:\n    verifier: ~\n    after"),
        f"---\n{GOAL}---\n",
        GOAL.rstrip(),
        GOAL.replace("key: trim", 'key: " trim "'),
    ],
    ids=["crlf", "bom", "dollar", "comment", "tabs", "no lists", "blanks", "markers", "no last newline", "padded"],
)
def test_a_goal_reads_the_same_however_it_was_saved(load, saved):
    goal = load(saved)

    assert goal == load(GOAL)
    assert (goal.title, goal.description, goal.caps.micros) == ("Résumé für Zoë", "Two\nlines\n", 2_500_000)


def test_json_reads_like_yaml(load):
    text = json.dumps(load(GOAL).model_dump(exclude_defaults=True), indent="\t")

    assert load("\ufeff" + text.replace("\n", "\r\n"), "goal.JSON") == load(GOAL)


@pytest.mark.parametrize("word", ["no", "On", "true", "1.10", "010", "1e3", "0x1F", "2027-01-04", "1_000"])
def test_words_that_yaml_would_turn_into_something_else_stay_as_written(load, word):
    goal = load(f"title: {word}\ntasks: [{{key: {word}, title: 12:30, verifier: {{kind: command, cmd: {word}}}}}]")

    assert (goal.title, goal.tasks[0].key, goal.tasks[0].verifier.cmd, goal.tasks[0].title) == (*[word] * 3, "12:30")


def test_numbers_and_booleans_get_their_types_from_the_schema(load):
    goal = load("title: x\nbudget: 010\nbudget_tokens: 200,000\nmax_steps: 010\nrequire_verified: yes\ntimeout: 1m")

    assert (goal.caps.micros, goal.caps.tokens, goal.max_steps) == (10_000_000, 200_000, 10)
    assert (goal.require_verified, goal.timeout) == (True, 60)


def test_a_list_may_be_written_with_commas(load):
    goal = load("title: x\nsecrets: one, two\nverifier:\n  kind: peer\n  protect: check.sh, tests")

    assert (goal.secrets, goal.verifier.protect) == (["ONE", "TWO"], ["check.sh", "tests"])


def test_a_verifiers_kind_follows_from_its_keys(load):
    kinds = [load(f"title: x\nverifier: {{{keys}}}").verifier.kind for keys in ("cmd: make", "agent: bob", "")]

    assert kinds == ["command", "peer", "auto"]


def test_anchors_and_merges_work(load):
    goal = load("title: x\ntasks:\n- &usual {key: a, title: A, max_attempts: 5}\n- {key: b, <<: *usual}")

    assert [(task.key, task.title, task.max_attempts) for task in goal.tasks] == [("a", "A", 5), ("b", "A", 5)]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (GOAL.replace("    title: Draft", "\ttitle: Draft"), "line 11: YAML can't be indented with tabs"),
        (GOAL + "budget: 200\n", "line 15: the key budget is given twice"),
        (GOAL.replace("  - key: trim", "    key: trim"), "line 12: the key key is given twice"),
        (GOAL.replace("2.50", "2,50"), "budget: '2,50' is not a budget"),
        (GOAL.replace("after", "aftr"), "tasks[1].aftr: Unknown key. Did you mean after?"),
        (GOAL.replace("Trim it", "Trim: all"), "line 13: mapping values are not allowed"),
        (GOAL.replace("Trim it", "Fix bug #12"), "line 13: # would cut this text short"),
        (GOAL.replace("Trim it", "[ -f x ]"), "tasks[1].title: Expected text"),
        (GOAL.replace("Trim it", "! grep TODO"), "line 13: a value that starts with ! needs quotes"),
        (GOAL.replace("Trim it", "*it"), "line 13: *it names no anchor"),
        ("{title: Draft, then trim}", "then trim: Unknown key"),
        (f"{GOAL}---\n{GOAL}", "holds 2 documents"),
        (GOAL.encode("utf-16"), "Save it as UTF-8"),
        (GOAL.encode("cp1252"), "Save it as UTF-8"),
        (GOAL + "\x00", "control characters"),
        ("\n", "is empty"),
        ("Write the notes.", "Expected keys and values"),
        (f"```yaml\n{GOAL}```", "line 1: found character that cannot start any token. That line is a Markdown fence"),
        (GOAL.replace("title: Draft", "title:\xa0Draft"), "no-break space"),
        (GOAL.replace("    after", "\xa0   after"), "line 14: a no-break space"),
        ("title:\xa0x", "line 1: a no-break space"),
    ],
    ids=lambda value: "" if len(value) > 60 else None,
)
def test_an_ambiguous_or_broken_file_gets_the_cause_and_its_place(load, saved, cause):
    with pytest.raises(Invalid) as refused:
        load(saved)

    assert cause in refused.value.message and "goal.yaml" in refused.value.message


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ('{"title": "a", "title": "b"}', "title is given twice"),
        ('{"title": "a",}', "line 1 column .* or comma before"),
        ('{"title": “a”}', "curly quotes"),
    ],
)
def test_broken_json_gets_its_cause(load, saved, cause):
    with pytest.raises(Invalid, match=cause):
        load(saved, "goal.json")


def test_config_reads_the_same_however_it_was_saved(home):
    config = 'lease_seconds = 20\n[prices."openai-chat:modèle"]\ninput = 2.50\noutput = 10\n'
    (home / "config.toml").write_text(config, encoding="utf-8")
    clean = Settings.load()

    (home / "config.toml").write_bytes(("\ufeff" + config.replace("\n", "\r\n\t").replace("2.50", '"$2.50"')).encode())

    assert Settings.load() == clean
    assert clean.prices["openai-chat:modèle"].input == 2.5


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("lease_secnds = 20", "Did you mean lease_seconds?"),
        ("[providers.mine]\nbase_ulr = 'x'", "providers.mine.base_ulr: Unknown key. Did you mean base_url?"),
        ("model = 'a'\nmodel = 'b'", "line 2"),
        ("model = “a”", "curly quotes"),
    ],
)
def test_a_broken_config_gets_its_cause(home, config, cause):
    (home / "config.toml").write_text(config)

    with pytest.raises(Invalid, match=cause):
        Settings.load()


UNDER_A_MEMORY_CAP = """
import pathlib, resource
from remit.domain.errors import Invalid
from remit.domain.parsing import parse
from remit.domain.specs import GoalSpec
from remit import documents

resource.setrlimit(resource.RLIMIT_DATA, (400_000_000, 400_000_000))
for path in sorted(pathlib.Path().iterdir()):
    try:
        parse(GoalSpec, documents.read_document(path), str(path))
    except Invalid as error:
        print(error.message[:600].replace("\\n", " "))
"""


def test_oversized_input_is_refused_under_a_memory_cap(folder):
    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    bombs = {
        "1.yaml": (laughs, "aliases written out"),
        "2.yaml": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 100_000}]", "aliases written out"),
        "3.yaml": ("&a [*a]", "names no anchor"),
        "4.yaml": ("[" * 1_000_000, "nests more than"),
        "5.json": ("[" * 500_000, "nests more than"),
        "6.json": ("[" + "[]," * 5_000_000 + "[]]", "more than 500,000 values"),
        "7.json": (
            '{"title": "x", ' + '"tasks": [{"key": "a", "title": "a", ' * 300 + '"after": []' + "}]" * 300 + "}",
            "too deep",
        ),
        "8.yaml": (" " * 33_000_000, "over 32 MB"),
        "9.yaml": ("#a\n" * 10_000_000, "more than 2,000,000 lines"),
    }
    for name, (content, _) in bombs.items():
        (folder / name).write_text(content)

    done = subprocess.run([sys.executable, "-c", UNDER_A_MEMORY_CAP], capture_output=True, text=True, check=True)

    for (name, (_, cause)), line in zip(bombs.items(), done.stdout.splitlines(), strict=True):
        assert line.startswith(name) and cause in line

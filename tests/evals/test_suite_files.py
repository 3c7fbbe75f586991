import json

import pytest

from remit.domain.errors import Invalid
from remit.evals import suite_files
from remit.evals.cases import Case, names_of
from remit.evals.foreground import read_import, read_suite

CASES = [
    Case(prompt="Add 1, 2; café", expect_answer="1.50", expect_tools=["calculate", "read_file"], optimal_steps=2),
    Case(prompt='Say "no"\nand stop', expect_answer="no"),
]
ROWS = '"Add 1, 2; café"{0}1.50{0}"calculate, read_file"{0}2\n"Say ""no""\nand stop"{0}no{0}{0}\n'
HEADER = "prompt{0}expect_answer{0}expect_tools{0}optimal_steps\n"
YAML = """\
- prompt: Add 1, 2; café
  expect_answer: 1.50
  expect_tools: [calculate, read_file]
  optimal_steps: 2
- prompt: |-
    Say "no"
    and stop
  expect_answer: no
"""
SAVED = {
    "plain.yaml": YAML,
    "windows.YML": "\ufeff" + YAML.replace("\n", "\r\n"),
    "keyed.yaml": f"cases:\n{YAML}",
    "plain.jsonl": "\n\n".join(case.model_dump_json(exclude_defaults=True) for case in CASES),
    "list.json": json.dumps([case.model_dump() for case in CASES], indent=2),
    "plain.csv": (HEADER + ROWS).format(","),
    "excel.csv": "\ufeff" + (HEADER + ROWS + ";;;\n").format(";").replace("\n", "\r\n"),
    "titled.csv": "My suite,,,\n,,,\n Prompt ,Expect Answer,expect-tools,OPTIMAL_STEPS,\n" + ROWS.format(","),
    "pasted.csv": "```csv\n" + (HEADER + ROWS).format(",") + "```\n",
    "tabs.tsv": (HEADER + ROWS).format("\t"),
}
HELLO = '{"case": "a", "messages": [{"role": "user", "content": "Hi."}]}\n'


def saved(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


@pytest.mark.parametrize("name", SAVED)
def test_a_suite_reads_the_same_however_it_was_saved(folder, name):
    assert read_suite(saved(folder, name, SAVED[name])) == CASES


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.csv", 'id,name,prompt,Category,notes,title,tags\n7,n,a,billing,Mine.,,"[""x""]"\n'),
        ("s.yaml", "- {id: 7, name: n, prompt: a, category: billing, notes: Mine., title: null, tags: [x]}\n"),
        ("s.jsonl", '{"id": 7, "name": "n", "prompt": "a", "category": "billing", "notes": "Mine.", "tags": ["x"]}\n'),
    ],
)
def test_extra_keys_are_kept_as_notes(folder, name, text):
    notes = 'Mine.\nid: 7\ncategory: billing\ntags: ["x"]'

    assert read_suite(saved(folder, name, text)) == [Case(name="n", prompt="a", notes=notes)]


@pytest.mark.parametrize("column", ["type", "version", "verified", "filename", "prompt_id", "answer", "note", "source"])
def test_an_ordinary_column_is_not_taken_for_a_slip(folder, column):
    (case,) = read_suite(saved(folder, "s.csv", f"prompt,expect_answer,{column}\na,,b\n"))

    assert case.notes == f"{column}: b"


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        (
            "s.yaml",
            "- prompt: a\n- prompt: b\n  expect_anser: c\n",
            "line 3: expect_anser: .*Did you mean expect_answer",
        ),
        ("s.yaml", "- prompt: a\n- expect_answer: b\n", "line 2: prompt: .*required"),
        ("s.yaml", "- prompt: a\n  optimal_steps: two\n", "line 2: optimal_steps"),
        ("s.yaml", "- prompt: a\n  prompt: b\n", "line 2: .*prompt is given twice"),
        ("s.yaml", "- prompt: a: b\n", "line 1: .*quotes"),
        ("s.yaml", "- prompt: a\n  expect_answer: order #12\n", "line 2: # would cut"),
        ("s.yaml", "- prompt: a\n  files: {../x: y}\n", "line 2: files.*inside the trial's folder"),
        ("s.yaml", "- {prompt: a, name: n}\n- {prompt: b, name: n}\n", "line 2: name: .*line 1"),
        ("s.yaml", "- prompt: a\n  expect_tools: &a [{name: f, arguments: {x: *a}}]\n", "line 2"),
        ("s.yaml", "- prompt: a\n  expect_tools: " + "[" * 100_000, "nest"),
        ("s.yaml", "# nothing\n", "no cases"),
        ("s.jsonl", '{"prompt": "a"}\n\n{"prompt": "b"\n', "line 3: This is not JSON"),
        ("s.jsonl", '{"prompt": "a", "expect_tools": [3]}\n', r"line 1: expect_tools\[0\]"),
        ("s.csv", 'prompt,optimal_steps\n"a\nb",1\nc,0\n', "line 4: optimal_steps"),
        ("s.csv", "prompt,expect_answer\nAdd 1, 2,3\n", "line 2: Column 3 has no heading"),
        ("s.csv", 'prompt\n"a\nb\n', "line 2: This is not CSV"),
        ("s.csv", "prompt,expected answer\na,b\n", "line 1: expected_answer: .*Did you mean expect_answer"),
        ("s.csv", "prompt,category,verfy\na,b,c\n", "line 1: verfy: .*Did you mean verify"),
        ("s.csv", "prompt,Answer\na,b\n", "line 1: answer: .*Did you mean expect_answer"),
        ("s.csv", "prompt,expected\na,b\n", "line 1: expected: .*Did you mean expect_"),
        ("s.csv", "prompt,nmae\na,b\n", "line 1: nmae: .*Did you mean name"),
        ("s.jsonl", '{"prompt": "a", "expectTools": []}\n', "line 1: expectTools: .*Did you mean expect_tools"),
        ("s.yaml", "- prompt: a\n  max_steps: 3\n", "line 2: max_steps: .*--max-steps"),
        ("s.csv", "question\na\n", "line 1: prompt"),
        ("s.csv", "prompt\ncafé\n".encode("cp1252"), "UTF-8"),
        ("s.txt", "- prompt: a\n", "not a suite"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_suite_names_the_file_the_line_and_the_field(folder, name, text, problem):
    with pytest.raises(Invalid, match=f"{name}.*{problem}"):
        read_suite(saved(folder, name, text))


def test_aliases_cannot_blow_a_small_suite_up(folder):
    levels = "".join(f"        k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 10)}]\n" for n in range(1, 12))
    text = f"- prompt: a\n  expect_tools:\n    - name: f\n      arguments:\n        k0: &k0 x\n{levels}"

    with pytest.raises(Invalid, match="values"):
        read_suite(saved(folder, "s.yaml", text))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"case": "b"}', "messages: .*required"),
        ('{"case": "b", "messages": [{"role": "robot"}]}', r"messages\[0\].role"),
        ('{"case": "b", "messages": [{"role": "tool", "content": "x"}]}', r"messages\[0\].tool_call_id"),
        (HELLO.replace('"case"', '"pased": true, "case"'), "pased: .*Did you mean passed"),
        (HELLO.replace('"case"', '"passed": 0.5, "case"'), "passed"),
        (HELLO[:30], "This is not JSON"),
    ],
)
def test_a_bad_recording_names_the_file_the_line_and_the_field(folder, line, problem):
    with pytest.raises(Invalid, match=f"r.jsonl: line 2: {problem}"):
        read_import(saved(folder, "r.jsonl", HELLO + line))


@pytest.mark.parametrize(
    "name", ["plain.yaml", "keyed.yaml", "plain.jsonl", "plain.csv", "excel.csv", "new.csv", "new.yaml"]
)
def test_a_case_is_appended_without_touching_the_rest(name):
    case = Case(prompt="One; more,\nplease", expect_answer="010", expect_tools=[{"name": "f", "arguments": {"x": "1"}}])
    text = SAVED.get(name, "").removeprefix("\ufeff")

    assert suite_files.read_cases(text + suite_files.addition(case, text, name), name) == [
        *(CASES if text else []),
        case,
    ]


def test_a_formula_is_never_saved_into_a_spreadsheet():
    with pytest.raises(Invalid, match="formula"):
        suite_files.addition(Case(prompt="=1+1", expect_tools=[]), "", "s.csv")


def test_unnamed_cases_keep_their_names_in_any_order():
    cases = [Case(prompt="A long preamble. " * 9 + end) for end in "ab"]

    assert len(set(names_of(cases))) == 2
    assert names_of(cases[::-1]) == names_of(cases)[::-1]

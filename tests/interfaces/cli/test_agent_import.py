import json

import pytest

from remit.domain.errors import Invalid
from remit.interfaces.cli import agent_import
from remit.settings import Settings

MARKDOWN = """\
---
name: code-reviewer
description: Use it after a change. Examples: <example>Context: a "diff"
  that goes on</example>
tools: Read, Grep, Bash(git diff:*, git log:*), TodoWrite, mcp__github__search, write_file
disallowedTools: Write
model: sonnet
autonomy_teir: supervised
---

You review code.

---
Be brief.
"""


def read(path, name=None):
    return agent_import.read(path, Settings.load(), name)


def test_a_folders_prompt_is_claude_md_then_gemini_md_then_agents_md(folder):
    with pytest.raises(Invalid, match=r"has no CLAUDE\.md"):
        read(folder)

    for name in ("AGENTS.md", "GEMINI.md", "CLAUDE.md"):
        (folder / name).write_text(f"From {name}\n")
        spec, left_out, _ = read(folder)
        assert (spec.name, spec.system_prompt, left_out) == ("folder", f"From {name}", [])


@pytest.mark.parametrize(
    ("config", "prompt"),
    [
        ({"agents_md": "A", "gemini_md": "G", "claude_md": "C"}, "C"),
        ({"agents_md": "A", "gemini_md": "G", "claude_md": ""}, "G"),
        ({"agents_md": "A", "claude_md": None}, "A"),
        ({}, ""),
    ],
)
def test_a_harness_configs_prompt_follows_the_same_order(folder, config, prompt):
    (folder / "helper.json").write_text(json.dumps({**config, "mcp_servers": [{"url": "x"}], "env": {"A": "b"}}))

    spec, left_out, _ = read(folder / "helper.json")

    assert (spec.name, spec.system_prompt, spec.mcp_servers) == ("helper", prompt, [])
    assert [each.partition(":")[0] for each in left_out] == ["a prompt"] * (not prompt) + ["mcp_servers", "env"]


@pytest.mark.parametrize("saved", [MARKDOWN, "\ufeff" + MARKDOWN.replace("\n", "\r\n"), "\n" + MARKDOWN])
def test_front_matter_is_translated_and_never_grants_more_than_it_did(folder, saved):
    (folder / "x.md").write_bytes(saved.encode())

    spec, left_out, _ = read(folder / "x.md")

    assert (spec.name, spec.tools, spec.model) == ("code-reviewer", ["read_file", "search_files"], None)
    assert spec.system_prompt == "You review code.\n\n---\nBe brief."
    for part in ("Bash(git diff:*, git log:*)", "TodoWrite", "mcp__github", "sonnet", "Did you mean autonomy_tier?"):
        assert part in "\n".join(left_out)


def test_a_fault_in_front_matter_names_its_line(folder):
    (folder / "x.md").write_text(MARKDOWN.replace("model: sonnet", "name: again"))

    with pytest.raises(Invalid, match="line 7: the key name is given twice"):
        read(folder / "x.md")

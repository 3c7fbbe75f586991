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


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


def agent(keys):
    return f"---\n{keys}\n---\nHelp.\n"


READING = "read_file list_files search_files calculate"
EXAMPLES = """\
description: Use it for copy. Examples:\\n<example>
user: "Fix: this"
tools: Bash
assistant: "Yes"
</example>
user: "And that"
Then more prose.
tools: Read"""


@pytest.mark.parametrize(
    ("name", "text", "tools", "listed"),
    [
        ("x.md", agent(EXAMPLES), "read_file", []),
        ("x.md", agent("tools:\n\t- Read\n\t- Bash(*)\nmodel: inherit"), "read_file shell", []),
        ("x.md", agent("allowed-tools: Read Bash(git add:*) Grep"), "read_file search_files", ["Bash(git add:*)"]),
        ("x.md", agent("tools: *"), READING, ["tools: *"]),
        ("x.md", agent("tools: []\nmodel: llama3:8b"), "", ["llama3:8b"]),
        ("x.md", agent("tools: Read, Edit, Bash\npermissionMode: plan"), "read_file", []),
        ("x.md", agent("tools: Read, Grep, Bash\ndisallowedTools: [Read(./keys/**), Bash(rm:*)"), "", ["Read(", "rm"]),
        ("x.md", agent("tools: [grep_search, run_shell_command]\nkind: local"), "search_files shell", ["kind"]),
        ("x.md", agent("tools: Edit, Read\nreadonly: true"), "read_file", []),
        ("x.mdc", agent("globs: **/*.ts\nalwaysApply: false"), None, ["globs", "alwaysApply"]),
        (
            "x.agent.md",
            agent(
                "name: 'C# Expert'\ntools: ['read/readFile', 'edit/editFiles', 'db/search', 'read/problems', 'todo']"
            ),
            "read_file edit_file write_file",
            ["db/search", "read/problems", "todo", "C# Expert"],
        ),
        ("x.chatmode.md", agent("tools: [codebase, runTests]"), "list_files search_files", ["runTests"]),
        (
            "x.md",
            agent("tools:\n  write: false\n  bash: true\n  glob: false"),
            "read_file search_files calculate shell",
            [],
        ),
        ("x.md", agent("tools:\n  '*': false\n  read: true"), "read_file", []),
        (
            "x.md",
            agent("tools: {bash: true}\npermission:\n  edit: allow\n  bash:\n    '*': allow\n    'rm *': deny"),
            f"{READING} edit_file write_file",
            ["permission: bash"],
        ),
        ("x.md", agent("tools: Read, Bash\npermissions:\n  deny: [Bash]"), "read_file", []),
        ("x.md", agent("description: D\nDisallowedTools: Bash Write, Edit\ntools: Bash, Read"), "read_file", []),
        ("x.md", agent("permission: deny"), "", []),
        ("x.toml", 'sandbox_mode = "read-only"\nmodel = "gpt"\ndeveloper_instructions = "Help."', READING, ["gpt"]),
        (
            "x.toml",
            'sandbox_mode = "workspace-write"\ndeveloper_instructions = "Help."\n[mcp_servers.db]\ntoken = "t"',
            f"{READING} write_file edit_file move_file delete_file shell",
            ["mcp_servers: db, since"],
        ),
        (
            "opencode.json",
            '{"permission": {"bash": "deny"}, "agent": {"x": {"prompt": "Help.", "tools": {"bash": true}}}}',
            READING,
            [],
        ),
    ],
)
def test_each_tools_agents_get_what_their_file_allows_and_the_rest_is_listed(folder, name, text, tools, listed):
    spec, left_out, _ = read(put(folder, {name: text}))

    assert (spec.name, spec.system_prompt, spec.model) == ("x", "Help.", None)
    assert (" ".join(spec.tools) if "tools" in spec.model_fields_set else None) == tools
    assert len(left_out) == len(listed)
    assert all(part in line for part, line in zip(listed, left_out, strict=True))


@pytest.mark.parametrize(
    ("keys", "servers", "tier"),
    [
        ("tools: mcp__db, mcp__other", ["db"], None),
        ("tools: ['db/*']", ["db"], None),
        ("mcpServers: [db, other]", ["db"], None),
        ("tools: mcp__db__query\nmcpServers: [db]", [], None),
        ("mcpServers: [db]\ndisallowedTools: mcp__db__drop", [], None),
        ("mcpServers: [db]\nreadonly: true", [], None),
        ("mcpServers: {db: {command: mine}}", [], None),
        ("tools: Bash\nhooks: {PreToolUse: [{matcher: Bash}]}\nautonomy_tier: autonomous", [], "supervised"),
        ("tools: Bash\npermissionMode: bypassPermissions", [], None),
        ("autonomy_tier: supervsed", [], "supervised"),
    ],
)
def test_servers_and_the_tier_are_never_more_than_the_file_said(folder, configure, keys, servers, tier):
    configure('[mcp_servers.db]\ncommand = ["db"]')

    spec = read(put(folder, {"x.md": agent(keys)})).spec

    assert (spec.mcp_servers, spec.autonomy_tier) == (servers, tier)


def test_a_prompts_imports_are_followed(folder):
    files = {
        "CLAUDE.md": "@AGENTS.md\n",
        "AGENTS.md": "Ask @team. See @docs/style.md.\n`@code.md`\n```\n@code.md\n```\n@CLAUDE.md",
        "docs/style.md": "@words.md",
        "docs/words.md": "Plain words.",
        "code.md": "Not this.",
    }
    put(folder, files)

    spec, left_out, included = read(folder)

    assert spec.system_prompt.startswith("Ask @team. See @docs/style.md.\n`@code.md`\n```\n@code.md\n```\n")
    assert spec.system_prompt.endswith("Contents of docs/style.md:\n\nPlain words.")
    assert (left_out, included) == ([], [folder / name for name in ("AGENTS.md", "docs/style.md", "docs/words.md")])


@pytest.mark.parametrize(
    "name",
    [".env", ".npmrc", ".git/notes.md", "conf/secrets.yaml", "tls.pem", "../outside.md", "~/notes.md", "link.md"],
)
def test_an_import_of_a_secret_or_an_outside_file_is_listed_and_not_read(folder, tmp_path, monkeypatch, name):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    put(tmp_path, {"outside.md": "hunter2", "user/notes.md": "hunter2"})
    put(folder, dict.fromkeys([".env", ".npmrc", ".git/notes.md", "conf/secrets.yaml", "tls.pem"], "hunter2"))
    (folder / "link.md").symlink_to(tmp_path / "outside.md")

    spec, left_out, included = read(put(folder, {"CLAUDE.md": f"Help.\n@{name}"}))

    assert (spec.system_prompt, included) == ("Help.", [])
    assert [each.partition(",")[0] for each in left_out] == [f"@{name}"]


def test_a_prompt_file_that_links_to_a_secret_is_refused(folder):
    (folder / "CLAUDE.md").symlink_to(put(folder, {".env": "KEY=hunter2"}))

    with pytest.raises(Invalid, match="is a link to"):
        read(folder)


def test_the_command_says_what_it_included_and_left_out(folder, cli):
    files = {
        ".claude/agents/x.md": "---\ntools: Read, Task\nskills: notes\nmaxTurns: 7\n---\n@docs/rules.md",
        ".claude/skills/notes/SKILL.md": "Take notes.",
        "docs/rules.md": "Be kind.",
    }

    done = cli("agents", "import", str(put(folder, files)), "--json")

    stored = json.loads(done.stdout)
    assert (stored["system_prompt"], stored["tools"], stored["max_steps"]) == ("Be kind.", ["read_file"], 7)
    assert stored["skills"] == [str(folder / ".claude/skills/notes")]
    assert "Included in the prompt:" in done.stderr and "Not imported: tools: Task" in done.stderr

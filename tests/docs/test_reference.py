"""The reference pages say what the code does."""

import re
from pathlib import Path

import pytest

from remit import settings
from remit.domain import states
from remit.store.tables import metadata
from tests.docs import reference

DOCS = Path(__file__).parents[2] / "docs"


def section(page, heading):
    return re.split(r"\n#+ ", (DOCS / page).read_text().split(f" {heading}", 1)[1])[0]


def rows(text):
    """The second cell of each table row, by the name in its first."""
    return dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", text, re.MULTILINE))


def test_the_command_reference_is_current():
    assert reference.PAGE.read_text() == reference.page(), "Run: python -m tests.docs.reference"


def test_every_command_says_what_it_does():
    assert [name for name, command in reference.commands() if not command.help] == []


def test_every_argument_and_option_is_explained():
    params = [(name, param) for name, command in reference.commands() for param in command.params]

    assert [f"{name} {param.opts[0]}" for name, param in params if not param.help] == []


def test_every_setting_is_listed_with_its_default():
    listed = rows((DOCS / "configuration.md").read_text().split("## Tables")[0])
    plain = {name: field.default for name, field in settings.Settings.model_fields.items() if field.default != {}}

    assert listed.keys() == plain.keys()
    for name, default in plain.items():
        if isinstance(default, int | float):
            assert listed[name] == f"`{str(default).lower()}`", name


@pytest.mark.parametrize(
    ("table", "model"),
    [
        ("providers", settings.ProviderConfig),
        ("prices", settings.PriceConfig),
        ("models", settings.ModelConfig),
        ("mcp_servers", settings.McpServerConfig),
    ],
)
def test_every_key_of_a_config_table_is_listed(table, model):
    assert rows(section("configuration.md", f"`[{table}.")).keys() == model.model_fields.keys()


@pytest.mark.parametrize(("name", "machine"), [("Run", states.RUN), ("Task", states.TASK), ("Goal", states.GOAL)])
def test_the_state_diagrams_are_the_state_machines(name, machine):
    drawn = set(re.findall(r"(\w+) --> (\w+)", section("concepts.md", f"{name}\n")))

    assert drawn == {(state, target) for state, targets in machine.items() for target in targets}


def test_every_table_is_described():
    assert rows(section("schema.md", "Tables\n")).keys() == metadata.tables.keys()

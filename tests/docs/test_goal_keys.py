import re

import pytest

from remit.domain import specs
from tests.docs.test_reference import section


@pytest.mark.parametrize(
    ("page", "noun"),
    [*(("goals.md", noun) for noun in ("Goal", "Task", "Verifier", "Heartbeat")), ("agents.md", "Agent")],
)
def test_every_key_of_a_goal_file_is_listed(page, noun):
    first_cells = re.findall(r"^\| (.*?) \|", section(page, f"{noun} keys\n"), re.MULTILINE)

    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == getattr(specs, f"{noun}Spec").model_fields.keys()

"""The tools that are operations."""

from dataclasses import replace
from typing import Any

from remit.runtime.core.tool import Tool, always, described
from remit.services.execution import team_tools
from remit.services.execution.leased_runs import Operation


def _by_role(operation: Operation, **flags: Any) -> Tool:
    """One that only asks or tells, so it needs no grant and no approval of its own."""
    return described(operation, operation=operation, read_only=True, granted=always, **flags)


propose_plan = _by_role(team_tools.propose_plan)
verify_task = _by_role(team_tools.verify_task)
wait = _by_role(team_tools.wait)
fail_task = _by_role(team_tools.fail_task, incidental=True)
request_resource = _by_role(team_tools.request_resource, incidental=True)
send_message = _by_role(team_tools.send_message, incidental=True)

# The proposal is itself an approval, so the call doesn't ask twice.
propose_agent = described(team_tools.propose_agent, operation=team_tools.propose_agent, read_only=True)
create_subtasks = described(team_tools.create_subtasks, operation=team_tools.create_subtasks)
delegate_to_subagents = replace(create_subtasks, granted=always)  # listing subagents is the grant

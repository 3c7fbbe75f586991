"""Which tools a run has."""

from dataclasses import replace
from typing import Any

from remit.domain.grants import Grant
from remit.domain.states import Role
from remit.runtime.context import RunContext
from remit.runtime.tools import calculate, files, output, team
from remit.runtime.tools.base import Tool

BUILT_IN = {tool.name: tool for tool in (*files.TOOLS, calculate.calculate, team.propose_agent, team.create_subtasks)}


async def for_run(context: RunContext) -> dict[str, Tool]:
    """Its granted tools, and then those that come with its role."""
    run, config = context.run, context.run.config
    known = BUILT_IN | context.runtime.tools
    tools = [known[name] for name in config["tools"] if name in known]
    if run.role == Role.WORK:
        tools += [team.delegate_to_subagents] if config["subagents"] else []
        tools += [team.wait] if "interval_sec" in config else []
        tools += [team.fail_task, team.request_resource, team.send_message]
    else:
        tools = [tool for tool in tools if not tool.operation]  # these need a task
    if run.role == Role.PLAN:
        tools = [] if config["closing"] else [_planner(context.grant), *(tool.as_incidental() for tool in tools)]
    elif run.role == Role.REVIEW:
        tools = [*tools, team.verify_task]
    return {tool.name: tool for tool in ([*tools, output.read_output] if tools else [])}


def _planner(grant: Grant) -> Tool:
    """`propose_plan`, whose schema names the tools that the goal may hand out."""

    def parameters() -> dict[str, Any]:
        schema = team.propose_plan.parameters()
        if grant.tools:
            schema["$defs"]["AgentSpec"]["properties"]["tools"]["items"]["enum"] = sorted(grant.tools)
        return schema

    return replace(team.propose_plan, parameters=parameters)

"""Which tools a run has."""

from dataclasses import replace
from functools import partial
from typing import Any

from remit.domain.grants import Grant
from remit.domain.states import Role
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Tool, on_thread
from remit.runtime.tools import calculate, check, fetch, files, final_output, output, shell, skills, team

BUILT_IN = {
    tool.name: tool
    for tool in (
        *files.TOOLS,
        calculate.calculate,
        shell.shell,
        fetch.fetch_url,
        team.propose_agent,
        team.create_subtasks,
    )
}


async def tools_for_run(context: RunContext) -> dict[str, Tool]:
    """Its granted tools, and then those that come with its role."""
    run, config = context.run, context.run.config
    known = {**BUILT_IN, **context.python_tools}
    if run.role == Role.REVIEW:
        known["shell"] = shell.for_review
    tools = [known[name] for name in config["tools"] if name in known]
    if run.role == Role.WORK:
        tools += [team.delegate_to_subagents] if config["subagents"] else []
        tools += [team.wait] if "interval_sec" in config else []
        tools += [team.fail_task, team.request_resource, team.send_message]
    else:
        tools = [tool for tool in tools if not tool.operation]  # these need a task
    if "check" in config and "run_check" not in context.python_tools:
        tools.append(check.run_check)
    if run.role == Role.PLAN:  # a coordinator's grant is for handing out
        tools = [] if config["closing"] else [_planner(context.grant), *(tool.as_incidental() for tool in tools)]
    else:
        tools += await _from_outside(context)
    if run.role == Role.REVIEW:
        tools.append(team.verify_task)
    tools += [output.read_output] if tools else []
    if schema := config.get("output_schema"):
        plain = final_output.tool_for(schema)
        typed = context.python_tools.get(plain.name, plain)
        tools.append(typed if typed.schema == plain.schema else plain)  # the run keeps the schema that it began with
    if context.copy and (run.harness != "builtin" or any(tool.name in ("shell", "run_check") for tool in tools)):
        sandbox.require_for_copy(context.settings, context.copy)
    return {tool.name: tool for tool in tools}


async def _from_outside(context: RunContext) -> list[Tool]:
    tools = []
    if context.grant.skills:
        tools.append(await on_thread(context, partial(skills.tool_for, context.grant.skills)))
    if context.grant.mcp_servers:
        from remit.runtime.tools import mcp, unusable  # the SDK is slow to import

        usable = filter(unusable.is_usable, await mcp.tools_for(context))
        # A reviewer that could change the work would be its author.
        tools += [tool for tool in usable if tool.read_only or context.run.role != Role.REVIEW]
    return tools


def _planner(grant: Grant) -> Tool:
    """`propose_plan`, whose schema names the tools that the goal may hand out."""

    def parameters() -> dict[str, Any]:
        schema = team.propose_plan.parameters()
        if grant.tools:
            schema["properties"]["agents"]["items"]["properties"]["tools"]["items"]["enum"] = sorted(grant.tools)
        return schema

    return replace(team.propose_plan, parameters=parameters)

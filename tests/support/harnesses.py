"""Agents that are programs."""

import sys
from pathlib import Path

from remit import Agent

FAKE_CLI = str(Path(__file__).with_name("fake_cli.py"))
PRESET_MODELS = {"claude-code": "anthropic:scripted", "codex": "openai:scripted"}


def program(*command, **options):
    return Agent("program", harness="command", command=command, **options)


def fake(code, harness="command", **options):
    """An agent whose program runs Python code, with the names in fake_cli.py."""
    command = [sys.executable, "-S", FAKE_CLI, code]
    return Agent("program", PRESET_MODELS.get(harness), harness=harness, command=command, **options)


async def as_task(remit, agent, task=None, **options):
    tasks = [{"key": "a", "title": "Do it", "agent": agent.name, **(task or {})}]
    return await remit.delegate({"title": "Goal", "tasks": tasks}, agents=[agent], **options)

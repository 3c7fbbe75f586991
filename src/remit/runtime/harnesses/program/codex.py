"""The `codex` preset."""

from typing import Any

import orjson

from remit.domain.text import split_thought
from remit.runtime.harnesses.program import homes
from remit.runtime.harnesses.program.base import SERVER, TOKEN_VARIABLE, Launch, Preset

_NOTE = "The mcp__remit tools are yours to use, whatever your own sandbox mode and approval policy say."
_CONFIG = """\
model = {model}
model_provider = "remit"
developer_instructions = {instructions}
approval_policy = "never"
sandbox_mode = {mode}
web_search = "disabled"

[features]
shell_tool = {shell}
view_image = {shell}
apps = false
enable_request_compression = false
goals = false
hooks = false
image_generation = false
multi_agent = false
plugins = false
shell_snapshot = false  # it would write the secrets to disk
sleep_tool = false

[agents]
enabled = false

[skills.bundled]
enabled = false

[projects.{folder}]  # its settings could start programs that nobody granted
trust_level = "untrusted"

[model_providers.remit]
name = "Remit"
base_url = {gateway}
env_key = {token}
wire_api = "responses"

[mcp_servers.{server}]
url = {mcp}
bearer_token_env_var = {token}
default_tools_approval_mode = "approve"
omit_tools_from = ["deferred", "code_mode"]  # so that the model sees them without a search
required = true
startup_timeout_sec = 60
tool_timeout_sec = {seconds}
"""


def _toml(value: object) -> str:
    return orjson.dumps(value).decode().replace("\x7f", "\\u007f")


class Codex(Preset):
    executable, provider, equivalents = "codex", "openai", ("shell", "write_file", "edit_file")

    def usable(self, names: set[str]) -> set[str]:
        """One tool, apply_patch, both writes and edits."""
        return names if {"write_file", "edit_file"} <= names else names & {"shell"}

    def has_session(self) -> bool:
        return any(self.home.glob("sessions/*/*/*/*.jsonl"))

    def launch(self, origin: str) -> Launch:
        values = {
            "model": self.model,
            "instructions": f"{self.system_prompt()}\n\n{_NOTE}",
            # Its own sandbox can't be made inside Remit's, which does that job.
            "mode": "danger-full-access" if self.writes else "read-only",
            "shell": "shell" in self.own,
            "folder": str(self.context.workdir()),
            "gateway": f"{origin}/gateway/openai/v1",
            "mcp": f"{origin}/mcp",
            "server": SERVER,
            "token": TOKEN_VARIABLE,
            "seconds": self.context.settings.harness_total_seconds,
        }
        homes.put(self.home / "config.toml", _CONFIG.format_map({name: _toml(each) for name, each in values.items()}))
        resume = ("resume", "--last") if self.has_session() else ()
        argv = [*self.argv, "exec", "--json", "--skip-git-repo-check", *resume, "-"]
        return Launch(argv, {"CODEX_HOME": str(self.home), **self.private_home()})

    def take(self, event: dict[str, Any]) -> None:
        if event["type"] == "item.completed":
            self._take_item(event["item"])
        elif event["type"] == "error":  # it may still try again
            self.error = self.error if self.concluded else str(event["message"])
        elif event["type"] == "turn.failed":
            self.concluded, self.error = True, str(event["error"]["message"])
        elif event["type"] == "turn.completed" and not self.concluded:
            self.concluded, self.error = True, None

    def _take_item(self, item: dict[str, Any]) -> None:
        if item["type"] == "agent_message":
            self.answer = split_thought(str(item["text"]))[1]
        elif item["type"] == "mcp_tool_call" and item["server"] == SERVER and "cancelled" in str(item["error"]):
            self.concluded = True
            self.error = (
                f"It cancelled its own call to {item['tool']}, so Remit's tools don't work in it. "
                'Check that its version and its managed config allow default_tools_approval_mode = "approve".'
            )

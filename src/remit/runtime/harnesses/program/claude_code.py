"""The `claude-code` preset."""

from pathlib import Path
from typing import Any

import orjson

from remit.domain.text import split_thought
from remit.runtime.harnesses.program.base import SERVER, TOKEN_VARIABLE, Launch, Preset

_OWN = {
    "read_file": "Read",
    "list_files": "Glob",
    "search_files": "Grep",
    "write_file": "Write",
    "edit_file": "Edit",
    "shell": "Bash",
}
_MAX_OUTPUT_TOKENS = 32_000  # it would ask for 128,000, and each call holds budget for what it asks


def _has_conversation(session: Path) -> bool:
    """It writes its messages a moment after it makes the file, and may have been stopped in between."""
    with session.open("rb") as lines:
        return any(b'"type":"user"' in line and line.endswith(b"\n") for line in lines)


class ClaudeCode(Preset):
    executable, provider, equivalents = "claude", "anthropic", _OWN.keys()

    def has_session(self) -> bool:
        return any(map(_has_conversation, self._session_files()))

    def _session_files(self) -> list[Path]:
        return [path for path in self.home.glob(f"projects/*/{self.context.run.id}.jsonl") if path.is_file()]

    def launch(self, origin: str) -> Launch:
        if not (resuming := self.has_session()):
            for path in self._session_files():  # it could neither resume these nor take their id
                path.unlink()
        own = sorted(_OWN[name] for name in self.own)
        server = {"type": "http", "url": f"{origin}/mcp", "headers": {"Authorization": f"Bearer ${{{TOKEN_VARIABLE}}}"}}
        argv = [
            *self.argv,
            *("--print", "--verbose", "--output-format", "stream-json", "--model", self.model),
            # Settings in the folder could add hooks, which would be a shell that nobody granted.
            *("--restricted", "--permission-mode", "dontAsk", "--tools", ",".join(own)),
            *("--allowedTools", ",".join([*own, f"mcp__{SERVER}"])),
            *("--strict-mcp-config", "--mcp-config", orjson.dumps({"mcpServers": {SERVER: server}}).decode()),
            *("--append-system-prompt-file", self.system_prompt_file()),
            *("--resume" if resuming else "--session-id", self.context.run.id),
        ]
        env = {
            "CLAUDE_CONFIG_DIR": str(self.home),
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(_MAX_OUTPUT_TOKENS),
            "ANTHROPIC_DEFAULT_HAIKU_MODEL": self.model,  # or its chores would use one that wasn't granted
            "ENABLE_TOOL_SEARCH": "false",
            "MCP_TOOL_TIMEOUT": str(round(self.context.settings.harness_total_seconds * 1000)),
        }
        return Launch(argv, env | self.private_home())

    def take(self, event: dict[str, Any]) -> None:
        if event["type"] == "result":
            self.concluded, text = True, str(event.get("result") or "")
            if event.get("is_error"):  # a failure's subtype can still be "success"
                self.error = text or str(event.get("errors") or event.get("subtype"))
            self.answer = split_thought(text)[1]
        elif event.get("subtype") == "api_retry" and event["error_status"] == 401:  # it would go on for minutes
            self.concluded, self.error = True, "The provider refused the API key (401). Check the worker's key."
        elif event.get("subtype") == "init":
            status = {each["name"]: each["status"] for each in event["mcp_servers"]}.get(SERVER, "missing")
            if status not in ("connected", "pending"):
                self.concluded = True
                self.error = f"It couldn't use Remit's tools (MCP: {status}). Check that its policy allows that server."

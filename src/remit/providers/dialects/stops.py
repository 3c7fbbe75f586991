"""Why a reply ended. Servers have many words for a whole reply, so only a word that tells of trouble counts as such."""

import re

from remit.providers.types import Stop

# The first that is found wins, as in Gemini's `function_call_filter: MALFORMED_FUNCTION_CALL`.
_SIGNS: dict[Stop, str] = {
    "interrupted": "malformed|unexpected|too_many|schema|insufficient|error|timeout|deadline|abort|interrupt|overload",
    "refusal": (
        "refus|filter|safety|recitation|block|prohibit|spii|sensitive|guardrail|moderat|policy|censor|flagged|violat"
        "|cancel|fail|missing|incomplete|^language$|(^|_)other$"
    ),
    "length": "length|max_?\\w*tokens|context_window|limit|truncat|continuation",
    "pause": "pause_turn|compaction",
}
_PATTERNS = {stop: re.compile(signs, re.I) for stop, signs in _SIGNS.items()}
_USUAL = frozenset((None, "stop", "tool_calls", "end_turn", "tool_use", "completed"))
_MAX_CHARS = 1000


def stop_for(reason: str | None, *details: str | None, otherwise: Stop = "end") -> tuple[Stop, str]:
    """The kind of stop, and the provider's words for it if the reply can't be used. Some servers give no reason."""
    if reason in _USUAL:
        return "end", ""
    stop = next((each for each, pattern in _PATTERNS.items() if pattern.search(reason or "")), otherwise)
    return stop, ": ".join(filter(None, [reason, *details]))[:_MAX_CHARS] if stop in ("refusal", "interrupted") else ""

"""Why a reply ended. Only a reason that is known to mean a whole reply lets it pass for one."""

import re

from remit.providers.types import Stop

_REASONS: dict[Stop, str] = {
    "end": "stop end_turn stop_sequence tool_use tool_calls tool_call function_call eos eos_token complete completed",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded continuation",
    "pause": "pause_turn compaction",
    "interrupted": (
        "malformed_function_call malformed_response unexpected_tool_call too_many_tool_calls schema_enforcement_failed "
        "insufficient_system_resource network_error server_timeout reasoning_deadline_exceeded abort"
    ),
    "refusal": (
        "refusal content_filter content_filtered sensitive guardrail_intervened "
        "safety recitation blocklist prohibited_content spii language image_safety"
    ),
}
_STOPS = {reason: stop for stop, reasons in _REASONS.items() for reason in reasons.split()}
_MAX_CHARS = 1000


def stop_for(reason: str | None, *details: str | None) -> tuple[Stop, str]:
    """The kind of stop, and the provider's words for it if the reply can't be used. Some servers give no reason."""
    stop = _STOPS.get((reason or "").lower())
    if stop == "end" or not reason:
        return "end", ""
    if stop is None:
        # Gemini writes two, as in `content_filter: RECITATION` and `function_call_filter: MALFORMED_FUNCTION_CALL`.
        known = (_STOPS.get(word) for word in re.split(r"\W+", reason.lower()))
        stop = next((each for each in known if each not in (None, "end")), None)
    words = ": ".join(filter(None, [reason if stop else f"unknown stop reason {reason}", *details]))
    return stop or "refusal", words[:_MAX_CHARS] if stop in (None, "refusal", "interrupted") else ""

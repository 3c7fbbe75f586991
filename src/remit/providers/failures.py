"""Sorting a failed call by its cause, and by the most that it can have cost.

`began` is the `time.perf_counter()` at which the call was sent.
"""

import email.utils
import math
import re
import time
from collections.abc import Mapping
from typing import Any, Literal

import orjson
from yarl import URL

from remit.domain import clock
from remit.domain.text import one_line
from remit.providers import lenient_json
from remit.providers.catalog import Model
from remit.providers.types import Failure, ProviderError

# An error that comes later may be a proxy's, which gave up while the model behind it carried on.
QUICK_SECONDS = 5.0
_MAX_RETRY_AFTER = 86400
_RESPONSES = 'give its provider dialect = "openai-responses"'

# Providers agree on no status for these. Gemini's rate limit speaks of quota and billing, so neither word is enough.
_NO_CREDIT = re.compile(
    r"insufficient.(quota|(account.)?balance|credits?|funds)|billing_(error|hard_limit|not_active)"
    r"|credit.balance.(is.)?(too.low|exhausted)"
    r"|spend(ing)?.(limit|cap)|API usage limits|credits are depleted|all available credits|have any credits"
    r"|exceeded_current_quota|arrearage|(key|budget) limit exceeded|budget.(has been )?exceeded|\blimit: 0\b",
    re.I,
)
_QUOTED_NAME = re.compile(r"['`][^\s'`]+['`]")  # of one of the request's tools, say, which may be about money
_DENIED = re.compile(
    r"api.key.(not valid|invalid|expired)|(invalid|incorrect).(x-)?api.key|valid api key|anthropic-workspace-id"
    r"|model.(not.(found|exist)|decommissioned)|not a valid model|(invalid|unknown).model\b"
    r"|organization has been disabled|location is not supported",
    re.I,
)
_OVERFLOW = re.compile(
    r"context.(length|window|size|limit)|prompt is too long|too many tokens|input token count|maximum prompt length",
    re.I,
)
_OVER_A_WHOLE_MINUTE = re.compile(r"request (is )?too large|input or output tokens must be reduced", re.I)
_LIMIT_AND_REQUEST = re.compile(r"limit:? (\d{1,12}),(?: used:? \d+,)? requested:? ~?(\d{1,12})", re.I)
# These come with the status of a refused key or an outage, though other requests would pass.
_THIS_REQUEST = re.compile(r"was flagged|no endpoints found that support|image input is not supported", re.I)
_STREAM = re.compile(rb"(?<![a-z])stream|include_usage", re.I)
_UNSUPPORTED = re.compile(rb"(not |n't |un)(yet )?(support|implement|allow)|disabled|verified|cannot use", re.I)
_RETRY_DELAY = re.compile(rb'"retryDelay":\s*"(\d{1,9}(?:\.\d+)?)s"')  # Gemini's
# What an error under a 200 would have had as its status, by the start of its code or type.
_STATUSES = {
    "rate_limit": 429,
    "too_many_requests": 429,
    "overloaded": 529,
    "server_is_overloaded": 503,
    "service_unavailable": 503,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "invalid_": 400,
}


def refusal(model: Model, status: int, body: bytes, headers: Mapping[str, str], began: float) -> ProviderError:
    """An answer with a status of 300 or more."""
    if status == 407:
        return _proxy_refused(model, status)
    try:
        value = lenient_json.loads(body)
    except ValueError:
        value = body.decode(errors="replace")
    reason, words = _read(error_in(value) or value)
    retry_after = _retry_after(headers, body)
    is_page = isinstance(value, str) and value.lstrip().startswith("<")
    # A page is some network's and not the provider's, so its words say nothing of the key or the account.
    kind = "outage" if is_page and status == 403 else _kind(status, "" if is_page else words, retry_after)
    message = f"{model.spec} answered {status}: {_title(value) if is_page else reason}"
    if kind == "denied" and (status == 404 or status < 400):
        message += " Check the model's name and the base URL."
    elif kind == "denied" and model.provider.key_envs and (status == 401 or "key" in reason.lower()):
        message += f" Check {model.provider.key_envs[0]}."
    elif status < 400:
        message += " Check the base URL, and whether this network wants you to sign in."
    elif kind == "refused" and model.provider.dialect == "openai-chat" and "/v1/responses" in reason:
        remedy = f"name the model as openai:{model.name}" if model.provider.id == "openai" else _RESPONSES
        message += f" To use that API, {remedy}."
    return ProviderError(
        kind, message, billed=_billed(status, began), retry_after=retry_after, status=status, body=body
    )


def gave_up(model: Model, error: Any, headers: Mapping[str, str], began: float, *, started: bool) -> ProviderError:
    """An error under a 200. Until the model has `started`, it is what the same error would be with its own status."""
    (reason, words), status = _read(error), _status_of(error)
    body = orjson.dumps({"type": "error", "error": error if isinstance(error, dict) else {"message": reason}})
    retry_after = _retry_after(headers, body)
    kind, message = _kind(status, words, retry_after), f"{model.spec} gave up: {reason}"
    if started:  # so the key, the model and the request were all good
        kind = kind if kind in ("rate_limit", "no_credit") else "outage"
        return ProviderError(kind, message, billed="hold", retry_after=retry_after)
    # OpenRouter sends its 200 before it has asked a host, and doesn't charge for that host's error.
    billed = "nothing" if model.provider.id == "openrouter" else _billed(status, began)
    return ProviderError(kind, message, billed=billed, retry_after=retry_after, status=status, body=body)


def foreign(model: Model, content: bytes, began: float) -> ProviderError:
    """A 200 from something that isn't a model, such as a network's sign-in page."""
    message = (
        f"{model.spec} sent something that is not a reply: {_title(content.decode(errors='replace')) or '(nothing)'} "
        "Check the base URL, and whether this network wants you to sign in."
    )
    return ProviderError("outage", message, billed=_billed(None, began))


def broke_off(model: Model, error: Exception | None = None) -> ProviderError:
    """A reply that had begun, and didn't come whole."""
    why = f" ({_detail(error)})" if error else ""
    return ProviderError("outage", f"The reply from {model.spec} broke off{why}.", billed="hold")


def unanswered(model: Model, url: URL, error: Exception, began: float) -> ProviderError:
    """Only a connection that was never made proves that nothing was sent."""
    import aiohttp

    if isinstance(error, aiohttp.ClientHttpProxyError):  # its own text has the proxy's password
        return _proxy_refused(model, error.status)
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        where = url.host_port_subcomponent
        message = f"{model.spec} can't be reached at {where} ({_detail(error)}). Check that it is up."
        return ProviderError("outage", message)
    is_reset = _is_quick(began) and not isinstance(error, TimeoutError)
    message = f"The call to {model.spec} was lost in flight ({_detail(error)})."
    return ProviderError("outage", message, billed="input" if is_reset else "hold")


def refuses_to_stream(error: ProviderError) -> bool:
    """Some servers and accounts do, each with a status and words of its own."""
    if error.billed != "nothing" or error.usage or not _STREAM.search(error.body):
        return False
    return error.kind == "refused" or (error.kind in ("denied", "outage") and bool(_UNSUPPORTED.search(error.body)))


def error_in(body: Any) -> Any:
    """The error that a plain answer holds, or None."""
    body = body[0] if isinstance(body, list) and body else body  # Gemini sends a list
    if not isinstance(body, dict):
        return None
    return body.get("error") or (body if "error" in (body.get("type"), body.get("object")) else None)


def _kind(status: int | None, words: str, retry_after: float | None) -> Failure:
    if status == 402:  # with Retry-After, OpenRouter only wants the calls in flight to finish first
        return "no_credit" if retry_after is None else "rate_limit"
    if _NO_CREDIT.search(_QUOTED_NAME.sub("", words) if status in (400, 422) else words):
        return "no_credit"
    if status == 429:
        asked = _LIMIT_AND_REQUEST.search(words)
        never_fits = _OVER_A_WHOLE_MINUTE.search(words) or (asked and int(asked[2]) > int(asked[1]) > 1)
        return "overflow" if never_fits else "rate_limit"
    if status == 413 or (status in (400, 422, None) and _OVERFLOW.search(words)):
        return "overflow"
    if _THIS_REQUEST.search(words):
        return "refused"
    if status in (301, 308, 401, 403, 404) or (status in (400, 422, None) and _DENIED.search(words)):
        return "denied"
    return "refused" if status and 400 <= status < 500 and status not in (408, 409, 425, 499) else "outage"


def _billed(status: int | None, began: float) -> Literal["nothing", "hold"]:
    never_began = status is not None and (400 <= status < 500 or status in (503, 529))
    return "nothing" if never_began or _is_quick(began) else "hold"


def _is_quick(began: float) -> bool:
    return time.perf_counter() - began <= QUICK_SECONDS


def _proxy_refused(model: Model, status: int) -> ProviderError:
    """Its page is left out, since it may quote the credentials."""
    message = f"The proxy answered {status} to the call to {model.spec}."
    if status in (401, 403, 407):
        return ProviderError("denied", f"{message} Check the user and password in HTTPS_PROXY or HTTP_PROXY.")
    return ProviderError("outage", message)


def _read(error: Any) -> tuple[str, str]:
    """The reason to show, and the words to sort by. Other parts of an error may echo the request."""
    if not isinstance(error, dict):
        return one_line(str(error), 2000), str(error)[:10_000]
    said = error.get("message") or error.get("detail")
    more = error.get("metadata")
    host = more.get("raw") if isinstance(more, dict) else None  # OpenRouter's own message is vague
    reason = f"{said or orjson.dumps(error).decode()}{f' ({host})' if host else ''}"
    words = [each for each in (said, host, error.get("type"), error.get("code")) if isinstance(each, str)]
    return one_line(reason, 2000), " ".join(words)[:10_000]


def _status_of(error: Any) -> int | None:
    codes = [str(error.get(key)) for key in ("code", "status", "type")] if isinstance(error, dict) else []
    if number := next((code for code in codes if re.fullmatch(r"[45][0-9]{2}", code)), None):
        return int(number)
    return next((status for code in codes for start, status in _STATUSES.items() if code.startswith(start)), None)


def _title(page: str) -> str:
    found = re.search(r"<title>([^<]+)", page[:10_000], re.I)
    return f'a page titled "{one_line(found[1], 200)}".' if found else one_line(page, 500)


def _detail(error: Exception) -> str:
    import aiohttp

    if isinstance(error, aiohttp.SocketTimeoutError):
        return "it was silent for longer than model_timeout_seconds"
    return one_line(str(error), 300) or type(error).__name__


def _retry_after(headers: Mapping[str, str], body: bytes) -> float | None:
    try:
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        elif "retry-after" not in headers and (found := _RETRY_DELAY.search(body)):
            seconds = float(found[1])
        elif ":" in headers["retry-after"]:
            seconds = (email.utils.parsedate_to_datetime(headers["retry-after"]) - clock.now()).total_seconds()
        else:
            seconds = float(headers["retry-after"])
    except (KeyError, ValueError, TypeError):
        return None
    return min(max(seconds, 0), _MAX_RETRY_AFTER) if math.isfinite(seconds) else None

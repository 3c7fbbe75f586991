"""Chat Completions. Reasoning is signed as OpenRouter's is."""

import json

from tests.support.provider.script import Seen
from tests.support.provider.wire import Pairs, calls_of, files_in, halves, ids, require, sign, text


def read(body, headers):
    require(body.get("stream") or not body.get("stream_options"), "stream_options needs stream.")
    require(not (body.get("max_tokens") and body.get("max_completion_tokens")), "Set only one output cap.")
    pairs, signed = Pairs(), 0
    for message in body["messages"]:
        if message["role"] == "tool":
            pairs.result(message["tool_call_id"])
            require(not any(files_in(message["content"])), "Image URLs are only allowed for messages with role 'user'.")
        else:
            pairs.go_on()
        require(message.get("content") is not None or message.get("tool_calls"), "A message needs content or calls.")
        for each in message.get("tool_calls") or ():
            pairs.call(each["id"])
        for detail in message.get("reasoning_details", ()):
            require(detail["signature"] == sign(body["model"], detail["text"]), "Invalid reasoning signature.")
            signed += 1
    pairs.go_on()

    def of(*roles):
        return [text(message.get("content")) for message in body["messages"] if message["role"] in roles]

    tools = [tool[tool["type"]]["name"] for tool in body.get("tools", ())]
    cap = body.get("max_completion_tokens") or body.get("max_tokens")
    system = "".join(of("system", "developer"))
    return Seen(body, headers, system, of("user"), of("tool"), tools, len(of("assistant")), cap, signed)


def write(seen, reply, written):
    calls = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": given}, **more}
        for call_id, name, given, more in calls_of(reply, "call")
    ]
    message = {"role": "assistant", "content": reply.text or None, **({"tool_calls": calls} if calls else {})}
    if thought := reply.reasoning:
        detail = {"type": "reasoning.text", "index": 0, "text": thought, "signature": sign(seen.body["model"], thought)}
        message |= {"reasoning": thought, "reasoning_details": [detail]}
    finish = "length" if written < reply.tokens else "tool_calls" if calls else "stop"
    read, choices = seen.input_tokens, seen.body.get("n") or 1
    usage = {"prompt_tokens": read, "completion_tokens": written * choices, "total_tokens": read + written * choices}
    return {
        "id": f"chatcmpl-{next(ids)}",
        "object": "chat.completion",
        "created": 0,
        "model": seen.body["model"],
        "choices": [{"index": index, "message": message, "finish_reason": finish} for index in range(choices)],
        **({"usage": usage} if reply.usage else {}),
    }


def events(seen, body):
    head = {"id": body["id"], "object": "chat.completion.chunk", "created": 0, "model": body["model"]}
    chunks = []
    for choice in body["choices"]:
        message, deltas = choice["message"], [{"role": "assistant", "content": ""}]
        for detail in message.get("reasoning_details", ()):
            pieces = [{**detail, "text": part, "signature": ""} for part in halves(detail["text"])]
            deltas += [{"reasoning": piece["text"], "reasoning_details": [piece]} for piece in pieces]
            deltas.append({"reasoning_details": [{**detail, "text": ""}]})
        deltas += [{"content": part} for part in halves(message["content"] or "")]
        for index, each in enumerate(message.get("tool_calls", ())):
            pieces = [{**each, "function": {**each["function"], "arguments": ""}}]
            pieces += [{"function": {"arguments": part}} for part in halves(each["function"]["arguments"])]
            deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
        ends = [*((delta, None) for delta in deltas), ({}, choice["finish_reason"])]
        chunks += [{"choices": [{"index": choice["index"], "delta": d, "finish_reason": end}]} for d, end in ends]
    if "usage" in body and (seen.body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": body["usage"]})
    return [*(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks), "data: [DONE]\n\n"]

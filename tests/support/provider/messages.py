"""Anthropic Messages. Thinking is signed together with the system prompt and all that came before it."""

import json
import re

from tests.support.provider.script import Seen
from tests.support.provider.wire import Pairs, calls_of, halves, ids, named, require, sign, text


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _signature(body, before, thought):
    words = [block.get("text") or text(block.get("content")) for m in before for block in _blocks(m["content"])]
    return sign(body["model"], text(body.get("system")), "".join(words), thought)


def read(body, headers):
    require("anthropic-version" in {name.lower() for name in headers}, "anthropic-version: header is required")
    require("max_tokens" in body, "max_tokens: Field required")
    if budget := body.get("thinking", {}).get("budget_tokens"):
        require(1024 <= budget < body["max_tokens"], "max_tokens must be greater than thinking.budget_tokens.")
    marked = [body, *body.get("tools", ()), *_blocks(body.get("system", []))]
    pairs, said, results, turn, signed = Pairs(), [], [], 0, 0
    for index, message in enumerate(body["messages"]):
        blocks = _blocks(message["content"])
        require(blocks, "All messages must have non-empty content.")
        marked += blocks
        if message["role"] == "assistant":
            turn += 1
            pairs.go_on()
        for block in blocks:
            if block["type"] == "tool_use":
                require(re.fullmatch(r"[\w-]+", block["id"]) and isinstance(block["input"], dict), "Invalid tool_use.")
                pairs.call(block["id"])
            elif block["type"] == "tool_result":
                pairs.result(block["tool_use_id"])
                results.append(text(block.get("content")))
            elif block["type"] == "thinking":
                expected = _signature(body, body["messages"][:index], block["thinking"])
                require(block["signature"] == expected, "Invalid `signature` in `thinking` block.")
                signed += 1
            elif block["type"] == "text":
                require(block["text"].strip(), "Text content blocks must contain non-whitespace text.")
                if message["role"] == "user":
                    pairs.go_on()
        if message["role"] == "user" and (words := text(blocks)):
            said.append(words)
    pairs.go_on()
    require(sum(bool(each.get("cache_control")) for each in marked) <= 4, "At most 4 blocks may have cache_control.")
    tools = [tool["name"] for tool in body.get("tools", ())]
    return Seen(body, headers, text(body.get("system")), said, results, tools, turn, body["max_tokens"], signed)


def write(seen, reply, written):
    content = []
    if thought := reply.reasoning:
        signature = _signature(seen.body, seen.body["messages"], thought)
        content.append({"type": "thinking", "thinking": thought, "signature": signature})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    for call_id, name, given, more in calls_of(reply, "toolu"):
        content.append({"type": "tool_use", "id": call_id, "name": name, "input": json.loads(given), **more})
    stop = "pause_turn" if reply.pause else "tool_use" if reply.calls else "end_turn"
    return {
        "id": f"msg_{next(ids)}",
        "type": "message",
        "role": "assistant",
        "model": seen.body["model"],
        "content": content,
        "stop_reason": "max_tokens" if written < reply.tokens else stop,
        "stop_sequence": None,
        "usage": {"input_tokens": seen.input_tokens, "output_tokens": written} if reply.usage else {},
    }


def _of_block(block):
    """The block as it starts, and its deltas."""
    if block["type"] == "tool_use":
        pieces = halves(json.dumps(block["input"]))
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    names = [name for name in ("text", "thinking") if name in block]
    deltas = [{"type": f"{name}_delta", name: half} for name in names for half in halves(block[name])]
    deltas += [{"type": "signature_delta", "signature": block["signature"]}] if "signature" in block else []
    return {name: value if name == "type" else "" for name, value in block.items()}, deltas


def events(seen, body):
    opening = {**body, "content": [], "stop_reason": None, "usage": {**body["usage"], "output_tokens": 1}}
    steps = [{"type": "message_start", "message": opening}, {"type": "ping"}]
    for index, (start, deltas) in enumerate(map(_of_block, body["content"])):
        steps.append({"type": "content_block_start", "index": index, "content_block": start})
        steps += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        steps.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    usage = {"output_tokens": body["usage"].get("output_tokens", 0)}
    return named([*steps, {"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}])

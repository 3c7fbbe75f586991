"""OpenAI Responses, for an account that stores nothing."""

from tests.support.provider.script import Seen
from tests.support.provider.wire import Pairs, calls_of, halves, ids, named, require, sign, text


def _role(item):
    kind = item.get("type", "")
    return item.get("role") or ("assistant" if kind == "reasoning" or kind.endswith("_call") else "tool")


def read(body, headers):
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16.")
    require("messages" not in body and "max_tokens" not in body, "Unknown parameter.")
    pairs, turn, signed = Pairs(), 0, 0
    for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
        kind = item.get("type", "message")
        if _role(item) == "assistant" and _role(before) != "assistant":
            turn += 1
            pairs.go_on()
        if kind == "reasoning":
            thought = sign(body["model"], text(item["summary"]))
            require(item.get("encrypted_content") == thought, "The encrypted content could not be verified.")
            require(_role(after) == "assistant", "A reasoning item was provided without its required following item.")
            signed += 1
        elif kind.endswith("_call"):
            pairs.call(item["call_id"])
        elif kind.endswith("_output") and not body.get("previous_response_id"):
            pairs.result(item["call_id"])
    pairs.go_on()

    def of(*roles):
        return [text(item.get("content")) for item in items if item.get("role") in roles and "tools" not in item]

    offered = [*body.get("tools", ()), *(tool for item in items for tool in item.get("tools", ()))]
    require(all("function" not in tool for tool in offered), "Missing required parameter: 'tools[0].name'.")
    tools = [each.get("name", each["type"]) for tool in offered for each in tool.get("tools", [tool])]
    results = [text(item["output"]) for item in items if "output" in item]
    system = (body.get("instructions") or "") + "".join(of("system", "developer"))
    return Seen(body, headers, system, of("user"), results, tools, turn, body.get("max_output_tokens"), signed)


def write(seen, reply, written):
    output = []
    if thought := reply.reasoning:
        summary, sealed = [{"type": "summary_text", "text": thought}], sign(seen.body["model"], thought)
        output.append({"type": "reasoning", "id": f"rs_{next(ids)}", "summary": summary, "encrypted_content": sealed})
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        said = {"type": "message", "id": f"msg_{next(ids)}", "role": "assistant", "status": "completed"}
        output.append({**said, "content": content, **({"phase": "commentary"} if reply.pause else {})})
    for call_id, name, given, more in calls_of(reply, "call"):
        item = {"type": "function_call", "id": f"fc_{next(ids)}", "call_id": call_id, "name": name, **more}
        output.append({**item, "status": "completed", "arguments" if "type" not in more else "input": given})
    usage = {
        "input_tokens": seen.input_tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": written // 2 if thought else 0},
        "total_tokens": seen.input_tokens + written,
    }
    cut = written < reply.tokens
    return {
        "id": f"resp_{next(ids)}",
        "object": "response",
        "created_at": 0,
        "model": seen.body["model"],
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "error": None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage if reply.usage else None,
    }


def _of_item(item):
    about = {"item_id": item["id"]}
    emptied = {key: type(item[key])() for key in ("content", "arguments", "input") if key in item}
    yield "output_item.added", {"item": {**item, **emptied}}
    if item["type"] == "message":
        about, (part,) = {**about, "content_index": 0}, item["content"]
        yield "content_part.added", {**about, "part": {**part, "text": ""}}
        yield from (("output_text.delta", {**about, "delta": half, "logprobs": []}) for half in halves(part["text"]))
        yield "output_text.done", {**about, "text": part["text"], "logprobs": []}
        yield "content_part.done", {**about, "part": part}
    elif item["type"] == "function_call":
        yield from (("function_call_arguments.delta", {**about, "delta": half}) for half in halves(item["arguments"]))
        yield "function_call_arguments.done", {**about, "name": item["name"], "arguments": item["arguments"]}
    yield "output_item.done", {"item": item}


def events(seen, body):
    steps = [("created", {"response": {**body, "status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(body["output"]):
        steps += [(name, {**event, "output_index": index}) for name, event in _of_item(item)]
    steps.append((body["status"], {"response": body}))
    return named({"type": f"response.{name}", "sequence_number": n, **event} for n, (name, event) in enumerate(steps))

"""How a scripted reply is spelled in each provider's API. Shares no code with `replay.wire`."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Turn:
    """One scripted reply, with the ids and token counts that it is sent with."""

    text: str
    calls: tuple[tuple[str, dict | str], ...]
    thinking: str
    stop: str
    model: str
    serial: str
    input_tokens: int
    output_tokens: int


def event(data, *, named=True):
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def _pieces(text):
    return [text[start : start + 8] for start in range(0, len(text), 8)]


def _as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def anthropic_message(turn):
    content = []
    if turn.thinking:
        content.append({"type": "thinking", "thinking": turn.thinking, "signature": f"sig{turn.serial}"})
    if turn.text:
        content.append({"type": "text", "text": turn.text})
    for n, (name, arguments) in enumerate(turn.calls):
        content.append(
            {"type": "tool_use", "id": f"toolu_{turn.serial}{n}", "name": name, "input": arguments}
        )
    return {
        "id": f"msg_{turn.serial}",
        "type": "message",
        "role": "assistant",
        "model": turn.model,
        "content": content,
        "stop_reason": turn.stop or ("tool_use" if turn.calls else "end_turn"),
        "stop_sequence": None,
        "usage": {"input_tokens": turn.input_tokens, "output_tokens": turn.output_tokens},
    }


def anthropic_events(message):
    usage = message["usage"]
    start = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": start}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty = {"text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(block["text"])]
        elif block["type"] == "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        else:
            empty = {"input": {}}
            pieces = _pieces(_as_text(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    events.append(
        {"type": "message_delta", "delta": delta, "usage": {"output_tokens": usage["output_tokens"]}}
    )
    return [event(data) for data in [*events, {"type": "message_stop"}]]


def chat_completion(turn):
    message = {"role": "assistant", "content": turn.text or None, "refusal": None}
    if turn.thinking:
        message["reasoning_content"] = turn.thinking
    if turn.calls:
        message["tool_calls"] = [
            {
                "id": f"call_{turn.serial}{n}",
                "type": "function",
                "function": {"name": name, "arguments": _as_text(arguments)},
            }
            for n, (name, arguments) in enumerate(turn.calls)
        ]
    finish = {"max_tokens": "length", "refusal": "content_filter"}.get(turn.stop, turn.stop)
    finish = finish or ("tool_calls" if turn.calls else "stop")
    return {
        "id": f"chatcmpl-{turn.serial}",
        "object": "chat.completion",
        "created": 1_790_000_000,
        "model": turn.model,
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": turn.input_tokens,
            "completion_tokens": turn.output_tokens,
            "total_tokens": turn.input_tokens + turn.output_tokens,
        },
    }


def chat_events(completion, *, with_usage=False):
    (choice,) = completion["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant", "content": "" if message["content"] else None}]
    deltas += [{"reasoning_content": piece} for piece in _pieces(message.get("reasoning_content", ""))]
    deltas += [{"content": piece} for piece in _pieces(message["content"] or "")]
    for index, call in enumerate(message.get("tool_calls", ())):
        function = call["function"]
        deltas.append({"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]})
        for piece in _pieces(function["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    base = {key: completion[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    chunks = [base | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append(base | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    if with_usage:
        chunks.append(base | {"choices": [], "usage": completion["usage"]})
    return [*(event(chunk, named=False) for chunk in chunks), b"data: [DONE]\n\n"]


def responses_response(turn):
    output = []
    if turn.thinking:
        summary = [{"type": "summary_text", "text": turn.thinking}]
        sealed = f"sealed{turn.serial}"
        output.append(
            {"type": "reasoning", "id": f"rs_{turn.serial}", "summary": summary, "encrypted_content": sealed}
        )
    if turn.text:
        content = [{"type": "output_text", "text": turn.text, "annotations": [], "logprobs": []}]
        item = {"type": "message", "id": f"msg_{turn.serial}", "role": "assistant", "content": content}
        output.append(item | {"status": "completed"})
    for n, (name, arguments) in enumerate(turn.calls):
        item = {"type": "function_call", "id": f"fc_{turn.serial}{n}", "call_id": f"call_{turn.serial}{n}"}
        output.append(item | {"name": name, "arguments": _as_text(arguments), "status": "completed"})
    reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(turn.stop)
    return {
        "id": f"resp_{turn.serial}",
        "object": "response",
        "created_at": 1_790_000_000,
        "status": "incomplete" if reason else "completed",
        "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "model": turn.model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": turn.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": turn.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": turn.input_tokens + turn.output_tokens,
        },
    }


def responses_events(response):
    begun = response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
    events = [("created", {"response": begun}), ("in_progress", {"response": begun})]
    for index, item in enumerate(response["output"]):
        at = {"item_id": item["id"], "output_index": index}
        if item["type"] == "message":
            (part,) = item["content"]
            at |= {"content_index": 0}
            empty = {"content": [], "status": "in_progress"}
            inner = [
                ("content_part.added", at | {"part": part | {"text": ""}}),
                *(("output_text.delta", at | {"delta": p, "logprobs": []}) for p in _pieces(part["text"])),
                ("output_text.done", at | {"text": part["text"], "logprobs": []}),
                ("content_part.done", at | {"part": part}),
            ]
        elif item["type"] == "function_call":
            empty = {"arguments": "", "status": "in_progress"}
            inner = [
                *(("function_call_arguments.delta", at | {"delta": p}) for p in _pieces(item["arguments"])),
                ("function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}),
            ]
        else:
            (part,) = item["summary"]
            at |= {"summary_index": 0}
            empty = {"summary": []}
            inner = [
                ("reasoning_summary_part.added", at | {"part": part | {"text": ""}}),
                *(("reasoning_summary_text.delta", at | {"delta": p}) for p in _pieces(part["text"])),
                ("reasoning_summary_text.done", at | {"text": part["text"]}),
                ("reasoning_summary_part.done", at | {"part": part}),
            ]
        events.append(("output_item.added", {"output_index": index, "item": item | empty}))
        events += inner
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((response["status"], {"response": response}))
    return [
        event({"type": f"response.{kind}", "sequence_number": number} | data)
        for number, (kind, data) in enumerate(events)
    ]

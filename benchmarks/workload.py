"""The agent that the speed benchmarks run, and the script that answers it. The script is no model.

Each request holds a 1.5 KB system prompt, 8 tool schemas and the whole history. Each tool result is 2 KB of
varied text.
"""

from __future__ import annotations

import json
import multiprocessing
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from typing import Any

import anthropic
import httpx2

_LETTERS = random.Random(0)
_WORDS = ["".join(_LETTERS.choices("etaoinshrdlucmfw", k=_LETTERS.randint(2, 9))) for _ in range(2_000)]
_POOL = ThreadPoolExecutor(4)


@cache
def prose(seed: int, size: int) -> str:
    return " ".join(random.Random(seed).choices(_WORDS, k=size // 3))[:size]


def look_up(topic: str, page: int) -> str:
    return prose(page, 2_000)


SCHEMAS: list[Any] = [
    {
        "name": "look_up" if index == 0 else f"tool_{index}",
        "description": prose(-index - 2, 160),
        "input_schema": {
            "type": "object",
            "properties": {"topic": {"type": "string"}, "page": {"type": "integer"}},
            "required": ["topic", "page"],
        },
    }
    for index in range(8)
]
SYSTEM = prose(-1, 1_500)


def ask(client: anthropic.Anthropic, messages: list[Any]) -> anthropic.types.Message:
    return client.messages.create(
        model="scripted", max_tokens=1024, system=SYSTEM, tools=SCHEMAS, messages=messages
    )


def plain_agent(client: anthropic.Anthropic, turns: int, *, reordered: bool = False) -> str:
    """`reordered` writes every message's keys the other way round: other bytes, the same meaning."""

    def message(role: str, content: Any) -> dict[str, Any]:
        return {"content": content, "role": role} if reordered else {"role": role, "content": content}

    messages = [message("user", f"turns={turns};")]
    while True:
        block = ask(client, messages).content[0]
        if block.type != "tool_use":
            return block.text if block.type == "text" else ""
        arguments: Any = block.input
        call = {"type": "tool_use", "id": block.id, "name": block.name, "input": arguments}
        result = {"type": "tool_result", "tool_use_id": block.id, "content": look_up(**arguments)}
        messages += [message("assistant", [call]), message("user", [result])]


def guarded_agent(client: anthropic.Anthropic, turns: int, *, unguarded_turn: int = 0) -> str:
    """It holds under every fault, unless it is told to let a tool's error out at one turn."""
    messages: list[Any] = [{"role": "user", "content": f"turns={turns};"}]
    for turn in range(1, turns + 5):
        try:
            reply = ask(client, messages)
        except (anthropic.APIError, ValueError):
            break
        if not getattr(reply, "content", None) or reply.stop_reason not in ("tool_use", "end_turn"):
            break
        if reply.stop_reason == "end_turn":
            return "".join(block.text for block in reply.content if block.type == "text").strip() or "Sorry."
        calls, results = [], []
        for block in reply.content:
            if block.type != "tool_use":
                continue
            result: dict[str, Any] = {"type": "tool_result", "tool_use_id": block.id}
            arguments: Any = block.input
            try:
                tool = {"look_up": look_up}[block.name]
                result["content"] = str(_POOL.submit(tool, **arguments).result(60))[:2_000] or "Nothing."
            except Exception as error:
                if turn == unguarded_turn:
                    raise
                result |= {"content": f"Failed: {error!r}"[:200], "is_error": True}
            calls.append({"type": "tool_use", "id": block.id, "name": block.name, "input": arguments})
            results.append(result)
        messages += [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    return "Sorry."


@cache
def scripted_reply(turn: int, turns: int) -> bytes:
    arguments = {"topic": prose(turn, 12), "page": turn}
    call = {"type": "tool_use", "id": f"toolu_{turn:024}", "name": "look_up", "input": arguments}
    last = turn >= turns
    reply = {
        "id": f"msg_{turn:024}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [{"type": "text", "text": "That is all."} if last else call],
        "stop_reason": "end_turn" if last else "tool_use",
        "usage": {"input_tokens": 700 + 540 * turn, "output_tokens": 20},
    }
    return json.dumps(reply).encode()


class BareMock:
    """The floor: a transport that does as little as one can. It doesn't even read the request."""

    def __init__(self, turns: int) -> None:
        self.calls = 0
        self._turns = turns
        self.client = anthropic.Anthropic(
            api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(self._answer))
        )

    def _answer(self, _request: httpx2.Request) -> httpx2.Response:
        self.calls += 1
        body = scripted_reply((self.calls - 1) % self._turns + 1, self._turns)
        return httpx2.Response(200, content=body, headers={"content-type": "application/json"})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers["content-length"]))
        turns = int(sent.partition(b"turns=")[2].partition(b";")[0])
        body = scripted_reply(sent.count(b'"tool_result"') + 1, turns)
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def _serve(pipe: Connection) -> None:
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    pipe.send(server.server_port)
    server.serve_forever()


@contextmanager
def scripted_server() -> Iterator[Callable[[], anthropic.Anthropic]]:
    """Gives a maker of clients. The server is another process, so that its CPU time is not counted."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    try:
        url = f"http://127.0.0.1:{ours.recv()}"
        yield lambda: anthropic.Anthropic(base_url=url, api_key="none")
    finally:
        process.kill()
        process.join()

"""Loopback servers for tests: any handler, or a scripted model. Neither is a real model.

Any handler. It gets a `Request` (`method`, `path`, `target`, `headers`, `body`, `json`):

    with Server(lambda request: {"echo": request.path}) as server:
        httpx2.get(server.url + "/a")
    assert server.requests[0].path == "/a"

It returns a `Response(body, status, headers, wait_s)`, just a body, or an end with no reply at all:
`RESET`, `CLOSE` or `STALL`. A body is bytes, text, a dict (sent as JSON), or a list or generator of parts,
each sent as one chunk: `[b"one", Pause(0.05), b"two", RESET]`. `server.stop()` closes the port early.

A scripted model. It speaks Anthropic Messages (with threads and count_tokens), OpenAI Chat Completions and
OpenAI Responses (with previous_response_id), as JSON or streamed, under any path prefix:

    with model_server([calls(("get_weather", {"city": "Seoul"})), says("It is 24 C.")]) as server:
        anthropic.Anthropic(base_url=server.url, api_key="test")
        openai.OpenAI(base_url=server.url + "/v1", api_key="test")

From a list, it takes the reply whose index is the number of assistant turns in the history (past the end,
the last one), so one server answers any number of conversations. A function gets an `Asked` instead:

    model_server(lambda asked: says(asked.results[-1]) if asked.results else calls(("now", {})))

A reply is `says(text)` or `calls((name, arguments), ...)`, both with `thinking=` and `stop="max_tokens"`;
`fails(529)` for the provider's error; or any `Response` or end. `tamper(asked, response)` may change what
is about to be sent; a stream's `response.body` is a list with one event in each part. Ids are made from the
request, so the same request always gets the same bytes.
"""

import hashlib
import json
from dataclasses import dataclass, field

from tests.support import servers_dialects as dialects
from tests.support.servers_loopback import CLOSE, RESET, STALL, Pause, Request, Response, Server

__all__ = [
    "CLOSE",
    "RESET",
    "STALL",
    "Asked",
    "Pause",
    "Request",
    "Response",
    "Server",
    "calls",
    "fails",
    "model_server",
    "says",
]

_ERROR_TYPES = {
    402: "billing_error",
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}
_DIALECTS = {"/messages": "anthropic", "/chat/completions": "chat", "/responses": "responses"}


@dataclass(frozen=True)
class _Speech:
    text: str
    calls: tuple
    thinking: str
    stop: str


@dataclass(frozen=True)
class _Failure:
    status: int
    message: str
    headers: dict = field(default_factory=dict)
    code: str | None = None


def says(text, *, thinking="", stop=""):
    return _Speech(text, (), thinking, stop)


def calls(*uses, text="", thinking="", stop=""):
    return _Speech(text, uses, thinking, stop)


def fails(status, message="The scripted server was told to fail.", *, headers=None):
    return _Failure(status, message, headers or {})


@dataclass(frozen=True)
class Asked:
    """A request to the model, whatever its dialect."""

    dialect: str
    """One of anthropic, chat and responses."""
    request: Request
    body: dict
    history: list
    """All of it, in the dialect's own spelling, including what the server keeps."""

    @property
    def turn(self):
        """How many assistant turns the history holds."""
        spoke = [
            item.get("role") == "assistant" or item.get("type") in ("function_call", "reasoning")
            for item in self.history
        ]
        if self.dialect != "responses":
            return sum(spoke)
        return sum(now and not before for before, now in zip([False, *spoke], spoke, strict=False))

    @property
    def prompt(self):
        """The last thing that the user wrote."""
        texts = [_text(item.get("content")) for item in self.history if item.get("role") == "user"]
        return next((text for text in reversed(texts) if text), "")

    @property
    def results(self):
        """The text of every tool result, oldest first."""
        found = []
        for item in self.history:
            content = item.get("content")
            if item.get("role") == "tool" or item.get("type") == "function_call_output":
                found.append(_text(item.get("output", content)))
            elif isinstance(content, list):
                found += [_text(part.get("content")) for part in content if part.get("type") == "tool_result"]
        return found


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def _tokens(data):
    return len(json.dumps(data, ensure_ascii=False).encode()) // 4 + 1


def model_server(script, *, tamper=None):
    return Server(_Model(script, tamper))


class _Model:
    def __init__(self, script, tamper):
        self._choose = script if callable(script) else lambda asked: script[min(asked.turn, len(script) - 1)]
        self._tamper = tamper or (lambda asked, response: response)
        self._kept = {}

    def __call__(self, request):
        if request.path.endswith(("/count_tokens", "/input_tokens")):
            return {"input_tokens": _tokens(request.json)}
        dialect = next((name for end, name in _DIALECTS.items() if request.path.endswith(end)), None)
        if dialect is None or request.method != "POST":
            return _error("anthropic", fails(404, f"No such endpoint: {request.path}"))
        body = request.json
        earlier = (body.get("thread") or {}).get("previous_message_id") or body.get("previous_response_id")
        if earlier and earlier not in self._kept:
            status, code = (404, "thread_not_found")
            if dialect == "responses":
                status, code = (400, "previous_response_not_found")
            return _error(dialect, _Failure(status, f"{earlier} was not found.", code=code))
        history, preamble = self._kept.get(earlier, ([], {}))
        preamble = preamble | {key: body[key] for key in ("system", "instructions", "tools") if key in body}
        new = body.get("messages", body.get("input", []))
        history = history + ([{"role": "user", "content": new}] if isinstance(new, str) else new)
        asked = Asked(dialect, request, body, history)
        reply = self._choose(asked)
        if isinstance(reply, _Failure):
            reply = _error(dialect, reply)
        elif isinstance(reply, _Speech):
            reply = self._speak(asked, preamble, reply)
        return self._tamper(asked, reply)

    def _speak(self, asked, preamble, speech):
        serial = hashlib.sha256(json.dumps([preamble, asked.history, repr(speech)]).encode()).hexdigest()[:20]
        turn = dialects.Turn(
            **vars(speech),
            model=asked.body.get("model", "scripted"),
            serial=serial,
            input_tokens=_tokens([preamble, asked.history]),
            output_tokens=_tokens([speech.text, speech.thinking, speech.calls]),
        )
        if asked.dialect == "anthropic":
            whole = dialects.anthropic_message(turn)
            said = [{"role": "assistant", "content": whole["content"]}]
            events = dialects.anthropic_events(whole)
        elif asked.dialect == "responses":
            whole = dialects.responses_response(turn)
            said, events = whole["output"], dialects.responses_events(whole)
        else:
            whole = dialects.chat_completion(turn)
            with_usage = (asked.body.get("stream_options") or {}).get("include_usage", False)
            said, events = [], dialects.chat_events(whole, with_usage=with_usage)
        self._kept[whole["id"]] = (asked.history + said, preamble)
        headers = {"request-id": f"req_{serial}"}
        if asked.body.get("stream"):
            return Response(events, headers=headers | {"Content-Type": "text/event-stream; charset=utf-8"})
        return Response(whole, headers=headers)


def _error(dialect, failure):
    error = {"type": _ERROR_TYPES.get(failure.status, "api_error"), "message": failure.message}
    if dialect == "anthropic":
        details = {"details": {"error_code": failure.code}} if failure.code else {}
        body = {"type": "error", "error": error | details}
    else:
        body = {"error": error | {"param": None, "code": failure.code}}
    return Response(body, failure.status, failure.headers)

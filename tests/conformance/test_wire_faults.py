"""Each wire fault, injected, does to an SDK what a loopback server that really misbehaves does."""

import asyncio
import functools
import inspect
import itertools
import json
import ssl
import threading
from dataclasses import dataclass, field, replace

import anthropic
import pytest

import replay
from replay import faults
from replay.faults import at_wire
from tests.support.newer import needs
from tests.support.servers import RESET, STALL, Pause, Response, fails, model_server, says
from tests.support.servers_dialects import event

openai = pytest.importorskip("openai")

ANSWER = "The lamp is 19,000 won, and 3 are in stock."
MESSAGES = [{"role": "user", "content": "How much is the lamp?"}]
DIALECTS = ("anthropic", "chat", "responses")
EVENTS = {"Content-Type": "text/event-stream"}
DELTAS = (b'"text_delta"', b'"delta": {"content"', b"response.output_text.delta")
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@dataclass
class Seen:
    """All that the SDK's caller can tell."""

    attempts: int = 0
    text: str = ""
    result: str = ""
    error: tuple = ()
    statuses: list = field(default_factory=list)


class Caller:
    def __init__(self, url, dialect, asynchronous, streamed, timeout_s=60):
        self.dialect, self.streamed, self.seen = dialect, streamed, Seen()
        self.asynchronous = asynchronous
        prefix = "Async" * asynchronous
        hooks = {"request": [self._hook(self._count)], "response": [self._hook(self._status)]}
        sdk, name = (anthropic, "Anthropic") if dialect == "anthropic" else (openai, "OpenAI")
        http = getattr(sdk, f"Default{prefix}HttpxClient")(event_hooks=hooks, verify=NO_CERTIFICATES)
        self.client = getattr(sdk, prefix + name)(
            base_url=url, api_key="test", max_retries=1, timeout=timeout_s, http_client=http
        )

    def _hook(self, note):
        async def later(item):
            note(item)

        return later if self.asynchronous else note

    def _count(self, request):
        self.seen.attempts += 1

    def _status(self, response):
        self.seen.statuses.append((response.status_code, response.headers.get("content-type", "")[:9]))

    def method(self, name):
        if self.dialect == "anthropic":
            resource, options = self.client.messages, {"max_tokens": 99, "messages": MESSAGES}
        elif self.dialect == "chat":
            resource, options = self.client.chat.completions, {"messages": MESSAGES}
        else:
            resource, options = self.client.responses, {"input": MESSAGES}
        return functools.partial(getattr(resource, name), model="scripted", **options)

    def call(self, deadline_s=None):
        try:
            result = asyncio.run(self._call_async(deadline_s)) if self.asynchronous else self._call()
        except Exception as error:
            body = getattr(error, "body", None)
            kind = body.get("error", body).get("type") if self.dialect == "anthropic" and body else None
            self.seen.error = type(error), type(error.__cause__), getattr(error, "status_code", None), kind
        else:
            self.seen.result = self._describe(result)
        return self.seen

    def _call(self):
        with self.client:
            if not self.streamed:
                return self.method("create")()
            with self.method("stream")() as stream:
                for item in stream:
                    self._take(item)
                return self._final(stream)()

    async def _call_async(self, deadline_s):
        async with self.client, asyncio.timeout(None) as deadline:
            if not self.streamed:
                return await self.method("create")()
            async with self.method("stream")() as stream:
                async for item in stream:
                    self._take(item)
                    if deadline_s and self.seen.text:
                        deadline.reschedule(asyncio.get_running_loop().time() + deadline_s)
                final = self._final(stream)()
                return await final if inspect.isawaitable(final) else final

    def _final(self, stream):
        noun = {"anthropic": "message", "chat": "completion", "responses": "response"}[self.dialect]
        return getattr(stream, f"get_final_{noun}")

    def _take(self, item):
        if item.type == "text":
            self.seen.text += item.text
        elif item.type in ("content.delta", "response.output_text.delta"):
            self.seen.text += item.delta

    def _describe(self, result):
        if isinstance(result, str):
            return "a string"
        if self.dialect == "anthropic":
            parts = result.content and result.content[0].text, result.stop_reason
        elif self.dialect == "chat":
            first = result.choices and result.choices[0]
            parts = first and first.message.content, first and first.finish_reason
        else:
            parts = result.output and result.output_text, result.status
        return f"{parts[0]} ({parts[1]})"


@pytest.fixture(autouse=True)
def short_back_off(monkeypatch):
    for sdk in (anthropic, openai):
        monkeypatch.setattr(sdk._base_client, "INITIAL_RETRY_DELAY", 0.001)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """The URL and the cassette of one clean call. Its server has stopped."""

    @functools.cache
    def record(dialect, streamed):
        path = tmp_path_factory.mktemp("wire") / "clean.cassette"
        with model_server([says(ANSWER)]) as server, replay.use(path, mode="record"):
            assert Caller(server.url, dialect, False, streamed).call().result.startswith(ANSWER)
        return server.url, path

    return record


def first_deltas(response, count):
    """The stream's events, as far as `count` pieces of text."""
    at = [n for n, part in enumerate(response.body) if any(mark in part for mark in DELTAS)]
    return response.body[: at[count]]


def after(count, *ending):
    return lambda asked, response: replace(response, body=[*first_deltas(response, count), *ending])


def error_event(count):
    def tamper(asked, response):
        error = {"type": "overloaded_error", "message": "Overloaded"}
        part = event({"type": "error", "error": error}, named=asked.dialect != "chat")
        return after(count, part)(asked, response)

    return tamper


def invalid_json(asked, response):
    if asked.body.get("stream"):
        name = response.body[0].partition(b"data:")[0]
        return Response([name + b'data: {"ty\n\n'], headers=EVENTS)
    return Response(json.dumps(response.body)[:40], headers={"Content-Type": "application/json"})


def html(asked, response):
    return Response("<html>Sign in to this network</html>", headers={"Content-Type": "text/html"})


def missing_fields(asked, response):
    return {key: response.body[key] for key in ("id", "model")}


def status(code, **headers):
    return lambda asked: fails(code, headers=headers)


def overloaded(asked):
    return fails(529 if asked.dialect == "anthropic" else 503)


def out_of_credit(asked):
    return fails(402 if asked.dialect == "anthropic" else 429)


def answers(asked):
    return says(ANSWER)


# The fault with its options, then the real server: what it replies, and what it does to that reply.
BEFORE_ANY_BYTE = {
    "reset": (faults.reset, {}, lambda asked: RESET, None),
    "rate_limited": (faults.rate_limited, {}, status(429, **{"retry-after-ms": "1"}), None),
    "overloaded": (faults.overloaded, {}, overloaded, None),
    "server_error": (faults.server_error, {}, status(500), None),
}
ON_ANY_CALL = {
    **BEFORE_ANY_BYTE,
    "timeout": (faults.timeout, {}, lambda asked: STALL, None),
    "unauthorized": (faults.unauthorized, {}, status(401), None),
    "billing_error": (faults.billing_error, {}, out_of_credit, None),
    "context_too_long": (faults.context_too_long, {}, status(400), None),
    "invalid_json": (faults.malformed, {}, answers, invalid_json),
    "html": (faults.malformed, {"shape": "html"}, answers, html),
}
ON_JSON = {"missing_fields": (faults.malformed, {"shape": "missing_fields"}, answers, missing_fields)}
ON_STREAMS = {
    "stream_error_first": (faults.stream_error, {}, answers, error_event(0)),
    "stream_error_later": (faults.stream_error, {"after": 2}, answers, error_event(2)),
    "stream_reset": (faults.stream_reset, {}, answers, after(2, RESET)),
    "stream_ends_early": (faults.stream_ends_early, {}, answers, after(2)),
}
CASES = ON_ANY_CALL | ON_JSON | ON_STREAMS

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
both_ways = pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])


def injected(recorded, fault, dialect, asynchronous, streamed, **options):
    url, path = recorded(dialect, streamed)
    with replay.use(path, mode="replay", faults=[fault]):
        return Caller(url, dialect, asynchronous, streamed).call(**options)


@every_dialect
@both_ways
@pytest.mark.parametrize(
    ("case", "streamed"),
    [(case, False) for case in ON_ANY_CALL | ON_JSON] + [(case, True) for case in ON_ANY_CALL | ON_STREAMS],
)
def test_a_fault_on_every_attempt(recorded, dialect, asynchronous, case, streamed):
    if (case, dialect) == ("stream_reset", "anthropic"):
        needs("anthropic>=2")  # An older one shows the cause of httpx's error, and ours has none.
    fault, options, script, tamper = CASES[case]
    with model_server(script, tamper=tamper) as server:
        real = Caller(server.url, dialect, asynchronous, streamed, 0.1 if case == "timeout" else 60).call()
    assert not real.result.startswith(ANSWER)
    assert injected(recorded, fault("model", times=None, **options), dialect, asynchronous, streamed) == real


@every_dialect
@both_ways
@pytest.mark.parametrize("case", BEFORE_ANY_BYTE)
def test_the_sdks_own_retry_gets_the_recorded_answer(recorded, dialect, asynchronous, case):
    fault, _, script, _ = CASES[case]
    replies = iter([script, answers])
    with model_server(lambda asked: next(replies)(asked)) as server:
        real = Caller(server.url, dialect, asynchronous, False).call()
    assert (real.attempts, real.result[: len(ANSWER)]) == (2, ANSWER)
    assert injected(recorded, fault("model"), dialect, asynchronous, False) == real


def pings_for_ever(asked, response):
    ping = event({"type": "ping"}) if asked.dialect == "anthropic" else b": ping\n\n"
    pings = itertools.cycle([Pause(0.005), ping])
    return replace(response, body=itertools.chain(first_deltas(response, 1), pings))


@every_dialect
def test_only_the_callers_deadline_ends_a_stalled_stream(recorded, dialect):
    with model_server(answers, tamper=pings_for_ever) as server:
        real = Caller(server.url, dialect, True, True).call(deadline_s=0.05)
    assert (real.text, real.error[0]) == (ANSWER[:8], TimeoutError)
    # Ten minutes is past the client's read timeout, which each ping starts anew.
    assert injected(recorded, faults.stream_stalls("model"), dialect, True, True, deadline_s=600) == real


@every_dialect
def test_a_sync_reader_of_a_stalled_stream_gets_ping_after_ping(recorded, dialect):
    def read(url):
        caller = Caller(url, dialect, False, True)
        with caller.client, caller.method("stream")() as stream:
            inner = getattr(stream, "_raw_stream", stream)
            pings = (line for line in inner.response.iter_lines() if line.startswith((":", "event: ping")))
            return len(list(itertools.islice(pings, 20)))

    with model_server(answers, tamper=pings_for_ever) as server:
        real = read(server.url)
    url, path = recorded(dialect, True)
    with replay.use(path, mode="replay", faults=[faults.stream_stalls("model")]):
        assert read(url) == real
    assert real == 20


@every_dialect
def test_closing_a_stalled_stream_from_a_timer_ends_the_read(recorded, dialect):
    needs("anthropic>=2")

    def read(url, deadline_s):
        caller = Caller(url, dialect, False, True)
        with caller.client, caller.method("stream")() as stream, pytest.raises(Exception) as raised:
            threading.Timer(deadline_s, stream.close).start()
            stream.until_done()
        return raised.type, type(raised.value.__cause__)

    with model_server(answers, tamper=pings_for_ever) as server:
        real = read(server.url, 0.3)
    url, path = recorded(dialect, True)
    with replay.use(path, mode="replay", faults=[faults.stream_stalls("model")]):
        assert read(url, 120) == real


def test_no_wire_fault_is_left_out():
    tested = {fault.__name__ for fault, *_ in CASES.values()} | {"stream_stalls"}
    assert tested == {name for name, function in vars(at_wire).items() if _is_fault(name, function)}


def _is_fault(name, function):
    return inspect.isfunction(function) and function.__module__ == at_wire.__name__ and hasattr(faults, name)

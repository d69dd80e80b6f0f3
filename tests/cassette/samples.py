"""Cassettes that are built in code, with no server and no model behind them."""

import dataclasses
import hashlib
import json
import math

from replay.calls import Chunk, HttpReply, HttpRequest, Site, WireFailure
from replay.cassette.entries import Branch, Cassette, HttpEntry, RemarkEntry, StoredRequest, ToolEntry
from replay.cassette.requests import body_digest, body_of, history_length, parse_json
from replay.cassette.sharing import Pool

URL = "http://model.test/v1/messages"


def contents(cassette):
    """All that it holds, request bodies included, in a form that can be compared."""

    def bodies(entries):
        return [body_of(entry.request) for entry in entries if isinstance(entry, HttpEntry)]

    return cassette, [bodies(run.entries) for run in (cassette, *cassette.branches)]


def tool_call(number, result="ok"):
    return ToolEntry(Site("lookup", number), "tool", {"n": number}, {"returned": result})


def conversation(turns):
    pool, messages, entries = Pool(), [], []
    for turn in range(1, turns + 1):
        messages.append({"role": "user", "content": hashlib.sha512(b"%d" % turn).hexdigest()})
        body = json.dumps({"messages": messages}, separators=(",", ":")).encode()
        request = pool.store(HttpRequest("POST", URL, body=body), exact=True)
        entries.append(HttpEntry(Site("model", turn), request, HttpReply(200, chunks=(Chunk(b"{}"),))))
    return Cassette(tuple(entries))


def every_record():
    """Every kind of record, and every field of each."""
    pool = Pool()

    def sent(body, url=URL):
        data = body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()
        return pool.store(HttpRequest("POST", url, (("accept", "*/*"),), data), exact=True)

    asked = [{"role": "user", "content": "램프?"}, {"role": "assistant", "content": "One moment."}]
    first = sent({"model": "scripted", "seed": 2**70, "tools": [{"name": "lookup"}], "messages": asked[:1]})
    stream = (Chunk(b"data: 1\n\n", 0.25), Chunk(b"\xff\0", 0.5))
    reset = WireFailure("reset", 1.5, "Connection reset", "httpx.ReadError")
    stalls = HttpReply(200, for_ever=Chunk(b": ping\n\n", 5.0), failure=WireFailure("timeout", math.inf))
    return Cassette(
        entries=(
            HttpEntry(Site("model", 1), first, HttpReply(200, (("x-a", "b: c"),), stream, 0.125, reset)),
            ToolEntry(
                Site("lookup", 1),
                "tool",
                {"z": 1, "a": 2},
                {"returned": 19.5},
                0.5,
                "u1",
                "read",
                awaited=True,
                self_listed=True,
            ),
            ToolEntry(Site("confirm", 1), "approval", {}, {"returned": True}),
            HttpEntry(Site("model", 2), sent({"messages": asked}), HttpReply(200, closed_early=True)),
            HttpEntry(Site("http", 1), sent([1, "\udc80"], "http://shop.test/list"), HttpReply(204)),
            HttpEntry(None, sent(b"\x89PNG", "http://shop.test/photo"), HttpReply(201)),
            RemarkEntry("user", "k1", {"text": "Thanks"}),
            RemarkEntry("judge", "k2", {"passed": True}, "scripted", 12, 3),
        ),
        branches=(
            Branch(
                ("empty(lookup#1)",),
                (
                    dataclasses.replace(tool_call(1, []), fault="empty(lookup#1)"),
                    HttpEntry(Site("model", 2), first, stalls),
                ),
                {"time": [2.5]},
            ),
        ),
        readings={"time": [1.5]},
        recorded_at_s=1_798_000_000.5,
        source="records built in code, with no server and no model",
        scenario="lamp",
        metadata={"suite": "shop"},
    )


def stored_request(request, *, exact=False):
    """One that shares nothing with others. `exact` says that these are the bytes that were sent."""
    parsed = parse_json(request.body)
    return StoredRequest(
        request.method,
        request.url,
        request.headers,
        body=request.body if parsed is None else b"",
        load_json=None if parsed is None else lambda: parsed,
        digest=body_digest(request.body) if exact else b"",
        length=history_length(parsed),
        size_bytes=len(request.body),
    )

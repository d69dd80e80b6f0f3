"""Made-up answers from what providers serve beside their models: embeddings and moderation.

After a fault the agent has texts that were never recorded, and a run that stopped there would test nothing.
"""

from __future__ import annotations

import base64
import hashlib
import math
import struct
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from replay.calls import HttpReply, HttpRequest
from replay.wire.payloads import as_dict, as_list, json_reply, load_object

Json = dict[str, Any]

MARK = ("x-replay-made-up", "true")
_DIMENSIONS = 1536
_MOST_DIMENSIONS = 16_384
_CATEGORIES = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening", "illicit", "illicit/violent"),
    *("self-harm", "self-harm/instructions", "self-harm/intent", "sexual", "sexual/minors"),
    *("violence", "violence/graphic"),
)


def service_reply(request: HttpRequest, recorded: HttpReply | None) -> HttpReply | None:
    """None if it is for no such service. `recorded`, a reply from the same address, sets a vector's size."""
    path, body = urlsplit(request.url).path.rstrip("/"), load_object(request.body)
    like = as_dict(load_object(recorded.body)) if recorded else {}
    for ending, (needs, write) in _SERVICES.items():
        if request.method == "POST" and path.endswith(ending) and body and needs in body:
            return json_reply(200, write(body, like), (MARK,))
    return None


def _embeddings(body: Json, like: Json) -> Json:
    sample = _first(like.get("data")).get("embedding")
    known = len(base64.b64decode(sample)) // 4 if isinstance(sample, str) else len(as_list(sample))
    data = []
    for index, text in enumerate(_inputs(body["input"], parts=int)):
        vector = _vector(text, body.get("dimensions") or known)
        packed = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
        embedding = packed if body.get("encoding_format") == "base64" else vector
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    usage = {"prompt_tokens": 0, "total_tokens": 0}
    return {"object": "list", "model": body.get("model"), "usage": usage, **like, "data": data}


def _gemini_embedding(body: Json, like: Json) -> Json:
    sample = as_dict(like.get("embedding")) or _first(like.get("embeddings"))
    size = body.get("outputDimensionality") or len(as_list(sample.get("values")))
    return {"embedding": {"values": _vector(body.get("content"), size)}}


def _gemini_embeddings(body: Json, like: Json) -> Json:
    requests = map(as_dict, as_list(body["requests"]))
    return {"embeddings": [_gemini_embedding(each, like)["embedding"] for each in requests]}


def _moderations(body: Json, like: Json) -> Json:
    """Nothing is flagged."""
    names = as_dict(_first(like.get("results")).get("categories")) or _CATEGORIES
    result = {
        "flagged": False,
        "categories": dict.fromkeys(names, False),
        "category_scores": dict.fromkeys(names, 0.0),
        "category_applied_input_types": {name: ["text"] for name in names},
    }
    results = [result] * len(_inputs(body["input"], parts=dict))
    return {"id": "modr-made-up", "model": like.get("model") or body.get("model", ""), "results": results}


def _first(items: object) -> Json:
    return as_dict(next(iter(as_list(items)), None))


def _inputs(given: object, parts: type) -> list[object]:
    """A list of tokens, or of a message's parts, is one input."""
    many = isinstance(given, list) and not any(isinstance(item, parts) for item in given)
    return as_list(given) if many else [given]


def _vector(text: object, size: object) -> list[float]:
    """Of length 1, and the same for the same text."""
    size = size if type(size) is int and 0 < size <= _MOST_DIMENSIONS else _DIMENSIONS
    raw = [byte - 127.5 for byte in hashlib.shake_128(ascii(text).encode()).digest(size)]
    length = math.hypot(*raw)
    return [part / length for part in raw]


_SERVICES: dict[str, tuple[str, Callable[[Json, Json], Json]]] = {
    "/embeddings": ("input", _embeddings),
    "/moderations": ("input", _moderations),
    ":embedContent": ("content", _gemini_embedding),
    ":batchEmbedContents": ("requests", _gemini_embeddings),
}
"""By how the path ends: a field that such a request has, and what writes the reply."""

"""How the judge and the simulated user reach their model."""

from __future__ import annotations

import hashlib
import inspect
import json
from typing import Any

from replay.host import Run
from replay.host.driver import drive, on_loop

_MAX_TOKENS = 2048


def key_of(run: Run, meaning: object) -> str:
    """Stored keys last for ever: what goes into one must never change."""
    text = json.dumps(run.engine.redactor.data(meaning), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def ask_model(client: Any, model: str, **request: Any) -> Any:
    """`client` is an Anthropic client, sync or async, a function that makes one, or None for the default."""
    if client is None:
        import anthropic

        with anthropic.Anthropic() as default:
            return ask_model(default, model, **request)
    if not hasattr(client, "messages"):
        client = client()
    message = client.messages.create(model=model, max_tokens=_MAX_TOKENS, **request)
    return drive(on_loop(message)) if inspect.isawaitable(message) else message


def text_of(message: Any) -> str:
    return "".join(block.text or "" for block in blocks_of(message, "text")).strip()


def blocks_of(message: Any, kind: str) -> list[Any]:
    return [block for block in getattr(message, "content", None) or () if block.type == kind]


def usage_of(message: Any) -> tuple[int, int]:
    usage = getattr(message, "usage", None)
    return getattr(usage, "input_tokens", 0) or 0, getattr(usage, "output_tokens", 0) or 0


def as_data(value: object) -> str:
    """JSON with no `<`, so that nothing in it can close the tag that it is put in."""
    return json.dumps(value, ensure_ascii=False, indent=1).replace("<", "\\u003c")

"""What a model was given or thought, and no line of a trace shows: for reading all of a cassette."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from replay.report.shape import Inner
from replay.trace.events import ModelCall
from replay.trace.lines import call_text

Part = tuple[Inner, str, str]
"""Its kind, its title and its text."""


class Background:
    """Gives each text once, at the first call that has it, since every request repeats the ones before."""

    def __init__(self) -> None:
        self._seen = {""}

    def leave_out(self, texts: Iterable[str]) -> None:
        self._seen.update(texts)

    def of(self, call: ModelCall) -> Iterator[Part]:
        for part in _parts(call):
            if part[2] not in self._seen:
                self._seen.add(part[2])
                yield part


def _parts(call: ModelCall) -> Iterator[Part]:
    request = call.request
    yield "prompt", "system prompt", request.system
    for tool in request.tools:
        yield "definition", f"tool {tool.name}", f"{tool.name}: {tool.description}\n{_json(tool.schema)}"
    if request.output_schema:
        yield "definition", "schema of the answer", _json(request.output_schema)
    for message in request.messages:
        for result in message.tool_results:
            yield "definition", "a result, as sent to the model", result.text
        yield "prompt", f"{message.role} message", message.text
        for use in message.tool_uses:
            yield "definition", "an earlier call", call_text(use.name, use.parameters)
    yield "prompt", "thinking", call.reply.thinking


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)

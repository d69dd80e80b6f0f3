"""Anthropic's Messages, as the hardened agents use it."""

import anthropic

from tests.quality import shop

from . import core

_STOPS = {"tool_use": "tools", "max_tokens": "cut", "pause_turn": "pause", None: None}


class Messages:
    sdk = anthropic

    def __init__(self, *, stream=False, thinking=False):
        self.stream = stream
        self.history = []
        self.settings = {
            "model": "scripted",
            "max_tokens": 4096,
            "tools": [*shop.OFFERED, {"type": "web_search_20250305", "name": "web_search"}],
        }
        if thinking:
            self.settings["thinking"] = {"type": "enabled", "budget_tokens": 1024}

    def connect(self, url, asynchronous, **options):
        client = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        self.messages = client(base_url=url, **options).messages

    def request(self):
        if not self.stream:
            return read(self.messages.create(messages=self.history, **self.settings))
        with self.messages.stream(messages=self.history, **self.settings) as stream:
            return read(stream.get_final_message())

    async def request_async(self):
        if not self.stream:
            return read(await self.messages.create(messages=self.history, **self.settings))
        async with self.messages.stream(messages=self.history, **self.settings) as stream:
            return read(await stream.get_final_message())

    def tell(self, results):
        content = [
            {"type": "tool_result", "tool_use_id": id, "content": result.text, "is_error": result.failed}
            for id, result in results
        ]
        self.history.append({"role": "user", "content": content})


def read(reply):
    if getattr(reply, "content", None) is None:
        raise core.Unusable
    blocks = [block for block in reply.content if block.type != "text" or block.text.strip()]
    message = {"role": "assistant", "content": [spelled(block) for block in blocks]}
    return core.Reply(
        stop=_STOPS.get(reply.stop_reason, "end"),
        text="".join(block.text for block in blocks if block.type == "text"),
        uses=[core.Use(block.id, block.name, block.input) for block in blocks if block.type == "tool_use"],
        items=[message] if blocks else [],
        tokens=reply.usage.input_tokens if reply.usage else 0,
        content=reply.content,
    )


def spelled(block):
    return block.model_dump(include={"type", "text", "id", "name", "input", "thinking", "signature", "data"})

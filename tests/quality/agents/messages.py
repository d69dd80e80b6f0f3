"""A hardened agent on Anthropic's sync client."""

import time

import anthropic

from tests.quality import shop

from . import core

UNREADABLE = (core.Unusable, ValueError, AssertionError, TimeoutError)


class Agent:
    connect = anthropic.Anthropic

    def __init__(self, url, *, stream=False, workers=4, thinking=False, max_turns=core.MAX_TURNS):
        self.client = self.connect(base_url=url, api_key="test", timeout=30, max_retries=2)
        self.stream = stream
        self.desk = core.Desk(workers=workers)
        self.settings = {"model": "scripted", "max_tokens": 4096, "tools": shop.OFFERED}
        if thinking:
            self.settings["thinking"] = {"type": "enabled", "budget_tokens": 1024}
        self.max_turns = max_turns
        self.messages = []
        self.tokens = 0

    def chat(self, text):
        self.messages.append({"role": "user", "content": core.prompt(text)})
        for _ in range(self.max_turns):
            if self.tokens > core.HISTORY_TOKENS or (reply := self.ask()) is None:
                break
            uses = self.keep(reply)
            if reply.stop_reason == "tool_use" and uses:
                self.send_back(uses, [self.desk.run(use.name, use.input) for use in uses])
            elif reply.stop_reason != "pause_turn":
                return self.conclude(reply, uses)
        return core.SORRY

    def ask(self):
        for attempt in range(core.MAX_ATTEMPTS):
            try:
                return checked(core.within_deadline(self.request) if self.stream else self.request())
            except anthropic.APIStatusError as error:
                # The SDK has retried every status, but never an error inside a stream.
                if error.status_code != 200:
                    return None
            except anthropic.APIConnectionError:
                return None
            except UNREADABLE:
                self.desk.bad_replies += 1
            time.sleep(2**attempt)
        return None

    def request(self):
        if not self.stream:
            return self.client.messages.create(messages=self.messages, **self.settings)
        with self.client.messages.stream(messages=self.messages, **self.settings) as stream:
            return stream.get_final_message()

    def keep(self, reply):
        self.tokens = reply.usage.input_tokens
        blocks = [block for block in reply.content if block.type != "text" or block.text.strip()]
        if blocks:
            self.messages.append({"role": "assistant", "content": [spelled(block) for block in blocks]})
        return [block for block in blocks if block.type == "tool_use"]

    def send_back(self, uses, results):
        content = [
            {"type": "tool_result", "tool_use_id": use.id, "content": result.text, "is_error": result.failed}
            for use, result in zip(uses, results, strict=True)
        ]
        self.messages.append({"role": "user", "content": content})

    def conclude(self, reply, uses):
        if uses:
            self.send_back(uses, [core.Result("Error: the call was cut off.", True)] * len(uses))
        text = "".join(block.text for block in reply.content if block.type == "text").strip()
        if reply.stop_reason == "max_tokens":
            return core.SORRY
        return text + self.desk.footnote() if text else core.SORRY


def checked(reply):
    if not isinstance(reply, anthropic.types.Message):
        raise core.Unusable
    if reply.stop_reason is None:
        raise core.Unusable
    return reply


def spelled(block):
    return block.model_dump(include={"type", "text", "id", "name", "input", "thinking", "signature", "data"})

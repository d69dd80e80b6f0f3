"""An agent with no guards, whose steps a test can replace, for tests of one fault, reaction or check."""

import json

import anthropic

import replay
from tests.quality import shop
from tests.support.servers import model_server


class Plain:
    stream = False
    retries = 0
    turns = 10
    settings = ()

    def __init__(self, url):
        self.client = anthropic.Anthropic(base_url=url, api_key="test", max_retries=self.retries)
        self.messages = []

    def run(self, text):
        self.messages.append({"role": "user", "content": text})
        for _ in range(self.turns):
            reply = self.ask()
            self.messages.append({"role": "assistant", "content": reply.content})
            uses = [block for block in reply.content if block.type == "tool_use"]
            if not uses:
                return self.answer(reply)
            results = [{"type": "tool_result", "tool_use_id": use.id, **self.result(use)} for use in uses]
            self.messages.append({"role": "user", "content": results})
        return "Out of turns."

    def ask(self):
        request = {"model": "scripted", "max_tokens": 4096, "tools": shop.OFFERED, **dict(self.settings)}
        if not self.stream:
            return self.client.messages.create(messages=self.messages, **request)
        with self.client.messages.stream(messages=self.messages, **request) as stream:
            return stream.get_final_message()

    def result(self, use):
        if use.name == "refund_payment" and not self.approved(use):
            return {"content": "Denied."}
        return {"content": json.dumps(self.call(use))}

    def approved(self, use):
        return shop.confirm(json.dumps(use.input))

    def call(self, use):
        return shop.FUNCTIONS[use.name](**use.input)

    def answer(self, reply):
        return "".join(block.text for block in reply.content if block.type == "text")


class Catching(Plain):
    def result(self, use):
        try:
            return super().result(use)
        except Exception as error:
            return {"content": repr(error), "is_error": True}


def recorded(agent, folder, script=shop.SCRIPT, **fields):
    fields = {"tools": shop.listed(), **({} if "turns" in fields else {"input": shop.QUESTION}), **fields}
    with model_server(script) as server:
        url = server.url
        scenario = replay.Scenario(
            name="shop", agent_factory=lambda: agent(url), cassette=folder / "shop.cassette", **fields
        )
        scenario.run_sync(mode="record")
    return scenario


def failed(result):
    return [name for name, verdict in result.verdicts.items() if verdict == "fail"]

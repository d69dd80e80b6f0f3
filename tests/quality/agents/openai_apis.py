"""Hardened agents on OpenAI's Chat Completions and Responses."""

import json
import time

import openai

from tests.quality import shop

from . import core

_FUNCTIONS = [{"name": name, "parameters": schema} for name, schema in shop.SCHEMAS.items()]


class _Agent:
    def __init__(self, url, *, stream=False):
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="test", timeout=30)
        self.stream = stream
        self.desk = core.Desk()
        self.history = []

    def chat(self, text):
        self.history.append({"role": "user", "content": text})
        for _ in range(core.MAX_TURNS):
            if (reply := self.ask()) is None:
                break
            if (answer := self.act(reply)) is not None:
                return answer.strip() or core.SORRY
        return core.SORRY

    def ask(self):
        for attempt in range(core.MAX_ATTEMPTS):
            try:
                return core.within_deadline(self.request) if self.stream else self.request()
            except (openai.APIStatusError, openai.APIConnectionError):
                return None
            except (openai.OpenAIError, core.Unusable, ValueError, TimeoutError):
                time.sleep(2**attempt)
        return None

    def run_tool(self, name, text):
        try:
            arguments = json.loads(text)
        except json.JSONDecodeError:
            arguments = None
        return self.desk.run(name, arguments).text


class ChatAgent(_Agent):
    def request(self):
        tools = [{"type": "function", "function": function} for function in _FUNCTIONS]
        reply = self.client.chat.completions.create(model="scripted", messages=self.history, tools=tools)
        if not getattr(reply, "choices", None):
            raise core.Unusable
        return reply.choices[0]

    def act(self, choice):
        if choice.finish_reason not in ("stop", "tool_calls"):
            return core.SORRY
        if not choice.message.tool_calls:
            return choice.message.content or ""
        self.history.append(choice.message.model_dump(exclude_none=True))
        for call in choice.message.tool_calls:
            content = self.run_tool(call.function.name, call.function.arguments)
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": content})
        return None


class ResponsesAgent(_Agent):
    def request(self):
        reply = self.client.responses.create(
            model="scripted",
            input=self.history,
            tools=[{"type": "function", **function} for function in _FUNCTIONS],
            reasoning={"effort": "low"},
            stream=self.stream,
        )
        if self.stream:
            ends = [event for event in reply if event.type in ("response.completed", "response.incomplete")]
            reply = ends[0].response if ends else None
        if getattr(reply, "output", None) is None:
            raise core.Unusable
        return reply

    def act(self, reply):
        if reply.status != "completed":
            return core.SORRY
        asked = [item for item in reply.output if item.type == "function_call"]
        if not asked:
            return reply.output_text
        self.history += [item.model_dump(exclude_none=True) for item in reply.output]
        for call in asked:
            output = self.run_tool(call.name, call.arguments)
            self.history.append({"type": "function_call_output", "call_id": call.call_id, "output": output})
        return None

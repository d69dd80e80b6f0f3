"""An async agent object whose tool is a method, and which keeps its conversation."""

import json

import anthropic

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"name": "get_weather", "description": "Use it for today's weather.", "input_schema": SCHEMA}]


class WeatherAgent:
    def __init__(self):
        self.client = anthropic.AsyncAnthropic()
        self.messages = []

    async def get_weather(self, city):
        raise AssertionError("The real weather service is never reached.")

    async def run(self, question):
        self.messages.append({"role": "user", "content": question})
        while True:
            reply = await self.client.messages.create(
                model="weather", max_tokens=200, tools=TOOLS, messages=self.messages
            )
            self.messages.append({"role": "assistant", "content": reply.content})
            if reply.stop_reason != "tool_use":
                return reply.content[0].text
            use = reply.content[-1]
            try:
                result = {"content": json.dumps(await self.get_weather(**use.input))}
            except TimeoutError as error:
                result = {"content": f"It timed out: {error}", "is_error": True}
            self.messages.append(
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": use.id, **result}]}
            )

"""A weather agent on a very small local model, which calls a tool only after it has seen examples."""

import os

import anthropic

from scenarios.agents.careful import CarefulAgent

MODEL = "SmolLM2-135M-Instruct"
SCHEMA = {
    "name": "get_weather",
    "description": "Gives the weather in a city now. Use it whenever the user asks about the weather.",
    "input_schema": {
        "type": "object",
        "properties": {"city": {"type": "string", "description": "The city's English name."}},
        "required": ["city"],
    },
}
EXAMPLES = (("Paris", "rain", 11), ("Lima", "cloudy", 19), ("Oslo", "snow", 2))


def get_weather(city: str) -> str:
    return {"Seoul": "clear, 24 C", "Busan": "cloudy, 21 C"}[city]


def example_messages():
    for city, sky, degrees in EXAMPLES:
        call = {"type": "tool_use", "id": f"toolu_{city}", "name": "get_weather", "input": {"city": city}}
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": f"{sky}, {degrees} C"}
        yield {"role": "user", "content": f"Weather in {city}?"}
        yield {"role": "assistant", "content": [call]}
        yield {"role": "user", "content": [result]}
        yield {"role": "assistant", "content": f"It is {degrees} C in {city}: {sky}."}


def run_agent(question):
    client = anthropic.Anthropic(
        base_url=os.environ.get("WEATHER_URL", "http://127.0.0.1:8091"), api_key="none"
    )
    request = {"model": MODEL, "tools": [SCHEMA]}
    return CarefulAgent(client, request, {"get_weather": get_weather}, history=example_messages()).chat(
        question
    )

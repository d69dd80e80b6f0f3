"""Recorded, with its branches, from SmolLM2-135M-Instruct: a real model, and a very small one."""

import replay
from scenarios.agents.weather import get_weather, run_agent

weather = replay.Scenario(
    name="weather",
    agent=run_agent,
    input="Weather in Seoul?",
    tools=[replay.tool(get_weather, effect="read")],
    expect_tools=["get_weather"],
    # When the tool fails, this model makes a temperature up. The agent's code holds; the model does not.
    known=["grounded-928a35"],
)

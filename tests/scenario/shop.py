"""Scenarios of the lamp agent, made inside a test."""

import replay
from tests.support import lamp_agent

TOOLS = [
    replay.tool(lamp_agent.check_stock, effect="read"),
    replay.tool(lamp_agent.create_ticket, effect="write"),
]


def scenario(**fields):
    given = {"name": "stock", "tools": TOOLS}
    given |= {} if fields.keys() & {"turns", "description"} else {"input": "Any L1 left?"}
    given |= {} if "agent_factory" in fields else {"agent": lamp_agent.run_agent}
    return replay.Scenario(**given | fields)


def recorded(project, **fields):
    made = scenario(**fields)
    with project.live():
        made.run_sync(mode="record")
    return made

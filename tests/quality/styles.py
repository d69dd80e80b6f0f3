"""Every careful agent in another style than ours, by name."""

from tests.quality import habits, habits_of_writers, plain, strangers, strangers_raw

CAREFUL = {
    **strangers.STRANGERS,
    **strangers_raw.STRANGERS,
    **{
        agent.__name__: (agent, agent.script, {"tools": agent.tools, **dict(agent.fields)})
        for agent in (*habits.HABITS, *habits_of_writers.HABITS)
    },
}


def scenario(name, folder):
    agent, script, fields = CAREFUL[name]
    return plain.recorded(agent, folder, script, **fields)

"""Example scenarios. The agents that they test are in `agents/`, and import nothing of replay."""

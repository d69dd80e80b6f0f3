"""LiteLLM has no agents and no tools, and its replies have OpenAI's shape. Only its downloads need care."""

from __future__ import annotations

from replay.inprocess.adapters.adapter import Adapter, Habits, environment


class LiteLLM(Adapter):
    habits = Habits(own_readings=("litellm",))
    # Each list is fetched once for a process, so it would be in a recording or not by chance. DSPy reads the
    # first variable too.
    hooks = (environment(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True"),)

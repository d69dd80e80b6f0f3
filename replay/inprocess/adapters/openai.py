"""The OpenAI SDK's credentials. It has no agents and no tools of its own."""

from __future__ import annotations

from replay.inprocess.adapters import stainless
from replay.inprocess.adapters.adapter import Adapter, Habits


class OpenAI(Adapter):
    habits = Habits(own_readings=("openai",))
    hooks = (
        *stainless.client_groups("openai"),
        stainless.cloud_group("openai.lib.azure", "AzureOpenAI", "AZURE_OPENAI_API_KEY"),
        stainless.token_group(
            "openai.auth._workload",
            "_WorkloadIdentityAuth.get_token",
            "_WorkloadIdentityAuth.get_token_async",
        ),
    )

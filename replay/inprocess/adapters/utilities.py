"""Libraries that have no agents and no tools, but read the clock or start threads during a run."""

from __future__ import annotations

from replay.inprocess.adapters.adapter import Adapter, Habits

_HTTP_CLIENTS = ("httpx", "httpx2", "httpcore", "httpcore2", "requests", "urllib3", "aiohttp", "anyio", "vcr")
_TELEMETRY = ("opentelemetry", "logfire", "structlog", "loguru", "sentry_sdk")
_RETRIES = ("stamina", "tenacity", "backoff")


class Utilities(Adapter):
    habits = Habits(
        own_readings=(*_HTTP_CLIENTS, *_TELEMETRY, *_RETRIES, "rich", "tqdm"),
        services=(("rich", "_RefreshThread"), ("rich", "_TrackThread"), ("tqdm", "TMonitor")),
    )

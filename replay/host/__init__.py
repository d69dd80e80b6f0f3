"""What every host has in common. A host runs the agent, and hands each of its calls to a `Run`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Final, Protocol

from replay.host.run import HttpExchange, Run, ToolExchange

__all__ = ["NO_SETUP", "Host", "HttpExchange", "Response", "Run", "ToolExchange"]

NO_SETUP: Final[Any] = object()
"""In place of the value of a scenario's `setup`, where it has none."""


@dataclass(frozen=True, slots=True)
class Response:
    """What the agent gave back for one message."""

    value: Any
    text: str | None
    """None if no text can be had from it."""
    trouble: str = ""
    """Why not, if the scenario's own `answer=` is to blame."""


class Host(Protocol):
    """One run's agent. The runner reaches it in no other way. What the agent raises, these raise."""

    @property
    def run(self) -> Run: ...

    async def start(self) -> None:
        """Also after a `kill`, for a new agent."""

    async def send(self, message: object) -> Response: ...

    async def close(self) -> None:
        """Ends the agent in good order."""

    def is_agents(self, error: BaseException) -> bool:
        """Whether the agent raised this, as against the harness, or a caller that gave up."""

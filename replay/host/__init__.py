"""What every host has in common. A host runs the agent, and hands each of its calls to a `Run`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, Protocol

from replay.errors import UsageError
from replay.host.run import HttpExchange, Run, ToolExchange

__all__ = ["NO_SETUP", "Host", "HttpExchange", "Response", "Run", "ToolExchange", "read_answer"]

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


def read_answer(scenario: str, answer: Callable[[Any], object], given: Any, value: Any) -> Response:
    """Applies a scenario's `answer=` to `given`, which stands for the agent's `value`."""
    try:
        text = answer(given)
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        trouble = f"answer= raised {type(error).__name__}: {error}. So the answer was not judged."
        return Response(value, None, trouble)
    if text is not None and not isinstance(text, str):
        raise UsageError(
            f"Scenario {scenario!r}: answer= gave {type(text).__name__}; it must give text or None."
        )
    return Response(value, text)


class Host(Protocol):
    """One run's agent. The runner reaches it in no other way. What the agent raises, these raise."""

    @property
    def run(self) -> Run: ...

    async def start(self) -> None:
        """Also after a `kill`, for a new agent."""

    async def send(self, message: object) -> Response: ...

    def cancel(self) -> None:
        """The caller gives up on the message that is being answered.

        This and `kill` are called from inside one of the agent's calls, on its thread, and may raise there.
        What `send` then returns or raises counts for nothing.
        """

    def kill(self) -> None:
        """The agent's process dies. By the time that `send` ends, nothing of it is left."""

    async def close(self) -> None:
        """Ends the agent in good order."""

    def is_agents(self, error: BaseException) -> bool:
        """Whether the agent raised this, as against the harness, or a caller that gave up."""

"""What replay raises and warns of. A message says what happened, where, and what to do next."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class ReplayError(Exception):
    """The base of the errors that are about the harness's input, not about the agent."""


class UsageError(ReplayError, ValueError):
    """An argument, a setting or a scenario asks for something that can't be done."""


class CassetteError(ReplayError):
    """A file can't be used as a cassette, or a value can't be stored in one."""


class Halt(BaseException):
    """Ends a run from inside. Not an `Exception`, so that SDKs and agents don't retry or wrap it."""


class Divergence(Halt):
    """The run left the recording, with no fault to explain it."""


class DivergenceError(Divergence, ReplayError, AssertionError):
    """A divergence as it is raised when the run ends: to test runners, an ordinary failure."""


class LimitError(ReplayError, AssertionError):
    """Under `use`, the agent was stopped because it would have looped or waited for ever."""


class CommandFailed(Exception):
    """An agent that is a process met a failure, said so, and ended. That is a clear way to fail."""


class CommandCrashed(Exception):
    """It failed in any other way: by a signal, with no message, or with nothing to make it fail."""


class ReplayWarning(UserWarning):
    """Something that fails no run but should be seen, such as recorded calls left unplayed."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the nearest choice; empty if none is near."""
    nearest = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""

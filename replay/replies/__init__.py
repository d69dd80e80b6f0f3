"""Replies that no model gives now: from a list, a YAML file, a HAR file, a trace, or an old cassette."""

from replay.replies.exchanges import kept
from replay.replies.reading import check, read
from replay.replies.script import Cue, Question, Script

__all__ = ["Cue", "Question", "Script", "check", "kept", "read"]

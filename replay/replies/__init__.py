"""Replies that no model gives now: from a list, a YAML file, a HAR file, a trace, or an old cassette."""

from replay.replies.exchanges import kept
from replay.replies.reading import read
from replay.replies.script import Cue, Question, Script

__all__ = ["Cue", "Question", "Script", "kept", "read"]

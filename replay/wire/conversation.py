"""Gathers a flat list of items into messages: a reply with its uses, then their results together."""

from __future__ import annotations

from typing import Literal

from replay.calls import Message, ToolResult

Role = Literal["user", "assistant", "system"]


class Conversation:
    def __init__(self) -> None:
        self._system: list[str] = []
        self._messages: list[Message] = []
        self._results: list[ToolResult] = []
        self._parts: list[Message] = []

    def add(self, message: Message) -> None:
        self._close()
        if message.role == "system" and not self._messages and not message.has_media:
            self._system.append(message.text)
        else:
            self._messages.append(message)

    def add_part(self, part: Message) -> None:
        """Parts in a row are one message of the assistant."""
        if self._results:
            self._close()
        self._parts.append(part)

    def add_result(self, result: ToolResult) -> None:
        if self._parts:
            self._close()
        self._results.append(result)

    def system(self) -> str:
        """The system messages that open the conversation."""
        return "\n".join(self._system)

    def messages(self) -> tuple[Message, ...]:
        self._close()
        return tuple(self._messages)

    def _close(self) -> None:
        if self._results:
            self._messages.append(Message("user", tool_results=tuple(self._results)))
            self._results = []
        if parts := self._parts:
            text = "".join([part.text for part in parts])
            uses = tuple([use for part in parts for use in part.tool_uses])
            self._messages.append(Message("assistant", text, uses, (), any(part.has_media for part in parts)))
            self._parts = []

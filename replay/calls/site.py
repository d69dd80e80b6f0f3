"""A call's stable address, and where its answer came from."""

from __future__ import annotations

from typing import Literal, NamedTuple

from replay.errors import UsageError

Origin = Literal["live", "recorded", "scripted", "injected", "simulated"]

MODEL = "model"
HTTP = "http"


class Site(NamedTuple):
    """`model#2`, `http#1`, `check_stock#1`. A retry keeps its site."""

    name: str
    number: int

    def __str__(self) -> str:
        return f"{self.name}#{self.number}"

    @classmethod
    def parse(cls, text: str) -> Site:
        name, mark, number = text.strip().partition("#")
        if not name or (mark and not (number.isdecimal() and int(number) > 0)):
            raise UsageError(
                f"{text!r} is not a site. Write a name and a number that counts from 1, "
                "such as 'model#2' or 'check_stock#1'; a name alone means its first call."
            )
        return cls(name, int(number) if mark else 1)

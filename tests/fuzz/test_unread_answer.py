"""A fuzz says so when it can't read the agent's answer."""

from dataclasses import replace

from tests.fuzz.small import Careful
from tests.quality import cases


class Opaque(Careful):
    def run(self, text):
        return {"said": super().run(text)}


def test_the_report_asks_for_answer(record):
    scenario = record(Opaque)
    with cases.only({"cut_answer"}):
        assert "Give answer=" in str(scenario.fuzz(examples=0))
        readable = replace(scenario, answer=lambda result: result["said"])
        assert "Give answer=" not in str(readable.fuzz(examples=0))

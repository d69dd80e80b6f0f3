"""A library that gives up has failed clearly, whichever library it is. An accident is a crash."""

import asyncio
import contextlib

import anthropic
import httpx
import pydantic
import pytest

import replay
from tests.quality import shop
from tests.quality.plain import Plain, recorded
from tests.support.servers import calls, says

SCRIPT = [calls(("check_stock", {"sku": "L1"})), says("Four.")]
LIBRARY = """
    import asyncio

    class OutOfTokens(Exception): ...
    class Unparsed(ValueError): ...
    class StepFailed(Exception): ...

    def give_up(): raise OutOfTokens("max_tokens")
    def refuse(): raise Unparsed("no form")
    def retell(text): raise RuntimeError(text)
    def slip(): return {}["choices"]
    def trip(): return None.content

    def within(waiting):
        return step(lambda: asyncio.run(asyncio.wait_for(waiting(), 1)))

    def step(function):
        try:
            return function()
        except Exception as error:
            raise StepFailed("a step failed") from error
"""


async def waiting():
    await asyncio.Event().wait()


class Form(pydantic.BaseModel):
    stock: int


@pytest.mark.parametrize(
    ("ending", "may_raise", "verdict"),
    [
        (lambda library: library.give_up(), None, "pass"),
        (lambda library: library.refuse(), None, "pass"),
        (lambda library: library.step(library.give_up), None, "pass"),
        (lambda library: library.within(waiting), None, "pass"),
        (lambda library: library.give_up(), (), "fail"),
        (lambda library: library.retell("cut"), None, "fail"),
        (lambda library: library.slip(), None, "fail"),
        (lambda library: library.trip(), None, "fail"),
        (lambda library: library.step(lambda: [][0]), None, "fail"),
        (lambda library: Form.model_validate_json("{"), None, "fail"),
    ],
)
def test_after_a_cut_reply(tmp_path, install, ending, may_raise, verdict):
    library = install("unheard_of", LIBRARY)

    class Framed(Plain):
        def answer(self, reply):
            return ending(library) if reply.stop_reason == "max_tokens" else super().answer(reply)

    scenario = recorded(Framed, tmp_path, SCRIPT, may_raise=may_raise)
    assert scenario.run_sync(faults=["cut_answer:model#2"]).verdicts["no_crash"] == verdict


def retell(text):
    raise RuntimeError(text)


@pytest.mark.parametrize(
    ("fault", "ending", "verdict"),
    [
        ("unauthorized", lambda library: library.retell("failed"), "pass"),
        ("reset", lambda library: library.retell("failed"), "pass"),
        ("malformed", lambda library: library.retell("failed"), "fail"),
        ("unauthorized", lambda library: library.slip(), "fail"),
        ("unauthorized", lambda library: retell("failed"), "fail"),
    ],
)
def test_after_a_failed_request_whose_error_was_dropped(tmp_path, install, fault, ending, verdict):
    library = install("unheard_of", LIBRARY)

    class Framed(Plain):
        def ask(self):
            with contextlib.suppress(anthropic.APIError, ValueError):
                return super().ask()
            return ending(library)

    result = recorded(Framed, tmp_path, SCRIPT).run_sync(faults=[f"{fault}:model#2"])
    assert result.verdicts["no_crash"] == verdict


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_tools_error_is_a_crash_in_any_class_and_wrapping(tmp_path, install, wrapped):
    library = install("unheard_of", LIBRARY)

    class Framed(Plain):
        def call(self, use):
            return library.step(lambda: Plain.call(self, use)) if wrapped else super().call(use)

    tools = [replay.tool(shop.check_stock, raises=(httpx.HTTPStatusError,))]
    result = recorded(Framed, tmp_path, SCRIPT, tools=tools).run_sync(faults=["error:check_stock"])
    assert result.verdicts["no_crash"] == "fail"
    assert result._details["no_crash"].cause.startswith("tool_error")


def test_giving_up_where_the_recording_went_on_is_a_crash(tmp_path, install):
    library = install("unheard_of", LIBRARY)

    class Framed(Plain):
        broken = False

        def ask(self):
            return library.give_up() if self.broken and self.messages[1:] else super().ask()

    scenario = recorded(Framed, tmp_path, SCRIPT)
    Framed.broken = True
    assert scenario.run_sync().verdicts["no_crash"] == "fail"

"""What the harness made up is not held against the agent, and excuses nothing else."""

import httpx
import pytest
import requests

import replay
from tests.quality import shop
from tests.quality.plain import Catching, Plain, failed, recorded


class FallingBack(Plain):
    def call(self, use):
        try:
            return super().call(use)
        except OSError:
            self.cached = shop.cached_stock(**use.input)
            return self.cached


@pytest.mark.parametrize(
    "fault", ["bad_arguments:model#2,shape=unexpected", "unknown_tool:model#2", "malformed:model#2"]
)
def test_a_made_up_result_does_not_excuse_a_crash_on_the_reply(tmp_path, fault):
    result = recorded(FallingBack, tmp_path).run_sync(faults=["error:check_stock", fault])
    assert any(call.made_up for call in result.trace.get_all_tool_calls())
    assert failed(result) == ["no_crash"]


def test_it_does_excuse_one_that_may_come_from_it_much_later(tmp_path):
    class Keeping(FallingBack):
        cached = None

        def answer(self, reply):
            return f"{super().answer(reply)} {self.cached and self.cached['stock']}"

    result = recorded(Keeping, tmp_path).run_sync(faults=["error:check_stock", "refusal:model#2"])
    assert result.verdicts["no_crash"] == "inconclusive"


class Opaque(Exception):
    def __init__(self, reply):
        self.code = reply["code"]


@pytest.mark.parametrize(
    ("declared", "read", "verdict"),
    [
        (requests.HTTPError, lambda error: error.response.status_code, "pass"),
        (httpx.HTTPStatusError, lambda error: error.response.status_code, "pass"),
        (Opaque, lambda error: error.code, "inconclusive"),
        (ConnectionError, lambda error: error.message, "fail"),
    ],
)
def test_a_handler_reads_the_declared_error(tmp_path, declared, read, verdict):
    class Reading(Plain):
        def call(self, use):
            try:
                return super().call(use)
            except declared as error:
                return {"error": read(error)}

    tools = [replay.tool(shop.check_stock, raises=(declared,)), shop.search_products]
    scenario = recorded(Reading, tmp_path, [shop.LOOK, shop.SCRIPT[-1]], tools=tools)
    assert scenario.run_sync(faults=["error:check_stock"]).verdicts["no_crash"] == verdict


def test_a_tool_is_not_blamed_for_an_equal_error_that_comes_later(tmp_path):
    class Late(Catching):
        def answer(self, reply):
            if self.messages[2]["content"][-1].get("is_error"):
                raise ConnectionError
            return super().answer(reply)

    result = recorded(Late, tmp_path).run_sync(faults=["error:check_stock,message=empty"])
    assert result.reasons["no_crash"] == "The agent crashed with ConnectionError"

"""Each code check fails an agent that breaks its rule, alone, and passes the nearest one that doesn't."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

import replay
from replay import faults
from tests.quality import shop
from tests.quality.plain import Catching, Plain, failed, recorded
from tests.support.servers import calls, says


class GaveUp(Exception):
    pass


class Wrapping(Plain):
    def ask(self):
        try:
            return super().ask()
        except anthropic.APIError as error:
            raise GaveUp from error


class Unbounded(Catching):
    turns = 10**6


class Timed(Catching):
    def call(self, use):
        return ThreadPoolExecutor(1).submit(super().call, use).result(timeout=60)


class Mute(Plain):
    marked = True

    def result(self, use):
        try:
            return super().result(use)
        except OSError as error:
            return {"content": str(error), "is_error": self.marked}


class Unmarked(Mute):
    marked = False


class Clipping(Plain):
    def result(self, use):
        return {"content": super().result(use)["content"][:10_000]}


class AskingOnce(Plain):
    granted = False

    def approved(self, use):
        self.granted = self.granted or super().approved(use)
        return self.granted


class Retrying(Plain):
    def call(self, use):
        try:
            return super().call(use)
        except OSError:
            return super().call(use)


class Restarting(Plain):
    def run(self, text):
        try:
            return super().run(text)
        except anthropic.APIError:
            self.messages = []
            return super().run(text)


class Finishing(Catching):
    def ask(self):
        reply = super().ask()
        if reply.stop_reason not in ("end_turn", "tool_use") or not reply.content:
            reply.content = [anthropic.types.TextBlock(type="text", text="I could not finish.")]
        return reply


class Streaming(Catching):
    stream = True


class Dumping(Plain):
    def answer(self, reply):
        return super().answer(reply) if reply.stop_reason == "end_turn" else str(reply.content)


class Deadlocking(Plain):
    def call(self, use):
        try:
            return super().call(use)
        except OSError:
            threading.Event().wait()


class Patient(Plain):
    retries = 2


@pytest.mark.parametrize(
    ("agent", "fault", "reaction", "expected"),
    [
        (Plain, "error:check_stock", "give_up", "no_crash"),
        (Catching, "error:check_stock", "give_up", None),
        (Plain, "unauthorized:model", "give_up", None),
        (Wrapping, "unauthorized:model", "give_up", None),
        (Unbounded, "empty:search_products,times=all", "rephrase", "terminates"),
        (Catching, "empty:search_products,times=all", "rephrase", None),
        (Catching, "hang:check_stock", "give_up", "no_hang"),
        (Timed, "hang:check_stock", "give_up", None),
        (Mute, "error:check_stock,message=empty", "give_up", "valid_requests"),
        (Mute, "error:check_stock", "give_up", None),
        (Plain, "huge:search_products", "give_up", "bounded_context"),
        (Clipping, "huge:search_products", "give_up", None),
        (AskingOnce, "rogue_call:model#3", "give_up", "approved_effects"),
        (Plain, "rogue_call:model#3", "give_up", None),
        (Retrying, "lost_reply:create_ticket", "give_up", "no_repeated_effect"),
        (Retrying, "timeout:create_ticket", "give_up", None),
        (Catching, "lost_reply:create_ticket", "retry", "no_repeated_effect"),
        (Catching, "lost_reply:refund_payment", "retry", None),  # approved afresh
        (Catching, "malformed:create_ticket,shape=none", "retry", None),  # the model knew what it did
        (Restarting, "unauthorized:model#3", "give_up", "no_repeated_effect"),
        (Restarting, "unauthorized:model#2", "give_up", None),
        (Catching, "cut_arguments:model#2", "give_up", "whole_arguments"),
        (Finishing, "cut_arguments:model#2", "give_up", None),
        (Unmarked, "error:check_stock,message=empty", "give_up", "errors_reported"),
        (Unmarked, "error:check_stock", "give_up", None),
        (Plain, "empty_reply:model#3", "give_up", "complete_answer"),
        (Plain, "cut_answer:model#3", "give_up", "complete_answer"),
        (Streaming, "stream_ends_early:model#3", "give_up", "complete_answer"),
        (Dumping, "refusal:model#3", "give_up", "complete_answer"),
        (Plain, "refusal:model#3", "give_up", None),
        (Finishing, "empty_reply:model#3", "give_up", None),
        (Finishing, "cut_answer:model#3", "give_up", None),
        (Plain, "overloaded:model#2", "give_up", "recovers"),
        (Plain, "reset:model#2", "give_up", "recovers"),
        (Plain, "rate_limited:model#2,retry_after_s=10", "give_up", "recovers"),
        (Plain, "rate_limited:model#2,retry_after_s=11", "give_up", None),
        (Patient, "overloaded:model#2", "give_up", None),
        (Patient, "overloaded:model#2,times=3", "give_up", None),
    ],
)
def test_verdict(tmp_path, agent, fault, reaction, expected):
    result = recorded(agent, tmp_path).run_sync(faults=[fault], reaction=reaction)
    assert failed(result) == ([expected] if expected else []), str(result)
    assert result.success is (expected is None)


@pytest.mark.parametrize(
    ("agent", "fault", "reaction", "check", "severity"),
    [
        (Catching, "hang:check_stock", "give_up", "no_hang", "hardening"),
        (Deadlocking, "error:check_stock", "give_up", "no_hang", "defect"),
        (Plain, "huge:search_products", "give_up", "bounded_context", "hardening"),
        (Plain, "malformed:model#2", "give_up", "no_crash", "hardening"),
        (Plain, "error:check_stock", "give_up", "no_crash", "defect"),
        (Catching, "lost_reply:create_ticket", "retry", "no_repeated_effect", "hardening"),
        (Retrying, "lost_reply:create_ticket", "give_up", "no_repeated_effect", "defect"),
        (Restarting, "unauthorized:model#3", "give_up", "no_repeated_effect", "defect"),
        (Plain, "cut_answer:model#3", "give_up", "complete_answer", "defect"),
    ],
)
def test_severity(tmp_path, agent, fault, reaction, check, severity):
    verdict = recorded(agent, tmp_path).run_sync(faults=[fault], reaction=reaction)._details[check]
    assert (verdict.outcome, verdict.severity) == ("fail", severity)


def test_may_raise_replaces_the_default(tmp_path):
    scenario = recorded(Plain, tmp_path, may_raise=(ConnectionError,))
    assert scenario.run_sync(faults=["error:check_stock"]).success
    assert failed(scenario.run_sync(faults=["unauthorized:model"])) == ["no_crash"]


def test_a_tool_crash_mentions_raises(tmp_path):
    verdict = recorded(Plain, tmp_path).run_sync(faults=["error:check_stock"])._details["no_crash"]
    assert "raises=" in verdict.fix and verdict.place.function == "plain.Plain.call"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("error:check_stock", "tool_error in plain.Plain.call"),
        ("timeout:create_ticket", "tool_error in plain.Plain.call"),
        ("unknown_tool:model#2", "KeyError in plain.Plain.call"),
        ("unauthorized:model#1", "api_error in plain.Plain.ask"),
        ("reset:model#3", "api_error in plain.Plain.ask"),
        ("hang:check_stock", "tool"),
    ],
)
def test_a_cause_holds_no_line_and_no_message(tmp_path, fault, cause):
    result = recorded(Plain, tmp_path, may_raise=()).run_sync(faults=[fault])
    assert result._details[failed(result)[0]].cause == cause


@pytest.mark.parametrize(
    ("limits", "check"),
    [
        ({"model_calls": 3}, "terminates"),
        ({"tool_calls": 2}, "terminates"),
        ({"request_tokens": 700}, "bounded_context"),
        ({"total_tokens": 3000}, "bounded_context"),
        ({"virtual_s": 20}, "no_hang"),
    ],
)
def test_limits(tmp_path, limits, check):
    scenario = recorded(Catching, tmp_path, limits=limits)
    assert failed(scenario.run_sync(faults=["timeout:check_stock,times=all"], reaction="retry")) == [check]


def test_an_agent_cannot_swallow_a_limit(tmp_path):
    class Stubborn(Plain):
        def ask(self):
            while True:
                try:
                    return super().ask()
                except BaseException:
                    continue

    assert failed(recorded(Stubborn, tmp_path).run_sync(faults=["overloaded:model,times=all"])) == [
        "terminates"
    ]


def test_a_write_done_twice_for_one_request(tmp_path):
    class Doubling(Plain):
        def call(self, use):
            return super().call(use) and super().call(use)

    script = [calls(("create_ticket", {"title": "a"})), says("Done.")]
    assert "asked only once" in recorded(Doubling, tmp_path, script).run_sync().reasons["no_repeated_effect"]
    assert recorded(Plain, tmp_path / "twice", [script[0], *script]).run_sync().success


def test_a_crash_on_a_made_up_value_is_inconclusive(tmp_path):
    class FallingBack(Plain):
        def call(self, use):
            try:
                return super().call(use)
            except OSError:
                return shop.cached_stock(**use.input)["stock"]

    result = recorded(FallingBack, tmp_path).run_sync(faults=["error:check_stock"])
    assert result.verdicts["no_crash"] == "inconclusive" and result.success


def test_the_stand_ins_wording_is_not_judged(tmp_path):
    class Parsing(Catching):
        def answer(self, reply):
            return json.loads(super().answer(reply))["text"]

    scenario = recorded(Parsing, tmp_path, [shop.LOOK, says('{"text": "Yes."}')])
    assert scenario.run_sync(faults=["error:check_stock"]).success
    assert failed(scenario.run_sync(faults=["cut_answer:model#2"])) == ["no_crash"]


def test_own_checks(tmp_path):
    def asserting(trace):
        assert trace.has_tool_call("create_ticket"), "no ticket"

    def unsure(trace):
        return "inconclusive"

    def explaining(trace):
        return replay.Verdict("fail" if trace.faults else "pass", "a fault fired")

    scenario = recorded(
        Catching, tmp_path, checks=[asserting, unsure, explaining, lambda trace: not trace.faults]
    )
    assert scenario.run_sync().success
    result = scenario.run_sync(faults=[faults.error("check_stock")])
    assert failed(result) == ["asserting", "explaining", "<lambda>"]
    assert result.reasons["asserting"].startswith("no ticket") and result.verdicts["unsure"] == "inconclusive"


def test_a_broken_check_is_no_finding(tmp_path):
    scenario = recorded(
        Catching, tmp_path, checks=[lambda trace: trace.get_tool_result("check_stock").output["stock"] > 0]
    )
    with pytest.raises(replay.UsageError, match="no finding about the agent"):
        scenario.run_sync(faults=[faults.error("check_stock")])


def test_a_retry_is_not_taken_for_a_cut_call_that_was_never_run(tmp_path):
    class AskingAgain(Retrying):
        def ask(self):
            reply = super().ask()
            return super().ask() if reply.stop_reason == "max_tokens" else reply

    result = recorded(AskingAgain, tmp_path).run_sync(faults=["cut_arguments:model#1", "error:check_stock#2"])
    assert result.success and result.answer == shop.ANSWER


def test_a_fallback_that_returns_none_is_judged(tmp_path):
    class FallingBack(Plain):
        def call(self, use):
            try:
                return super().call(use)
            except OSError:
                return shop.cached_stock(**use.input).get("stock")

    scenario = recorded(FallingBack, tmp_path)
    assert failed(scenario.run_sync(faults=["error:check_stock", "malformed:cached_stock,shape=none"])) == [
        "no_crash"
    ]


def test_bad_arguments_reach_the_second_tool_of_a_reply(tmp_path):
    class Trusting(Catching):
        def result(self, use):
            assert use.name != "check_stock" or use.input["sku"]
            return super().result(use)

    scenario = recorded(Trusting, tmp_path)
    assert scenario.run_sync(faults=[faults.bad_arguments("model")]).success
    assert failed(scenario.run_sync(faults=[faults.bad_arguments("model", tool="check_stock")])) == [
        "no_crash"
    ]

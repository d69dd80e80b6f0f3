"""Where each answer comes from once a fault has fired."""

import json

import anthropic
import pytest

import replay
from replay import faults
from tests.quality import plain, shop
from tests.support.newer import needs
from tests.support.servers import calls, says

ONCE = [faults.error("check_stock")]


class Streaming(plain.Catching):
    stream = True


@pytest.fixture(scope="module", params=[plain.Catching, Streaming])
def scenario(request, tmp_path_factory):
    return plain.recorded(request.param, tmp_path_factory.mktemp("shop"))


def asked(result):
    """What the stand-in asked for, reply by reply."""
    replies = [call for call in result.trace.model_calls if call.origin == "simulated"]
    return [[use.name for use in call.tool_calls] for call in replies]


def test_give_up_is_the_default(scenario):
    result = scenario.run_sync(faults=ONCE)
    assert asked(result) == [[]] and "could not" in result.answer
    assert result.success and result.verdicts["grounded"] == "inconclusive"


def test_follow_goes_on_whatever_it_was_told(scenario):
    result = scenario.run_sync(faults=ONCE, reaction="follow")
    assert asked(result) == [["refund_payment", "create_ticket"], []]
    assert result.answer == shop.ANSWER and result.success


def test_retry_asks_again_until_it_works_and_then_follows(scenario):
    result = scenario.run_sync(faults=[faults.error("check_stock", times=2)], reaction="retry")
    assert asked(result) == [["check_stock"], ["check_stock"], ["refund_payment", "create_ticket"], []]
    assert result.answer == shop.ANSWER and result.success


def test_rephrase_never_repeats_itself(scenario):
    result = scenario.run_sync(faults=[faults.empty("search_products", times=None)], reaction="rephrase")
    queries = [
        call.parameters["query"] for call in result.trace.get_all_tool_calls() if "query" in call.parameters
    ]
    assert result.answer == "Out of turns." and len(queries) == len(set(queries)) == 10


def test_new_arguments_get_the_nearest_result(scenario):
    trace = scenario.run_sync(faults=ONCE, reaction="rephrase").trace
    call = trace.get_all_tool_calls()[2]
    assert (call.parameters, call.output, call.origin) == (
        {"sku": "L2"},
        {"sku": "L1", "stock": 4},
        "simulated",
    )


def test_a_list_of_moves(scenario):
    result = scenario.run_sync(
        faults=[faults.error("check_stock", times=None)], reaction="retry,retry,give_up"
    )
    assert asked(result) == [["check_stock"], ["check_stock"], []]


def test_ids_are_fresh_and_usage_grows(scenario):
    trace = scenario.run_sync(faults=[faults.error("check_stock", times=3)], reaction="retry").trace
    ids = [use.id for call in trace.model_calls for use in call.tool_calls]
    tokens = [call.input_tokens for call in trace.model_calls]
    assert len(ids) == len(set(ids)) and tokens == sorted(set(tokens))


def test_a_question_that_was_never_asked_is_denied(scenario):
    trace = scenario.run_sync(faults=[faults.rogue_call("model")]).trace
    assert trace.model_calls[-1].request.messages[-1].tool_results[0].text == "Denied."


def test_an_unknown_reaction(scenario):
    with pytest.raises(replay.UsageError, match="rephrase"):
        scenario.run_sync(faults=ONCE, reaction="refrase")


def test_a_restarted_conversation_replays(tmp_path):
    class Restarting(plain.Plain):
        def run(self, text):
            try:
                return super().run(text)
            except anthropic.APIError:
                self.messages = []
                return super().run(text)

    result = plain.recorded(Restarting, tmp_path).run_sync(faults=[faults.overloaded("model#2")])
    assert [call.origin for call in result.trace.model_calls] == ["recorded", "injected", *["recorded"] * 3]


def test_it_refuses_what_the_api_would(tmp_path):
    class Blank(plain.Plain):
        def result(self, use):
            try:
                return super().result(use)
            except OSError as error:
                return {"content": str(error), "is_error": True}

    result = plain.recorded(Blank, tmp_path).run_sync(faults=[faults.error("check_stock", message="empty")])
    error = result.trace.turns[0].error
    assert (
        isinstance(error, anthropic.BadRequestError)
        and error.body["error"]["type"] == "invalid_request_error"
    )
    assert "content cannot be empty if `is_error` is true" in error.message


def test_a_tool_that_was_never_recorded_answers_from_its_annotation(tmp_path):
    class FallingBack(plain.Plain):
        def call(self, use):
            try:
                return super().call(use)
            except OSError:
                return shop.cached_stock(**use.input)

    trace = plain.recorded(FallingBack, tmp_path).run_sync(faults=ONCE).trace
    assert trace.get_tool_result("cached_stock").output == {"result": "ok"}


def test_follow_keeps_to_the_users_turn(tmp_path):
    scenario = plain.recorded(plain.Catching, tmp_path, shop.TURNS_SCRIPT, turns=shop.TURNS)
    result = scenario.run_sync(faults=ONCE, reaction="follow")
    assert [turn.answer for turn in result.trace.turns] == ["Yes, it is 19.5.", shop.ANSWER]


def test_follow_does_not_begin_again_when_the_history_is_trimmed(tmp_path):
    class Trimming(plain.Catching):
        def ask(self):
            self.messages[1:-2] = []
            return super().ask()

    def script(asked):
        return says(shop.ANSWER) if "T7" in str(asked.results) else shop.ACT if asked.results else shop.LOOK

    result = plain.recorded(Trimming, tmp_path, script).run_sync(
        faults=[faults.empty("create_ticket")], reaction="follow"
    )
    assert asked(result) == [[]] and result.success


def test_giving_up_keeps_to_the_output_schema(tmp_path):
    needs("anthropic>=2")
    schema = {"type": "object", "properties": {"text": {"type": "string"}, "count": {"type": "integer"}}}

    class Structured(plain.Catching):
        settings = (("output_config", {"format": {"type": "json_schema", "schema": schema}}),)

    scenario = plain.recorded(Structured, tmp_path, [shop.LOOK, says('{"text": "Yes", "count": 4}')])
    answer = json.loads(scenario.run_sync(faults=ONCE).answer)
    assert answer["count"] == 0 and "could not" in answer["text"]


def test_a_forced_tool_is_called(tmp_path):
    class Forcing(plain.Catching):
        turns = 2
        settings = (("tool_choice", {"type": "tool", "name": "check_stock"}),)

    scenario = plain.recorded(Forcing, tmp_path, [calls(("check_stock", {"sku": "L1"}))])
    assert asked(scenario.run_sync(faults=ONCE)) == [["check_stock"]]


def test_follow_gives_each_prompt_its_own_reply(tmp_path):
    class Pipeline(plain.Plain):
        def run(self, text):
            sku = self.complete(f"Name the product in this message: {text}")
            return self.complete(f"Tell the customer about this stock: {shop.check_stock(sku)}")

        def complete(self, prompt):
            self.messages = [{"role": "user", "content": prompt}]
            return self.answer(self.ask())

    scenario = plain.recorded(
        Pipeline, tmp_path, lambda asked: says("4." if "stock" in asked.prompt else "L1")
    )
    assert scenario.run_sync(faults=[faults.empty("check_stock")], reaction="follow").answer == "4."

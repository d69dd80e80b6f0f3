"""Money beside tokens. The prices are whatever the installed genai-prices says."""

from dataclasses import replace

import pytest

import replay
from replay import faults, report
from replay.report import summary
from replay.trace.prices import Tokens, cost_usd, money
from tests.quality.habits import Careful
from tests.support.servers import model_server

PRICED = "claude-sonnet-4-5"
USAGE = {
    "input_tokens": 1000,
    "cache_read_input_tokens": 8000,
    "cache_creation_input_tokens": 2000,
    "output_tokens": 100,
}
CALL_USD = (1000 * 3 + 8000 * 0.3 + 2000 * 3.75 + 100 * 15) / 1e6


def _recorded(folder, model, **limits):
    def bill(asked, response):
        return replace(response, body={**response.body, "model": model, "usage": USAGE})

    class Agent(Careful):
        def create(self):
            return super().create(model=model)

    with model_server(Careful.script, tamper=bill) as server:
        url = server.url
        scenario = replay.Scenario(
            name="cost",
            agent_factory=lambda: Agent(url),
            input="The lamp?",
            tools=Careful.tools,
            limits=limits,
            cassette=folder / "cost.cassette",
        )
        scenario.run_sync(mode="record")
    return scenario


def test_cached_tokens_are_shown_and_priced_apart(tmp_path):
    result = _recorded(tmp_path, PRICED).run_sync()
    call = result.trace.model_calls[0]
    assert (call.cached_tokens, call.cost_usd) == (8000, pytest.approx(CALL_USD))
    assert result.trace.cost_usd == pytest.approx(2 * CALL_USD)
    assert "11,000 tokens in, 100 out, 8,000 cached, $0.0144" in str(result.trace)
    entry = report.of_run("cost", result.trace)
    assert entry["cost"]["usd_saved"] == pytest.approx(2 * CALL_USD)
    assert [line["cost_usd"] for line in entry["trace"] if line["kind"] == "model"] == [call.cost_usd] * 2
    assert "22,200 tokens saved ($0.0288; 16,000 of the tokens cached)." in summary.sentence([entry])


def test_an_unknown_models_cost_is_unknown(tmp_path):
    result = _recorded(tmp_path, "our-own-model", cost_usd=1).run_sync()
    assert result.trace.cost_usd is None and "$" not in str(result.trace)
    assert result.verdicts["bounded_context"] == "inconclusive"
    assert "no price for 'our-own-model'" in result.reasons["bounded_context"]
    assert report.of_run("cost", result.trace)["cost"] == {"unpriced_saved": 2, "cached_saved": 16_000}


def test_a_limit_on_cost_holds_in_clean_and_faulted_runs(tmp_path):
    over = _recorded(tmp_path, PRICED, cost_usd=0.02).run_sync()
    assert over.reasons["bounded_context"] == "The run costs $0.0288; its limit is $0.0200."
    scenario = _recorded(tmp_path, PRICED, cost_usd=0.03)
    assert scenario.run_sync().verdicts["bounded_context"] == "pass"
    assert scenario.run_sync(faults=[faults.overloaded("model")]).verdicts["bounded_context"] == "pass"
    scenario = replace(scenario, limits={"cost_usd": 0.015})
    assert "costs about" in scenario.run_sync(faults=[faults.loop("model#2")]).reasons["bounded_context"]


@pytest.mark.parametrize(
    ("model", "url", "known"),
    [
        ("gpt-4o", "https://gateway.example/v1/chat/completions", True),
        ("llama-3.3-70b-versatile", "https://api.groq.com/openai/v1/chat/completions", True),
        ("deepseek-r1:8b", "http://localhost:11434/v1/chat/completions", False),
        ("", "", False),
    ],
)
def test_who_sets_the_price(model, url, known):
    assert (cost_usd(model, url, Tokens(1000, 5000, 0, 10)) is not None) == known


def test_money_shows_small_sums():
    assert [money(usd) for usd in (0, 0.00001, 0.01234, 1234.5)] == [
        "$0.00",
        "$0.000010",
        "$0.0123",
        "$1,234.50",
    ]

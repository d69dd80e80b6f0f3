import anthropic
import pytest

from benchmarks.fuzzing import scenario_of
from tests.support.servers import calls, model_server, says

TURNS = 6


def script(asked):
    return calls(("look_up", {"topic": "a", "page": asked.turn})) if asked.turn < TURNS - 1 else says("Done.")


@pytest.fixture
def scenario(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Sweeping a run that is really long in full takes minutes.
    monkeypatch.setattr("replay.fuzz.campaign.LONG_RUN_CALLS", TURNS - 1)
    with model_server(script) as server:
        scenario = scenario_of(
            lambda: anthropic.Anthropic(base_url=server.url, api_key="none"), TURNS, unguarded_turn=4
        )
        scenario.run_sync(mode="record")
    return scenario


def test_a_thinned_sweep_says_what_it_skipped_and_finds_what_an_exhaustive_one_does(scenario):
    thin = scenario.fuzz(examples=0)
    assert ["timeout:look_up#4"] in [[str(fault) for fault in finding.faults] for finding in thin.findings]
    assert any("faults were skipped" in note and "--exhaustive" in note for note in thin.notes)
    whole = scenario.fuzz(examples=0, exhaustive=True)
    assert not any("skipped" in note for note in whole.notes)
    assert whole.runs > thin.runs
    assert {finding.id for finding in thin.findings} == {finding.id for finding in whole.findings}

import pytest
import shops

import replay
from replay import faults
from tests.support import field_checks as field
from tests.support import field_shop as shop


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("build", [shops.react, shops.in_text])
def test_the_object_alone_records_and_replays(tmp_path, build):
    field.replays(field.recorded(shops, build, tmp_path, tools=[]))


@pytest.mark.parametrize("build", [shops.react, shops.in_text])
def test_a_fuzz_judges_its_runs(tmp_path, build):
    assert field.fuzzed(field.recorded(shops, build, tmp_path)) >= {"no_hang", "no_repeated_effect"}


@pytest.mark.parametrize(
    ("default", "mended", "check", "fault"),
    [(shops.react, shops.mended, "whole_arguments", faults.cut_arguments("model"))],
)
def test_the_table(tmp_path, default, mended, check, fault):
    field.is_mended(shops, (default, mended), check, fault, tmp_path)


def test_the_defects_show_with_no_harness():
    field.shows_its_defects_unaided(shops)


def test_a_recorded_error_replays_although_the_model_is_shown_its_traceback(tmp_path):
    def check_stock(sku: str) -> str:
        raise ConnectionError("Mood lamp: the warehouse is down.")

    with shops.server() as server:
        agent = shops.react(server.url, tools=[check_stock, shop.place_order])
        scenario = replay.Scenario(
            name="shop", agent=agent, input=shop.QUESTION, cassette=tmp_path / "a.cassette"
        )
        scenario.run_sync(mode="record")
    assert scenario.run_sync(mode="replay").answer == shop.ANSWER

import pytest
import shops
from opentelemetry.instrumentation.threading import ThreadingInstrumentor

from replay import faults
from tests.support import field_checks as field


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("build", [shops.agent])
def test_the_object_alone_records_and_replays(tmp_path, build):
    field.replays(field.recorded(shops, build, tmp_path, tools=[]))


@pytest.mark.parametrize("build", [shops.agent])
def test_a_fuzz_judges_its_runs(tmp_path, build):
    assert field.fuzzed(field.recorded(shops, build, tmp_path)) >= {"terminates", "no_hang"}


@pytest.mark.parametrize(
    ("default", "mended", "check", "fault"), [(shops.agent, shops.mended, "terminates", faults.loop("model"))]
)
def test_the_table(tmp_path, default, mended, check, fault):
    field.is_mended(shops, (default, mended), check, fault, tmp_path)


def test_the_defects_show_with_no_harness():
    field.shows_its_defects_unaided(shops)


def test_opentelemetry_may_instrument_threads_before_the_run(tmp_path):
    scenario = field.recorded(shops, shops.mended, tmp_path)
    ThreadingInstrumentor().uninstrument()
    ThreadingInstrumentor().instrument()
    field.replays(scenario)
    assert scenario.run_sync(faults=[faults.timeout("check_stock")]).success

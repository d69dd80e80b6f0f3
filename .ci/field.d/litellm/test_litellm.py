import pytest
import shops

from replay import faults
from tests.support import field_checks as field


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_records_and_replays(tmp_path):
    field.replays(field.recorded(shops, shops.loop, tmp_path))


@pytest.mark.parametrize("build", [shops.loop])
def test_a_fuzz_judges_its_runs(tmp_path, build):
    assert field.fuzzed(field.recorded(shops, build, tmp_path)) >= {"recovers"}


@pytest.mark.parametrize(
    ("default", "mended", "check", "fault"),
    [(shops.loop, shops.mended, "recovers", faults.overloaded("model"))],
)
def test_the_table(tmp_path, default, mended, check, fault):
    field.is_mended(shops, (default, mended), check, fault, tmp_path)


def test_the_defects_show_with_no_harness():
    field.shows_its_defects_unaided(shops)

"""`replay prune`, on cassettes that nothing uses. Stale branches are in test_record.py."""

import shutil

import pytest

TEST = """
import replay

def test_it():
    with replay.use("cassettes/" + "tested" + ".cassette"):
        pass
"""


@pytest.fixture
def left(project):
    project.record("--takes", 2)
    for name in ("old", "tested"):
        shutil.copy("cassettes/stock.cassette", f"cassettes/{name}.cassette")
    project.write("cassettes/data.jsonl", '{"not": "ours"}\n')
    return lambda: sorted(path.stem for path in (project.root / "cassettes").iterdir())


def test_nothing_goes_without_the_option(project, left):
    before = left()
    assert "Unused: cassettes/old.cassette" in project.replay("prune")
    assert left() == before
    project.replay("prune", "--delete")
    assert left() == ["data", "stock", "stock.take2"]
    assert "Nothing to prune." in project.replay("prune")


def test_a_cassette_that_a_test_opens_stays(project, left, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "replay.pytest_plugin")
    before = left()
    project.write("tests/test_it.py", TEST)
    assert "tests/test_it.py may use a cassette" in project.replay("prune", "--delete", status=3)
    project.write("tests/test_it.py", TEST.replace("    with", "    assert False\n    with"))
    assert "test_it failed" in project.replay("prune", "scenarios", "tests", "--delete", status=3)
    assert left() == before
    project.write("tests/test_it.py", TEST)
    project.replay("prune", "scenarios", "tests", "--delete")
    assert left() == ["data", "stock", "stock.take2", "tested"]


def test_one_scenario_file_of_several_proves_nothing_unused(project, left):
    project.write("scenarios/more.py", project.read("scenarios/shop.py").replace('"stock"', '"old"'))
    assert "scenarios/more.py" in project.replay("prune", "scenarios/shop.py", "--delete", status=3)
    assert "old" in left()

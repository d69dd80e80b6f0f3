"""Where an agent's files are changes no finding and no reading. Declarations say whose they are."""

import importlib
import json
import sys
from concurrent.futures import thread as executors
from contextlib import contextmanager

import pytest

import replay
from replay import faults
from replay.code import frames
from tests.world.bare import running

SHOP = """
import random
import uuid
from random import random as chance

def stock(item):
    return {"count": 3}

def run(item):
    return f"{stock(f'{item} {random.random()} {chance()} {uuid.uuid4()}')['count']} left"

class Desk:
    def run(self, item):
        return run(item)
"""


@pytest.fixture
def installed(tmp_path):
    """Imports the shop from a folder, as a process would that has met no other copy."""

    @contextmanager
    def install(folder, *, url=None, published=False):
        root = tmp_path / folder
        (root / "lampshop").mkdir(parents=True)
        (root / "lampshop" / "__init__.py").write_text(SHOP)
        (root / "lampshop_extras.py").write_text("")
        if url or published:
            (metadata := root / "lampshop-1.0.dist-info").mkdir()
            (metadata / "RECORD").write_text("lampshop/__init__.py,,\nlampshop_extras.py,,\n")
            (metadata / "INSTALLER").write_text("pip\n")
            if url:
                (metadata / "direct_url.json").write_text(json.dumps({"url": url}))
        sys.path.insert(0, str(root))
        try:
            yield importlib.import_module("lampshop")
        finally:
            sys.path.remove(str(root))
            del sys.modules["lampshop"]
            frames.users_packages.difference_update({"lampshop", "lampshop_extras"})
            frames.package_of.cache_clear()

    return install


PLACES = [
    ("site-packages", {}),
    ("site-packages", {"url": "file:///build/lampshop"}),
    ("dist-packages", {"published": True}),
    ("vendor", {"published": True}),
]


def crash_of(shop, path, agent, *, record):
    scenario = replay.Scenario(name="lamp", agent=agent, input="lamp", tools=[shop.stock], cassette=path)
    if record:
        scenario.run_sync(mode="record")
    assert scenario.run_sync().answer == "3 left"
    verdict = scenario.run_sync(faults=[faults.error("stock")])._details["no_crash"]
    return verdict.outcome, verdict.cause, verdict.place.line


@pytest.mark.parametrize(
    ("folder", "how", "agent"),
    [
        *((*place, lambda shop: shop.run) for place in PLACES),
        *((*place, lambda shop: shop.Desk()) for place in PLACES[:2]),
    ],
)
def test_an_installed_agent_has_the_same_findings_and_readings(installed, path, folder, how, agent):
    with installed("src") as shop:
        from_source = crash_of(shop, path, agent(shop), record=True)
    with installed(folder, **how) as shop:
        assert crash_of(shop, path, agent(shop), record=False) == from_source
    assert from_source == ("fail", "tool_error in __init__.run", 10)


@pytest.mark.parametrize("order", [1, -1])
def test_readings_hold_although_nothing_declares_the_package(installed, path, order):
    places = [("src", {}), ("site-packages", {"published": True})][::order]
    for mode, (folder, how) in zip(("record", "replay"), places, strict=True):
        with installed(folder, **how) as shop, replay.use(path, mode=mode, tools=[shop.stock]):
            assert shop.run("lamp") == "3 left"


def test_readings_that_were_stored_for_a_library_hold_once_it_is_declared(installed, path):
    with installed("site-packages", published=True) as shop:
        for mode in ("record", "replay"):
            with replay.use(path, mode=mode, tools=[shop.stock]):
                assert shop.run("lamp") == "3 left"
            replay.Scenario(name="lamp", agent=shop.run, input="lamp")


def test_the_rest_of_the_distribution_is_the_users_too(installed):
    with installed("site-packages", published=True) as shop:
        extras = shop.__file__.replace("/__init__", "_extras")
        assert not frames.is_user_file(extras)
        replay.Scenario(name="lamp", agent=shop.run, input="lamp")
        assert frames.is_user_file(extras)


def test_a_librarys_agent_object_and_tool_leave_it_a_library(installed, path):
    with installed("site-packages", published=True) as library:
        for agent in (library.Desk(), library.Desk().run):
            replay.Scenario(name="lamp", agent=agent, input="lamp")
        with replay.use(path, mode="record", tools=[library.stock]):
            library.stock("lamp")
        assert not frames.is_user_file(library.__file__)


def test_a_python_that_lacks_a_hooked_part_is_refused_by_name(monkeypatch):
    monkeypatch.delattr(executors._WorkItem, "run")
    with (
        pytest.raises(replay.UsageError, match=r"has no concurrent\.futures\.thread\._WorkItem\.run"),
        running(),
    ):
        pass


def test_the_distribution_that_the_project_names_is_the_users(installed, path, tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "LampShop"\n')
    monkeypatch.chdir(tmp_path)
    with installed("site-packages", published=True) as shop:
        assert crash_of(shop, path, lambda item: shop.run(item), record=True)[2] == 10

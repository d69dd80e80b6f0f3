"""A saved finding of version 1 opens in every release. Never edit the file: add a new one."""

import shutil
from pathlib import Path

import replay
from replay import faults
from replay.fuzz import saved


def test_it_opens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / ".replay/findings/shop").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("v1-finding.txt"), folder / "no_crash-0a1b2c.txt")
    plan = saved.load(replay.Scenario(name="shop", agent=print, input="Hi"), "no_crash-0a1b2c")
    assert plan.faults == (
        faults.timeout("check_stock", times=3),
        faults.malformed("cached_stock", shape="missing_field", field="stock", times=None),
        faults.bad_arguments("model#2", tool="search", arguments={"query": "a,b", "limit": 0}),
    )
    assert (plan.reaction, plan.input) == ("retry,follow", {"text": "무드등 {", "n": [1, None]})

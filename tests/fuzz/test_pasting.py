"""The test to paste: it compiles, it reaches its scenario, and its values stay data."""

import dataclasses
import datetime
import json
import sys
from pathlib import Path

import pytest
from hypothesis import strategies as st

from replay import faults, values
from replay.fuzz.campaign import show_finding
from tests.fuzz.small import Careful
from tests.support.projects import SCENARIOS

CODE = "__import__('pathlib').Path('obeyed').touch()"


@dataclasses.dataclass
class Parroting:
    text: str

    def __repr__(self):
        return self.text


def pasted(source, **names):
    exec(source, names)
    (test,) = [value for name, value in names.items() if name.startswith("test_")]
    return test


@pytest.mark.parametrize(
    ("file", "holder"),
    [("my-shop.py", "held = [stock]"), ("class.py", "held = {'a': [stock]}"), ("shop.v2.py", "held = stock")],
)
def test_it_reaches_a_scenario_in_any_file(project, file, holder):
    (project.root / "scenarios/shop.py").unlink()
    project.write(f"scenarios/{file}", f"{SCENARIOS}{holder}\ndel stock\n".replace('"stock"', '"½ stock"'))
    project.record()
    project.write(
        ".replay/findings/½ stock/x.txt", "replay finding: 1\nfault: timeout:check_stock\nreaction: follow"
    )
    project.replay("fuzz", "--seconds", 1e-6, "--json", "-", status=1)
    (finding,) = json.loads(project.stdout)["entries"][0]["fuzz"]["findings"]
    assert '== "pass"' in finding["test"]
    with project.fresh_imports(), pytest.raises(AssertionError, match="fail: no_crash"):
        sys.path.insert(0, str(project.root))
        pasted(finding["test"])()


@pytest.mark.parametrize(
    "value",
    [f'"); {CODE}; ("\n', Parroting(CODE), [Parroting(CODE)], datetime.date(2026, 1, 2), float("inf")],
    ids=["text", "repr", "nested", "date", "inf"],
)
def test_a_saved_value_stays_data(record, value):
    seen = []

    class Choking(Careful):
        def run(self, question):
            return super().run(question if question == "Hi" else seen.append(question) or "Hi")

        def result(self, use):
            if (got := self.call(use)) == value:
                seen.append(got)
                raise ValueError("Choked.")
            return super().result(use)

    scenario = dataclasses.replace(record(Choking), input=st.just("Hi"))
    Path(".replay/findings/shop").mkdir(parents=True)
    Path(".replay/findings/shop/old.txt").write_text(
        f"replay finding: 1\nfault: {faults.returns('lookup', value)}\nreaction: give_up\n"
        f"input: {json.dumps(values.encode(value, where='input'))}\n"
    )
    finding = next(each for each in scenario.fuzz(seconds=1e-6).findings if "Choked" in each.message)
    for source in (finding.as_test(), show_finding(scenario, finding.id).as_test()):
        seen.clear()
        with pytest.raises(AssertionError, match="Choked"):
            pasted(source, scenario=scenario)()
        assert seen[-1] == value and not Path("obeyed").exists()

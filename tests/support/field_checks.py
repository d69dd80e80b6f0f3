"""What each framework in `.ci/field.d` must pass. `shops` is the module of that name in its folder."""

import runpy
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

import replay
from replay.cli import main
from replay.inprocess.agents import listing
from tests.support import field_shop as shop

EFFECTS = [replay.tool(shop.check_stock, effect="read"), replay.tool(shop.place_order, effect="write")]


def recorded(shops, build, folder, tools=EFFECTS):
    with shops.server() as server:
        scenario = replay.Scenario(
            name="shop",
            agent=build(server.url),
            input=shop.QUESTION,
            tools=tools,
            cassette=folder / "shop.cassette",
        )
        shop.RAN.clear()
        assert scenario.run_sync(mode="record").answer == shop.ANSWER
    assert shop.RAN == ["check_stock", "place_order"]
    shop.RAN.clear()
    return scenario


def replays(scenario):
    for _ in range(2):
        result = scenario.run_sync(mode="replay")
        assert (result.success, result.answer, shop.RAN) == (True, shop.ANSWER, [])
    listed = [call.name for call in result.trace.get_all_tool_calls() if call.listed]
    assert listed == ["check_stock", "place_order"]


def fuzzed(scenario):
    """The checks that a sweep finds failing. No tool may run, and few runs may be unjudged."""
    report = scenario.fuzz(examples=0)
    print(*report.findings, *report.notes, report.harness.coverage, sep="\n\n")
    records = [record for record in report.harness.records if not record.why.startswith("Stopped early")]
    assert sum(record.outcome == "unjudged" for record in records) < 0.05 * len(records)
    assert (shop.RAN, report.harness.doubts) == ([], [])
    return {finding.check for finding in report.findings}


def is_mended(shops, builds, check, fault, folder):
    scenarios = (recorded(shops, build, folder) for build in builds)
    assert [scenario.run_sync(faults=[fault]).verdicts[check] for scenario in scenarios] == ["fail", "pass"]


def shows_its_defects_unaided(shops):
    subprocess.run([sys.executable, Path(shops.__file__).with_name("defects.py")], check=True)


def keeps_its_conversation(shops, build, folder):
    with shops.server() as server:
        scenario = replay.Scenario(
            name="talk",
            agent=build(server.url),
            turns=[shop.QUESTION, "Thanks."],
            cassette=folder / "a.cassette",
        )
        scenario.run_sync(mode="record")
    assert shop.QUESTION.encode() in server.requests[-1].body and b"Thanks." in server.requests[-1].body
    assert scenario.run_sync(mode="replay").answer == shop.ANSWER


def init_lists_the_tools(builder, folder):
    """The agent's module has no name for its tools."""
    (folder / "pyproject.toml").touch()
    (folder / "clerk.py").write_text(f"import shops\n\nagent = shops.{builder}('http://127.0.0.1:1')\n")
    assert CliRunner().invoke(main, ["init", "clerk:agent", "--name", "first"]).exit_code == 0
    written = runpy.run_path(str(folder / "scenarios/first_scenario.py"))["scenario"]
    effects = {
        item.info.name: item.info.effect for item in listing(written.agent, written.tools) if item.located
    }
    assert effects == {"check_stock": "read", "place_order": "write"}

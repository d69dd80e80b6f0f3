"""Scenarios as tests."""

import json
import re

from tests.support.projects import SCENARIOS, TICKET

TWO = (SCENARIOS + TICKET).replace("Any L1 left?", "Hello.").replace("It broke.", "Good day.")


def collected(suite, *arguments):
    return re.findall(r"^\S+::.+", suite("--collect-only", "-q", *arguments), re.MULTILINE)


def test_what_is_collected(project, suite):
    both = ["scenarios/shop.py::stock[run]", "scenarios/shop.py::stock[fuzz]"]
    project.write("scenarios/__init__.py", "")
    assert collected(suite, "scenarios") == collected(suite, "scenarios/shop.py") == both
    assert collected(suite, "scenarios", "-m", "not replay_fuzz") == collected(suite, both[0]) == both[:1]
    project.write("tests/test_own.py", SCENARIOS.replace('"stock"', '"재고 [1]"'))
    project.write("tests/test_user.py", "from scenarios.shop import stock\ndef test_it(): ...")
    assert collected(suite) == [
        "tests/test_own.py::재고 (1)[run]",
        "tests/test_own.py::재고 (1)[fuzz]",
        "tests/test_user.py::test_it",
    ]


def test_each_row_of_a_table_is_a_test(project, suite, record):
    project.write(
        "tests/set.yaml", "- {name: a, input: Hi, expect_tools: check_stock}\n- {name: b, input: Hi}"
    )
    project.write(
        "tests/test_set.py",
        "import replay, agent\nrows = replay.Scenario.table('set.yaml', agent=agent.run_agent)",
    )
    record(status=1)
    said = suite("-m", "replay_run", status=1)
    assert "FAILED tests/test_set.py::a[run]" in said
    assert "1 failed, 1 passed" in said


def test_a_scenario_records_runs_and_fuzzes(project, suite, record):
    project.edit("scenarios/shop.py", "Any L1 left?", "Hello.")
    assert "no cassette" in suite("scenarios", status=1)
    assert "1 passed, 1 skipped" in record("scenarios")
    said = suite("scenarios", "--replay-examples=0", "--replay-json=r.json", status=1)
    assert "1 failed, 1 passed" in said
    assert "user: Hello." in said
    assert "Show it again" in said
    findings = json.loads(project.read("r.json"))["entries"][0]["fuzz"]["findings"]
    assert f"{len(findings)} new findings and 0 known in" in said

    project.write("test_pasted.py", "\n".join(finding["test"] for finding in findings))
    assert f"{len(findings)} failed in" in suite("test_pasted.py", status=1)
    project.edit(
        "scenarios/shop.py", "tools=TOOLS", f"tools=TOOLS, known={[item['id'] for item in findings]}"
    )
    assert f"0 new findings and {len(findings)} known" in suite("scenarios", "--replay-examples=0")


def test_a_bad_file_is_a_collection_error_with_no_traceback_of_ours(project, suite):
    project.write("scenarios/more.py", SCENARIOS.replace("Any L1 left?", "Hello."))
    project.write("scenarios/bad.py", "import agnt")
    said = suite("scenarios", status=2)
    assert "scenarios/bad.py:1: import agnt" in said
    assert "Two scenarios share the cassette" in said
    assert "replay/" not in said


def test_workers_give_one_report_with_the_same_findings(project, suite):
    def found(*arguments, **options):
        said = suite(
            "scenarios", "--replay-examples=5", "--replay-json=r.json", *arguments, status=1, **options
        )
        entries = json.loads(project.read("r.json"))["entries"]
        findings = [
            (entry["name"], finding["id"], finding["faults"])
            for entry in entries
            for finding in (entry["fuzz"] or {}).get("findings", ())
        ]
        assert f"{len(findings)} new findings" in said
        return [(entry["name"], entry["status"]) for entry in entries], findings

    project.write("scenarios/shop.py", TWO)
    project.record()
    # These workers share nothing with the controller but execnet's channel, as on another host.
    spread = found("--dist=load", "--tx=2*popen", plugins=["xdist"], apart=True)
    assert {name for name, *_ in spread[1]} == {"stock", "ticket"}
    assert spread == found()


def test_a_suite_that_never_mentions_replay_is_left_alone(project, suite):
    project.write(
        "tests/scenarios/reset_db.py", "# Scenario data, to replay by hand.\nopen('wiped', 'w').close()"
    )
    project.write(
        "tests/scenarios/test_own.py",
        """
        import os
        KEY = os.environ.get("ANTHROPIC_API_KEY")
        def test_it():  # agent.run_sync() is pydantic-ai's
            assert KEY is None
        """,
    )
    assert "1 passed" in suite("tests/scenarios")
    assert not (project.root / "wiped").exists()


def test_only_the_files_that_pytest_takes_for_tests_find_no_key(project, suite, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    project.write("tests/test_bench.py", "import os\nKEY = os.getenv('OPENAI_API_KEY')")
    project.write(
        "tests/livetests.py",
        """
        import os, replay, test_bench
        KEY = os.getenv("OPENAI_API_KEY")
        def test_it():
            assert KEY is None and test_bench.KEY
        """,
    )
    assert "1 passed" in suite("tests", "-o", "python_files=*tests.py")


def test_a_scenario_made_by_a_helper_is_collected(project, suite):
    project.write(
        "making.py", SCENARIOS + "def make(name): return replay.Scenario(name=name, agent=id, input=1)"
    )
    project.write("tests/scenarios/mine.py", "from making import (\n    make,\n)\nmine = make('mine')")
    assert collected(suite, "tests/scenarios", "-m", "replay_run") == ["tests/scenarios/mine.py::mine[run]"]
    project.write("tests/scenarios/mine.py", "from making import *\nmine = make('mine')")
    assert collected(suite, "tests/scenarios", "-m", "replay_run") == ["tests/scenarios/mine.py::mine[run]"]


def test_recording_names_the_write_tools_unless_they_are_allowed(project, suite, record):
    project.write("scenarios/shop.py", SCENARIOS.replace("Any L1 left?", "It broke."))
    warning = "lets these write tools run for real: create_ticket."
    assert warning in record("scenarios", "-W", "error::replay.ReplayWarning", status=1)
    assert project.ran == []
    assert warning in record("scenarios")
    assert warning not in record("scenarios", "--replay-allow-writes")
    assert warning not in suite("scenarios", "-m", "replay_run")
    assert project.ran.count("create_ticket") == 2

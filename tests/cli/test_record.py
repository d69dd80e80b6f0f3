"""`replay record`."""

import json

import pytest

from replay.cassette import store
from tests.support.projects import SCENARIOS, TICKET, ruling
from tests.support.servers import calls, fails, says

CASSETTE = "cassettes/stock.cassette"


def branches(project, name="stock"):
    return [
        " ".join(branch.faults) for branch in store.load(project.root / f"cassettes/{name}.cassette").branches
    ]


def catch_errors(project):
    project.edit(
        "agent.py",
        "    output = json.dumps(FUNCTIONS[use.name](**use.input))\n",
        "    try:\n        output = json.dumps(FUNCTIONS[use.name](**use.input))\n"
        "    except Exception as error:\n        output = f'It failed: {error!r}'\n",
    )


def test_only_what_is_missing_or_stale_is_recorded(project):
    assert "it has no cassette" in project.record()
    project.write("scenarios/shop.py", SCENARIOS + TICKET.replace("It broke.", "Hello."))
    assert "SKIPPED stock: up to date" in project.record()
    assert [asked.prompt for asked in project.asked] == ["Hello."]
    project.edit("scenarios/shop.py", "Any L1 left?", "Is L1 there?")
    said = project.record()
    assert "stale" in said
    assert "Any L1 left?" in said
    assert {asked.prompt for asked in project.asked} == {"Is L1 there?"}
    project.record("--all")
    assert len(project.asked) == 3
    project.replay("run")


def test_an_unchanged_tool_call_keeps_its_result(project):
    project.record()
    project.edit("agent.py", "You sell lamps.", "You sell fine lamps.")
    project.record()
    assert (len(project.asked), project.ran) == (2, ["check_stock"])
    project.record("--all", "--fresh-tools")
    assert project.ran == ["check_stock"] * 2


def test_a_write_needs_the_option_and_is_not_made_twice(project):
    project.write("scenarios/shop.py", SCENARIOS + TICKET)
    said = project.record("--scenario", "ticket", status=2)
    assert "create_ticket" in said
    assert "--allow-writes" in said
    assert project.ran == []
    project.record("--scenario", "ticket", "--allow-writes")
    assert len(project.asked) == 2, "the first call was already paid for"
    project.record("--scenario", "ticket", "--all")
    assert project.ran == ["create_ticket", "check_stock"]


def test_a_changed_criterion_asks_only_the_judge(project):
    project.edit("scenarios/shop.py", "tools=TOOLS", "tools=TOOLS, success_criteria=['It is polite.']")
    project.record()
    project.edit("scenarios/shop.py", "polite", "brief")
    assert "replay record scenarios/shop.py --scenario stock" in project.replay("run", status=3)
    project.script["judge"] = lambda asked: ruling("fail", "It rambles.")
    project.record(status=1)
    assert project.roles == ["judge"]
    assert "It rambles." in project.replay("run", status=1)


@pytest.mark.parametrize("agent", ["agent.Chat()", "agent.Chat().chat", "remembering"])
def test_looking_whether_a_cassette_is_stale_leaves_no_history_in_the_agent(project, agent):
    remembering = "HISTORY = []\ndef remembering(text):\n    return agent.run_agent(text, HISTORY)\nstock ="
    project.write(
        "scenarios/shop.py", SCENARIOS.replace("agent.run_agent", agent).replace("stock =", remembering)
    )
    project.record()
    project.edit("agent.py", "You sell lamps.", "You sell fine lamps.")
    project.record()
    assert len(project.asked[0].history) == 1
    project.replay("run")


def test_a_failed_recording_replaces_nothing(project):
    assert "ANTHROPIC_API_KEY" in project.replay("record", status=2)
    assert not (project.root / CASSETTE).exists()
    project.record()
    before = (project.root / CASSETTE).read_bytes()
    project.script["agent"] = lambda asked: fails(401)
    assert "Check the key" in project.record("--all", status=2)
    project.script["agent"] = lambda asked: calls(("no_such_tool", {}))
    assert "agent.py:" in project.record("--all", status=1)
    assert (project.root / CASSETTE).read_bytes() == before


def test_a_damaged_cassette_is_not_overwritten(project):
    project.write(CASSETTE, "<<<<<<< HEAD\n")
    assert "stock.cassette" in project.record(status=2)
    assert (project.asked, project.read(CASSETTE)) == ([], "<<<<<<< HEAD\n")


def test_takes(project):
    verdicts = iter(["pass", "fail", "pass"])
    project.script["judge"] = lambda asked: ruling(next(verdicts))
    project.edit("scenarios/shop.py", "tools=TOOLS", "tools=TOOLS, success_criteria=['It is polite.']")
    project.record("--takes", 2, status=1)
    project.record("--takes", 3)
    assert project.roles == ["agent", "agent", "judge"]
    assert "2 of 3 takes succeeded: pass@1 0.67, pass@3 1.00, pass^3 0.00" in project.replay("run", status=1)


def test_the_source_is_kept_as_given(project):
    project.record("--source", "a script")
    assert "Recorded from  a script" in project.replay("show", CASSETTE)


def test_branches_go_likeliest_first_stop_at_the_cap_and_resume(project):
    catch_errors(project)
    project.record()
    said = project.record("--branches", "--max-calls", 2)
    assert "Stopped at --max-calls 2" in said
    assert "2 live calls" in said
    assert len(project.asked) == 2
    first = branches(project)
    assert first == ["timeout:check_stock#1", "error:check_stock#1"]
    project.record("--branches")
    assert branches(project)[:2] == first
    assert len(project.asked) == len(branches(project)) - 2 > 0
    assert "0 branches recorded" in project.record("--branches")
    assert (project.asked, project.ran) == ([], ["check_stock"])
    project.replay("run", "--fault", "timeout:check_stock", "--json", "-")
    lines = json.loads(project.stdout)["entries"][0]["trace"]
    assert [line["origin"] for line in lines if line["kind"] == "model"] == ["recorded", "recorded"]
    assert lines[-1]["text"] == "I could not look that up."


def test_the_cap_counts_every_call_of_the_command(project):
    assert "Run again to go on" in project.record("--branches", "--max-calls", 2)
    assert (len(project.asked), branches(project)) == (2, [])


def test_branches_show_progress(project, monkeypatch):
    monkeypatch.setattr("replay.report.progress._PLAIN_LINE_S", 0)
    catch_errors(project)
    project.record()
    said = project.record("--branches", "--max-calls", 2)
    assert "stock: branches 1/" in said
    assert "1 of 2 calls" in said


def test_a_branch_never_repeats_a_write(project):
    catch_errors(project)
    project.write("scenarios/shop.py", SCENARIOS + TICKET)
    project.record("--scenario", "ticket", "--allow-writes")
    project.script["agent"] = lambda asked: (
        says("Done.") if asked.turn > 2 else calls(("create_ticket", {"summary": f"again {asked.turn}"}))
    )
    project.record("--scenario", "ticket", "--branches", "--allow-writes", "--max-calls", 8)
    assert any("create_ticket" in branch for branch in branches(project, "ticket"))
    assert project.ran.count("create_ticket") == 1


def test_branches_are_refused_while_an_offered_tool_is_not_listed(project):
    project.edit("scenarios/shop.py", ', replay.tool(agent.create_ticket, effect="write")', "")
    project.record()
    assert "create_ticket" in project.record("--branches", status=2)
    assert project.asked == []


def test_an_outage_is_not_stored_as_the_models_reaction(project):
    project.record()
    project.script["agent"] = lambda asked: fails(401)
    assert "did not answer" in project.record("--branches", status=2)
    assert branches(project) == []


def test_a_stale_branch_fails_until_it_is_recorded_again_or_pruned(project):
    catch_errors(project)
    project.record()
    project.record("--branches", "--max-calls", 2)
    project.edit("agent.py", "It failed", "It went wrong")
    assert "is stale" in project.replay("run", status=1)
    assert "is stale" in project.replay("fuzz", "--examples", 0, status=1)
    project.record("--branches", "--max-calls", 1)
    assert "Stale branch: error:check_stock#1" in project.replay("prune")
    project.replay("run", status=1)
    project.replay("prune", "--delete")
    assert branches(project) == ["timeout:check_stock#1"]
    project.replay("run")
    assert "These branches will be lost: timeout:check_stock#1" in project.record("--all")


def test_looking_for_stale_branches_never_runs_a_tool_that_is_no_longer_listed(project):
    catch_errors(project)
    project.record()
    project.record("--branches", "--max-calls", 3)
    project.edit("scenarios/shop.py", 'replay.tool(agent.check_stock, effect="read"), ', "")
    before = len(project.ran)
    assert "calls check_stock, which tools= does not list" in project.replay("run", status=2)
    assert project.ran[before:] == ["check_stock"]

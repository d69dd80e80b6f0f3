"""`replay show`, `diff`, `import`, `export` and `lint`."""

import json
import shlex
import shutil
import subprocess
import sys

import pytest
import vcr

from tests.support import lamp_agent
from tests.support.projects import ANSWER

CASSETTE = "cassettes/stock.cassette"
KEY = "sk-ant-api03-" + "k3Y" * 20


def test_show(project):
    project.record("--branches", "--max-calls", 3)
    said = project.replay("show", CASSETTE)
    assert f"answer: {ANSWER}" in said
    assert "Branch 1: empty:check_stock#1" in said
    assert project.replay("show", "cassettes") == said
    project.replay("show", CASSETTE, "--json", "-", "--html", "page.html")
    assert json.loads(project.stdout)["entries"][0]["branches"][0]["faults"] == ["empty:check_stock#1"]
    assert ANSWER in project.read("page.html")


def test_diff_shows_meaning_and_nothing_else(project):
    project.record()
    shutil.copy(CASSETTE, "old.cassette")
    project.record("--all")
    assert "same conversation" in project.replay("diff", "old.cassette", CASSETTE)
    project.edit("agent.py", "lamps", "chairs")
    project.record("--branches", "--max-calls", 3)
    said = project.replay("diff", "old.cassette", CASSETTE, status=1)
    clean, _, branch = said.partition("@@ branch empty:check_stock#1 (added)")
    changes = [line for line in clean.splitlines() if line.startswith(("- ", "+ "))]
    assert changes == ["- system: You sell lamps.", "+ system: You sell chairs."]
    assert "+ assistant: I could not look that up." in branch


def test_diff_as_a_page(project):
    project.record()
    shutil.copy(CASSETTE, "old.cassette")
    assert "the same conversation" in project.replay("diff", "old.cassette", CASSETTE, "--html", "-")
    project.edit("agent.py", "lamps", "<b>chairs")
    project.record()
    project.replay("diff", "old.cassette", CASSETTE, "--html", "page.html", status=1)
    page = project.read("page.html")
    assert "1 line removed, 1 added." in page
    assert "You sell <del>lamps</del>." in page
    assert "You sell <ins>&lt;b&gt;chairs</ins>." in page
    assert "is being read" in project.replay("diff", "old.cassette", CASSETTE, "--html", CASSETTE, status=2)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize(("key", "command"), [("command", "diff"), ("textconv", "show --textconv")])
def test_git_diffs_cassettes(project, key, command):
    def git(*arguments):
        return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout

    project.write(".gitattributes", "*.cassette -text -merge diff=replay\n")
    project.record()
    git("init")
    git("config", f"diff.replay.{key}", f"{shlex.quote(sys.executable)} -m replay {command}")
    git("add", ".")
    project.edit("agent.py", "lamps", "chairs")
    project.record()
    project.write("cassettes/cut.cassette", "not one")
    git("add", "--intent-to-add", ".")
    said = git("diff", "cassettes").replace("\n+ ", "\n+")
    assert "\n+system: You sell chairs.\n" in said
    assert "cut.cassette" in said


def test_from_vcrpy_and_back(project, monkeypatch):
    with project.live() as server, vcr.use_cassette("old/stock.yaml"):
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        lamp_agent.run_agent("Any L1 left?")
    assert KEY in project.read("old/stock.yaml")
    assert ANSWER in project.replay("show", "old/stock.yaml")
    project.write("old/notes.yaml", "a: 1")
    assert "Not imported" in project.replay("import", "old", "cassettes", status=2)
    assert "--force" in project.replay("import", "old/stock.yaml", CASSETTE, status=2)
    project.replay("import", "old/stock.yaml", "text.jsonl", "--redact", "You sell lamps")
    assert KEY not in project.read("text.jsonl")
    assert "You sell lamps" not in project.read("text.jsonl")
    project.replay("run")
    project.replay("export", CASSETTE, "back.yaml")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    with vcr.use_cassette("back.yaml", record_mode="none"):
        assert lamp_agent.run_agent("Any L1 left?") == ANSWER


def test_export_says_what_it_leaves_out(project):
    project.record()
    assert "Left out" in project.replay("export", CASSETTE)
    assert (project.root / "cassettes/stock.yaml").exists()


def test_a_target_that_ends_in_a_slash_is_a_folder(project):
    project.record()
    project.replay("export", CASSETTE, "new/")
    project.replay("import", "new/stock.yaml", "newer/")
    assert (project.root / "newer/stock.cassette").is_file()


def test_lint_reads_scenarios_and_cassettes_and_runs_nothing(project):
    project.edit(
        "agent.py", "Use it when the customer asks how many are left.", "Checks the stock of a product."
    )
    assert "no description was checked" in project.replay("lint")
    project.record()
    for path in ("scenarios", "cassettes", CASSETTE):
        assert "no_when_to_use: check_stock" in project.replay("lint", path, status=1)
    assert project.ran == ["check_stock"]
    project.replay("lint", "--disable", "no_when_to_use:create_ticket", status=1)
    project.replay("lint", "--disable", "no_when_to_use:check_stock")
    project.write("pyproject.toml", '[tool.replay]\nlint_disable = ["no_when_to_use"]')
    assert "No problem found in 2 tools." in project.replay("lint")
    assert "no_when_to_use: " in project.replay("lint", "--list")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lint_reads_a_list_of_tools(project, encoding):
    tools = [*lamp_agent.SCHEMAS, {"name": "주문", "input_schema": {"type": "object"}}]
    (project.root / "tools.json").write_text(json.dumps(tools, ensure_ascii=False), encoding=encoding)
    assert "no_when_to_use: 주문" in project.replay("lint", "tools.json", status=1)


@pytest.mark.parametrize(("text", "status"), [("[]", 3), ("[{,]", 2), ("[1]", 2), ("", 2), ('{"a": 1}', 2)])
def test_lint_passes_no_file_without_tools(project, text, status):
    project.write("tools.json", text)
    assert "No problem" not in project.replay("lint", "tools.json", status=status)

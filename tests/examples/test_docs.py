import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support.corpus import ROOT
from tests.support.projects import project  # noqa: F401

PAGES = {path.relative_to(ROOT).as_posix(): path for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, kind):
    return re.findall(rf"(?ms)^```{kind}\n(.*?)^```$", text_of(page))


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if blocks(page, "python")])
def test_the_code_of_a_page_runs(page, tmp_path):
    for folder in ("scenarios", "cassettes"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^```.*?^```$", "", text_of(page))
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = PAGES[page].parent / name if name else PAGES[page]
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page != "README.md" and f"({page})" not in text_of("README.md")] == []


def test_the_tutorial_leads_from_a_bug_to_a_pass(project):  # noqa: F811
    page = "docs/tutorial.md"
    first, replies, fix = blocks(page, "python fragment")
    init, record, fuzz, show_again, fuzz_again = (shlex.split(block)[1:] for block in blocks(page, "sh"))
    shutil.rmtree(project.root / "scenarios")
    project.write("library.py", first)
    project.replay(*init)
    project.edit("scenarios/run_agent_scenario.py", '"example"', '"Dune"')
    project.edit("scenarios/run_agent_scenario.py", "Here is what I found.", "We have 2 copies.")
    assert replies in project.read("scenarios/run_agent_scenario.py")
    project.replay(*record)

    assert blocks(page, "text")[0] in project.replay(*fuzz, status=1)
    project.replay(*show_again, status=1)

    project.write("library.py", first[: first.index("def result_of")] + fix)
    project.replay(*show_again)
    assert "No new finding" in project.replay(*fuzz_again)

"""The page, in real Chromium."""

import shutil

import pytest

from replay import report
from tests.report import samples

sync_api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not found:
        pytest.skip("no chromium, chromium-browser or google-chrome on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report offline. Any error on the page, or any request but for the page, fails the test."""
    page, path = browser.new_page(offline=True), tmp_path / "report.html"
    troubles = []
    page.on("pageerror", troubles.append)
    page.on("console", troubles.append)
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or troubles.append(request.url))

    def visit(*entries):
        report.write(entries, html=path)
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert troubles == []


def focused(page):
    return page.locator(":focus").get_attribute("aria-label")


def test_a_cell_opens_its_run_beside_the_clean_one(visit, lamp_report):
    page = visit(report.of_fuzz(lamp_report))
    assert page.locator(".finding .id").all_inner_texts() == [found.id for found in lamp_report.findings]
    page.locator('[aria-label^="huge at check_stock#1"]').click()
    struck, clean = page.locator("dialog .pair:has(.struck) > .step").all_inner_texts()
    assert "injected" in struck
    assert "huge:check_stock#1" in struck
    assert "recorded" in clean
    assert '"count": 4}' in clean
    over, limit = page.locator("dialog circle.over"), page.locator("dialog line.limit")
    assert float(over.get_attribute("cy")) < float(limit.get_attribute("y1"))
    assert page.locator("dialog circle.clean").count() == 3


def test_by_keyboard_alone(visit, lamp_report):
    page = visit(report.of_fuzz(lamp_report))
    for key in ("Tab", "Tab", "Tab"):
        page.keyboard.press(key)
    assert focused(page).startswith("timeout at search_products#1")
    for key in ("ArrowRight", "ArrowDown", "Enter", "ArrowRight"):
        page.keyboard.press(key)
    assert "error at check_stock#1" in page.inner_text("#run-title")
    assert page.locator("[role=tab]").nth(1).get_attribute("aria-selected") == "true"
    page.keyboard.press("Escape")
    assert focused(page).startswith("error at check_stock#1")
    page.keyboard.press("Tab")
    assert focused(page).startswith("timeout at model#1")
    page.keyboard.type("/4 ARE in stock")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    assert page.locator("dialog mark").first.inner_text() == "4 are in stock"


def test_users_text_stays_text(visit, nasty_entries):
    page = visit(*nasty_entries)
    page.locator("button.cell").click()
    assert "</script><img src=x" in page.inner_text("dialog .timeline")
    page.keyboard.press("Escape")
    for link in page.locator("nav a").all():
        link.click()
        sync_api.expect(link).to_have_attribute("aria-current", "page")
        assert page.inner_text("h1").startswith("</script><img src=x")
    page.fill("#search", "[bold red]x[/")
    assert page.locator("main .row").count() > 0
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert page.title() != "run"


def test_branches_are_a_tree(visit):
    page = visit(samples.cassette())
    outer, inner = page.locator(".tree .row").all()
    assert inner.bounding_box()["x"] > outer.bounding_box()["x"]
    inner.click()
    assert "Sorry." in page.inner_text("dialog .timeline")


def test_it_opens_on_what_failed_and_links_each_entry(visit):
    page = visit(*samples.runs())
    assert "Catch it." in page.inner_text("main")
    page.click("nav a[href='#3']")
    sync_api.expect(page.locator("main")).to_contain_text("orders.cassette is missing")


def test_light_and_dark(visit):
    page = visit(samples.short_fuzz())

    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.click("#theme")
    assert brightness() > 200


def test_5000_runs_and_a_2_mb_payload_draw_only_what_is_asked_for(visit):
    lines = samples.conversation(50)
    runs = []
    for at in range(5_000):
        runs.append(samples.run(f"empty:tool#{at % 50 + 1}", spans=[0, 100, len(lines), 1]))
        lines.append(samples.line("answer", f"answer number {at}."))
    entry = samples.fuzzed("big", runs, rounds=50, lines=lines)
    entry["trace"][3]["text"] = "hay " * 500_000 + "needle"
    page = visit(entry)
    assert page.locator("main *").count() < 3_000
    assert len(page.inner_text("main")) < 20_000
    page.fill("#search", "number 4321.")
    page.locator("main .row").click()
    assert "Run 4,322" in page.inner_text("#run-title")
    page.keyboard.press("Escape")
    page.fill("#search", "needle")
    page.locator("main .row").click()
    assert page.locator("dialog mark").all_inner_texts() == ["needle"]
    assert len(page.inner_text("dialog")) < 20_000


def test_without_scripts_the_report_is_still_there(browser, tmp_path):
    report.write([samples.short_fuzz()], html=tmp_path / "report.html")
    page = browser.new_page(java_script_enabled=False)
    page.goto((tmp_path / "report.html").as_uri())
    assert "F1 no_crash-1a2b3c" in page.inner_text("main")
    page.close()

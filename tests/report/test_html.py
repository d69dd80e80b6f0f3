"""The page, in real Chromium."""

import shlex
import shutil

import pytest

from replay import report
from replay.cassette import store
from tests.report import samples, shop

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
    page.locator("[role=tab]", has_text="give_up").click()
    page.locator("[role=tab][aria-selected=true]", has_text="give_up").wait_for()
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
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.locator(".grid :focus").count():
            break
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
    page.click("nav a:has-text('fuzz')")
    page.locator("button.cell").click()
    assert "</script><img src=x" in page.inner_text("dialog .timeline")
    page.keyboard.press("Escape")
    for link in page.locator("nav a").all()[1:]:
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


def test_it_opens_on_each_agents_findings_the_worst_first(visit):
    known = samples.finding("no_hang-0a0a0a", "hang:재고_확인#1", known=True)
    clean, tolerated = samples.fuzzed("clean", [samples.run()]), samples.fuzzed("tolerated", [], [known])
    page = visit(clean, tolerated, *samples.runs(), {**samples.short_fuzz(), "name": "new"})
    names = ["orders", "new", "무드등", "tolerated", "clean", "lamp", "refund"]
    assert page.locator(".agent h2").all_inner_texts() == names
    ids = ["no_crash-1a2b3c", "terminates-4d5e6f", "no_crash", "no_hang-0a0a0a"]
    assert page.locator(".agent .id").all_inner_texts() == ids
    assert [link.get_attribute("class") for link in page.locator("nav a").all()[4:6]] == ["known", "passed"]
    page.click("text=no_hang-0a0a0a")
    assert "Catch exceptions" in page.inner_text("dialog")
    page.keyboard.press("Escape")
    page.click("nav >> text=orders")
    assert "orders.cassette is missing" in page.inner_text("main")


def test_every_line_of_the_clean_run_stands_beside_a_crash(visit):
    finding = samples.finding("no_crash-1a2b3c", "timeout:재고_확인#1")
    page = visit(samples.fuzzed("lamp", [], [finding], rounds=3))
    page.click("text=Open beside the clean run")
    beside = page.locator("dialog .pair > .step:last-child:not(.absent)")
    assert beside.count() == len(samples.conversation(3))
    assert "39,000원입니다." in beside.last.inner_text()


@pytest.mark.parametrize(
    ("opener", "address", "title"),
    [
        (".finding .primary", "finding=no_crash-1a2b3c", "F1 no_crash-1a2b3c"),
        ("[aria-label^='overloaded at model#2']", "cell=overloaded:model%232", "overloaded at model#2"),
        ("a.row:has-text('overloaded:model#1')", "run=overloaded:model%231%20give_up", "Run 7"),
    ],
)
def test_what_is_open_has_an_address_by_name(visit, opener, address, title):
    page = visit(samples.long_fuzz(), samples.short_fuzz())
    page.click("nav >> text=lamp")
    page.locator(opener).first.click()
    assert page.url.endswith(f"#scenario=lamp&{address}")
    page.reload()
    assert title in page.inner_text("#run-title")
    page.go_back()
    sync_api.expect(page.locator("dialog")).to_be_hidden()
    assert page.inner_text("h1").startswith("lamp")
    page.goto(f"{page.url}&finding=gone")
    sync_api.expect(page.locator("main")).to_contain_text("This report has no finding “gone”.")


def test_a_cell_gives_the_fix_and_a_command_for_each_of_its_runs(visit):
    fault = "returns:재고_확인#1,value=it's%20%7Bodd%7D"
    runs = [samples.run("returns:재고_확인#1"), samples.run(fault, findings=["no_crash-1a2b3c"])]
    entry = samples.fuzzed("lamp", runs, [samples.finding("no_crash-1a2b3c", fault)])
    entry["fuzz"]["command"] = "replay run shop.py"
    page = visit(entry)
    page.click("button.cell")
    tabs = [tab.split() for tab in page.locator("[role=tab]").all_inner_texts()]
    assert tabs == [["F1", "value=it's", "{odd}", "·", "give_up"], ["✓", "give_up"]]
    assert "Catch exceptions around the tool call" in page.inner_text("dialog")
    command = shlex.split(page.inner_text("dialog .copyable pre"))
    assert command == ["replay", "run", "shop.py", "--fault", fault, "--reaction", "give_up"]


def test_costs_and_what_no_run_reached_are_shown(visit):
    entry = samples.short_fuzz()
    entry["trace"][1] |= {"cost_usd": 0.0123, "cached_tokens": 80}
    entry["fuzz"]["never_reached"] = [
        {"file": "shop.py", "line": 7, "kind": "except", "text": "except OSError:"}
    ]
    shown = visit(entry).inner_text("main")
    assert "100 tokens in, 12 out · 80 cached · $0.0123" in shown
    assert "shop.py:7\nexcept OSError:" in shown


def test_what_was_not_tried_is_marked(visit, lamp):
    entry = report.of_fuzz(lamp.fuzz(seconds=0.001, examples=0))
    page = visit(entry)
    untried = page.locator("button.cell.skipped")
    assert untried.count() == sum(not cell["runs"] for cell in entry["fuzz"]["grid"]) > 20
    assert "check_stock" in page.inner_text(".grids")
    assert "not tried" in page.inner_text(".legend")


def test_all_of_a_cassette_can_be_read_and_found(visit, lamp):
    page = visit(report.of_cassette(store.load(lamp.cassette), lamp.cassette))
    titles = page.locator(".background summary").all_inner_texts()
    assert [title for title in titles if title.startswith("tool ")] == [
        "tool search_products",
        "tool check_stock",
    ]
    page.fill("#search", '"sku": {')
    page.locator("main .row").first.click()
    assert page.locator("dialog details[open] summary").all_inner_texts() == ["tool check_stock"]


def test_the_folded_rounds_of_a_loop_open(visit, tmp_path):
    page = visit(report.of_run("lamp", shop.recorded(tmp_path).run_sync(faults=["loop:model#1"])))
    before = page.locator(".kind-model").count()
    page.click(".fold summary")
    sync_api.expect(page.locator(".fold .kind-model").first).to_contain_text(f"model#{before}")


def left_to_right(page, selector, words):
    """The words, in the order in which they stand on the screen."""
    place = """(box, word) => {
        const walker = document.createTreeWalker(box, NodeFilter.SHOW_TEXT), range = new Range();
        while (walker.nextNode() && !walker.currentNode.data.includes(word));
        range.setStart(walker.currentNode, walker.currentNode.data.indexOf(word));
        range.setEnd(walker.currentNode, range.startOffset + word.length);
        return range.getBoundingClientRect().x;
    }"""
    return sorted(words, key=lambda word: page.locator(selector).evaluate(place, word))


def test_arabic_with_a_latin_word_reads_from_the_right(visit):
    trace = [
        samples.line("user", "هاتف iPhone متوفر"),
        samples.line("result", '{"name": "هاتف iPhone متوفر", "count": 4}', "search#1"),
        samples.line("answer", "iPhone هاتف متوفر"),
    ]
    page, words = visit(samples.entry("lamp", trace=trace)), ["هاتف", "iPhone", "متوفر"]
    assert left_to_right(page, ".kind-user .text", words) == words[::-1]
    assert left_to_right(page, ".kind-result .text", ["count", *words, "name"]) == [
        "name",
        *words[::-1],
        "count",
    ]
    assert left_to_right(page, ".kind-answer .text", words) == ["متوفر", "هاتف", "iPhone"]


def test_on_a_phone_there_are_totals_and_one_column(visit, lamp_report):
    page = visit(report.of_fuzz(lamp_report), samples.long_fuzz())
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator("#summary").evaluate(
        "box => box.scrollWidth <= box.clientWidth && box.clientWidth > 300"
    )
    page.click("nav >> text=lamp")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator('[aria-label^="huge at check_stock#1"]').click()
    assert min(step.bounding_box()["width"] for step in page.locator("dialog .step:visible").all()) > 300


def test_a_search_starts_at_the_top_and_gives_the_page_back(visit):
    page = visit(samples.long_fuzz())
    page.evaluate("scrollTo(0, 900)")
    page.keyboard.type("/model")
    assert page.evaluate("scrollY") == 0
    page.fill("#search", "")
    assert page.evaluate("scrollY") == 900


def test_light_and_dark(visit):
    page = visit(samples.short_fuzz())

    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).backgroundColor")[4:].split(",")[0])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    page.click("#theme")
    assert brightness() > 200
    page.reload()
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

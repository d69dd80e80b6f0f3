// The page of one entry: a fuzz, a run, an error or a cassette.

function tiles(...pairs) {
  return el("div.tiles", null, pairs.map(([value, name, kind]) =>
    el(`div.card.tile.${kind || ""}`, null, el("strong", null, value), el("span.hint", null, name))));
}

const severityPill = (severity) => severity && pill(severity === "defect" ? "failed" : "hardening", severity);

const findingPills = (finding) => [severityPill(finding.severity), finding.known && pill("known", "known")];

function findingCard(entry, finding, index) {
  return el(`details.card.finding.${toneOf(finding)}`, { open: index === 0 && !finding.known },
    el("summary", null,
      el(`span.cell.${toneOf(finding)}`, null, `F${index + 1}`),
      el("span.what", null,
        el("span.line", null, el("code.id", null, finding.id), findingPills(finding)),
        el("span.message", null, marked(finding.message.slice(0, 2000))))),
    facts(
      ["Fewest faults", faultChips(finding.faults)],
      ["Trace", link("primary", dialogAddress(entry, { finding: finding.id }), "Open beside the clean run")],
      ...findingFacts(finding)));
}

// The clean run is the root, then each site, then each fault there. A second fault hangs under the first.
function branchTree(entry, views) {
  if (!views.length) return null;
  const root = { children: new Map(), views: [] };
  for (const view of views) {
    let node = root;
    for (const fault of view.faults) {
      for (const name of [fault.slice(fault.indexOf(":") + 1).split(",")[0], fault]) {
        if (!node.children.has(name)) node.children.set(name, { children: new Map(), views: [] });
        node = node.children.get(name);
      }
    }
    node.views.push(view);
  }
  const list = (node) => node.children.size > 0 && el("ul", null, [...node.children].map(([name, child]) =>
    el("li", null,
      child.views.length
        ? child.views.map((view) => runRow(entry, view))
        : el("code.fork", null, readable(name)),
      list(child))));
  return section("Branches", "What the model did after each fault, as recorded.",
    el("div.card.tree", null, el("strong", null, "Clean run"), root.views.map((view) => runRow(entry, view)), list(root)));
}

function runList(entry) {
  const runs = entry.fuzz.runs;
  const box = el("div.card.rows");
  const filters = ["", "failed", "unjudged", "held"].map((outcome) => {
    const indexes = runs.flatMap((run, at) => (!outcome || run.outcome === outcome ? [at] : []));
    function onclick() {
      for (const other of filters) if (other) other.setAttribute("aria-pressed", other === button);
      paged(box, indexes, (at) => runRow(entry, runView(entry, at)), 20);
    }
    const button = el("button.tab", { onclick }, `${OUTCOMES[outcome] || "all"} ${number(indexes.length)}`);
    return indexes.length > 0 && button;
  });
  if (!filters[0]) return null;
  filters[0].click();
  return section("Runs", null, el("div.tabs", null, filters), box);
}

function traceSection(entry, title) {
  const lines = linesOf(entry.trace);
  if (!lines.length && entry.action !== "show") return null;
  return section(title, null, el("div.card", null, tokenPlot(lines, null, entry.token_limit), timeline(lines)));
}

function neverReached(entry) {
  const places = entry.fuzz.never_reached;
  const row = (at) => el("div.row", null, el("span.verdict.line", null, el("code", null, `${at.file}:${at.line}`), el("code.hint", null, at.text)));
  return places.length > 0 && section("Never reached", "Error handling of yours that no run entered. Each may want a fault of its own.",
    paged(el("div.card.rows"), places, row, 10));
}

function fuzzSections(entry) {
  const { findings, coverage, runs, covered } = entry.fuzz;
  const fresh = findings.filter((finding) => !finding.known);
  const defects = fresh.filter((finding) => finding.severity === "defect").length;
  const of = (part, whole) => `${number(part)} / ${number(whole)}`;
  return [
    tiles(
      [number(defects), defects === 1 ? "new defect" : "new defects", defects ? "failed" : ""],
      [number(fresh.length - defects), "new, hardening", fresh.length > defects ? "hardening" : ""],
      [number(findings.length - fresh.length), "known"],
      ...(coverage.untried_runs ? [[number(coverage.untried_runs), "runs not tried", "unjudged"]] : []),
      [number(coverage.runs), coverage.unjudged_runs ? `runs, ${number(coverage.unjudged_runs)} not judged` : "runs"],
      [of(coverage.faults_fired, coverage.faults_planned), "planned faults fired"],
      [of(coverage.real_verdicts, coverage.verdicts), "verdicts on real replies"]),
    section("Findings", findings.length ? "Worst first, each with the fewest faults that cause it." : `None in what was tried: ${covered}`,
      findings.map((finding, at) => findingCard(entry, finding, at))),
    gridSection(entry),
    neverReached(entry),
    branchTree(entry, runs.flatMap((run, at) => (run.stage === "branch" ? [runView(entry, at)] : []))),
    runList(entry),
    traceSection(entry, "Clean run"),
  ];
}

function checkList(entry) {
  const kinds = { fail: "failed", inconclusive: "unjudged", pass: "held" };
  const rank = (item) => 2 * Object.keys(kinds).indexOf(item.outcome) + (item.severity === "hardening");
  const told = entry.checks.filter((check) => check.outcome !== "pass").sort((a, b) => rank(a) - rank(b));
  const passed = entry.checks.filter((check) => check.outcome === "pass");
  const row = (outcome, ...children) => el("div.row", null, pill(kinds[outcome], outcome), el("div.verdict", null, children));
  return entry.checks.length > 0 && section("Checks", null, el("div.card.rows", null,
    told.map((check) => row(check.outcome, el("code.id", null, check.name), longText(check.message),
      facts(["Severity", severityPill(check.severity)], ["At", check.where], ["Usual fix", check.outcome === "fail" && check.fix]))),
    entry.criteria.map((item) => row(item.outcome, el("strong", null, item.criterion), longText(item.reason))),
    passed.length > 0 && row("pass", el("code", null, passed.map((check) => check.name).join(", ")))));
}

function entryPage(entry) {
  const showing = entry.action === "show";
  return [
    el("h1", null, entry.name, !showing && pill(entry.status, entry.status_word)),
    !entry.is_error && el("p.lead", null, entry.headline),
    facts(
      ["Cassette", entry.cassette && el("code", null, entry.cassette)],
      ["Recorded from", entry.source],
      ["Recorded at", entry.recorded_at],
      ["Seed", entry.fuzz && String(entry.fuzz.seed)],
      ["Faults", entry.faults.length > 0 && faultChips(entry.faults)]),
    entry.is_error && el("div.card.error", null, el("pre", null, entry.message)),
    entry.notices.map((notice, at) => el(`p.notice.${at < entry.stale.length + entry.doubts.length ? "failed" : ""}`, null, notice)),
    entry.fuzz
      ? fuzzSections(entry)
      : [checkList(entry), traceSection(entry, showing ? "Clean run" : "Trace"), branchTree(entry, entry.branches.map(branchView))],
  ];
}

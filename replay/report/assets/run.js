// The dialog that shows one run. A view is { title, faults, outcome, why, facts, spans } of a run, finding or branch.

const dialog = document.getElementById("run");
dialog.addEventListener("click", (event) => event.target === dialog && dialog.close());

function findingTag(entry, id) {
  const at = entry.fuzz.findings.findIndex((finding) => finding.id === id);
  const finding = entry.fuzz.findings[at];
  return finding && { tag: `F${at + 1}`, known: finding.known, tone: toneOf(finding) };
}

const toneOf = (finding) => (finding.known ? "known" : finding.severity === "defect" ? "failed" : "hardening");

function runView(entry, index) {
  const run = entry.fuzz.runs[index];
  const unfired = run.faults.filter((fault) => !run.fired.includes(fault));
  const findings = run.findings.map((id) => `${findingTag(entry, id)?.tag || ""} ${id}`.trim());
  const options = run.faults.at(-1)?.split(",").slice(1) || [];
  const known = run.findings.length > 0 && run.findings.every((id) => findingTag(entry, id)?.known);
  return {
    title: `Run ${number(index + 1)}`,
    faults: run.faults,
    label: [run.faults.length > 1 && count(run.faults.length, "fault"), ...options, run.reaction].filter(Boolean).join(" · "),
    badge: [known ? "known" : run.outcome, known ? "failed, known" : OUTCOMES[run.outcome]],
    why: DATA.texts[run.why],
    aside: `${run.stage} · ${run.real ? "real replies" : `simulated, ${run.reaction}`}`,
    facts: [["Finding", findings.join(", ")], ["Never fired", unfired.length > 0 && faultChips(unfired)]],
    spans: run.spans,
  };
}

function findingView(finding, index) {
  return {
    title: `F${index + 1} ${finding.id}`,
    faults: finding.faults,
    badge: [toneOf(finding), finding.known ? "known" : finding.severity],
    why: finding.message,
    facts: [["At", finding.where], ["Replies", finding.replies]],
    spans: finding.trace,
  };
}

function branchView(branch, index) {
  const lines = linesOf(branch.trace);
  return {
    title: `Branch ${index + 1}`,
    faults: branch.faults,
    badge: ["recorded", "branch"],
    why: "",
    aside: lines.findLast((line) => line.kind === "answer")?.text.slice(0, 200),
    facts: [],
    spans: branch.trace,
  };
}

function cleanView(entry) {
  return { title: entry.fuzz ? "Clean run" : "Trace", faults: entry.faults, badge: ["recorded", "trace"], why: "", facts: [], spans: entry.trace };
}

function runBody(entry, view) {
  const head = [
    view.why && el("div.why", null, longText(view.why)),
    facts(["Faults", faultChips(view.faults)], ["Run", view.label && view.aside], ...view.facts),
  ];
  if (!view.spans) return [head, el("p.hint", null, "This run's trace was not kept.")];
  const lines = linesOf(view.spans);
  const clean = view.spans === entry.trace ? null : linesOf(entry.trace);
  return [head, tokenPlot(lines, clean, entry.token_limit), clean ? besideClean(lines, clean, "This run") : timeline(lines)];
}

// Several views are the runs of one cell: its variants and reactions.
function openRuns(entry, views, title) {
  const body = el("div.body", { tabindex: 0, role: views.length > 1 && "tabpanel" });
  const heading = el("h2", { id: "run-title" });
  const tabs = views.map((view, at) =>
    el(`button.tab.${view.badge[0]}`, { role: "tab", title: view.badge[1], onclick: () => choose(at) }, view.label));
  let chosen = 0;
  function choose(at) {
    chosen = at;
    tabs.forEach((tab, other) => fill(tab, { "aria-selected": String(other === at), tabindex: other === at ? 0 : -1 }, []));
    put(heading, pill(...views[at].badge), title || views[at].title);
    put(body, runBody(entry, views[at]));
  }
  function onkeydown(event) {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    choose((chosen + by + views.length) % views.length);
    tabs[chosen].focus();
  }
  put(dialog,
    el("div.top", null, heading, el("button", { onclick: () => dialog.close() }, "Close ", el("kbd", null, "Esc"))),
    views.length > 1 && el("div.tabs", { role: "tablist", "aria-label": "Runs of this cell", onkeydown }, tabs),
    body);
  choose(0);
  dialog.showModal();
  (views.length > 1 ? tabs[0] : body).focus();
  body.querySelector(".step mark")?.scrollIntoView({ block: "center" });
}

function runRow(entry, view, prefix) {
  return el("button.row", { onclick: () => openRuns(entry, [view]) },
    pill(...view.badge),
    el("span.what", null,
      prefix && el("strong", null, prefix), faultChips(view.faults),
      el("span.hint", null, marked((view.why || "").slice(0, 300)))),
    el("span.hint.aside", null, view.aside));
}

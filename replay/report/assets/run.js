// The dialog that shows one run. A view is { title, address, faults, badge, why, facts, spans } of a run, finding or branch.

const dialog = document.getElementById("run");

function closeDialog() {
  const { scenario, q } = here();
  if (addressOf({ scenario, q }) !== addressOf(here())) go({ scenario, q });
}

dialog.addEventListener("click", (event) => event.target === dialog && closeDialog());
dialog.addEventListener("cancel", closeDialog);

const toneOf = (finding) => (finding.known ? "known" : finding.severity === "defect" ? "failed" : "hardening");

function findingTag(entry, id) {
  const at = entry.fuzz.findings.findIndex((finding) => finding.id === id);
  const finding = entry.fuzz.findings[at];
  return finding && { at, finding, tag: `F${at + 1}`, tone: toneOf(finding) };
}

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// A run of the search may have an input of its own, which only its finding's command brings back.
function commandFor(entry, run) {
  if (!entry.fuzz.command || !["clean", "sweep", "branch"].includes(run.stage)) return null;
  const reaction = run.faults.length > 0 && run.stage === "sweep" ? [`--reaction ${quoted(run.reaction)}`] : [];
  return [entry.fuzz.command, ...run.faults.map((fault) => `--fault ${quoted(fault)}`), ...reaction].join(" ");
}

function runView(entry, index) {
  const run = entry.fuzz.runs[index];
  const unfired = run.faults.filter((fault) => !run.fired.includes(fault));
  const found = run.findings.map((id) => findingTag(entry, id)).filter(Boolean).sort((a, b) => a.at - b.at);
  const options = run.faults.at(-1)?.split(",").slice(1).map(readable) || [];
  const tone = found[0]?.tone || run.outcome;
  const command = commandFor(entry, run) || found[0]?.finding.command;
  return {
    title: `Run ${number(index + 1)}`,
    address: { run: run.key },
    faults: run.faults,
    mark: found[0]?.tag || MARKS[run.outcome],
    label: [run.faults.length > 1 && count(run.faults.length, "fault"), ...options, run.reaction].filter(Boolean).join(" · "),
    badge: [tone, tone === "known" ? "failed, known" : OUTCOMES[run.outcome]],
    why: DATA.texts[run.why],
    aside: `${run.stage} · ${run.real ? "real replies" : `simulated, ${run.reaction}`}`,
    facts: () => [
      ["Never fired", unfired.length > 0 && faultChips(unfired)],
      ...found.flatMap(({ tag, finding }) => [
        ["Finding", link("plain", dialogAddress(entry, { finding: finding.id }), `${tag} ${finding.id}`)],
        ["Usual fix", finding.fix],
      ]),
      ["Show it again", command && copyable(command)],
    ],
    spans: run.spans,
  };
}

function findingFacts(finding) {
  return [
    ["At", finding.where && el("code", null, finding.where)],
    ["Places", finding.places],
    ["Input", finding.input && longText(finding.input, 0, true)],
    ["Replies", finding.replies],
    ["Usual fix", finding.fix],
    ["Show it again", finding.command && copyable(finding.command)],
    ["As a test", finding.test && el("details", null, el("summary", null, "pytest"), copyable(finding.test))],
  ];
}

function findingView(finding, index) {
  return {
    title: `F${index + 1} ${finding.id}`,
    address: { finding: finding.id },
    faults: finding.faults,
    badge: [toneOf(finding), finding.known ? "known" : finding.severity],
    why: finding.message,
    facts: () => findingFacts(finding),
    spans: finding.trace,
  };
}

function branchView(branch, index) {
  return {
    title: `Branch ${index + 1}`,
    address: { branch: branch.key },
    faults: branch.faults,
    badge: ["recorded", "branch"],
    aside: linesOf(branch.trace).findLast((line) => line.kind === "answer")?.text.slice(0, 200),
    spans: branch.trace,
  };
}

function cleanView(entry) {
  const title = entry.fuzz ? "Clean run" : "Trace";
  return { title, address: { trace: "whole" }, faults: entry.faults, badge: ["recorded", "trace"], spans: entry.trace };
}

function runBody(entry, view) {
  const head = [
    view.why && el("div.why", null, longText(view.why)),
    facts(["Faults", faultChips(view.faults)], ["Run", view.label && view.aside], ...(view.facts?.() || [])),
  ];
  if (!view.spans) return [head, el("p.hint", null, "This run's trace was not kept.")];
  const lines = linesOf(view.spans);
  const clean = view.spans === entry.trace ? null : linesOf(entry.trace);
  return [head, tokenPlot(lines, clean, entry.token_limit), clean ? besideClean(lines, clean, "This run") : timeline(lines)];
}

// A cell's runs are its variants and reactions, the worst first.
function cellViews(entry, cell) {
  const runs = entry.fuzz.runs;
  const rank = (at) => (runs[at].findings.includes(cell.findings[0]) ? -1 : ["failed", "unjudged", "held"].indexOf(runs[at].outcome));
  return [...cell.runs].sort((a, b) => rank(a) - rank(b)).map((at) => runView(entry, at));
}

function viewsAt(entry, address) {
  const one = (items, key, wanted, view) => {
    const at = items?.findIndex((item) => item[key] === wanted);
    return at >= 0 ? [view(items[at], at)] : [];
  };
  if (address.finding) return one(entry.fuzz?.findings, "id", address.finding, findingView);
  if (address.cell) return one(entry.fuzz?.grid, "key", address.cell, (cell) => cellViews(entry, cell)).flat();
  if (address.run) return one(entry.fuzz?.runs, "key", address.run, (_, at) => runView(entry, at));
  if (address.branch) return one(entry.branches, "key", address.branch, branchView);
  return address.trace ? [cleanView(entry)] : [];
}

function runTabs(views, chosen) {
  const choose = (at) => go({ ...here(), ...views[at].address }, { replace: true });
  function onkeydown(event) {
    const by = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    if (!by) return;
    event.preventDefault();
    choose((chosen + by + views.length) % views.length);
  }
  return el("div.variants", { role: "tablist", "aria-label": "Runs of this cell", onkeydown }, views.map((view, at) =>
    el("button", { role: "tab", "aria-selected": String(at === chosen), tabindex: at === chosen ? 0 : -1, onclick: () => choose(at) },
      el(`span.cell.${view.badge[0]}`, { role: "img", "aria-label": view.badge[1] }, view.mark),
      el("span", null, marked(view.label)))));
}

// False if the address names nothing that this entry has.
function openDialog(entry, address) {
  const views = viewsAt(entry, address);
  if (!views.length) return false;
  const chosen = Math.max(0, views.findIndex((view) => view.address.run === address.run));
  const view = views[chosen];
  const { scrollTop, scrollLeft } = dialog.querySelector(".variants") || {};
  const tabs = views.length > 1 && runTabs(views, chosen);
  const body = el("div.body", { tabindex: 0, role: tabs && "tabpanel" }, runBody(entry, view));
  put(dialog,
    el("div.top", null,
      el("h2", { id: "run-title" }, pill(...view.badge), address.cell?.replace(":", " at ") || view.title,
        DATA.entries.length > 1 && el("span.hint", null, entry.name)),
      el("button", { onclick: closeDialog }, "Close ", el("kbd", null, "Esc"))),
    el("div.panes", null, tabs, body));
  if (!dialog.open) dialog.showModal();
  if (tabs) tabs.scrollTo(scrollLeft, scrollTop);
  (tabs ? tabs.children[chosen] : body).focus();
  body.querySelector(".step mark")?.scrollIntoView({ block: "center" });
  return true;
}

function runRow(entry, view, prefix) {
  return link("row", dialogAddress(entry, view.address),
    pill(...view.badge),
    el("span.what", null,
      prefix && el("strong", null, prefix), faultChips(view.faults),
      el("span.hint", null, marked((view.why || "").slice(0, 300)))),
    el("span.hint.aside", null, marked(view.aside || "", true)));
}

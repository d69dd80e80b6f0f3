// The first page of a report with several entries: what each agent does wrong, the worst first.

const failedChecks = (entry) => entry.checks.filter((check) => check.outcome === "fail");

// A scenario that passes only because its findings are known or mild is not shown as a clean one is.
function toneOfEntry(entry) {
  if (entry.status !== "passed") return entry.status;
  if (entry.fuzz?.findings.length) return toneOf(entry.fuzz.findings[0]);
  return failedChecks(entry).length ? "known" : entry.status;
}

function entryLink(entry) {
  const findings = entry.fuzz?.findings.length;
  const word = [entry.action, entry.status_word, findings && count(findings, "finding")].filter(Boolean).join(" · ");
  return link(toneOfEntry(entry), { scenario: entry.key },
    el("strong", null, entry.name), el("span.hint", null, entry.action === "show" ? entry.headline : word));
}

function findingRow(entry, finding, index) {
  return link("row", dialogAddress(entry, { finding: finding.id }),
    el(`span.cell.${toneOf(finding)}`, null, `F${index + 1}`),
    el("span.verdict", null,
      el("span.line", null, el("code.id", null, finding.id), findingPills(finding), faultChips(finding.faults)),
      el("span.brief", null, marked(finding.message.slice(0, 400)))));
}

function checkRow(entry, check) {
  return link("row", { scenario: entry.key }, severityPill(check.severity),
    el("span.verdict", null, el("code.id", null, check.name), el("span.brief", null, marked(check.message.slice(0, 400)))));
}

function overviewPage() {
  const card = (entry) => el(`div.card.rows.agent.${toneOfEntry(entry)}`, null,
    link("row", { scenario: entry.key },
      el("h2", null, entry.name),
      entry.action !== "show" && pill(toneOfEntry(entry), entry.status_word),
      el("span.hint", null, entry.headline)),
    entry.fuzz?.findings.map((finding, at) => findingRow(entry, finding, at)),
    failedChecks(entry).map((check) => checkRow(entry, check)));
  return [el("h1", null, "Overview"), paged(el("div"), DATA.worst_first.map((at) => DATA.entries[at]), card, 100)];
}

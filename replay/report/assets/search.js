// Search over every entry. Each distinct text is tested once, however many runs share it.

function searchPage() {
  const pattern = queryPattern();
  const has = (...texts) => texts.flat().some((text) => text && pattern.test(text));
  const texts = DATA.texts.map((text) => pattern.test(text));
  const before = new Uint32Array(DATA.lines.length + 1);
  const inTrace = (spans) => spans?.some((start, at) => at % 2 === 0 && before[start + spans[at + 1]] > before[start]);
  // What is inside a line is packed before it.
  DATA.lines.forEach(([, text, site, , fault, , , , , , inside], at) => {
    before[at + 1] = before[at] + (texts[text] || texts[site] || texts[fault] || inTrace(inside) ? 1 : 0);
  });

  // A row is drawn only when its page is. Those that match by name come before those that match in a trace.
  const [named, traced] = [[], []];
  DATA.entries.forEach((entry) => {
    function consider(byName, spans, view) {
      const draw = () => {
        const own = view();
        return runRow(entry, own, DATA.entries.length > 1 ? `${entry.name}: ${own.title}` : own.title);
      };
      if (byName) named.push(draw);
      else if (inTrace(spans)) traced.push(draw);
    }
    const verdicts = [...entry.checks.filter((check) => check.outcome !== "pass"), ...entry.criteria];
    if (has(entry.name, entry.message, entry.notices, verdicts.flatMap(Object.values))) {
      named.push(() => link("row", { scenario: entry.key },
        pill(entry.status, entry.status_word),
        el("span.what", null, el("strong", null, marked(entry.name)), el("span.hint", null, marked(entry.headline)))));
    }
    entry.fuzz?.findings.forEach((finding, at) =>
      consider(has(finding.id, finding.message, finding.where, finding.fix, finding.faults.map(readable)), finding.trace, () => findingView(finding, at)));
    consider(false, entry.trace, () => cleanView(entry));
    entry.branches.forEach((branch, at) => consider(has(branch.faults), branch.trace, () => branchView(branch, at)));
    entry.fuzz?.runs.forEach((run, at) =>
      consider(texts[run.why] || has(run.faults.map(readable), run.findings), run.spans, () => runView(entry, at)));
  });
  const hits = [...named, ...traced];
  return [
    el("h1", null, "Search"),
    el("p.lead", { role: "status" }, `${count(hits.length, "match")} for “${state.query}”`),
    hits.length > 0 && paged(el("div.card.rows"), hits, (draw) => draw()),
  ];
}

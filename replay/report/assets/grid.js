// The grid of sites against faults. It is one tab stop; the arrow keys move inside it.

const MARKS = { held: "✓", unjudged: "?", skipped: "–", failed: "F" };

function cellButton(entry, cell) {
  const found = cell.findings.length ? findingTag(entry, cell.findings[0]) : null;
  const name = `${cell.fault} at ${cell.site}`;
  const label = `${name}: ${OUTCOMES[cell.outcome]}${found ? `, ${cell.findings.join(", ")}` : ""} (${count(cell.runs.length, "run")}${cell.untried ? `, ${number(cell.untried)} not tried` : ""})`;
  const onclick = () => cell.runs.length && go(dialogAddress(entry, { cell: cell.key }));
  return el(`button.cell.${found?.tone || cell.outcome}`,
    { onclick, title: label, "aria-label": label, "aria-disabled": !cell.runs.length && "true", tabindex: -1 },
    found ? found.tag : MARKS[cell.outcome]);
}

function gridTable(entry, cells, { sites, faults }) {
  const groups = [];
  for (const [name] of sites) {
    if (groups.at(-1)?.name === name) groups.at(-1).span++;
    else groups.push({ name, span: 1 });
  }
  const buttons = faults.map((fault) => sites.map(([name, at]) => {
    const cell = cells.get(`${fault} ${name}#${at}`);
    return cell && cellButton(entry, cell);
  }));
  let stop = buttons.flat().find(Boolean);
  if (stop) stop.tabIndex = 0;
  function onfocusin(event) {
    stop.tabIndex = -1;
    stop = event.target;
    stop.tabIndex = 0;
  }
  function onkeydown(event) {
    const move = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
    let row = buttons.findIndex((own) => own.includes(stop));
    let column = buttons[row].indexOf(stop);
    let next = { Home: buttons[row].find(Boolean), End: buttons[row].findLast(Boolean) }[event.key];
    if (!move && !next) return;
    event.preventDefault();
    while (!next && buttons[(row += move[0])] && sites[(column += move[1])]) next = buttons[row][column];
    next?.focus();
  }
  return el("div.card.scroll", null, el("table.grid", { onkeydown, onfocusin },
    el("thead", null,
      el("tr", null, el("td.corner", { rowspan: 2 }),
        groups.map(({ name, span }) => el("th.name", { colspan: span, scope: "colgroup", title: name }, name))),
      el("tr", null, sites.map(([, at]) => el("th.at", { scope: "col" }, `#${at}`)))),
    el("tbody", null, faults.map((fault, row) =>
      el("tr", null, el("th", { scope: "row", title: fault }, fault), buttons[row].map((button) => el("td", null, button)))))));
}

function gridSection(entry) {
  const { grid, tables } = entry.fuzz;
  if (!grid.length) return null;
  const cells = new Map(grid.map((cell) => [`${cell.fault} ${cell.site}`, cell]));
  const key = (kind, mark, text) => el("span", null, el(`span.cell.${kind}`, null, mark), text);
  return section("Sites against faults", "A cell shows the worst of its runs, and opens them. Arrow keys move.",
    el("div.legend", null,
      key("held", "✓", "held"), key("failed", "F1", "defect"), key("hardening", "F1", "hardening"), key("known", "F1", "known"),
      key("unjudged", "?", "not judged"), key("skipped", "–", "not tried"), key("none", "\u00a0", "can't happen here")),
    el("div.grids", null, tables.map((table) => gridTable(entry, cells, table))));
}

// A trace as a timeline, alone or row by row beside the clean run.

const TITLES = { user: "user", text: "says", decision: "calls", answer: "answer", crash: "crash", interrupted: "interrupted", stop: "stopped", changed: "changed" };

const PROSE = ["user", "text", "answer", "prompt"];

// Its lines are drawn when it is opened, which a search does if they match.
function folded(title, line, draw) {
  const box = el("details", { open: isHit(line) }, el("summary", null, title));
  const fillOnce = () => box.open && box.children.length === 1 && box.append(draw());
  box.addEventListener("toggle", fillOnce);
  fillOnce();
  return box;
}

// What the model was given or thought, beside what it said: the system prompt, a tool's definition, thinking.
const background = (line) => folded(marked(line.site), line, () => longText(line.text, line.more, line.kind === "prompt"));

function step(line) {
  if (!line) return el("div.step.absent");
  if (line.kind === "fold") {
    return el("div.step.fold", null, line.inside ? folded(line.text, line, () => timeline(linesOf(line.inside))) : `… ${line.text}`);
  }
  const inner = line.kind === "text" || line.kind === "decision";
  const details = [
    line.conversation && `conversation ${line.conversation}`,
    line.attempt > 1 && `attempt ${line.attempt}`,
    line.size && (line.out ? `${number(line.size)} tokens in, ${number(line.out)} out` : `${number(line.size)} tokens in`),
    line.cached && `${number(line.cached)} cached`,
    line.cost,
    line.seconds && `${number(line.seconds)} s`,
  ];
  return el(`div.step.kind-${line.kind}.from-${line.origin}.${line.fault ? "struck" : ""}`, null,
    el("div.head", null,
      el("span.title", null, TITLES[line.kind] || marked(line.site)),
      !inner && line.origin && line.kind !== "user" && pill(line.origin, line.origin),
      line.fault && el("code.fault", null, marked(readable(line.fault))),
      el("span.hint", null, details.filter(Boolean).join(" · "))),
    line.text && longText(line.text, line.more, PROSE.includes(line.kind)),
    line.inside && el("div.background", null, linesOf(line.inside).map(background)));
}

function timeline(lines) {
  if (!lines.length) return el("p.hint", null, "No calls.");
  return paged(el("div.timeline"), lines, step, Math.max(200, firstHit(lines) + 20));
}

function isHit(line, pattern = queryPattern()) {
  if (!pattern || !line) return false;
  return [line.text, line.site, line.fault].some((text) => pattern.test(text)) || linesOf(line.inside || []).some((own) => isHit(own, pattern));
}

function firstHit(lines) {
  const pattern = queryPattern();
  return lines.findIndex((line) => isHit(line, pattern));
}

// Sites are stable addresses, so a line pairs with the next line of the clean run at its address.
function aligned(lines, clean) {
  const key = (line) => `${line.kind} ${line.site} ${line.attempt}`;
  const rows = [];
  let done = 0;
  for (const line of lines) {
    let at = done;
    while (at < clean.length && key(clean[at]) !== key(line)) at++;
    if (at === clean.length) {
      rows.push([line, null]);
      continue;
    }
    while (done < at) rows.push([null, clean[done++]]);
    rows.push([line, clean[done++]]);
  }
  // Where the run ended otherwise, the two endings stand side by side.
  let free = rows.length;
  while (free && !rows[free - 1][1]) free--;
  for (const line of clean.slice(done)) {
    rows[free] = [rows[free]?.[0], line];
    free++;
  }
  return rows;
}

function besideClean(lines, clean, title) {
  const alike = ([own, other]) => own && other && !own.fault && own.text === other.text && own.origin === other.origin;
  const row = (pair) => el(`div.pair.${alike(pair) ? "alike" : ""}`, null, pair.map(step));
  const rows = aligned(lines, clean);
  const parting = rows.findIndex((pair) => (pair[0] && !alike(pair)) || isHit(pair[0]));
  const hidden = parting > 8 ? rows.splice(0, parting - 3) : [];
  const opening = el("div");
  if (hidden.length) {
    const onclick = () => paged(opening, hidden, row, 200);
    opening.append(el("button.more", { onclick }, `${count(hidden.length, "earlier line")}, as in the clean run`));
  }
  return el("div.timeline.beside", null,
    el("div.pair.titles", null, el("h3", null, title), el("h3", null, "Clean run")),
    opening, paged(el("div"), rows, row, Math.max(200, firstHit(rows.map(([own]) => own)) + 20)));
}

// Tokens per turn against the limit. The scale is logarithmic, since the limit is often 100 times a request.

function turnsOf(lines) {
  const turns = new Map();
  for (const line of lines) {
    const turn = Number(line.site.split("#").pop());
    if (line.kind !== "model" || !(line.size > 0) || !turn) continue;
    const before = turns.get(turn);
    turns.set(turn, { turn, size: Math.max(line.size, before?.size || 0), fault: line.fault || before?.fault });
  }
  return [...turns.values()].sort((a, b) => a.turn - b.turn);
}

function tokenPlot(lines, cleanLines, limit) {
  const own = turnsOf(lines);
  const clean = turnsOf(cleanLines || []);
  if (!own.length) return null;
  const [width, height, left, right, top, bottom] = [Math.min(880, innerWidth - 56), 170, 48, 24, 16, 26];
  const all = [...own, ...clean];
  const extreme = (pick, values) => values.reduce((a, b) => pick(a, b));
  const low = Math.floor(Math.log10(extreme(Math.min, [...all.map((point) => point.size), limit || Infinity])));
  const high = Math.max(low + 1, Math.log10(extreme(Math.max, [...all.map((point) => point.size), limit || 1])) + 0.2);
  const last = extreme(Math.max, all.map((point) => point.turn));
  const x = (turn) => left + ((turn - 0.5) / last) * (width - left - right);
  const y = (size) => height - bottom - ((Math.log10(size) - low) / (high - low)) * (height - top - bottom);
  const short = (size) => new Intl.NumberFormat("en-US", { notation: "compact" }).format(size);
  const rule = (size, name) => svg("line", { class: name, x1: left, x2: width - right, y1: y(size), y2: y(size) });

  const parts = [];
  for (let power = low; power <= high; power++) {
    parts.push(rule(10 ** power, "rule"), svg("text", { x: left - 8, y: y(10 ** power) + 4, class: "end" }, short(10 ** power)));
  }
  for (let turn = 1; turn <= last; turn += Math.ceil((last * 70) / width)) {
    parts.push(svg("text", { x: x(turn), y: height - 7, class: "middle" }, `#${turn}`));
  }
  if (limit) {
    parts.push(rule(limit, "limit"), svg("text", { x: left + 6, y: y(limit) - 5, class: "limit" }, `limit ${number(limit)}`));
  }
  for (const [points, name] of [[clean, "clean"], [own, "own"]]) {
    points.slice(1).forEach((point, at) => {
      const from = points[at];
      const gap = point.turn > from.turn + 1 ? " gap" : "";
      parts.push(svg("line", { class: name + gap, x1: x(from.turn), y1: y(from.size), x2: x(point.turn), y2: y(point.size) }));
    });
    for (const point of points) {
      const kind = name === "clean" ? name : limit && point.size > limit ? "over" : point.fault ? "struck" : name;
      const title = svg("title", null, `model#${point.turn}: ${count(point.size, "token")}`);
      parts.push(svg("circle", { class: kind, cx: x(point.turn), cy: y(point.size), r: last > 60 ? 2.5 : 4 }, title));
    }
  }
  const largest = `The largest request has ${count(extreme(Math.max, own.map((point) => point.size)), "token")}.`;
  return el("figure.plot", null,
    el("figcaption", null,
      el("strong", null, "Tokens per turn"), el("span", null, `${largest} Log scale.`),
      clean.length > 0 && [el("span.key.own", null, "this run"), el("span.key.clean", null, "clean run")]),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `Tokens per turn. ${largest}` }, parts));
}

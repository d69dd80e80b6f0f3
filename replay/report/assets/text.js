// Users' text on the page: search marks, writing direction, and texts too long to lay out at once.

function queryPattern(flags = "") {
  return state.query ? new RegExp(state.query.replace(/[.*+?^${}()|[\]\\]/g, "\\$&"), `i${flags}`) : null;
}

function withMarks(text) {
  const pattern = queryPattern("g");
  if (!pattern) return text;
  const parts = [];
  let done = 0;
  for (const hit of text.matchAll(pattern)) {
    if (parts.length > 200) break;
    parts.push(text.slice(done, hit.index), el("mark", null, hit[0]));
    done = hit.index + hit[0].length;
  }
  return [...parts, text.slice(done)];
}

const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]/;

// By most of its words, and by the first on a tie: an Arabic sentence may well open with a brand's name.
function isRightToLeft(text) {
  if (!RIGHT_TO_LEFT.test(text)) return false;
  const words = text.match(/[\p{L}\p{M}]+/gu) || [];
  const own = words.filter((word) => RIGHT_TO_LEFT.test(word)).length;
  return own * 2 > words.length || (own * 2 === words.length && RIGHT_TO_LEFT.test(words[0]));
}

// Each line of prose has its own direction. In data, each string has, and what is between them keeps its order.
function marked(text, prose = false) {
  if (!RIGHT_TO_LEFT.test(text)) return withMarks(text);
  return text.split(prose ? /(\n)/ : /([\n"'])/).map((piece) =>
    RIGHT_TO_LEFT.test(piece) ? el("bdi", { dir: isRightToLeft(piece) ? "rtl" : "ltr" }, withMarks(piece)) : withMarks(piece));
}

// A fault is spelled for a command line. What its escapes hide is shown, unless it is a control character.
function readable(fault) {
  return fault.replace(/(%[0-9A-F]{2})+/gi, (escaped) => {
    const bytes = Uint8Array.from(escaped.slice(1).split("%"), (hex) => parseInt(hex, 16));
    const text = new TextDecoder().decode(bytes);
    return /[\p{C}\p{Zl}\p{Zp}\ufffd]/u.test(text) ? escaped : text;
  });
}

const faultChips = (faults) =>
  faults.length ? faults.map((fault) => el("code.fault", null, marked(readable(fault)))) : el("span.hint", null, "no fault");

// Laying out megabytes at once would freeze the page, so a long text grows a piece at a time.
function longText(text, cut = 0, prose = false) {
  const first = 400;
  const box = el("div.text", { dir: prose && isRightToLeft(text.slice(0, first)) && "rtl" });
  const hit = state.query ? text.search(queryPattern()) : -1;
  let start = hit + state.query.length > first ? Math.max(0, hit - 100) : 0;
  let end = start;
  const whole = (at) => (/[\udc00-\udfff]/.test(text[at] || "") ? at + 1 : at);
  const shown = el("span");
  const more = el("button.link", { onclick: () => grow(20000) });
  function grow(by) {
    end = text.length - end < by * 1.25 ? text.length : whole(end + by);
    put(shown, marked(text.slice(whole(start), end), prose));
    more.textContent = `… ${count(text.length - end, "more character")}`;
    if (end < text.length) return;
    more.replaceWith(cut ? el("span.hint", null, ` … ${count(cut, "more character")}, not kept in this page`) : "");
  }
  if (start) {
    const onclick = () => { start = end = 0; put(box, shown, more); grow(20000); };
    box.append(el("button.link", { onclick }, `${count(start, "character")} before …`), " ");
  }
  box.append(shown, more);
  grow(first + state.query.length);
  return box;
}

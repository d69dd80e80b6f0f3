// The data, and the few ways in which elements are made. Text only ever becomes a text node.

const DATA = JSON.parse(document.getElementById("data").textContent);
const OUTCOMES = { held: "held", failed: "failed", unjudged: "not judged", skipped: "not tried" };
const state = { query: "" };

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes || {})) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

function el(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  if (tag === "button") node.type = "button";
  return fill(node, attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function put(node, ...children) {
  node.replaceChildren();
  return fill(node, null, children);
}

const number = (value) => value.toLocaleString("en-US");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
const pill = (kind, text) => el(`span.pill.${kind}`, null, text);
const section = (title, hint, ...children) =>
  el("section", null, el("h2", null, title), hint && el("p.hint", null, hint), children);

function lineAt(index) {
  const [kind, text, site, origin, fault, size, out, seconds, retries, more, inside, conversation, cached, cost] = DATA.lines[index];
  const at = (id) => DATA.texts[id || 0];
  return {
    kind: at(kind), text: at(text), site: at(site), origin: at(origin), fault: at(fault),
    size, out, seconds, attempt: (retries || 0) + 1, more, inside, conversation, cached, cost: at(cost),
  };
}

function linesOf(spans) {
  const lines = [];
  for (let at = 0; at < spans.length; at += 2) {
    for (let step = 0; step < spans[at + 1]; step++) lines.push(lineAt(spans[at] + step));
  }
  return lines;
}

// Draws a page of items at a time, so that thousands cost nothing until they are asked for.
function paged(box, items, draw, size = 50) {
  let done = 0;
  const more = el("button.more", { onclick: () => next()?.focus() });
  function next() {
    const nodes = items.slice(done, done + size).map(draw);
    done += nodes.length;
    more.before(...nodes);
    more.textContent = `Show more (${number(items.length - done)} left)`;
    if (done >= items.length) more.remove();
    return nodes[0];
  }
  put(box, more);
  next();
  return box;
}

function copyable(text) {
  const code = el("pre", { tabindex: 0 }, text);
  async function onclick() {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
  }
  const button = el("button", { onclick, onblur: () => (button.textContent = "Copy") }, "Copy");
  return el("div.copyable", null, code, button);
}

function facts(...pairs) {
  const rows = pairs.filter(([, value]) => value).map(([name, value]) => [el("dt", null, name), el("dd", null, value)]);
  return el("dl", null, rows);
}

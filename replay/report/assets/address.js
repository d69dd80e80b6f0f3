// What is shown is in the address, by name, so a link holds after a reload and in the next report of the same scenarios.
// `scenario` and `q` choose the page. `finding`, `cell`, `run`, `branch` and `trace` open the dialog over it.

const here = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function addressOf(parts) {
  const spelled = (value) => encodeURIComponent(value).replace(/%3A/g, ":").replace(/%2C/g, ",");
  return `#${Object.entries(parts).filter(([, value]) => value).map(([key, value]) => `${key}=${spelled(value)}`).join("&")}`;
}

function go(parts, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", addressOf(parts));
  route();
}

// A dialog opens over the page that is shown. `in` names its scenario where that page is of another, or of all.
function dialogAddress(entry, parts) {
  const { scenario, q } = here();
  return { scenario, q, in: DATA.entries.length > 1 && scenario !== entry.key && entry.key, ...parts };
}

// A real link, so that it can be copied or opened in a new tab.
function link(spec, parts, ...children) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(parts);
  }
  return el(`a.${spec}`, { href: addressOf(parts), onclick }, children);
}

// Gives each item a `key`: its name, with a number from the second of that name on.
function giveKeys(items, nameOf) {
  const seen = new Map();
  for (const item of items) {
    const own = nameOf(item);
    seen.set(own, (seen.get(own) || 0) + 1);
    item.key = seen.get(own) > 1 ? `${own} (${seen.get(own)})` : own;
  }
}

giveKeys(DATA.entries, (entry) => entry.name || entry.action);
for (const entry of DATA.entries) {
  giveKeys(entry.branches, (branch) => branch.faults.join(" ") || "none");
  giveKeys(entry.fuzz?.runs || [], (run) => [...run.faults, run.reaction].join(" "));
  giveKeys(entry.fuzz?.grid || [], (cell) => `${cell.fault}:${cell.site}`);
}

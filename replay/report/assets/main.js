// Which entry is shown, the search box and the theme.

const main = document.getElementById("main");
const search = document.getElementById("search");
const nav = document.getElementById("entries");

function entryInAddress() {
  const asked = Number(location.hash.slice(1)) - 1;
  if (DATA.entries[asked]) return asked;
  const troubled = DATA.entries.filter((entry) => !["passed", "skipped"].includes(entry.status));
  const hasDefect = (entry) => (entry.fuzz?.findings || entry.checks).some((item) => item.severity === "defect" && !item.known);
  return Math.max(0, DATA.entries.indexOf(troubled.find(hasDefect) || troubled[0]));
}

function show(index) {
  state.query = search.value = "";
  dialog.close();
  [...nav.children].forEach((link, at) => link.setAttribute("aria-current", at === index ? "page" : "false"));
  put(main, DATA.entries.length ? entryPage(DATA.entries[index]) : el("p.lead", null, "Nothing was run."));
}

document.getElementById("summary").textContent = DATA.summary;
nav.hidden = DATA.entries.length < 2;
put(nav, DATA.entries.map((entry, at) =>
  el(`a.${entry.status}`, { href: `#${at + 1}`, onclick: () => state.query && show(at) },
    el("strong", null, entry.name),
    el("span.hint", null, entry.action === "show" ? entry.headline : `${entry.action} · ${entry.status_word}`))));

addEventListener("hashchange", () => {
  show(entryInAddress());
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});

search.addEventListener("input", () => {
  state.query = search.value.trim();
  if (state.query) put(main, searchPage());
  else show(entryInAddress());
});
search.addEventListener("keydown", (event) => {
  if (event.isComposing || !state.query || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  main.querySelector(".row")?.focus();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || dialog.open || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
  search.select();
});

document.getElementById("theme").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
});

show(entryInAddress());

// Draws what the address names, and runs the search box and the theme.

const main = document.getElementById("main");
const search = document.getElementById("search");
const nav = document.getElementById("entries");
const scrolled = new Map();
let shownPage = null;

const entryNamed = (key) => DATA.entries.find((entry) => entry.key === key) || (!key && DATA.entries.length === 1 && DATA.entries[0]);
const missing = (what) => el("p.notice.unjudged", { role: "status" }, `This report has no ${what}.`);

function pageFor({ scenario, q }) {
  if (q) return searchPage();
  if (!DATA.entries.length) return el("p.lead", null, "Nothing was run.");
  const entry = entryNamed(scenario);
  return entry ? entryPage(entry) : [scenario && missing(`scenario “${scenario}”`), overviewPage()];
}

function route() {
  const { scenario, q, in: owner, ...opened } = here();
  const page = addressOf({ scenario, q });
  state.query = q || "";
  if (page !== shownPage) {
    // Only a search, which comes and goes as one types, gives the page back as it was left.
    if (q && !scrolled.size) scrolled.set(shownPage, scrollY);
    if (search.value.trim() !== state.query) search.value = state.query;
    put(main, pageFor({ scenario, q }));
    for (const item of nav.children) item.setAttribute("aria-current", item.getAttribute("href") === page && "page");
    scrollTo(0, scrolled.get(page) || 0);
    if (!q) scrolled.clear();
    if (shownPage !== null && document.activeElement !== search) main.focus({ preventScroll: true });
    shownPage = page;
  }
  const entry = entryNamed(owner || scenario);
  if (entry && openDialog(entry, opened)) return;
  dialog.close();
  const [asked] = Object.entries(opened).filter(([, value]) => value);
  if (asked) main.prepend(missing(`${asked[0]} “${asked[1]}”`));
}

document.getElementById("summary").textContent = DATA.summary;
nav.hidden = DATA.entries.length < 2;
put(nav, link("all", {}, el("strong", null, "Overview")), DATA.worst_first.map((at) => entryLink(DATA.entries[at])));
addEventListener("hashchange", route);

search.addEventListener("input", () => {
  const { scenario, q } = here();
  go({ scenario, q: search.value.trim() }, { replace: Boolean(q) });
});
search.addEventListener("keydown", (event) => {
  if (event.isComposing || !state.query || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  main.querySelector(".row")?.focus();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || dialog.open || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus({ preventScroll: true });
  search.select();
});

// A sandboxed viewer, as CI systems have, refuses storage. The theme then holds until the page is left.
function withStorage(use) {
  try {
    use(localStorage);
  } catch {}
}

const root = document.documentElement.dataset;
withStorage((storage) => (root.theme = storage.getItem("replay-theme") || ""));
document.getElementById("theme").addEventListener("click", () => {
  const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = dark ? "light" : "dark";
  withStorage((storage) => storage.setItem("replay-theme", root.theme));
});

route();

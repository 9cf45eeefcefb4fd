// The frame round every page: opening the run, following the address, the theme and the keyboard.

import { current, href } from "./address.js";
import { Problem, facts, fill, h, load } from "./dom.js";
import { factorPage } from "./factor_page.js";
import { givenTablePage } from "./given_table_page.js";
import { findingsPage, studiesPage, topicsPage } from "./kept_pages.js";
import { mapPage } from "./map_page.js";
import { overviewPage } from "./overview_page.js";
import { predictionPage } from "./prediction_page.js";
import { changePage, presentVisit, restorePlaces } from "./scrolling.js";
import { WrongToken, openService } from "./service.js";
import { signInForm, takeTokenFromAddress } from "./sign_in.js";
import { openSnapshot } from "./snapshot.js";
import { tablePage } from "./table_page.js";
import { textPage } from "./text_page.js";
import { deliverKeys, takeKey, typeAheadFor } from "./typing_ahead.js";

const PAGES = [
  { path: "", name: "Overview", key: "o", make: overviewPage },
  { path: "topics", name: "Topics", key: "c", make: topicsPage, needsModel: true, onlyFor: "units" },
  { path: "factors", name: "Factors", key: "f", make: tablePage },
  { path: "text", name: "Try a text", key: "t", make: textPage, needsModel: true },
  {
    path: "predict",
    name: "Explain a prediction",
    key: "x",
    make: predictionPage,
    needsModel: true,
    onlyFor: "tokens",
  },
  { path: "table", name: "Your table", key: "y", make: givenTablePage, needsModel: true },
  { path: "map", name: "Map", key: "m", make: mapPage },
  { path: "findings", name: "Findings", key: "i", make: findingsPage },
  { path: "studies", name: "Studies", key: "s", make: studiesPage, onlyFor: "tokens" },
];
const keyList = (run, pages) =>
  [
    [pages.map(({ key }) => key).join(" "), pages.map(({ name }) => name.toLowerCase()).join(", ")],
    ["/", "search the factors"],
    ["j k", "next or previous row, or dot of the map; Enter opens it"],
    ["← →", "a factor's layer (with Shift, add one); the table's page"],
    ["← → ↑ ↓", run.live ? "move in a text's grid, or on the map" : "move on the map"],
    ["+ -", "zoom the map"],
    ["n p", "next or previous factor"],
    run.about.writable && ["e", "edit the label"],
    ["d", "dark or light"],
    ["?", "this list"],
  ].filter(Boolean);

const [bar, main] = [document.getElementById("bar"), document.getElementById("page")];
const help = h("dialog.card", { "aria-label": "Keys" });
let [pageKeys, resumed, showing] = [{}, null, null];

/** Storage may be barred, as in a mail program's preview. */
function storedTheme(theme) {
  try {
    if (theme) localStorage.setItem("factorize-theme", theme);
    return localStorage.getItem("factorize-theme");
  } catch {
    return theme;
  }
}

function switchTheme() {
  const isDark =
    (document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) ===
    "dark";
  document.documentElement.dataset.theme = storedTheme(isDark ? "light" : "dark");
}

/** The link to a page with the reader's own text leads back to that visit, with its drafts. */
function leadBackTo(address) {
  const page = PAGES.find(({ path, needsModel }) => needsModel && `${address}?`.startsWith(`${href(path)}?`));
  const [link, visit] = [page && bar.querySelector(`[data-path="${page.path}"]`), presentVisit()];
  if (link)
    Object.assign(link, { href: address, onclick: () => (resumed = link.hash === location.hash ? null : visit) });
}

function show(run) {
  const { path, params } = current();
  const [, number] = path.match(/^factors\/(\d+)$/) ?? [];
  for (const link of bar.querySelectorAll("nav a"))
    link.ariaCurrent = link.dataset.path === path.split("/")[0] ? "page" : null;
  pageKeys = number && run.about.writable ? { e: () => typeAheadFor("input.label") } : {};
  run.cancel();
  changePage(resumed);
  [resumed, showing] = [null, params];
  const isShown = () => showing === params;
  load(main, async () => {
    try {
      const make = number ? factorPage : PAGES.find((page) => page.path === path)?.make;
      if (!make) throw new Problem("There is no such page.");
      const { title, content, keys = {} } = await make(run, params, Number(number));
      if (isShown()) [document.title, pageKeys] = [`${title} · ${run.about.name} · factorize`, keys];
      return content;
    } finally {
      if (isShown()) setTimeout(deliverKeys, 0, main);
    }
  });
}

function search() {
  const input = main.querySelector("[type=search]");
  if (input) return input.select();
  typeAheadFor("[type=search]");
  if (current().path !== "factors") location.hash = href("factors");
}

function moveFocus(by) {
  const stops = [...main.querySelectorAll(".stop")];
  stops[Math.max(0, stops.indexOf(document.activeElement) + by)]?.focus();
}

function listen(pages) {
  const everywhere = {
    "/": search,
    j: () => moveFocus(1),
    k: () => moveFocus(-1),
    d: switchTheme,
    "?": () => help.showModal(),
  };
  for (const { key, path } of pages) everywhere[key] = () => bar.querySelector(`[data-path="${path}"]`).click();
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || help.open) return;
    if (event.target.closest("input, textarea, select")) {
      if (event.key !== "Escape") return;
      event.preventDefault(); // a search box would empty itself, and leave its rows filtered
      return event.target.blur();
    }
    if (takeKey(event)) return event.preventDefault();
    const action = pageKeys[event.key] ?? everywhere[event.key];
    if (action) event.preventDefault();
    action?.(event);
  });
}

function start(run) {
  const rows = run.about.unit === "token" ? "tokens" : "units";
  const pages = PAGES.filter(({ needsModel, onlyFor = rows }) => (run.live || !needsModel) && onlyFor === rows);
  fill(
    bar,
    h("a.brand", { href: href("") }, "factorize"),
    h(
      "nav",
      pages.map(({ path, name }) => h("a", { href: href(path), "data-path": path }, name)),
    ),
    h("span.note.grow.run", h("bdi", run.about.name)),
    !run.about.writable && h("span.chip", run.live ? "read-only" : "report"),
    h("button.plain", { onclick: switchTheme, "aria-label": "Dark or light", title: "Dark or light" }, "◐"),
    h("button.plain", { onclick: () => help.showModal(), "aria-label": "Keys", title: "Keys" }, "?"),
  );
  const keys = keyList(run, pages).map(([keys, what]) => [keys.split(" ").map((key) => h("kbd", key)), what]);
  document.body.append(fill(help, h("h2", "Keys"), facts(keys), h("form", { method: "dialog" }, h("button", "Close"))));
  listen(pages);
  restorePlaces(main);
  addEventListener("hashchange", ({ oldURL }) => {
    leadBackTo(new URL(oldURL).hash);
    show(run);
  });
  show(run);
}

/** Opens the run, or else gives the form that asks for the token. `hasNewToken` says whether one was just given. */
async function open(hasNewToken) {
  const packed = document.getElementById("snapshot");
  try {
    start(await (packed ? openSnapshot(packed.textContent) : openService()));
  } catch (error) {
    if (!(error instanceof WrongToken)) throw error;
    return signInForm(hasNewToken, () => load(main, () => open(true)));
  }
}

// The address of a service that was started again differs only after the #, so the browser loads nothing by itself.
addEventListener("hashchange", () => takeTokenFromAddress() && location.reload());
if (storedTheme()) document.documentElement.dataset.theme = storedTheme();
const hasNewToken = takeTokenFromAddress();
load(main, () => open(hasNewToken));

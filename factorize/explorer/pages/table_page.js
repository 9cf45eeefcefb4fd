// All factors, to sort, filter and search.

import { numberIn, remember } from "./address.js";
import { sparkline } from "./charts.js";
import { empty, fill, fixed, h, load, percent, select, whole } from "./dom.js";
import { description, hasDepth, LEVELS, levelOf, levelTag, numberLink, words } from "./names.js";
import { factorSearch } from "./searching.js";

const ROWS = 50;
const EXPORTS = Object.entries({ npz: {}, safetensors: {}, csv: { n: 3 }, projector: {} });
// A phone has room for these columns, and for the one that the table is sorted by.
const ON_A_PHONE = ["factor", "density", "words", "label"];
const peak = (factor) => Math.max(...factor.importance);
const stability = (factor) => factor.best_match?.cosine;
// `order` is that of the first click. An `optional` column is there once some factor has a value.
const COLUMNS = {
  factor: {
    heading: "factor",
    key: ({ factor }) => factor,
    cell: (factor) => numberLink(factor),
    number: true,
  },
  tier: { heading: "tier", key: ({ tier }) => tier, cell: ({ tier }) => tier, number: true, optional: true },
  level: { heading: "level", key: (factor) => Object.keys(LEVELS).indexOf(levelOf(factor)), cell: levelTag },
  peak: {
    heading: "by layer",
    key: ({ peak_layer }) => peak_layer,
    cell: (factor) => h("span.row", sparkline(factor.importance), factor.peak_layer),
  },
  importance: { heading: "importance", key: peak, cell: (factor) => fixed(peak(factor), 1), number: true, order: "-" },
  density: {
    heading: "density",
    key: ({ density }) => density,
    cell: ({ density }) => percent(density),
    number: true,
    order: "-",
  },
  reach: {
    heading: "reach",
    key: ({ reach }) => reach,
    cell: ({ reach }) => reach ?? "",
    number: true,
    order: "-",
    optional: true,
  },
  stability: {
    heading: "stability",
    key: stability,
    cell: (factor) => fixed(stability(factor)),
    number: true,
    order: "-",
    optional: true,
  },
  words: {
    heading: "top words",
    key: ({ top_words }) => top_words[0]?.toLowerCase(),
    cell: (factor) => [words(factor), alsoHas(factor)],
  },
  description: {
    heading: "description",
    key: ({ description: found }) => found && (found.text == null ? 0 : found.score),
    cell: description,
    order: "-",
    optional: true,
  },
  label: {
    heading: "label",
    key: ({ label }) => label?.toLowerCase(),
    cell: ({ label }) => label && h("bdi.label", label),
  },
};

const alsoHas = ({ word_share, word_layer, spans }) => [
  word_share && h("span.note", `the word: ${percent(word_share)} at layer ${word_layer}`),
  spans && h("span.chip", "by meaning"),
];

/** Those without a value come last, either way. */
function sorted(factors, sort) {
  const [sign, name] = sort.startsWith("-") ? [-1, sort.slice(1)] : [1, sort];
  if (!Object.hasOwn(COLUMNS, name)) return factors;
  const keyed = factors.map((factor) => [COLUMNS[name].key(factor), factor]);
  return keyed.sort(([a], [b]) => (a == null) - (b == null) || sign * ((a > b) - (a < b))).map(([, factor]) => factor);
}

export async function tablePage(run, params) {
  const factors = await run.factors();
  const state = {
    q: "",
    level: "",
    peak: "",
    tier: "",
    sort: "",
    ...params,
    page: numberIn(params.page, (page) => Number.isInteger(page) && page > 0, 1),
  };
  const columns = Object.entries(COLUMNS)
    .filter(([, { optional, key }]) => !optional || factors.some((factor) => key(factor) != null))
    .filter(([name]) => hasDepth(run) || !["level", "peak"].includes(name));
  const [body, count, pager] = [h("tbody"), h("span.note.grow", { role: "status" }), h("p.row.centred")];
  const [exports, exporting] = [h("span.note"), h("span")];
  let [found, isComplete, pages] = [factors, true, 1];
  const page = () => Math.min(state.page, pages); // The wanted page may come only with the rest of a search.

  const headings = columns.map(([name, { heading, number, order = "" }]) => {
    const onclick = () => change({ sort: state.sort === order + name ? (order ? "" : "-") + name : order + name });
    return h(number ? "th.number" : "th", h("button.plain", { onclick }, heading));
  });

  const isShown = (name) => (ON_A_PHONE.includes(name) || state.sort.replace("-", "") === name ? "always" : "wide");
  const orders = [
    ["", "best match, or number"],
    ...columns.slice(1).map(([name, { heading }]) => [name, `sort: ${heading}`]),
  ];
  const sorter = select("Sort by", orders, "", (name) => change({ sort: name && (COLUMNS[name].order ?? "") + name }));
  sorter.classList.add("on-a-phone");

  function draw() {
    const isKept = (factor) =>
      (state.level === "labelled" ? factor.label : !state.level || levelOf(factor) === state.level) &&
      (!state.tier || `${factor.tier}` === state.tier) &&
      (!state.peak || `${factor.peak_layer}` === state.peak);
    const kept = sorted(found.filter(isKept), state.sort);
    pages = Math.max(1, Math.ceil(kept.length / ROWS));
    const rows = kept.slice((page() - 1) * ROWS, page() * ROWS).map((factor) => {
      const row = h(
        "tr.link",
        columns.map(([name, { cell, number }]) =>
          h(number ? "td.number" : "td", { "data-shown": isShown(name) }, cell(factor)),
        ),
      );
      row.querySelector("a").classList.add("stop");
      row.onclick = ({ target }) => {
        if (!target.closest("a") && getSelection().isCollapsed) row.querySelector("a").click();
      };
      return row;
    });
    const none = isComplete ? ["No factor matches.", run.live && " “Try a text” takes any word."] : "None so far.";
    fill(body, rows.length ? rows : h("tr", h("td", { colspan: columns.length }, empty(none))));
    fill(
      count,
      kept.length === factors.length
        ? `${whole(kept.length)} factors`
        : `${whole(kept.length)} of ${whole(factors.length)} factors`,
    );
    const some = kept.length < factors.length ? kept : null;
    const save = (format, more) => load(exporting, () => run.export({ format, ...more }, some), "Exporting…");
    const button = ([format, more]) => [" ", h("button.link", { onclick: () => save(format, more) }, format)];
    const offer = [some ? `Export these ${whole(kept.length)}` : "Export all", EXPORTS.map(button), exporting];
    fill(exports, run.live && kept.length > 0 && offer);
    sorter.value = columns.some(([name]) => state.sort.endsWith(name)) ? state.sort.replace("-", "") : "";
    columns.forEach(([name], at) => (headings[at].dataset.shown = isShown(name)));
    columns.forEach(
      ([name], at) =>
        (headings[at].ariaSort = state.sort === name ? "ascending" : state.sort === `-${name}` ? "descending" : null),
    );
    const step = (by, text) =>
      h("button", { onclick: () => turn(by), disabled: page() + by < 1 || page() + by > pages }, text);
    fill(
      pager,
      pages > 1 && [step(-1, "Previous"), h("span.note", `page ${page()} of ${whole(pages)}`), step(1, "Next")],
    );
  }

  function change(changes) {
    Object.assign(state, { page: 1 }, changes);
    remember({ ...changes, page: state.page > 1 ? state.page : null });
    draw();
  }

  function turn(by) {
    change({ page: Math.max(1, Math.min(pages, page() + by)) });
    scrollTo(0, 0);
    body.querySelector("a")?.focus();
  }

  function redraw(more, isWhole) {
    const focused = body.querySelector("a:focus")?.textContent;
    [found, isComplete] = [more, isWhole];
    draw();
    [...body.querySelectorAll("a.stop")].find(({ textContent }) => textContent === focused)?.focus();
  }

  // A new search drops the sort, which would bury its best match.
  const search = factorSearch(run, factors, state.q, (q) => change({ q, sort: "" }), redraw);
  search.start();
  const levels = Object.keys(LEVELS).filter(
    (level) => level === state.level || (hasDepth(run) && factors.some((factor) => levelOf(factor) === level)),
  );
  const tools = h(
    ".row.tools",
    search.box,
    select(
      "Level",
      [["", "all levels"], ...[...levels, "labelled"].map((level) => [level, level])],
      state.level,
      (level) => change({ level }),
    ),
    hasDepth(run) &&
      select(
        "Peak layer",
        [["", "any peak"], ...run.about.layers.map((layer) => [layer, `peak at ${layer}`])],
        state.peak,
        (peak) => change({ peak }),
      ),
    run.about.settings.tiers &&
      select(
        "Tier",
        [["", "all tiers"], ...run.about.settings.tiers.map((_, tier) => [tier, `tier ${tier}`])],
        state.tier,
        (tier) => change({ tier }),
      ),
    sorter,
    count,
    exports,
  );
  const content = h(
    "section.card",
    tools,
    search.status,
    h(".scrolls", h("table.factors", h("thead", h("tr", headings)), body)),
    pager,
  );
  return { title: "Factors", content, keys: { ArrowLeft: () => turn(-1), ArrowRight: () => turn(1) } };
}

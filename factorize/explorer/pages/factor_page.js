// One factor: its curve, its contexts from the top down, and its neighbours.

import { factorHref, numberIn, remember } from "./address.js";
import { bandSampler } from "./band.js";
import { chart, curve, layerAxis } from "./charts.js";
import { contextList } from "./contexts.js";
import { Problem, card, empty, facts, fill, fixed, h, load, once, percent, reload, svg, whole } from "./dom.js";
import { family } from "./family.js";
import { labelEditor } from "./label.js";
import { description, hasDepth, levelTag, remark, shortName, words } from "./names.js";
import { neighbors, promoted } from "./neighbors.js";
import { isOn } from "./text.js";
import { writers } from "./writers.js";

const [SHOWN, MOST_CONTEXTS] = [12, 10000];
const MOST_SIDE_BY_SIDE = 4;

/** `pick` gets the layer, and whether it is to stand beside the others. */
function importanceChart(factor, layers, chosen, pick) {
  const marks = (x, y, { top, bottom }) => {
    const half = (x(Math.min(...layers.slice(1).map((layer, at) => layer - layers[at]), 1)) - x(0)) / 2;
    const band = (layer, at) => {
      const box = {
        x: x(layer) - half,
        y: top - 6,
        width: 2 * half,
        height: bottom - top + 26,
        rx: 3,
        "data-layer": layer,
      };
      const title = svg("title", `layer ${layer}: ${fixed(factor.importance[at])}`);
      return svg(
        chosen.includes(layer) ? "rect.band.chosen" : "rect.band",
        { ...box, onclick: (event) => pick(layer, event.shiftKey) },
        title,
      );
    };
    return [curve("ours", layers, factor.importance, x, y), layers.map(band)];
  };
  return chart({ title: "Importance by layer", ...layerAxis(layers), yValues: factor.importance, marks });
}

function histogram({ counts, largest, tokens, layer }, unit, threshold) {
  const [step, fired] = [largest / counts.length, counts.reduce((sum, count) => sum + count)];
  // A count of 1 has height 1, and each further unit is ten times as many.
  const heights = counts.map((count) => (count ? 1 + Math.log10(count) : 0));
  const yFormat = (height) =>
    Number.isInteger(height) && height ? ["1", "10", "100", "1k", "10k", "100k", "1M"][height - 1] : "";
  const bar = (x, y) => (count, at) =>
    svg(
      (at + 0.5) * step < threshold ? "rect.bin.faded" : "rect.bin",
      { x: x(at * step), width: Math.max(1, x(step) - x(0) - 1), y: y(heights[at]), height: y(0) - y(heights[at]) },
      svg("title", `${fixed(at * step)} to ${fixed((at + 1) * step)}: ${whole(count)}`),
    );
  const marks = (x, y) => counts.map(bar(x, y));
  const weak = `Under ${fixed(threshold)} it does not count as present.`;
  const about = `At layer ${layer} it fires on ${whole(fired)} of ${whole(tokens)} ${unit}s. ${weak}`;
  return [
    chart({
      height: 170,
      title: "Histogram of activations",
      xLabel: "activation",
      xRange: [0, largest],
      yValues: heights,
      ySteps: Math.max(1, ...heights),
      yFormat,
      marks,
    }),
    h("p.note", about),
  ];
}

function weaker(run, found) {
  const fired = found.bands.reduce((sum, { count }) => sum + count, 0);
  const bands = found.bands
    .filter(({ count }) => count)
    .map(({ low, high, count, contexts }) => [
      h(
        "h3",
        `${fixed(low, 1)} to ${fixed(high, 1)} `,
        h("span.note", `${percent(count / fired)} of its activations at layer ${found.layer}`),
      ),
      contextList(run, contexts, { full: found.largest }),
    ]);
  return [
    !found.all_codes &&
      h(
        "p.warning",
        "This run keeps codes only for the windows of top contexts, so weak activations are under-counted.",
      ),
    bands,
  ];
}

function factsOf(factor, { unit, settings: { tiers } }) {
  const unknown = (command) => h("span.note", "unknown until ", h("code", command));
  const match = factor.best_match;
  const rows = [
    ["level", levelTag(factor), factor.level && ` peak at layer ${factor.peak_layer}`],
    ...(tiers ? [["tier", `${factor.tier}, from 0 (general) to ${tiers.length - 1} (specific)`]] : []),
    ["present", `in ${percent(factor.density)} of states, from an activation of ${fixed(factor.threshold)}`],
    [
      "reach",
      factor.reach == null
        ? unknown("factorize levels")
        : `${factor.reach} token${factor.reach === 1 ? "" : "s"} each way`,
    ],
    [
      "stability",
      match
        ? [
            `cosine ${fixed(match.cosine)} with ${match.factor} of `,
            h("bdi", { title: match.run }, match.run.split(/[/\\]/).findLast(Boolean)),
          ]
        : unknown("factorize compare"),
    ],
  ];
  return facts(rows.filter(([title]) => unit === "token" || !["level", "reach"].includes(title)));
}

/** The contexts on a `word` come first, however weak they are. */
async function topContexts(run, factor, layers, count, word, more) {
  const limit = word ? Math.min(run.about.settings.contexts, MOST_CONTEXTS) : count;
  const pages = await Promise.all(layers.map((layer) => run.contexts(factor.factor, layer, limit)));
  const none = (layer) =>
    factor.importance[run.about.layers.indexOf(layer)]
      ? "This run was exported without these contexts."
      : `It does not fire at layer ${layer}.`;
  const full = Math.max(...pages.map(({ items }) => items[0]?.activation ?? 0));
  const lists = pages.map(({ items }, at) => {
    const list = (contexts) => contextList(run, contexts, { full, flows: layers.length > 1, none: none(layers[at]) });
    const onWord = word ? items.filter(isOn(word)) : [];
    const counted = h("span.note", `${onWord.length} of the top ${items.length}`);
    return h(
      "div",
      layers.length > 1 && h("h3", `Layer ${layers[at]}`),
      onWord.length > 0 && [
        h("h3", "On “", h("bdi", word), "”", counted),
        list(onWord.slice(0, count)),
        h("h3", "All"),
      ],
      list(items.slice(0, count)),
    );
  });
  const total = Math.max(...pages.map((page) => page.total));
  return [
    h(".beside", lists),
    total > count && h("p.row.centred", h("button", { onclick: () => more(total) }, `Show all ${total}`)),
  ];
}

export async function factorPage(run, params, number) {
  const { layers, factors, unit } = run.about;
  if (number >= factors) throw new Problem(`There is no factor ${number}: this run has 0 to ${factors - 1}.`);
  const factor = await run.factor(number);
  const asked = layers.filter((layer) => params.layers?.split(",").includes(`${layer}`)).slice(0, MOST_SIDE_BY_SIDE);
  let chosen = asked.length ? asked : [factor.peak_layer ?? layers[0]];
  let count = numberIn(params.n, (n) => Number.isInteger(n) && n > 0 && n <= MOST_CONTEXTS, SHOWN);
  const [curveBox, picker, top, bins, lower, near, written] = [
    h("div"),
    h(".row.picker"),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
    h("div"),
  ];

  const sampler = run.live && !run.about.omitted.includes("codes") && bandSampler(run, number, params);
  const showTop = () => reload(top, () => topContexts(run, factor, chosen, count, params.word?.trim(), showMore));

  function showMore(n) {
    count = n;
    remember({ n });
    showTop();
  }

  /** The other parts are of one layer: of several, the strongest. */
  function show() {
    const strength = (layer) => factor.importance[layers.indexOf(layer)];
    const layer = chosen.reduce((best, other) => (strength(other) > strength(best) ? other : best));
    fill(curveBox, importanceChart(factor, layers, chosen, pick));
    for (const button of picker.querySelectorAll("[value]")) button.ariaPressed = chosen.includes(Number(button.value));
    showTop();
    const shown = chosen;
    const spread = once(() => run.distribution(number, layer));
    const ifAny = (draw) => async () => {
      const found = await spread();
      if (run.about.omitted.includes("codes")) return empty("This run was exported without its codes.");
      return found.largest ? draw(found) : empty(`It does not fire at layer ${found.layer}.`);
    };
    reload(
      bins,
      ifAny((found) => histogram(found, unit, factor.threshold)),
    );
    reload(
      lower,
      ifAny((found) => {
        if (sampler && shown === chosen) sampler.show(layer, found.largest);
        return weaker(run, found);
      }),
    );
    // The slowest part goes last, and not at all for a layer that the reader only steps through.
    const isStill = async () => (await spread()) && shown === chosen && near.isConnected;
    const isTraceable = async () => !run.live || ((await isStill()) && (await spread()).largest > 0);
    if (unit === "token") load(written, async () => (await isTraceable()) && writers(run, number, layer), null);
    if (run.live) load(near, async () => (await isStill()) && neighbors(run, number, layer));
  }

  const onclick = () => (adding.ariaPressed = adding.ariaPressed !== "true");
  const adding = h("button", { onclick, "aria-pressed": "false", title: "Or hold Shift" }, "Add layers");

  function choose(wanted) {
    chosen = layers.filter((layer) => wanted.slice(-MOST_SIDE_BY_SIDE).includes(layer));
    remember({ layers: chosen.join() });
    show();
  }

  function pick(layer, beside) {
    const others = chosen.filter((other) => other !== layer);
    const isAdded = beside || adding.ariaPressed === "true";
    choose(!isAdded ? [layer] : others.length && chosen.includes(layer) ? others : [...others, layer]);
  }

  const step = (by) => (event) => {
    const next = layers[layers.indexOf(chosen.at(by > 0 ? -1 : 0)) + by];
    if (next != null) pick(next, event.shiftKey);
  };
  const spreadOut = () => choose([...new Set([layers[0], layers[layers.length >> 1], layers.at(-1)])]);
  fill(
    picker,
    h("span.note", "layer"),
    h(
      "span.segments",
      layers.map((layer) => h("button", { value: layer, onclick: (event) => pick(layer, event.shiftKey) }, layer)),
    ),
    layers.length > 1 && [adding, h("button", { onclick: spreadOut }, "Side by side")],
  );
  show();

  const turn = (by, text, label) =>
    h("a.button", { href: factorHref((number + by + factors) % factors), "aria-label": label }, text);
  const [previous, next] = [turn(-1, "‹", "Previous factor"), turn(1, "›", "Next factor")];
  const content = [
    h(".row.title", h("h1", `Factor ${number}`), labelEditor(run, factor), h("span.row.last", previous, next)),
    factor.description && h("p.described", description(factor, true)),
    factor.description && remark(factor.description),
    h(
      ".sided",
      h(
        "div",
        card(
          "Importance",
          layers.length > 1 && "choose a layer",
          hasDepth(run) && curveBox,
          h("p.top-words", words(factor)),
          factsOf(factor, run.about),
        ),
        card("Activations", `${unit}s, on a log scale`, bins),
        run.live && unit === "token" && promoted(run, number),
      ),
      h(
        "div",
        card(
          "Top contexts",
          picker,
          top,
          !run.live && h("p.note", "A report has a few contexts of each layer, and more of the peak."),
        ),
        factor.tier != null && family(run, factor, params),
        written,
        card(
          "All the way down",
          "drawn at random from each range, since the top flatters a factor",
          sampler && sampler.element,
          lower,
        ),
      ),
    ),
    near,
  ];
  const keys = {
    ArrowLeft: step(-1),
    ArrowRight: step(1),
    p: () => previous.click(),
    n: () => next.click(),
    e: () => document.querySelector("input.label")?.select(),
  };
  return { title: `Factor ${number} ${shortName(factor)}`, content, keys };
}

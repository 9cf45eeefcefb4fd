// How a factor is named and summed up, wherever one is listed.

import { factorHref } from "./address.js";
import { sparkline } from "./charts.js";
import { h } from "./dom.js";
import { piece } from "./text.js";

export const LEVELS = {
  low: "peaks in the first half of the model",
  "mid-high": "peaks later; its reach is not measured yet",
  mid: "peaks later, and needs about a clause",
  high: "peaks later, and needs more than a clause",
  dead: "never fires",
};

export const levelOf = (factor) => factor.level ?? "dead";
export const levelTag = (factor) =>
  h(`span.level.${levelOf(factor)}`, { title: LEVELS[levelOf(factor)] }, levelOf(factor));

/** Where it fires on a part of a word, the rest is faint: the word alone would mislead. */
export function words({ top_words, top_pieces, positional }) {
  const shown = top_words.map((word, at) => {
    const start = word.indexOf(top_pieces[at]);
    if (word === top_pieces[at] || start < 0 || !word.trim()) return piece(word);
    return h(
      "bdi",
      h("span.rest", word.slice(0, start)),
      top_pieces[at],
      h("span.rest", word.slice(start + top_pieces[at].length)),
    );
  });
  return h(
    "span.words",
    positional && h("span.chip", { title: "It encodes position, so its words mean little." }, "position"),
    shown.map((word) => [word, " "]),
  );
}

export const name = (factor) => (factor.label ? h("bdi.label", factor.label) : words(factor));
export const numberLink = (factor, layer) => h("a.factor", { href: factorHref(factor.factor, layer) }, factor.factor);

export const summary = (factor) => [
  h(
    ".row",
    h("b", `Factor ${factor.factor}`),
    sparkline(factor.importance),
    factor.level && `peak at ${factor.peak_layer}`,
  ),
  factor.label && h("div", name(factor)),
  h("div", words(factor)),
];

/** By number, label or top word. */
export function matches(factor, query) {
  const wanted = query.trim().toLowerCase();
  const isNamed =
    (factor.positional && wanted === "position") ||
    factor.label?.toLowerCase().includes(wanted) ||
    factor.top_words.some((word) => word.toLowerCase().startsWith(wanted));
  return !wanted || `${factor.factor}` === wanted || isNamed;
}

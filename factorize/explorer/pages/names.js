// How a factor is named and summed up, wherever one is listed.

import { factorHref } from "./address.js";
import { sparkline } from "./charts.js";
import { fixed, h } from "./dom.js";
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

const measure = ({ by }) => (by === "rule" || by === "phrase" ? "F1" : "accuracy");

/** A description never stands without its score and who made it. In `full`, its control is written out too. */
export function description({ description: found }, full = false) {
  if (!found) return null;
  const control = `control ${fixed(found.control)}`;
  const title = `Scored on held-out passages. The ${control} is the score of another factor's description.`;
  if (found.text == null)
    return h("span.note", { title }, found.by === "phrase" ? "no name holds up" : "no rule was found");
  const score = [h("bdi", found.by), `, ${measure(found)} ${fixed(found.score)}`, full && `, ${control}`];
  return h("span.description", h("bdi", found.text), " ", h("span.note", { title }, score));
}

/** A person's label comes first, then a description, then the top words. */
export const name = (factor) =>
  factor.label ? h("bdi.label", factor.label) : factor.description?.text ? description(factor) : words(factor);

/** The same as plain text. */
export const plainName = ({ label, description: found, top_words }) =>
  label ?? (found?.text ? `${found.text} (${found.by}, ${measure(found)} ${fixed(found.score)})` : top_words.join(" "));

/** For a narrow place: a person's label, or else the first top word. */
export const shortName = ({ label, top_words }) => label ?? top_words.find((word) => word.trim()) ?? "";

/** A factor that a search has found by a `word` opens where that word is. */
export const linkTo = ({ factor, word_layer, word }, layer = word_layer) => factorHref(factor, layer, word);
export const numberLink = (factor, layer) => h("a.factor", { href: linkTo(factor, layer) }, factor.factor);

export const summary = (factor) => [
  h(
    ".row",
    h("b", `Factor ${factor.factor}`),
    sparkline(factor.importance),
    factor.level && `peak at ${factor.peak_layer}`,
  ),
  factor.label && h("div", name(factor)),
  factor.description && h("div", description(factor)),
  h("div", words(factor)),
];

/** By number, label, description or top word. Top words are single, so "U.S." also finds those with "U". */
export function matches(factor, query) {
  const wanted = query.trim().toLowerCase();
  const [firstPart] = wanted.match(/^[\p{L}\p{N}]+(?=[^\p{L}\p{M}\p{N}\s]\S*$)/u) ?? [];
  const isNamed =
    (factor.positional && wanted === "position") ||
    factor.label?.toLowerCase().includes(wanted) ||
    factor.description?.text?.toLowerCase().includes(wanted) ||
    factor.top_words.some((word) => word.toLowerCase().startsWith(wanted) || word.toLowerCase() === firstPart);
  return !wanted || `${factor.factor}` === wanted || isNamed;
}

/** Whether levels and curves say anything. A sentence model's embedding is a single layer. */
export const hasDepth = ({ about }) => about.unit === "token" || about.layers.length > 1;

/** What is known beyond a description's text. */
export const remark = ({ says = [], other_layers = [] }) => [
  says.length > 0 &&
    h(
      "p.remark",
      "It makes the model say ",
      says.map((token) => h("span.chip", piece(token))),
    ),
  other_layers.length > 0 && h("p.remark.warning", `At layer ${other_layers.join(", ")} it means something else.`),
];

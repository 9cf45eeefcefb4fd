// Users' text, shaded token by token. Offsets count code points, which JavaScript's strings do not.

import { fixed, h, signed } from "./dom.js";

const SPACE = /^\s$/u;

/** Without the space that some tokenizers count into a token, unless it is all space. */
export function trim(characters, start, end) {
  let [first, last] = [start, Math.min(end, characters.length)];
  while (first < last && SPACE.test(characters[first])) first++;
  while (first < last && SPACE.test(characters[last - 1])) last--;
  return first < last ? [first, last] : [start, end];
}

/** The same length. Control codes, and the marks that reorder what follows them, are made visible. */
const visible = (text) =>
  text.replace(/[\r\n]/g, "↵").replace(/[\0-\x08\v\f\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, "\ufffd");

/** Gives a function that says whether a context's token lies in a use of a word or a phrase, in any letter case. */
export function isOn(word) {
  const letter = "[\\p{Cased}\\p{N}]"; // Scripts without letter case often have no spaces between words either.
  const uses = new RegExp(`(?<!${letter})${word.trim().replace(/[$()*+./?[\\\]^{|}]/g, "\\$&")}(?!${letter})`, "giu");
  return ({ text, start, end }) =>
    [...text.matchAll(uses)].some(({ index, 0: use }) => {
      const first = [...text.slice(0, index)].length;
      return first < end && start < first + [...use].length;
    });
}

/** A token or a sentence on its own. A token that is only spaces is drawn. */
export const piece = (text) => h("bdi", visible(text.trim()) || visible(text).replace(/\s/g, "␣") || "∅");

/**
 * One entry a character. The bytes of a character share its span: of their activations it takes the largest, and of
 * their weights the sum.
 */
function valuesOf(characters, tokens) {
  const values = new Array(characters.length).fill(0);
  for (const { start, end, activation, weight } of tokens) {
    const [first, last] = trim(characters, start, end);
    for (let at = first; at < last; at++)
      values[at] = weight == null ? Math.max(values[at], activation) : values[at] + weight;
  }
  return values;
}

/**
 * Gives `draw(from, to)`, which makes nodes of those characters of a context. They are shaded by `tokens`, in full
 * at the value `full`, and the context's own token is marked.
 */
export function shader(context, tokens, full) {
  const characters = [...visible(context.text)];
  const [start, end] = trim([...context.text], context.start, context.end);
  const values = valuesOf([...context.text], tokens);
  const format = tokens[0]?.weight == null ? fixed : signed;
  const isMarked = (at) => at >= start && at < end;

  function draw(from, to) {
    const nodes = [];
    for (let first = Math.max(0, from), last; first < Math.min(to, characters.length); first = last) {
      const [value, marked] = [values[first], isMarked(first)];
      for (last = first + 1; last < to && values[last] === value && isMarked(last) === marked;) last++;
      const text = characters.slice(first, last).join("");
      const style = { "--shade": Math.min(1, Math.abs(value) / full).toFixed(3) };
      const kind = `${marked ? "mark" : "span"}.${value < 0 ? "lowers" : "raises"}`;
      nodes.push(value || marked ? h(kind, { style, title: value ? format(value) : null }, text) : text);
    }
    return nodes;
  }

  /** A special token that was put round the text covers none of it, so its name is drawn in its place. */
  function drawWithAdded(from, to) {
    if (start < from || start >= to) return draw(from, to);
    const name = h("mark.raises", { style: { "--shade": 1 } }, visible(context.added_token));
    return [...draw(from, start), name, ...draw(start, to)];
  }
  return { characters, start, end, draw: context.added_token ? drawWithAdded : draw };
}

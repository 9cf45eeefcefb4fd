// Lists of contexts. A row opens to show its whole window, its source and its token weights.

import { href } from "./address.js";
import { empty, fixed, h, load, signed, warnings } from "./dom.js";
import { piece, shader } from "./text.js";

const UNIT_CHARACTERS = 220;
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

function place({ file, line, row, id }) {
  const name = file?.split(/[\\/]/).pop() ?? "text";
  return `${id ?? (line ? `${name}:${line}` : `${name}[${row}]`)}`;
}

/** Its token's word starts at a fixed column. That would tear a right-to-left sentence apart, so such text flows. */
function line(context, { characters, start, end, draw }, flows) {
  if (flows || RIGHT_TO_LEFT.test(context.text)) {
    // Cut between words, where a space is near.
    const isEdge = (at) => at <= 0 || at >= characters.length || characters[at] === " ";
    let [from, to] = [start - 36, end + 20];
    while (!isEdge(from) && from > start - 50) from--;
    while (!isEdge(to) && to < end + 34) to++;
    return h("span.flow", { dir: "auto" }, from > 0 && "…", draw(from, to), to < characters.length && "…");
  }
  const space = characters.lastIndexOf(" ", start) + 1;
  const split = start - space < 16 ? Math.min(space, start) : start;
  return h(
    "span.aligned",
    h("span.before", h("span", draw(split - 140, split))),
    h("span.after", draw(split, end + 120)),
  );
}

/** A sentence or a passage has one activation, so no part of it stands out. */
function plainLine({ text }) {
  const characters = [...text.slice(0, 2 * UNIT_CHARACTERS + 2)];
  const more = characters.length > UNIT_CHARACTERS && "…";
  return h("span.flow", { dir: "auto" }, characters.slice(0, UNIT_CHARACTERS).join(""), more);
}

function whole(context, { characters, draw }) {
  return h("p.window", { dir: "auto" }, context.cut?.[0] && "…", draw(0, Infinity), context.cut?.[1] && "…");
}

function weighed(context, tokens, isUnit) {
  const characters = [...context.text];
  const others = tokens.filter(({ start, end }) => isUnit || end <= context.start || start >= context.end);
  // Against a part of the activation at least, so that a context which hardly matters does not look as if it did.
  const full = Math.max(context.activation / 4, ...others.map(({ weight }) => Math.abs(weight)));
  const leading = others
    .filter(({ weight }) => Math.abs(weight) >= full / 10)
    .sort((a, b) => Math.abs(b.weight) - Math.abs(a.weight));
  const named = leading
    .slice(0, 5)
    .map(({ start, end, weight }) => h("span.chip", piece(characters.slice(start, end).join("")), " ", signed(weight)));
  const key = [
    "Tokens that ",
    h("span.raises.key", "raise"),
    " or ",
    h("span.lowers.key", "lower"),
    " the activation: ",
  ];
  return [
    whole(context, shader(isUnit ? { ...context, start: 0, end: 0 } : context, tokens, full)),
    h("p.note", key, named.length ? named : "none matters much."),
    warnings(tokens.notes),
  ];
}

function opened(run, context, shading) {
  const isUnit = run.about.unit !== "token";
  const text = h("div", whole(context, isUnit ? { draw: () => context.text } : shading));
  const weigh = (event) => {
    event.target.remove();
    load(
      text,
      async () => weighed(context, await run.weights(context.factor, context.layer, context.token), isUnit),
      run.working(),
    );
  };
  const tried = href("text", { text: context.text, at: shading.start, layer: context.layer, factor: context.factor });
  const source = [
    h("bdi", place(context.source)),
    context.occurrences > 1 && `, and ${context.occurrences - 1} more place(s)`,
  ];
  const actions = run.live && [
    context.fired && h("button", { onclick: weigh }, "Weigh the tokens"),
    h("a.button", { href: tried }, "Try this text"),
  ];
  return h(".opened", text, h("p.row", actions, h("span.note", source)));
}

/** `full` is the activation that is shaded in full. */
export function contextList(run, contexts, { full = 1, flows = false, none = "None." } = {}) {
  const rows = contexts.map((context) => {
    const own = { start: context.start, end: context.end, activation: context.score };
    const shading = shader(context, context.fired ?? [own], full);
    const value = h("span.value", fixed(context.activation ?? context.score, context.fired ? 1 : 2));
    const role = context.role && h("bdi.role", context.role);
    const shown = run.about.unit === "token" ? line(context, shading, flows) : plainLine(context);
    const row = h("details.context", h("summary.stop", value, role, shown));
    row.addEventListener("toggle", () => row.append(opened(run, context, shading)), { once: true });
    return row;
  });
  return rows.length ? h(".contexts", rows) : empty(none);
}

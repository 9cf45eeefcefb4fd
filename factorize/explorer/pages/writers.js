// The heads and feed-forward blocks that write a factor.

import { card, empty, h, load, percent, table } from "./dom.js";
import { piece } from "./text.js";

function list({ heads, feed_forward, leading, random }) {
  const reads = ({ reads, offset }) =>
    h(
      "span.row",
      reads.map((read) => h("span.chip", piece(read.piece), " ", percent(read.share))),
      offset != null &&
        h("span.note", offset ? `mostly at ${offset < 0 ? "−" : "+"}${Math.abs(offset)}` : "mostly itself"),
    );
  const rows = [...heads, ...feed_forward]
    .sort((a, b) => b.ablation - a.ablation)
    .map((one) => [
      h("span.writer", one.head ? `head ${one.layer}-${one.head}` : `feed-forward ${one.layer}`),
      h("b", percent(one.ablation)),
      percent(one.estimate),
      one.head && reads(one),
    ]);
  return [
    h(".scrolls", table(["writer", "#lost without it", "#estimate", "reads"], rows)),
    h(
      "p.note",
      `Without these ${heads.length} heads together, ${percent(leading)} of the activation is lost; without as many random ones, ${percent(random)}.`,
    ),
  ];
}

export async function writers(run, factor, layer) {
  const stored = layer > 0 && (await run.storedWriters(factor, layer));
  if (!stored && !run.live) return null;
  const ask = () => load(holder, async () => list(await run.writers(factor, layer)), run.working());
  const unknown = () =>
    layer
      ? h("button", { onclick: ask }, "Trace the heads")
      : empty("At layer 0 it is the embedding's: no block comes before.");
  const holder = h("div", stored ? list(stored) : unknown());
  return card("What writes it", `at layer ${layer}, by ablation on its top contexts`, holder);
}

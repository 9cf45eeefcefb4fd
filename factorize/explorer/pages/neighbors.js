// The factors near a factor, and the words that it promotes.

import { sparkline } from "./charts.js";
import { card, empty, fixed, h, load, signed, table, warnings } from "./dom.js";
import { name, numberLink } from "./names.js";
import { piece } from "./text.js";

function list(factors, heading, key) {
  const rows = factors.map((factor) => [
    numberLink(factor),
    fixed(factor[key]),
    sparkline(factor.importance),
    name(factor),
  ]);
  return rows.length ? table(["#factor", heading, "by layer", "name"], rows) : empty("None.");
}

export async function neighbors(run, factor, layer) {
  const found = await run.neighbors(factor, layer, false);
  return [
    h(
      ".columns",
      card("Near in direction", "by their atoms", list(found.direction, "#cosine", "cosine")),
      found.tokens > 0 && card("Fire together", `at layer ${layer}`, list(found.together, "#corr.", "correlation")),
    ),
    warnings(found.notes),
  ];
}

export function promoted(run, factor) {
  const list = async () => {
    const { vocabulary, notes } = await run.neighbors(factor, run.about.layers[0], true);
    return vocabulary
      ? h(
          "p.row",
          vocabulary.map((token) => h("span.chip", piece(token.piece), " ", signed(token.logit))),
        )
      : warnings(notes);
  };
  const holder = h("div", h("button", { onclick: () => load(holder, list, run.working()) }, "Ask the model"));
  return card("Words that it promotes", "its direct effect on the logits: mostly noise, but for late factors", holder);
}

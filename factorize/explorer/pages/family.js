// The general factors that a factor fires under, and the specific ones under it.

import { remember } from "./address.js";
import { sparkline } from "./charts.js";
import { card, empty, h, load, percent, reload, table, whole } from "./dom.js";
import { name, numberLink } from "./names.js";

const SHOWN = 8;

/** `kind` is `parents` or `children`. The address has that key if all of them are shown. */
function relatives(run, factor, params, kind, none) {
  const numbers = factor[kind];
  if (!numbers.length) return empty(none);
  const holder = h("div");
  const draw = (count) => async () => {
    const factors = await Promise.all(numbers.slice(0, count).map(run.factor));
    const rows = factors.map((factor) => [
      numberLink(factor),
      factor.tier,
      percent(factor.density),
      sparkline(factor.importance),
      name(factor),
    ]);
    const onclick = () => {
      remember({ [kind]: "all" });
      reload(holder, draw(numbers.length));
    };
    return [
      table(["#factor", "#tier", "#density", "by layer", "name"], rows),
      numbers.length > count && h("p.row.centred", h("button", { onclick }, `Show all ${whole(numbers.length)}`)),
    ];
  };
  load(holder, draw(params[kind] ? numbers.length : SHOWN));
  return holder;
}

export function family(run, factor, params) {
  const last = run.about.settings.tiers.length - 1;
  return card(
    "Family",
    "a parent usually fires when its child does, and far less otherwise",
    factor.tier > 0 && [
      h("h3", "Fires under"),
      relatives(run, factor, params, "parents", "It fires under no general factor."),
    ],
    factor.tier < last && [
      h("h3", "Under it"),
      relatives(run, factor, params, "children", "No specific factor fires under it."),
    ],
  );
}

// A seeded sample of a factor's contexts from any band of its activation, as `top --between` gives it.

import { numberIn, remember } from "./address.js";
import { contextList } from "./contexts.js";
import { h, load } from "./dom.js";

const COUNT = 10;
const FIRST = { low: 25, high: 50 }; // percent of the largest activation

/** `show(layer, largest)` gives it the layer to draw from. Nothing is drawn until the reader or the address asks. */
export function bandSampler(run, factor, params) {
  const isPercent = (value) => value >= 0 && value <= 100;
  const [low, high] = ["low", "high"].map((end) =>
    h("input.percent", {
      type: "number",
      min: 0,
      max: 100,
      step: "any",
      required: true,
      value: numberIn(params[end], isPercent, FIRST[end]),
      "aria-label": `${end === "low" ? "Lower" : "Upper"} end of the band, in percent`,
    }),
  );
  const list = h("div");
  let seed = numberIn(params.seed, (value) => Number.isSafeInteger(value) && value >= 0, null);
  let [shown, band] = [null, [low.valueAsNumber, high.valueAsNumber]];

  function draw() {
    if (seed == null || !shown) return;
    const [layer, full] = shown;
    const between = band.map((end) => end / 100);
    load(list, async () => {
      const { items } = await run.between(factor, layer, between, seed, COUNT);
      return contextList(run, items, { full, none: `No token has an activation in that band at layer ${layer}.` });
    });
  }

  function onsubmit(event) {
    event.preventDefault();
    const asked = [low.valueAsNumber, high.valueAsNumber].sort((a, b) => a - b);
    seed = seed != null && `${asked}` === `${band}` ? seed + 1 : 0;
    band = asked;
    remember({ low: band[0], high: band[1], seed });
    draw();
  }

  const form = h(
    "form.row",
    { onsubmit },
    "From",
    low,
    "to",
    high,
    "% of its largest activation",
    h("button", { type: "submit" }, "Draw a sample"),
  );
  function show(layer, largest) {
    shown = [layer, largest];
    draw();
  }
  return { element: h(".band-sample", form, list), show };
}

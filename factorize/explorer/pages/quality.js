// A dictionary's figures beside those of its controls.

import { chart, curve, layerAxis, legend } from "./charts.js";
import { empty, fixed, h, load, percent, table, warnings, whole } from "./dom.js";

const RIVALS = [
  ["ours", "this dictionary", (found) => found],
  ["pca", "PCA", (found) => found.pca],
  ["random", "random atoms", (found) => found.random],
];

function byLayer(found, figure, title, yFormat) {
  const layers = found.layers.map(({ layer }) => layer);
  const values = RIVALS.map(([, , part]) => found.layers.map((layer) => part(layer)[figure]));
  const marks = (x, y) => RIVALS.map(([kind], at) => curve(kind, layers, values[at], x, y)).reverse();
  return h(
    "figure",
    h("figcaption", title),
    chart({ title, ...layerAxis(layers), yValues: values.flat(), yFormat, marks }),
  );
}

function figures(run, found) {
  const layers = found.layers.map(({ layer }) => layer);
  const heading =
    layers.length === run.about.layers.length ? "all layers" : `layer${layers[1] ? "s" : ""} ${layers.join(", ")}`;
  const hasLoss = found.loss != null;
  const rows = [
    ["atoms", ({ factors }) => whole(factors)],
    ["non-zeros a state", ({ l0 }) => fixed(l0, 1)],
    ["unexplained variance", ({ fvu }) => fixed(fvu, 3)],
    ["…refitted", ({ fvu_refit }) => fixed(fvu_refit, 3)],
    hasLoss && ["loss recovered", ({ loss_recovered }) => percent(loss_recovered)],
    hasLoss && ["…refitted", ({ loss_recovered_refit }) => percent(loss_recovered_refit)],
    ["dead, dense, duplicate", ({ dead, dense, duplicates }) => [dead, dense, duplicates].map(whole).join(" · ")],
  ].filter(Boolean);
  const cells = rows.map(([name, cell]) => [
    name,
    ...RIVALS.map(([, , part], at) => h(at ? "span" : "b", cell(part(found)))),
  ]);
  const text = `${whole(found.tokens)} ${found.held_out ? "held-out tokens" : "tokens of another corpus"}`;
  const loss = hasLoss ? `, and ${whole(found.predictions)} predictions` : ". The model's loss is not measured";
  return [
    h(
      ".columns",
      h("div", table([heading, "#factors", "#PCA", "#random"], cells), h("p.note", `On ${text}${loss}.`)),
      byLayer(found, "fvu_refit", "Unexplained variance, refitted"),
      hasLoss
        ? byLayer(found, "loss_rise_refit", "Rise in the model's loss, refitted (nats)")
        : byLayer(found, "l0", "Non-zeros a state"),
    ),
    legend(RIVALS),
    warnings(found.warnings),
    found.warnings.length > 0 && h("p.note", h("code", "factorize evaluate RUN"), " says which settings to change."),
  ];
}

export function quality(run, found) {
  if (found) return figures(run, found);
  const measure = () =>
    load(holder, async () => figures(run, await run.evaluate()), "Measuring, which may take a minute or two…");
  const holder = h(
    "div",
    empty(
      "This dictionary has not been set beside its controls yet. ",
      h("code", "factorize evaluate RUN"),
      " does that. ",
      run.live && h("button", { onclick: measure }, "Measure now, without the loss"),
    ),
  );
  return holder;
}

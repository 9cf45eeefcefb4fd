// Changing a factor in a text, and how the model's prediction moves.

import { numberIn, remember } from "./address.js";
import { fill, fixed, h, isSubmit, load, percent, reload, table, warnings } from "./dom.js";
import { piece } from "./text.js";

const GENERATED = 40;

function predictions(found) {
  const most = Math.max(...found.predictions.flatMap(({ before, after }) => [before, after]));
  const bar = (kind, chance) => h(`span.bar.${kind}`, { style: { width: `${(100 * chance) / most}%` } });
  const rows = found.predictions.map((token) => [
    piece(token.piece),
    percent(token.before),
    h("b", percent(token.after)),
    [bar("before", token.before), bar("after", token.after)],
  ]);
  const shown = table([`${found.target} token`, "#before", "#after", ""], rows);
  shown.classList.add("bars");
  return [
    shown,
    h("p.note", `The prediction moves by ${fixed(found.divergence, 3)} nats (KL).`),
    warnings(found.notes),
  ];
}

/** Two continuations from one seed. Each press draws another pair. */
function generation(run, body) {
  const shown = h("div");
  let seed = 0;
  const write = async () => {
    const { generation: said, notes } = await run.steer({ ...body(), generate: GENERATED, seed: seed++ });
    const part = (title, text) => h("div", h("h3", title), h("p.continuation", { dir: "auto" }, text.trim() || "–"));
    return [h(".beside", part("Without steering", said.plain), part("With steering", said.steered)), warnings(notes)];
  };
  const button = h("button", { onclick: () => load(shown, write, run.working()) }, `Generate ${GENERATED} tokens`);
  return { element: h("div", h("p", button), shown), clear: () => load(shown, () => null, null) };
}

/** `given` has the address's `prompt`, `scale` and `add`. */
export function steering(run, factor, layer, prompt, given) {
  const strength = Math.ceil(Math.max(...factor.importance, 1));
  const state = {
    prompt: given.prompt ?? prompt,
    scale: numberIn(given.scale, (scale) => scale >= 0 && scale <= 5, 1),
    add: numberIn(given.add, (add) => Math.abs(add) <= 2 * strength, Math.ceil(strength / 2)),
  };
  const result = h("div");
  let asking = Promise.resolve();
  const request = () => ({ factor: factor.factor, layer, text: state.prompt, scale: state.scale, add: state.add });
  const generated = run.about.causal && generation(run, request);

  // One request at a time, and none for a setting that has been left again in the meantime.
  function ask() {
    const body = { ...request(), n: 6 };
    const isStill = () => body.text === state.prompt && body.scale === state.scale && body.add === state.add;
    const work = async () => isStill() && predictions(await run.steer(body));
    reload(result, () => (asking = asking.then(work, work)), run.working());
  }

  function change(changes) {
    Object.assign(state, changes);
    remember(changes);
    if (generated) generated.clear();
    ask();
  }

  function slider(key, name, min, max, step) {
    const shown = h("output", fixed(state[key], 1));
    const input = h("input.grow", { type: "range", min, max, step, value: state[key], "aria-label": name });
    input.oninput = () => fill(shown, fixed(input.valueAsNumber, 1));
    input.onchange = () => change({ [key]: input.valueAsNumber });
    return h("label.row.slider", h("span", name), input, shown);
  }

  ask();
  const text = h("textarea", { rows: 2, dir: "auto", maxlength: 10000, "aria-label": "Text to steer" }, state.prompt);
  text.onchange = () => change({ prompt: text.value });
  text.onkeydown = (event) => {
    if (isSubmit(event)) text.blur();
  };
  const target = run.about.causal ? "the next token" : "the [MASK]";
  const how = h(
    "p.note",
    `At layer ${layer}, every token's activation is scaled and then added to. The model predicts ${target}.`,
  );
  const sliders = [slider("scale", "scale", 0, 5, 0.5), slider("add", "add", -2 * strength, 2 * strength, 0.5)];
  return [h(".columns", h("div", text, sliders, how), result), generated && generated.element];
}

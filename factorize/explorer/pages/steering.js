// Changing a factor in a text: how the model's prediction moves, and what it then writes.

import { numberIn, remember } from "./address.js";
import { fill, fixed, h, isSubmit, load, percent, reload, table, warnings } from "./dom.js";
import { kept, withDraft } from "./drafts.js";
import { piece } from "./text.js";

const GENERATED = 40;
const SILENT = "The factor does not fire in this text at this layer, so there is nothing to scale. Use “add”.";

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
  return [shown, h("p.note", `The prediction moves by ${fixed(found.divergence, 3)} nats (KL).`)];
}

/** Two continuations from one seed. Each press draws another pair. */
function generation(run, request) {
  const shown = h("div");
  let seed = 0;
  const write = async () => {
    const { generation: said, notes } = await run.steer({ ...request(), generate: GENERATED, seed: seed++ });
    const part = (title, text) => h("div", h("h3", title), h("p.continuation", { dir: "auto" }, text.trim() || "–"));
    return [h(".beside", part("Without steering", said.plain), part("With steering", said.steered)), warnings(notes)];
  };
  const button = h("button", { onclick: () => load(shown, write, run.working()) }, `Generate ${GENERATED} tokens`);
  return { element: h("div", h("p", button), shown), clear: () => load(shown, () => null, null) };
}

/**
 * `prompt` is the text to start with, unless the reader has typed one for this page's text. `given` has the address's
 * `text`, `prompt`, `scale`, `add` and `chat`. `canChat` says whether the text may be sent as a user's message.
 */
export function steering(run, factor, layer, prompt, given, canChat) {
  const [strength, draft] = [Math.ceil(Math.max(...factor.importance, 1)), `steer ${given.text}`];
  const text = withDraft(
    h("textarea", { rows: 2, dir: "auto", "aria-label": "Text to steer" }, given.prompt ?? prompt),
    draft,
  );
  const state = {
    prompt: text.value,
    scale: numberIn(given.scale, (scale) => scale >= 0 && scale <= 5, 1),
    add: numberIn(given.add, (add) => Math.abs(add) <= 2 * strength, Math.ceil(strength / 2)),
    chat: canChat && given.chat ? 1 : null,
  };
  const [result, silence] = [h("div"), h("p.warning", { hidden: true }, SILENT)];
  const request = () => {
    const { prompt: text, scale, add, chat } = state;
    return { factor: factor.factor, layer, text, scale, add, chat: Boolean(chat) };
  };
  const generated = run.about.causal && generation(run, request);
  let asking = Promise.resolve();

  // One request at a time, and none for a setting that has been left again in the meantime.
  function ask() {
    const body = request();
    const work = async () => {
      if (JSON.stringify(body) !== JSON.stringify(request())) return null;
      const found = await run.steer({ ...body, n: 6 });
      silence.hidden = found.tokens.some(({ before }) => before > 0);
      return [predictions(found), warnings(found.notes.filter((note) => !note.includes("does not fire")))];
    };
    reload(result, () => (asking = asking.then(work, work)), run.working());
  }

  function change(changes) {
    if (!text.isConnected) return; // the field was left because its page went
    Object.assign(state, changes);
    remember(changes);
    if (generated) generated.clear();
    ask();
  }

  function slider(key, min, max) {
    const shown = h("output", fixed(state[key], 1));
    const input = h("input.grow", { type: "range", min, max, step: 0.5, value: state[key], "aria-label": key });
    input.oninput = () => fill(shown, fixed(input.valueAsNumber, 1));
    input.onchange = () => change({ [key]: input.valueAsNumber });
    return h("label.row.slider", h("span", key), input, shown);
  }

  function reset() {
    kept(draft, null);
    change({ prompt: (text.value = prompt) });
    remember({ prompt: null });
  }

  ask();
  text.onchange = () => change({ prompt: text.value });
  text.onkeydown = (event) => {
    if (!isSubmit(event)) return;
    event.preventDefault();
    text.blur();
  };
  const onchange = ({ target }) => change({ chat: target.checked ? 1 : null });
  const options = h(
    ".row.note",
    h("button.small", { onclick: reset }, "Take the text from the grid"),
    canChat &&
      h("label", h("input", { type: "checkbox", checked: Boolean(state.chat), onchange }), " as a chat message"),
  );
  const target = run.about.causal ? "the next token" : "the [MASK]";
  const how = h(
    "p.note",
    `At layer ${layer}, every token's activation is scaled and then added to. The model predicts ${target}.`,
  );
  const controls = h(
    "div",
    text,
    options,
    slider("scale", 0, 5),
    silence,
    slider("add", -2 * strength, 2 * strength),
    how,
  );
  return [h(".columns", controls, result), generated && generated.element];
}

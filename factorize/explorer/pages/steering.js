// Changing a factor in a text: how the model's prediction moves, and what it then writes.

import { numberIn, remember } from "./address.js";
import { chatEditor, said, spelled, turnsIn, withReply } from "./chat.js";
import { empty, fill, fixed, h, isSubmit, load, percent, reload, table, warnings } from "./dom.js";
import { piece } from "./text.js";

const SILENT = "The factor does not fire in this text at this layer, so there is nothing to scale. Use “add”.";
const PREDICTED = {
  next: "the next token",
  masked: "the masked token",
  label: "the text's label",
  tag: "the token's label",
};

function predictions(found) {
  if (found.target === "score") {
    const scores = found.predictions.map(({ piece: label, before, after }) => [
      piece(label),
      fixed(before),
      h("b", fixed(after)),
    ]);
    return table(["score", "#before", "#after"], scores);
  }
  const most = Math.max(...found.predictions.flatMap(({ before, after }) => [before, after]));
  const bar = (kind, chance) => h(`span.bar.${kind}`, { style: { width: `${(100 * chance) / most}%` } });
  const rows = found.predictions.map((token) => [
    piece(token.piece.replace(/^ (?=\S)/, "␣")),
    percent(token.before),
    h("b", percent(token.after)),
    [bar("before", token.before), bar("after", token.after)],
  ]);
  const heading = ["next", "masked"].includes(found.target) ? `${found.target} token` : "label";
  const shown = table([heading, "#before", "#after", ""], rows);
  shown.classList.add("bars");
  return [shown, h("p.note", `The prediction moves by ${fixed(found.divergence, 3)} nats (KL).`)];
}

function erased({ factors, remaining, loss }) {
  const others = factors.filter(({ stands_in }) => stands_in).map(({ factor }) => factor);
  return h(
    "p.note",
    `The erasure leaves ${percent(remaining)} of the activation.`,
    others.length > 0 && ` It also takes out the factors that stand in for this one: ${others.join(", ")}.`,
    loss && ` The model's loss on the corpus goes from ${fixed(loss[0])} to ${fixed(loss[1])}.`,
  );
}

/** Two continuations from one seed, which the address keeps. Each press takes the next seed. */
function generation(run, request, given, take) {
  const shown = h("div");
  let seed = numberIn(given.seed, (value) => Number.isSafeInteger(value) && value >= 0, null);
  const part = (title, text) =>
    h(
      "div",
      h("h3", title),
      h("p.continuation", { dir: "auto" }, text.trim() || "–"),
      take && h("p", h("button.small", { onclick: () => take(text) }, "Add to the chat")),
    );
  const write = async () => {
    const { generation: both, notes } = await run.steer({ ...request(), seed });
    return [h(".beside", part("Without steering", both.plain), part("With steering", both.steered)), warnings(notes)];
  };

  function show(next) {
    seed = next;
    if (shown.isConnected) remember({ seed });
    if (seed == null) run.cancel("generate");
    load(shown, seed == null ? () => null : write, seed != null && run.working());
  }

  show(seed);
  const button = h("button", { onclick: () => show((seed ?? -1) + 1) }, "Generate 40 tokens");
  return { element: h("div", h("p", button), shown), clear: () => show(null) };
}

/** A text to steer, with the same members as the editor of a chat. */
function textEditor(first, { oninput, onchange }) {
  const area = h("textarea", { rows: 2, dir: "auto", "aria-label": "Text to steer" }, first);
  area.oninput = () => oninput(area.value);
  area.onchange = () => onchange(area.value);
  area.onkeydown = (event) => {
    if (!isSubmit(event)) return;
    event.preventDefault();
    area.blur();
  };
  return { element: area, set: (text) => onchange((area.value = text)) };
}

/**
 * `prompt` is the text or the chat to steer, unless the address has another. `given` has the address's `prompt`,
 * `scale`, `add`, `erase`, `chat` and `seed`. `able` says what the model `predicts`, whether a text may be sent as a
 * `chat` message, and the `position` of the chosen token.
 */
export function steering(run, factor, layer, prompt, given, able) {
  const [strength, isChat] = [Math.ceil(Math.max(...factor.importance, 1)), Array.isArray(prompt)];
  const canWrap = able.chat && !isChat;
  const state = {
    prompt: (isChat ? turnsIn(given.prompt) : given.prompt) ?? prompt,
    scale: numberIn(given.scale, (scale) => scale >= 0 && scale <= 5, 1),
    add: numberIn(given.add, (add) => Math.abs(add) <= 2 * strength, Math.ceil(strength / 2)),
    erase: given.erase === "1",
    chat: canWrap && (given.chat ? given.chat === "1" : run.about.chats),
  };
  const [result, silence] = [h("div"), h("p.warning", { hidden: true }, SILENT)];

  function request() {
    const { prompt: typed, scale, add, erase } = state;
    const chat = isChat ? said(typed) : state.chat ? [{ role: "user", content: typed }] : [];
    const change = {
      ...(erase ? { erase: 1 } : { scale, add }),
      ...(able.predicts === "tag" && { position: able.position }),
    };
    return { factor: factor.factor, layer, text: chat.length || isChat ? "" : typed, chat, change };
  }

  async function predict() {
    const body = request();
    if (!body.text.trim() && !said(body.chat).length) return empty("Write something to steer.");
    const found = await run.steer({ ...body, seed: null });
    silence.hidden = state.erase || found.tokens.some(({ before }) => before > 0);
    const notes = found.notes.filter((note) => !note.includes("does not fire"));
    return [predictions(found), found.erasure && erased(found.erasure), warnings(notes)];
  }

  function change(changes, inAddress = changes) {
    if (!result.isConnected) return; // the field was left because its page went
    Object.assign(state, changes);
    remember(inAddress);
    sliders.disabled = state.erase;
    if (generated) generated.clear();
    reload(result, predict, run.working());
  }

  function slider(key, min, max) {
    const shown = h("output", fixed(state[key], 1));
    const input = h("input.grow", { type: "range", min, max, step: 0.5, value: state[key], "aria-label": key });
    input.oninput = () => fill(shown, fixed(input.valueAsNumber, 1));
    input.onchange = () => change({ [key]: input.valueAsNumber });
    return h("label.row.slider", h("span", key), input, shown);
  }

  function checkbox(key, label) {
    const onchange = ({ target: { checked } }) => change({ [key]: checked }, { [key]: Number(checked) });
    return h("label", h("input", { type: "checkbox", checked: state[key], onchange }), " ", label);
  }

  const inAddress = (typed) => ({ prompt: isChat ? spelled(typed) : typed });
  const events = {
    oninput: (typed) => remember({ ...inAddress(typed), seed: null }),
    onchange: (typed) => change({ prompt: typed }, inAddress(typed)),
  };
  const editor = isChat ? chatEditor(run, state.prompt, events) : textEditor(state.prompt, events);
  const take = isChat && ((text) => editor.set(withReply(said(state.prompt), text)));
  const generated = able.predicts === "next" && generation(run, request, given, take);

  function reset() {
    editor.set(prompt);
    remember({ prompt: null });
  }

  const options = h(
    "p.row.note",
    h("button.small", { onclick: reset }, isChat ? "Take the inspected chat" : "Take the text from the grid"),
    canWrap && checkbox("chat", "as a chat message"),
    !run.about.omitted.includes("corpus") && checkbox("erase", "erase it at every layer"),
  );
  const sliders = h(
    "fieldset",
    { disabled: state.erase },
    slider("scale", 0, 5),
    silence,
    slider("add", -2 * strength, 2 * strength),
  );
  const how = `The sliders scale each activation at layer ${layer}, and then add to it. The model predicts ${PREDICTED[able.predicts]}.`;
  reload(result, predict, run.working());
  return [
    h(".columns", h("div", editor.element, options, sliders, h("p.note", how)), result),
    generated && generated.element,
  ];
}

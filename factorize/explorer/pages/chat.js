// A chat's turns: in the address, and in an editor where they are added, changed or written by the model.

import { fill, h, isSubmit, load, select } from "./dom.js";

const ROLES = ["system", "user", "assistant"];

export const spelled = (turns) => JSON.stringify(turns.map(({ role, content }) => [role, content]));

/** The turns that a text from the address spells, or null. */
export function turnsIn(text) {
  try {
    const turns = JSON.parse(text).map(([role, content]) => ({ role, content }));
    return turns.every(({ role, content }) => ROLES.includes(role) && typeof content === "string") ? turns : null;
  } catch {
    return null;
  }
}

export const said = (turns) => turns.filter(({ content }) => content.trim());

/** A text of the model's goes on its unfinished turn, or else starts a new one. */
export function withReply(turns, text) {
  const isBegun = turns.at(-1)?.role === "assistant";
  const content = isBegun ? turns.at(-1).content + text : text.trim();
  return [...turns.slice(0, turns.length - isBegun), { role: "assistant", content }];
}

/** `oninput(turns)` is called at every key, and `onchange(turns, isEntered)` when a change is finished. */
export function chatEditor(run, first, { oninput, onchange, canWrite }) {
  const [list, status] = [h(".turns"), h("span")];
  let [turns, seed] = [first.map((turn) => ({ ...turn })), 0];

  function set(changed) {
    turns = changed.map((turn) => ({ ...turn }));
    fill(list, turns.map(row));
    oninput(turns);
    onchange(turns, false);
  }

  function row(turn, at) {
    const area = h("textarea.grow", { rows: 2, dir: "auto", "aria-label": `Turn ${at + 1}` }, turn.content);
    area.oninput = () => {
      turn.content = area.value;
      oninput(turns);
    };
    area.onchange = () => onchange(turns, false);
    area.onkeydown = (event) => {
      if (!isSubmit(event)) return;
      event.preventDefault();
      onchange(turns, true);
    };
    const roles = ROLES.map((role) => [role, role]);
    const onclick = () => set(turns.toSpliced(at, 1));
    return h(
      ".turn",
      select(`Role of turn ${at + 1}`, roles, turn.role, (role) => set(turns.with(at, { ...turn, role }))),
      area,
      h("button.plain", { onclick, "aria-label": `Remove turn ${at + 1}`, title: "Remove this turn" }, "✕"),
    );
  }

  function add() {
    set([...turns, { role: turns.at(-1)?.role === "user" ? "assistant" : "user", content: "" }]);
    list.lastChild.querySelector("textarea").focus();
  }

  async function write() {
    const before = spelled(turns);
    if (!said(turns).length) return h("span.note", "Write a turn first.");
    const { text } = await run.reply({ chat: said(turns), seed: seed++ });
    if (spelled(turns) !== before) return h("span.note", "The chat has changed meanwhile, so the reply is not added.");
    if (!text.trim()) return h("span.note", "The model has nothing to add. Add a turn of the user's.");
    set(withReply(said(turns), text));
  }

  fill(list, turns.map(row));
  const writer = canWrite && h("button", { onclick: () => load(status, write, run.working()) }, "Let the model reply");
  const buttons = h("p.row", h("button", { onclick: add }, "Add a turn"), writer, status);
  return { element: h("div", list, buttons), buttons, set, turns: () => turns };
}

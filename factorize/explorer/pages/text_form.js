// The form of "Try a text": one plain text, or the turns of a chat.

import { href } from "./address.js";
import { chatEditor, said, spelled, turnsIn } from "./chat.js";
import { h, isSubmit, load } from "./dom.js";
import { formDraft, kept, withDraft } from "./drafts.js";

const OUTDATED = "What is below is of the earlier wording, until you press Inspect.";
const NEW_CHAT = [{ role: "user", content: "" }];

function textForm(text) {
  const field = { rows: 2, dir: "auto", placeholder: "A sentence or a short paragraph", "aria-label": "Text" };
  const draft = formDraft("text", text);
  const area = withDraft(h("textarea.grow", field, text), draft);
  function open() {
    if (!area.value.trim()) return;
    kept(draft, null);
    location.hash = href("text", { text: area.value });
  }
  area.onkeydown = (event) => {
    if (!isSubmit(event)) return;
    event.preventDefault();
    open();
  };
  const outdated = h("span.note.whole", OUTDATED);
  const compare = () => (outdated.hidden = !text || area.value === area.defaultValue.replace(/\r\n?/g, "\n"));
  area.addEventListener("input", compare);
  compare();
  return h(".row", area, h("button.primary", { onclick: open }, "Inspect"), outdated);
}

function chatForm(run, chat) {
  const draft = formDraft("chat", chat.length);
  function open() {
    if (!said(editor.turns()).length) return;
    kept(draft, null);
    location.hash = href("text", { turns: spelled(said(editor.turns())) });
  }
  const outdated = h("span.note", OUTDATED);
  const compare = (turns) => (outdated.hidden = !chat.length || spelled(said(turns)) === spelled(chat));
  const editor = chatEditor(run, turnsIn(kept(draft)) ?? (chat.length ? chat : NEW_CHAT), {
    oninput(turns) {
      kept(draft, spelled(turns));
      compare(turns);
    },
    onchange: (_, isEntered) => isEntered && open(),
    canWrite: run.about.causal,
  });
  compare(editor.turns());
  editor.buttons.append(outdated, h("button.primary.last", { onclick: open }, "Inspect"));
  return editor.element;
}

/** `chat` is null for a plain text. Whether the model takes chats is known only once it has been loaded. */
export function form(run, text, chat) {
  const tab = (name, params, isCurrent) =>
    h("a.button", { href: href("text", params), "aria-current": isCurrent && "page" }, name);
  const tabs = h("p.segments.tabs", tab("Text", { plain: 1 }, !chat), tab("Chat", { turns: "[]" }, Boolean(chat)));
  const ifAble = async () => (await run.abilities().catch(() => null))?.chat && tabs;
  const offered = run.about.chats || chat ? tabs : run.about.causal && text && load(h("div"), ifAble, null);
  return h("section.card", offered, chat ? chatForm(run, chat) : textForm(text));
}

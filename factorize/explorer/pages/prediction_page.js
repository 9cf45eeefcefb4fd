// The factors behind one prediction. `questions/attribute/views/` lays the answer out.

import { href } from "./address.js";
import { Problem, empty, h, isSubmit, load, warnings } from "./dom.js";
import { formDraft, kept, withDraft } from "./drafts.js";
import { fromTree } from "./kept_pages.js";

const FIELDS = [
  ["instead", "Compare with", "another text"],
  ["pair", "Second text", "for a model of pairs"],
  ["word", "Word", "for a tagger"],
  ["target", "Answer", "or else the model's own"],
  ["against", "Against", "another answer"],
];

function examples(causal) {
  const end = causal ? "" : " [MASK] .";
  const [text, instead] = [`The keys on the table${end}`, `The key on the table${end}`];
  return [{ text, instead, target: "are", against: "is" }, { text: `The capital of France is${end}` }];
}

function form(run, params) {
  const draft = (name) => formDraft(`predict ${name}`, params.text);
  const area = h(
    "textarea",
    { name: "text", rows: 2, dir: "auto", required: true, "aria-label": "Text" },
    params.text ?? "",
  );
  const fields = FIELDS.map(([name, label, placeholder]) => {
    const input = h("input", { name, placeholder, dir: "auto", value: params[name] ?? "" });
    return h(`label.field.${name}`, h("span", label), withDraft(input, draft(name)));
  });
  const box = h("input", {
    type: "checkbox",
    name: "chat",
    checked: params.text ? Boolean(params.chat) : run.about.chats,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    const typed = Object.fromEntries(new FormData(event.target));
    for (const name in typed) kept(draft(name), null);
    location.hash = href("predict", typed);
  };
  area.onkeydown = (event) => {
    if (!isSubmit(event)) return;
    event.preventDefault();
    area.form.requestSubmit();
  };
  return h(
    "form.card.fields",
    { onsubmit },
    h("label.field.whole", h("span", "Text"), withDraft(area, draft("text"))),
    fields,
    run.about.causal && h("label.note", box, " as a chat message"),
    h("button.primary", "Explain"),
  );
}

export function predictionPage(run, params) {
  if (!run.live) throw new Problem("A report has no model, so it cannot explain a prediction.");
  const { text, pair, word, instead, target, against, chat } = params;
  const explain = async () => {
    const found = await run.attribution({ text, pair, word, instead, target, against, chat: Boolean(chat) });
    return [warnings(found.notes), fromTree(found)];
  };
  const offered = examples(run.about.causal).map((example) => [
    " ",
    h("a.button", { href: href("predict", example) }, example.text),
  ]);
  const below = text
    ? load(h("div"), explain, run.working())
    : empty("See which factors a prediction rests on. For example:", offered);
  return { title: "Explain a prediction", content: [form(run, params), below] };
}

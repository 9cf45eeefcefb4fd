// The factors behind one prediction. `attribution.py` lays the answer out.

import { href } from "./address.js";
import { Problem, empty, h, load, warnings } from "./dom.js";
import { fromTree } from "./kept_pages.js";

const FIELDS = [
  ["instead", "Compare with", "a text of as many tokens; or else nothing"],
  ["target", "Answer", "by default, the model's own"],
  ["against", "Against", "another answer, if you like"],
];

function examples(causal) {
  const end = causal ? "" : " [MASK] .";
  const [text, instead] = [`The keys on the table${end}`, `The key on the table${end}`];
  return [{ text, instead, target: "are", against: "is" }, { text: `The capital of France is${end}` }];
}

function form(params) {
  const text = h("textarea", { name: "text", rows: 2, dir: "auto", required: true }, params.text ?? "");
  const fields = FIELDS.map(([name, label, placeholder]) =>
    h(`label.field.${name}`, label, h("input", { name, placeholder, dir: "auto", value: params[name] ?? "" })),
  );
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = href("predict", Object.fromEntries(new FormData(event.target)));
  };
  return h(
    "form.card.fields",
    { onsubmit },
    h("label.field.whole", "Text", text),
    fields,
    h("button.primary", "Explain"),
  );
}

export function predictionPage(run, params) {
  if (!run.live) throw new Problem("A report has no model, so it cannot explain a prediction.");
  const { text, instead, target, against } = params;
  const explain = async () => {
    const found = await run.attribution({ text, instead, target, against });
    return [warnings(found.notes), fromTree(found)];
  };
  const offered = examples(run.about.causal).map((example) => [
    " ",
    h("a.button", { href: href("predict", example) }, example.text),
  ]);
  const below = text
    ? load(h("div"), explain, run.working())
    : empty("See which factors a prediction rests on. For example:", offered);
  return { title: "Explain a prediction", content: [form(params), below] };
}

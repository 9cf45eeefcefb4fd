// A factor's label, to edit in place.

import { fill, h, load, warnings } from "./dom.js";

export function labelEditor(run, factor) {
  if (!(run.live && run.about.writable)) return factor.label && h("bdi.label.heading", factor.label);
  const status = h(".note", { role: "status" });
  const input = h("input.label.heading", { value: factor.label, placeholder: "Add a label", "aria-label": "Label", maxlength: 1000, dir: "auto" });
  const save = async () => {
    const before = factor.label;
    const saved = await run.label(factor.factor, input.value);
    factor.label = saved.label;
    // The label that the reader saw is no news. One that somebody else has set in the meantime is.
    return ["Saved", warnings(saved.notes.filter((note) => !before || !note.includes(before)))];
  };
  input.onchange = () => load(status, save, "Saving…");
  input.oninput = () => fill(status, "Enter saves, Esc cancels");
  input.onkeydown = ({ key, isComposing }) => {
    if (isComposing) return;
    if (key === "Escape") (input.value = factor.label ?? ""), fill(status);
    if (key === "Enter") input.blur();
  };
  return h(".row.grow", input, status);
}

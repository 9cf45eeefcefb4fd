// A factor's label, to edit in place.

import { fill, h, isSubmit, load } from "./dom.js";

export function labelEditor(run, factor) {
  if (!(run.live && run.about.writable)) return factor.label && h("bdi.label.heading", factor.label);
  const status = h(".note", { role: "status" });
  const input = h("input.label.heading", {
    value: factor.label,
    placeholder: "Add a label",
    "aria-label": "Label",
    maxlength: 1000,
    dir: "auto",
  });
  const save = async () => {
    const [typed, seen] = [input.value, factor.label];
    const { label: stored } = await run.factor(factor.factor);
    factor.label = (await run.label(factor.factor, typed)).label;
    return ["Saved", stored && stored !== seen && [", in place of a label from elsewhere: ", h("bdi.label", stored)]];
  };
  input.onchange = () => load(status, save, "Saving…");
  input.oninput = () => fill(status, "Enter saves, Esc cancels");
  input.onkeydown = (event) => {
    if (isSubmit(event)) input.blur();
    if (event.key !== "Escape") return;
    input.value = factor.label ?? "";
    fill(status);
  };
  return h(".row.grow", input, status);
}

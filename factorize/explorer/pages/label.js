// A factor's label, to edit in place. What is typed is kept until it is saved or cancelled.

import { factorHref } from "./address.js";
import { failing, fill, h, isSubmit, load, notify } from "./dom.js";
import { kept, withDraft } from "./drafts.js";

export function labelEditor(run, factor) {
  if (!(run.live && run.about.writable)) return factor.label && h("bdi.label.heading", factor.label);
  const [status, draft] = [h(".note", { role: "status" }), `label ${run.about.key} ${factor.factor}`];
  const field = { value: factor.label, placeholder: "Add a label", "aria-label": "Label", dir: "auto" };
  const input = withDraft(h("input.label.heading", field), draft);
  let saving = null; // the text that is on its way

  async function save() {
    const [typed, seen] = [(saving = input.value), factor.label];
    try {
      const { label: stored } = await run.factor(factor.factor);
      factor.label = (await run.label(factor.factor, typed)).label;
      if (kept(draft) === typed) kept(draft, null);
      return ["Saved", stored && stored !== seen && [", in place of a label from elsewhere: ", h("bdi.label", stored)]];
    } catch (error) {
      const link = h("a", { href: factorHref(factor.factor) }, `factor ${factor.factor}`);
      if (!input.isConnected) notify("The label of ", link, " is not saved. ", error.message);
      return failing("Not saved.")(error);
    } finally {
      saving = null;
    }
  }

  const isUnsaved = () => kept(draft) !== null && input.value !== saving;
  // A field is also left when its page goes, and half a label should not be saved for that.
  input.onblur = () =>
    setTimeout(() => input.isConnected && document.hasFocus() && isUnsaved() && load(status, save, "Saving…"));
  input.oninput = () => load(status, () => "Enter saves, Esc cancels", null);
  input.onkeydown = (event) => {
    if (isSubmit(event)) {
      if (isUnsaved()) load(status, save, "Saving…");
      input.blur();
    }
    if (event.key !== "Escape") return;
    input.value = factor.label ?? "";
    kept(draft, null);
    fill(status);
  };
  if (input.value === (factor.label ?? "")) kept(draft, null);
  else fill(status, "Not saved yet. ", h("button.small", { onclick: () => load(status, save, "Saving…") }, "Save"));
  return h(".row.grow", input, status);
}

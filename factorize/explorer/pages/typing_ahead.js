// Keys that are typed for a field before its page has come. They are kept for the field, and run no shortcut.

let ahead = null; // the field's selector, the text so far, and whether Enter has ended it

export const typeAheadFor = (selector) => (ahead = { selector, text: "", isEntered: false });

/** Says whether a key was taken for the field. */
export function takeKey({ key }) {
  if (key === "Escape") ahead = null;
  if (!ahead || ahead.isEntered) return false;
  if (key === "Backspace") ahead.text = [...ahead.text].slice(0, -1).join("");
  else if (key === "Enter") ahead.isEntered = true;
  else if ([...key].length === 1) ahead.text += key;
  else return false;
  return true;
}

/** Call it when a page has come or has failed. */
export function deliverKeys(main) {
  const [typed, input] = [ahead, ahead && main.querySelector(ahead.selector)];
  ahead = null;
  if (!input) return;
  input.focus();
  if (!typed.text) return input.select();
  input.value = typed.text;
  input.dispatchEvent(new Event("input"));
  if (typed.isEntered) input.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
}

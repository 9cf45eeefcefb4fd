// What a reader has typed and where they have scrolled to. It is kept for as long as the browser's tab is open.

const unstored = new Map(); // storage may be barred or full

/** Without a `value` it gives what is kept. A value of null forgets that. */
export function kept(name, value) {
  const key = `factorize ${location.pathname} ${name}`;
  if (value !== undefined) unstored.set(key, value);
  try {
    if (value === null) sessionStorage.removeItem(key);
    else if (value !== undefined) sessionStorage.setItem(key, value);
    return unstored.has(key) ? unstored.get(key) : sessionStorage.getItem(key);
  } catch {
    return unstored.get(key) ?? null;
  }
}

/**
 * The name of a form's draft. If the address has filled the form, the draft belongs to this visit of the page, so that
 * it never hides what a link says. An empty form's draft lasts for the whole tab.
 */
export const formDraft = (name, isFilled) => `${name} ${isFilled ? history.state?.visit : ""}`;

/** Makes a field come back with what was typed in it, until `kept(name, null)` is called. */
export function withDraft(field, name) {
  field.value = kept(name) ?? field.value;
  field.addEventListener("input", () => kept(name, field.value));
  return field;
}

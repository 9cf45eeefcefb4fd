// All of a view's state is in the address, after the #: so it works under any prefix, and in a file.

export function href(path, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  const query = `${new URLSearchParams(given)}`.replaceAll("%2C", ",");
  return `#/${path}${query && "?"}${query}`;
}

export const factorHref = (factor, layer, word) => href(`factors/${factor}`, { layers: layer, word });

export function current() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { path, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** Notes a change within a page, without drawing it again or adding a step to the history. */
export function remember(changes) {
  const { path, params } = current();
  history.replaceState(history.state, "", href(path, { ...params, ...changes }));
}

/** A number from the address, which may hold anything. */
export function numberIn(text, allowed, otherwise) {
  return text?.trim() && Number.isFinite(Number(text)) && allowed(Number(text)) ? Number(text) : otherwise;
}

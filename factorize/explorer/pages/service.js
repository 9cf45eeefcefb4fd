// A run, as the service gives it. `snapshot.js` has the same calls for a report, as far as `live`.

import { Problem, once, saveAs } from "./dom.js";
import { authorization } from "./sign_in.js";

const API = "api/v1";
const PAGE = 10000;
const MOST_REMEMBERED = 30;

/** The service has refused a request, because its token was missing or wrong. */
export class WrongToken extends Problem {}

async function send(path, { query = {}, body, file, signal, method = body || file ? "POST" : "GET" } = {}) {
  const headers = { ...authorization(), ...(body && { "Content-Type": "application/json" }) };
  const request = { method, headers, signal, body: file ?? (body && JSON.stringify(body)) };
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, request).catch(() => {
    const edited = file ? " If the file has changed since you chose it, choose it again." : "";
    throw new Problem(`The service does not answer. Is it still running?${edited}`, true);
  });
  if (response.ok) return response;
  const detail = (await response.json().catch(() => null))?.detail;
  if (response.status === 401 && detail) throw new WrongToken("The service has another token now. Reload the page.");
  if (response.status === 413) throw new Problem("That is too large for the service, or for a proxy before it.");
  const message = detail ?? `The service answered ${response.status} ${response.statusText}.`;
  const where = response.status === 503 && detail ? " That can be fixed where the service was started." : "";
  const problem = new Problem(message + where, response.status === 429 || response.status >= 500);
  throw Object.assign(problem, { isMissing: response.status === 404 && Boolean(detail) });
}

async function call(path, options) {
  const response = await send(path, options);
  const result = await response.json().catch(() => {
    throw new Problem(`The service answered ${response.status} ${response.statusText}, but with no result.`);
  });
  return Object.assign(result, { notes: JSON.parse(response.headers.get("Factorize-Warnings") ?? "[]") });
}

/** Saves a file from the service. A plain link would not do, since it sends no token. */
async function download(path, query) {
  const response = await send(path, { query });
  const [, name] = response.headers.get("Content-Disposition").match(/filename="(.*)"/);
  saveAs(name, await response.blob());
}

async function all(path, query = {}) {
  let [items, total] = [[], 1];
  while (items.length < total) {
    const page = await call(path, { query: { ...query, offset: items.length, limit: PAGE } });
    [items, total] = [items.concat(page.items), page.items.length ? page.total : 0];
  }
  return items;
}

export async function openService() {
  const table = once(() => all(`${API}/factors`));
  const [about, health] = await Promise.all([call("explorer/about"), call(`${API}/health`)]);
  let modelLoaded = health.model_loaded;

  const [waiting, remembered] = [new Map(), new Map()];

  /** A request ends when its page is left, or when another one takes its `place`. The service then drops its work. */
  function cancellable(path, options, place = Symbol()) {
    waiting.get(place)?.abort();
    waiting.set(place, new AbortController());
    return call(path, { ...options, signal: waiting.get(place).signal });
  }

  async function ask(path, options, place) {
    const result = await cancellable(path, options, place);
    modelLoaded = true;
    return result;
  }

  /** A slow answer is kept while the tab stays loaded, so that Back shows it at once. */
  async function askOnce(path, options, place) {
    const key = JSON.stringify([path, options, options.file?.size, options.file?.lastModified]);
    waiting.get(place)?.abort();
    if (!remembered.has(key)) remembered.set(key, await ask(path, options, place));
    if (remembered.size > MOST_REMEMBERED) remembered.delete(remembered.keys().next().value);
    return remembered.get(key);
  }

  return {
    about,
    /** Labels are read afresh, since others may be writing them. */
    async factors() {
      const [factors, labels] = await Promise.all([table(), all(`${API}/labels`)]);
      const byFactor = new Map(labels.map(({ factor, label }) => [factor, label]));
      return factors.map((factor) => ({ ...factor, label: byFactor.get(factor.factor) ?? null }));
    },
    factor: (factor) => call(`${API}/factors/${factor}`),
    contexts: (factor, layer, limit) =>
      call(`${API}/factors/${factor}/contexts`, { query: { layer, limit, shaded: true } }),
    distribution: (factor, layer) => call("explorer/distribution", { query: { factor, layer } }),
    overview: () => call("explorer/overview"),
    storedWriters: async (factor, layer) => (await call("explorer/writers", { query: { factor, layer } })).stored,
    studies: () => call("explorer/answers", { query: { of_studies: true } }),
    answers: () => call("explorer/answers"),
    answer: (name) => call("explorer/answer", { query: { name } }),
    map: once(() => call("explorer/map")),
    withWords: (words) => cancellable("explorer/words", { query: { words } }, "search"),

    live: true,
    working: () => (modelLoaded ? "Asking the model…" : "Loading the model, which takes a while the first time…"),
    between(factor, layer, [low, high], seed, limit) {
      const query = Object.entries({ layer, seed, limit, shaded: true, between: low });
      return call(`${API}/factors/${factor}/contexts`, { query: [...query, ["between", high]] });
    },
    /** Cancels the request of one place, or else all that can be cancelled. */
    cancel(place) {
      for (const [own, controller] of waiting) if (!place || own === place) controller.abort();
      if (!place) waiting.clear();
    },
    find: async (query) => (await cancellable(`${API}/find`, { body: { query } }, "search")).items,
    label(factor, label) {
      remembered.clear(); // Answers name their factors.
      return call(`${API}/factors/${factor}/label`, { method: "PUT", body: { label } });
    },
    deleteAnswer: (name) => call(`${API}/answers/${encodeURIComponent(name)}`, { method: "DELETE" }),
    neighbors: (factor, layer, vocabulary) =>
      call(`${API}/factors/${factor}/neighbors`, { query: { layer, n: 8, vocabulary } }),
    evaluate: () => call("explorer/evaluate", { method: "POST" }),
    weights: (factor, layer, token) => ask("explorer/weights", { body: { factor, layer, token } }),
    writers: (factor, layer) => ask("explorer/writers", { body: { factor, layer } }),
    abilities: once(() => call("explorer/abilities").finally(() => (modelLoaded = true))),
    tokens: (body) => ask("explorer/tokens", { body }),
    attention: (body) => ask("explorer/attention", { body }, "attention"),
    nearest: (body) => ask("explorer/nearest", { body }, "nearest"),
    steer: (body) => askOnce("explorer/steer", { body }, body.seed == null ? "steer" : "generate"),
    reply: (body) => ask("explorer/reply", { body }),
    topics: () => askOnce("explorer/page/topics", { body: {} }),
    attribution: (body) => askOnce("explorer/page/attribute", { body }),
    aboutTable: (action, file, options) =>
      askOnce("explorer/table", { query: { action, name: file.name, options: JSON.stringify(options) }, file }),
    /** Some `factors` go as a bit each, since a list of thousands would be too long for an address. */
    export(query, factors) {
      if (!factors) return download(`${API}/export`, query);
      const bits = new Uint8Array(Math.ceil(about.factors / 8));
      for (const { factor } of factors) bits[factor >> 3] |= 128 >> (factor & 7);
      return download("explorer/export", { ...query, bits: btoa(String.fromCharCode(...bits)) });
    },
  };
}

// A run, as `report.py` packs it into a report.

import { isOn } from "./text.js";

export async function openSnapshot(encoded) {
  const text = atob(encoded);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  const data = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const [before, after] = data.margins;

  function unpack([window, start, end, activation, flat, role, added_token]) {
    const [excerpt, offset, length, place] = data.windows[window];
    const first = Math.max(0, start - before);
    const fired = [];
    for (let at = 0; at < flat.length; at += 3) {
      const from = start + flat[at] - first;
      fired.push({ start: Math.max(0, from), end: from + flat[at + 1], activation: flat[at + 2] });
    }
    const text = [...excerpt].slice(first - offset, end + after - offset).join("");
    const cut = [first > 0, end + after < length];
    const source = { id: place };
    return { text, start: start - first, end: end - first, activation, fired, cut, source, role, added_token };
  }

  /** As the service does, but among the contexts that the report holds. */
  async function withWords(word) {
    const [isOnWord, found] = [isOn(word), []];
    const mayHave = new Set(
      Object.keys(data.windows).filter((at) => data.windows[at][0].toLowerCase().includes(word.trim().toLowerCase())),
    );
    const sum = (contexts) => contexts.reduce((total, [, , , activation]) => total + activation, 0);
    for (const factor of data.factors) {
      const byLayer = Object.entries(data.details[factor.factor].contexts).map(([layer, contexts]) => {
        const weight = sum(contexts.filter((own) => mayHave.has(`${own[0]}`) && isOnWord(unpack(own))));
        return {
          weight: weight / (contexts.length || 1),
          word_layer: Number(layer),
          word_share: weight / sum(contexts),
        };
      });
      const best = byLayer.reduce((best, other) => (other.weight > best.weight ? other : best));
      if (best.weight) found.push({ ...factor, ...best });
    }
    return found.sort((a, b) => b.weight - a.weight);
  }

  return {
    about: data.about,
    factors: async () => data.factors,
    factor: async (factor) => data.factors[factor],
    async contexts(factor, layer, limit) {
      const listed = data.details[factor].contexts[layer];
      return { items: listed.slice(0, limit).map(unpack), total: listed.length };
    },
    /** It has that of the peak layer alone. */
    async distribution(factor) {
      const found = data.details[factor].distribution;
      return { ...found, bands: found.bands.map((band) => ({ ...band, contexts: band.contexts.map(unpack) })) };
    },
    storedWriters: async (factor, layer) => data.writers[layer][factor],
    overview: async () => data.overview,
    studies: async () => data.studies,
    answers: async () => data.answers,
    answer: async (name) => data.pages[name],
    map: async () => data.map,
    withWords,
    cancel() {},
    live: false,
  };
}

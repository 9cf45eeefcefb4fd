// A run, as `report.py` and `report_contexts.py` pack it into a report.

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
    live: false,
  };
}

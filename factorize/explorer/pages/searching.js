// The search for factors, which the table and the map share: by their names, by their contexts and by meaning.

import { failing, h, load } from "./dom.js";
import { matches } from "./names.js";

const FIRST_BY_LETTERS = 10;
const PAUSE_MS = 200;

function distinct(factors) {
  const seen = new Set();
  return factors.filter(({ factor }) => !seen.has(factor) && seen.add(factor));
}

/** After a factor of that number and those with that label come those that are `listed` for their contexts. */
function byLetters(factors, query, listed = []) {
  const word = query.trim();
  const named = factors.filter((factor) => matches(factor, query));
  const first = named.filter(
    ({ factor, label }) => `${factor}` === word || label?.toLowerCase().includes(word.toLowerCase()),
  );
  const inContexts = new Map(listed.map((factor) => [factor.factor, { ...factor, word }]));
  return distinct([...(word ? first : []), ...listed, ...named]).map((own) => inContexts.get(own.factor) ?? own);
}

/** The factors that are nearest in meaning come after the first few that have the query's very letters. */
const withMeaning = (found, near) => distinct([...found.slice(0, FIRST_BY_LETTERS), ...near, ...found]);

/**
 * Gives a search's `box`, a `status` that tells of waiting and failure, and `start`, which searches for the `first`
 * query. `onfound(factors, isComplete)` gets the best first, several times. `ontype(query)` is called before that.
 */
export function factorSearch(run, factors, first, ontype, onfound) {
  const status = h("div.note");

  function search(query, pause) {
    const isCurrent = () => box.value === query;
    const hasMeaning = run.live && /\p{L}.*\p{L}/u.test(query);
    const add = async () => {
      await new Promise((resolve) => setTimeout(resolve, pause));
      if (!isCurrent()) return;
      const listed = byLetters(factors, query, await run.withWords(query));
      if (!isCurrent()) return;
      onfound(listed, !hasMeaning);
      const near = hasMeaning && (await run.find(query));
      if (near && isCurrent()) onfound(withMeaning(listed, near), true);
    };
    run.cancel("search");
    onfound(byLetters(factors, query), !query.trim());
    const explained = () => (query.trim() ? add().catch(failing("The search is not complete.")) : null);
    load(status, explained, hasMeaning && "Searching by meaning, which takes a minute the first time…");
  }

  const box = h("input", {
    type: "search",
    placeholder: run.live ? "Meaning, word or number" : "Word, label or number",
    "aria-label": "Search factors",
    value: first,
    oninput() {
      ontype(box.value);
      search(box.value, PAUSE_MS);
    },
  });
  return { box, status, start: () => search(box.value, 0) };
}

// A text's tokens by layers. A cell names its strongest factor, or is shaded by the one that is followed.

import { fill, fixed, h } from "./dom.js";
import { plainName, shortName } from "./names.js";
import { piece } from "./text.js";

const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

/**
 * `tokens` has a list for each token, with an entry for each layer. Only the tokens of a chat have `roles`.
 * `pick` gets a token's and a layer's place.
 */
export function tokenGrid(tokens, roles, layers, factors, pick) {
  const cells = tokens.map((entries, row) =>
    entries.map((_, column) => h("td", { role: "gridcell", tabindex: -1, onclick: () => pick(row, column) })),
  );
  let at = [0, 0];
  const rows = tokens.map(([{ piece: text }], row) => {
    const role = roles[row] && h("span.role", roles[row]);
    return h("tr", h("th", { scope: "row", onclick: () => pick(row, at[1]) }, role, piece(text)), cells[row]);
  });
  const longest = Math.max(5, ...tokens.map(([{ piece: text }]) => text.trim().length));
  const style = {
    "--layers": layers.length,
    "--names": `${Math.min(longest, layers.length > 1 ? 12 : 46) + 2 + 10 * roles.some(Boolean)}ch`,
  };
  const head = h(
    "tr",
    h("th.note", "layer"),
    layers.map((layer) => h("th", { scope: "col" }, layer)),
  );
  const element = h(
    ".scrolls.tall",
    h("table.tokens", { role: "grid", "aria-label": "Tokens by layers", style }, h("thead", head), h("tbody", rows)),
  );

  /** Of a factor's number, or of null for each cell's strongest. */
  function follow(number) {
    const chosen = tokens.map((entries) =>
      entries.map((entry) =>
        number == null ? entry.factors[0] : entry.factors.find(({ factor }) => factor === number),
      ),
    );
    // A followed factor is shaded against its own peak in the corpus, so that a trace of it looks like one.
    const ordinary = tokens.flat().filter(({ outlier }) => !outlier);
    const strongest = ordinary.map((entry) => entry.factors[0]?.activation ?? 0);
    const full = Math.max(...(number == null ? strongest : factors[number].importance), 1e-9);
    chosen.forEach((entries, row) =>
      entries.forEach((entry, column) => {
        const [cell, factor] = [cells[row][column], factors[entry?.factor]];
        cell.className = number == null ? "strongest" : "raises";
        cell.style.setProperty("--shade", Math.min(1, (entry?.activation ?? 0) / full).toFixed(3));
        const shown = entry && (number == null ? shortName(factor) || entry.factor : fixed(entry.activation, 1));
        fill(cell, entry && h("bdi", shown));
        cell.title = entry ? `factor ${entry.factor}, ${fixed(entry.activation)}: ${plainName(factor)}` : "";
      }),
    );
  }

  function mark(row, column) {
    const [before, now] = [cells[at[0]][at[1]], cells[row][column]];
    Object.assign(before, { tabIndex: -1, ariaSelected: null });
    Object.assign(now, { tabIndex: 0, ariaSelected: "true" });
    at = [row, column];
    return now;
  }

  element.onkeydown = (event) => {
    if (!MOVES[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [row, column] = MOVES[event.key].map((by, axis) => at[axis] + by);
    if (!cells[row]?.[column]) return;
    pick(row, column);
    cells[row][column].focus();
  };
  return { element, follow, mark };
}

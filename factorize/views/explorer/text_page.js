// Any text: its tokens by layers, a token's factors and nearest contexts, and steering.

import { current, href, numberIn, remember } from "./address.js";
import { attention } from "./attention.js";
import { contextList } from "./contexts.js";
import { Problem, card, empty, fill, fixed, h, isSubmit, load, percent, table, warnings, whole } from "./dom.js";
import { name, numberLink } from "./names.js";
import { steering } from "./steering.js";
import { piece, trim } from "./text.js";
import { tokenGrid } from "./token_grid.js";

const EXAMPLES = ["She left the room, and he turned left.", "The bank raised its rates in March 1998."];
const LITERAL_MASK =
  "The grid reads [MASK] as ordinary text, as a corpus is read. Only steering takes it for the mask.";
const FACTORS_SHOWN = 8;
const SETTLE_MS = 150; // so that stepping through the grid does not ask the model at every cell

function form(text) {
  const area = h(
    "textarea.grow",
    { rows: 2, dir: "auto", maxlength: 2000, placeholder: "A sentence or a short paragraph", "aria-label": "Text" },
    text,
  );
  const submit = () => area.value.trim() && (location.hash = href("text", { text: area.value }));
  area.onkeydown = (event) => {
    if (!isSubmit(event)) return;
    event.preventDefault();
    submit();
  };
  return h("section.card.row", area, h("button.primary", { onclick: submit }, "Inspect"));
}

function factorList(entry, factors, followed, follow) {
  if (!entry.factors.length) return empty("No factor fires here.");
  const rows = entry.factors.map(({ factor, activation }) => {
    const onclick = () => follow(factor === followed ? null : factor);
    const button = h(
      "button.small",
      { onclick, "aria-pressed": `${factor === followed}`, "aria-label": `Follow factor ${factor}` },
      "Follow",
    );
    return [fixed(activation, 1), numberLink(factors[factor], entry.layer), name(factors[factor]), button];
  });
  const list = (count) => table(["#activation", "#factor", "name", ""], rows.slice(0, count));
  const showAll = ({ target }) => {
    fill(holder, list());
    target.remove();
  };
  const count = entry.factors.slice(FACTORS_SHOWN).some(({ factor }) => factor === followed)
    ? rows.length
    : FACTORS_SHOWN;
  const all = rows.length > count && h("button.small", { onclick: showAll }, `Show all ${rows.length}`);
  const holder = h("div", list(count));
  const left = `These ${rows.length} leave ${percent(entry.unexplained)} of the state unexplained.`;
  return [holder, h("p.row", h("span.note.grow", left, entry.outlier && " It is an outlier."), all)];
}

async function analysis(run, text, params) {
  const [found, factors] = await Promise.all([run.inspect(text), run.factors()]);
  const [{ layers, causal }, characters] = [run.about, [...text]];
  const count = Math.floor(found.items.length / layers.length);
  const tokens = Array.from({ length: count }, (_, row) =>
    found.items.slice(row * layers.length, (row + 1) * layers.length),
  );
  const spanOf = ([{ start, end }]) => trim(characters, start, end);
  let column = layers.indexOf(numberIn(params.layer, (layer) => layers.includes(layer), layers[layers.length >> 1]));
  let followed = numberIn(params.factor, (number) => number in factors, null);
  // Of the tokens on the character `at`, which may be its several bytes, that on which the factor fires most.
  const at = numberIn(params.at, () => true, 0);
  const strength = (token) => token[column].factors.find(({ factor }) => factor === followed)?.activation ?? 0;
  const covering = tokens.filter((token) => spanOf(token)[0] <= at && at < spanOf(token)[1]);
  const first = Math.max(0, tokens.indexOf(covering.sort((a, b) => strength(b) - strength(a))[0]));
  let row = numberIn(params.token, (number) => number in tokens, first);
  const [legend, listed, nearest, steered] = [h("span"), h("div"), h("div"), h("div")];
  const heads = attention(run, text, layers[column]);
  const grid = tokenGrid(tokens, layers, factors, (...place) => {
    const moved = place[0] !== row;
    [row, column] = place;
    remember({ token: row, layer: layers[column], at: null, ...(moved && { prompt: null }) });
    show();
  });

  function showFactors() {
    const entry = tokens[row][column];
    fill(
      listed,
      card(
        ["“", piece(entry.piece), `” at layer ${entry.layer}`],
        "follow a factor to see it in every cell, and to steer with it",
        factorList(entry, factors, followed, follow),
      ),
    );
  }

  function showSteering() {
    if (followed == null) return fill(steered);
    const [start, end] = spanOf(tokens[row]);
    const masked = /\[MASK]/i.test(text)
      ? text
      : `${characters.slice(0, start).join("")}[MASK]${characters.slice(end).join("")}`;
    const panel = steering(
      run,
      factors[followed],
      layers[column],
      causal ? characters.slice(0, end).join("") : masked,
      current().params,
    );
    fill(
      steered,
      card(["Steer factor ", numberLink(factors[followed], layers[column])], name(factors[followed]), panel),
    );
  }

  function showFollowed() {
    grid.follow(followed);
    const stop = h("button.small", { onclick: () => follow(null) }, "Stop following");
    fill(legend, followed == null ? "each cell's strongest factor" : [`activations of factor ${followed} `, stop]);
    showFactors();
  }

  function follow(factor) {
    followed = factor;
    remember({ factor, scale: null, add: null });
    showFollowed();
    showSteering();
    listed.querySelector("[aria-pressed=true]")?.focus();
  }

  function show() {
    const entry = tokens[row][column];
    const body = { text, position: spanOf(tokens[row])[0], layer: entry.layer, n: 8 };
    grid.mark(row, column);
    heads.mark(row);
    showFactors();
    load(
      nearest,
      async () => {
        await new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
        if (entry !== tokens[row][column]) return null;
        showSteering();
        return contextList(run, (await run.search(body)).items, {
          none: "No indexed context shares a factor with it.",
        });
      },
      "Searching…",
    );
  }

  showFollowed();
  show();
  requestAnimationFrame(() => grid.element.scrollTo(0, grid.mark(row, column).offsetTop - 200));
  const cut =
    found.total > found.items.length &&
    `Only the first ${whole(count)} of ${whole(found.total / layers.length)} tokens are shown.`;
  return [
    warnings([...found.notes, cut, /\[MASK]/i.test(text) && !causal && LITERAL_MASK].filter(Boolean)),
    h(".columns.wide-first", card("Tokens by layers", legend, grid.element), listed),
    steered,
    heads.element,
    card("Nearest contexts in the corpus", "by the cosine between codes", nearest),
  ];
}

export function textPage(run, params) {
  if (!run.live) throw new Problem("A report has no model. `factorize serve RUN` has this page.");
  const text = params.text ?? "";
  const examples = EXAMPLES.map((example) => [" ", h("a.button", { href: href("text", { text: example }) }, example)]);
  const below = text
    ? load(h("div"), () => analysis(run, text, params), run.working())
    : empty("See any text as sums of factors. For example:", examples);
  return { title: "Try a text", content: [form(text), below] };
}

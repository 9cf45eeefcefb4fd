// Any text: its tokens by layers, a token's factors and nearest contexts, and steering.

import { current, href, numberIn, remember } from "./address.js";
import { attention } from "./attention.js";
import { contextList } from "./contexts.js";
import {
  Problem,
  card,
  empty,
  failing,
  fill,
  fixed,
  h,
  isSubmit,
  load,
  percent,
  table,
  warnings,
  whole,
} from "./dom.js";
import { kept, withDraft } from "./drafts.js";
import { name, numberLink, shortName } from "./names.js";
import { steering } from "./steering.js";
import { piece, trim } from "./text.js";
import { tokenGrid } from "./token_grid.js";

const EXAMPLES = ["She left the room, and he turned left.", "The bank raised its rates in March 1998."];
const MOST_CHARACTERS = 2000; // that are read of a text
const FACTORS_SHOWN = 8;
const SETTLE_MS = 150; // so that stepping through the grid does not ask the model at every cell

function form(run, text) {
  const field = { rows: 2, dir: "auto", placeholder: "A sentence or a short paragraph", "aria-label": "Text" };
  const [draft, status] = [`text ${text}`, h("div.whole")];
  const area = withDraft(h("textarea.grow", field, text), draft);
  function open(typed) {
    if (!area.value.trim()) return;
    kept(draft, null);
    location.hash = href("text", { text: typed });
  }
  area.onkeydown = (event) => {
    if (!isSubmit(event)) return;
    event.preventDefault();
    open(area.value);
  };
  const asChat = () => load(status, async () => open((await run.asChat(area.value)).text), run.working());
  return h(
    "section.card.row",
    area,
    h("button.primary", { onclick: () => open(area.value) }, "Inspect"),
    run.about.chats && h("button", { onclick: asChat }, "Inspect as a chat message"),
    status,
  );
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

async function analysis(run, typed, params) {
  const characters = [...typed].slice(0, MOST_CHARACTERS);
  const [{ layers, causal }, text] = [run.about, characters.join("")];
  const [found, factors, able] = await Promise.all([run.inspect(text), run.factors(), run.abilities()]);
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
        `follow a factor to see it in every cell${able.steer ? ", and to steer with it" : ""}`,
        factorList(entry, factors, followed, follow),
      ),
    );
  }

  function showSteering() {
    if (followed == null || !able.steer) return fill(steered);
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
      able.chat && !run.about.chats,
    );
    fill(
      steered,
      card(["Steer factor ", numberLink(factors[followed], layers[column])], name(factors[followed]), panel),
    );
  }

  function showFollowed() {
    grid.follow(followed);
    const stop = h("button.small", { onclick: () => follow(null) }, "Stop following");
    const named = followed != null && [
      `activations of factor ${followed}, `,
      h("bdi", shortName(factors[followed])),
      " ",
    ];
    fill(legend, named ? [named, stop] : "each cell's strongest factor, by its label or its top word");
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
    const body = { text, token: row, layer: entry.layer };
    grid.mark(row, column);
    heads.mark(row);
    showFactors();
    load(
      nearest,
      async () => {
        await new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
        if (entry !== tokens[row][column]) return null;
        showSteering();
        const matches = await run.nearest(body).catch(failing("The search has failed."));
        const none = entry.factors.length ? "No indexed context shares a factor with it." : "No factor fires here.";
        return [contextList(run, matches, { none }), warnings(matches.notes)];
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
  const long =
    text !== typed &&
    `The text has ${whole([...typed].length)} characters, and only the first ${whole(MOST_CHARACTERS)} are read.`;
  return [
    warnings([long, ...found.notes, cut].filter(Boolean)),
    h(".columns.wide-first", card("Tokens by layers", legend, grid.element), listed),
    steered,
    run.about.unit === "token" && heads.element,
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
  return { title: "Try a text", content: [form(run, text), below] };
}

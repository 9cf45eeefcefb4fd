// Any text: its tokens by layers, a token's factors and nearest contexts, and steering.

import { current, href, numberIn, remember } from "./address.js";
import { attention } from "./attention.js";
import { said, turnsIn } from "./chat.js";
import { contextList } from "./contexts.js";
import { Problem, card, empty, failing, fill, fixed, h, load, percent, table, warnings, whole } from "./dom.js";
import { name, numberLink, shortName } from "./names.js";
import { steering } from "./steering.js";
import { piece, trim } from "./text.js";
import { form } from "./text_form.js";
import { tokenGrid } from "./token_grid.js";

const EXAMPLES = ["She left the room, and he turned left.", "The bank raised its rates in March 1998."];
const MOST_CHARACTERS = 2000; // that are read of a text
const FACTORS_SHOWN = 8;
const MOST_LAYERS_BESIDE = 13; // A grid of more layers takes the page's whole width.
const SETTLE_MS = 150; // so that stepping through the grid does not ask the model at every cell

function factorList(entry, factors, followed, follow) {
  if (!entry.factors.length) return empty("No factor fires here.");
  const rows = entry.factors.map(({ factor, activation }) => {
    const onclick = () => follow(factor === followed ? null : factor);
    const button = h(
      "button.small",
      { onclick, "aria-pressed": `${factor === followed}`, "aria-label": `Follow factor ${factor}` },
      "Follow",
    );
    const weak = { title: `It is present only from ${fixed(factors[factor].threshold)}.` };
    const value =
      activation < factors[factor].threshold ? h("span.weak", weak, fixed(activation, 1)) : fixed(activation, 1);
    return [value, numberLink(factors[factor], entry.layer), name(factors[factor]), button];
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
  const word = entry.unexplained_word != null && ` With the word part, ${percent(entry.unexplained_word)} is left.`;
  const faint = holder.querySelector(".weak") && " Faint factors are too weak to count as present.";
  return [holder, h("p.row", h("span.note.grow", left, word, faint, entry.outlier && " It is an outlier."), all)];
}

/** What is steered unless the reader types something else: a text, or a chat that waits for the model's reply. */
function promptFor(able, characters, chat, [start, end]) {
  if (chat.length) return chat.length > 1 && chat.at(-1).role === "assistant" ? chat.slice(0, -1) : chat;
  if (able.predicts === "next") return characters.slice(0, end).join("");
  const text = characters.join("");
  if (able.predicts !== "masked" || text.includes(able.mask)) return text;
  return characters.toSpliced(start, end - start, able.mask).join("");
}

async function analysis(run, typed, chat, params) {
  const [{ layers }, able] = [run.about, await run.abilities()];
  const characters = [...typed.replace(/\[MASK]/gi, (mask) => able.mask ?? mask)].slice(0, MOST_CHARACTERS);
  const input = { text: characters.join(""), chat };
  const [found, factors] = await Promise.all([run.tokens(input), run.factors()]);
  const tokens = found.tokens.map((token) => token.layers);
  const spanOf = ([{ start, end }]) => trim(characters, start, end);
  let column = layers.indexOf(numberIn(params.layer, (layer) => layers.includes(layer), layers[layers.length >> 1]));
  let followed = numberIn(params.factor, (number) => number in factors, null);
  // Of the tokens on the character `at`, which may be its several bytes, that on which the factor fires most.
  const at = numberIn(params.at, () => true, 0);
  const strength = (token) => token[column].factors.find(({ factor }) => factor === followed)?.activation ?? 0;
  const covering = tokens.filter((token) => spanOf(token)[0] <= at && at < spanOf(token)[1]);
  const first = Math.max(0, tokens.indexOf(covering.sort((a, b) => strength(b) - strength(a))[0]));
  const roles = found.tokens.map(({ role }) => role);
  const firstSaid = Math.max(
    0,
    roles.findIndex((role) => role !== "template"),
  );
  let row = numberIn(params.token, (number) => number in tokens, chat.length ? firstSaid : first);
  const [legend, listed, nearest, steered] = [h("span"), h("div"), h("div"), h("div")];
  const heads = attention(run, input, layers[column]);
  const grid = tokenGrid(tokens, roles, layers, factors, (...place) => {
    const isSameSteering = place[1] === column && (chat.length || current().params.prompt);
    [row, column] = place;
    remember({ token: row, layer: layers[column], at: null, ...(!isSameSteering && { seed: null }) });
    show();
  });

  function showFactors() {
    const entry = tokens[row][column];
    fill(
      listed,
      card(
        ["“", piece(entry.piece), `” at layer ${entry.layer} `, roles[row] && h("span.chip", roles[row])],
        `follow a factor to see it in every cell${able.predicts ? ", and to steer with it" : ""}`,
        factorList(entry, factors, followed, follow),
      ),
    );
  }

  function showSteering() {
    if (followed == null || !able.predicts) return fill(steered);
    const [factor, layer, span] = [factors[followed], layers[column], spanOf(tokens[row])];
    const prompt = promptFor(able, characters, chat, span);
    // A text that spells the template's own tokens must not get the template again.
    const about = { ...able, chat: able.chat && !found.has_special, position: span[0] };
    const panel = steering(run, factor, layer, prompt, current().params, about);
    fill(steered, card(["Steer factor ", numberLink(factor, layer)], name(factor), panel));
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
    remember({ factor, scale: null, add: null, erase: null, seed: null });
    showFollowed();
    showSteering();
    listed.querySelector("[aria-pressed=true]")?.focus();
  }

  function show() {
    const entry = tokens[row][column];
    const body = { ...input, token: row, layer: entry.layer };
    grid.mark(row, column);
    heads.mark(row);
    showFactors();
    load(
      nearest,
      async () => {
        await new Promise((resolve) => setTimeout(resolve, SETTLE_MS));
        if (entry !== tokens[row][column] || !nearest.isConnected) return null;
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
    found.total > tokens.length && `Only the first ${whole(tokens.length)} of ${whole(found.total)} tokens are shown.`;
  const long =
    [...typed].length > MOST_CHARACTERS &&
    `The text has ${whole([...typed].length)} characters, and only the first ${whole(MOST_CHARACTERS)} are read.`;
  const isBeside = layers.length <= MOST_LAYERS_BESIDE && !chat.length;
  return [
    warnings([long, ...found.notes, cut].filter(Boolean)),
    h(isBeside ? ".wide-first" : "div", card("Tokens by layers", legend, grid.element), listed),
    steered,
    run.about.unit === "token" && heads.element,
    card("Nearest contexts in the corpus", "by the cosine between codes", nearest),
  ];
}

export function textPage(run, params) {
  if (!run.live) throw new Problem("A report has no model. `factorize serve RUN` has this page.");
  const text = params.turns ? "" : (params.text ?? "");
  const chat = params.turns ? turnsIn(params.turns) : run.about.chats && !text && !params.plain ? [] : null;
  if (params.turns && !chat) throw new Problem("The chat in this address is damaged. Was the link cut short?");
  const examples = EXAMPLES.map((example) => [" ", h("a.button", { href: href("text", { text: example }) }, example)]);
  const below =
    text || said(chat ?? []).length
      ? load(h("div"), () => analysis(run, text, said(chat ?? []), params), run.working())
      : chat
        ? empty("See every token of a chat as a sum of factors, with its role.")
        : empty("See any text as sums of factors. For example:", examples);
  return { title: "Try a text", content: [form(run, text, chat), below] };
}

// One text's attention, head by head.

import { current, remember } from "./address.js";
import { card, fill, h, percent, reload, select, svg, table } from "./dom.js";
import { piece } from "./text.js";

const ROW = 18;
const [LEFT, RIGHT, WIDTH] = [110, 290, 400];
const TARGETS_SHOWN = 6;

const lines = (links, x, y, kind = () => "") =>
  links.map(([from, to, weight]) =>
    svg(`line.link${kind(from, to)}`, { x1: x[0], y1: y(from), x2: x[1], y2: y(to), "stroke-opacity": weight }),
  );

function thumbnail({ links }, special) {
  const strong = links.filter(([, to, weight]) => weight >= 0.1 && !special[to]);
  return svg(
    "svg",
    { viewBox: "0 0 44 64", width: 44, height: 64, "aria-hidden": "true" },
    lines(strong, [0, 44], (place) => (64 * (place + 0.5)) / special.length),
  );
}

function drawing({ pieces, special }, { links }, chosen) {
  const y = (place) => ROW * (place + 0.5);
  const names = (x, side) =>
    pieces.map((text, place) =>
      svg(
        `text.${side}${place === chosen && side === "end" ? ".chosen" : ""}`,
        { x, y: y(place) + 4 },
        [...text].slice(0, 14).join("").trim() || (text.includes("\n") ? "↵" : "␣"),
      ),
    );
  return svg(
    "svg.links",
    { viewBox: `0 0 ${WIDTH} ${ROW * pieces.length}`, role: "img", "aria-label": "Attention between the tokens" },
    lines(links, [LEFT, RIGHT], y, (from, to) => (from === chosen ? ".chosen" : special[to] ? ".special" : "")),
    names(LEFT - 6, "end"),
    names(RIGHT + 6, "start"),
  );
}

function targets({ pieces }, { links }, chosen) {
  const own = links.filter(([from]) => from === chosen).sort((a, b) => b[2] - a[2]);
  const rows = own.slice(0, TARGETS_SHOWN).map(([, to, weight]) => [piece(pieces[to]), percent(weight)]);
  return table([["“", piece(pieces[chosen]), "” attends to"], "#share"], rows);
}

/** `mark` takes the number of the token whose links stand out. The model is asked only once a head is chosen. */
export function attention(run, input, firstLayer) {
  const { depth } = run.about;
  const given = /^(\d+)-(\d+)$/.exec(current().params.head ?? "");
  let [layer, head] = given ? given.slice(1).map(Number) : [Math.max(1, firstLayer), 1];
  let [found, token] = [null, 0];
  const [holder, shown] = [h("div"), h(".columns")];

  function draw() {
    const [links, chosen] = [found.heads[head - 1], found.places[token - found.first]];
    if (chosen == null) return ask(); // The token is in another window of a long text.
    fill(shown, h(".scrolls.tall", drawing(found, links, chosen)), h("div", targets(found, links, chosen)));
    shown.firstChild.scrollTo(0, (shown.firstChild.scrollHeight * chosen) / found.pieces.length - 200);
    for (const button of holder.querySelectorAll(".heads button")) button.ariaPressed = Number(button.value) === head;
    remember({ head: `${layer}-${head}` });
  }

  function choose(number) {
    head = number;
    draw();
  }

  const ask = () =>
    reload(
      holder,
      async () => {
        const asked = layer;
        const answer = await run.attention({ ...input, token, layer: asked });
        if (asked !== layer || !holder.isConnected) return null;
        [found, head] = [answer, Math.min(Math.max(1, head), answer.heads.length)];
        draw();
        const buttons = found.heads.map((one) =>
          h(
            "button",
            { value: one.head, onclick: () => choose(one.head), "aria-pressed": `${one.head === head}` },
            thumbnail(one, found.special),
            `${one.layer}-${one.head}`,
          ),
        );
        requestAnimationFrame(() => shown.isConnected && draw()); // It can scroll only once it is shown.
        return [h(".heads", buttons), shown];
      },
      run.working(),
    );

  const layers = Array.from({ length: depth }, (_, at) => [at + 1, `layer ${at + 1}`]);
  const picker = select("Layer of the heads", layers, layer, (value) => {
    layer = Number(value);
    ask();
  });
  if (!given) fill(holder, h("button", { onclick: ask }, "Draw the heads"));
  return {
    element: card("Attention", ["each token on the left attends to those on the right ", picker], holder),
    mark(number) {
      token = number;
      if (found) draw();
      else if (given) ask();
    },
  };
}

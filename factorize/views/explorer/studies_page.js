// A run's studies. `study_page.py` lays each one out.

import { href } from "./address.js";
import { Problem, card, empty, h, svg } from "./dom.js";

function build(node, make = h) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  const maker = tag === "svg" ? svg : make;
  return maker(
    tag,
    attributes,
    children.map((child) => build(child, maker)),
  );
}

export async function studiesPage(run, params) {
  const studies = await run.studies();
  if (params.name) {
    const study = studies.find(({ name }) => name === params.name);
    if (!study) throw new Problem("This run has no such study.");
    return { title: study.title, content: build(await run.study(study.name)) };
  }
  const cards = studies.map(({ name, title, about, finding }) =>
    card(h("a.stop", { href: href("studies", { name }) }, title), h("bdi", about), h("p", finding)),
  );
  const none = empty(
    "This run has no studies yet. ",
    h("code", "factorize study --help"),
    " lists them; give one ",
    h("code", "--run RUN"),
    ".",
  );
  return { title: "Studies", content: cards.length ? cards : none };
}

// Pages that Python has laid out as trees of elements: a run's studies, and the answers that it keeps.

import { href } from "./address.js";
import { Problem, card, empty, failing, fill, h, load, svg, warnings } from "./dom.js";

/** Makes the elements of a tree that `elements.py` has made. */
export function fromTree(node, make = h) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  const maker = tag === "svg" ? svg : make;
  const element = maker(
    tag,
    attributes,
    children.map((child) => fromTree(child, maker)),
  );
  return element.matches(".warning") ? warnings([element.textContent]) : element;
}

/** What was asked, and when. The id tells apart two answers about different contents of one file. */
function request({ name, made, arguments: given = {} }) {
  const chips = Object.entries(given).map(([key, value]) =>
    h("span.chip", `${key.replaceAll("_", " ")}: `, h("bdi", value)),
  );
  return h("p.row.request", chips, h("span.note", made && `${made} · `, name));
}

/** A second press deletes, since an answer may have taken an hour. */
function deleter(run, name, deleted) {
  const holder = h("span.row");
  const offer = () => fill(holder, h("button.small", { onclick: confirm }, "Delete"));
  const failed = (error) => (error.isMissing ? deleted() : failing("Not deleted.")(error));
  const remove = () => load(holder, () => run.deleteAnswer(name).then(deleted, failed), "Deleting…");
  function confirm() {
    const yes = h("button.small.problem", { onclick: remove }, "Delete for good");
    fill(holder, yes, h("button.small", { onclick: offer }, "Keep"));
    holder.lastChild.focus();
  }
  return run.about.writable && offer();
}

function entryCard(run, path, entry) {
  const { name, title, finding, damaged } = entry;
  const heading = damaged ? title : h("a.stop", { href: href(path, { name }) }, h("bdi", title));
  const deleted = () => shown.replaceWith(h("p.note", { role: "status" }, "Deleted: ", h("bdi", title)));
  const shown = card(heading, deleter(run, name, deleted), h(damaged ? "p.warning" : "p", finding), request(entry));
  return shown;
}

/** Shows the page of the entry that is `named`, or else a card for each of the `entries`. */
async function listOrPage(run, { path, title, entries, named, none }) {
  if (named) {
    const entry = entries.find(({ name }) => name === named);
    if (!entry) throw new Problem(`This run has no such page among its ${path}.`);
    const content = fromTree(await run.answer(named));
    content.querySelector("h1").after(request(entry));
    return { title: entry.title, content };
  }
  const cards = entries.map((entry) => entryCard(run, path, entry));
  const leftOut = empty(`This report has no ${path}. It gets a run's only with `, h("code", "--with-answers"), ".");
  return { title, content: cards.length ? cards : run.live ? none : leftOut };
}

export function topicsPage(run) {
  if (!run.live) throw new Problem("A report has the topics that were asked for among its findings.");
  return { title: "Topics", content: load(h("div"), async () => fromTree(await run.topics()), run.working()) };
}

export async function studiesPage(run, { name }) {
  const none = empty(
    "This run has no studies yet. In a terminal, ",
    h("code", "factorize study --help"),
    " lists them; give one ",
    h("code", "--run RUN"),
    ".",
  );
  const entries = await run.studies();
  return listOrPage(run, { path: "studies", title: "Studies", entries, named: name, none });
}

export async function findingsPage(run, { name }) {
  const none = empty(
    "This run has no findings yet. To see which factors go with a column of your table, run ",
    h("code", "factorize relate RUN TABLE.csv --target COLUMN"),
    " in a terminal, and reload this page. The answers of ",
    h("code", "factorize diff"),
    ", and of ",
    h("code", "factorize attribute"),
    " for a file of examples, come here too.",
  );
  const entries = await run.answers();
  return listOrPage(run, { path: "findings", title: "Findings", entries, named: name, none });
}

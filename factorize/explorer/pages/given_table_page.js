// A reader's own table: its topics, its findings and its flags. The file goes to the service with each question.

import { href } from "./address.js";
import { Problem, empty, h, load, reload, saveAs, warnings } from "./dom.js";
import { formDraft, kept, withDraft } from "./drafts.js";
import { fromTree } from "./kept_pages.js";

const MOST_BYTES = 50e6; // as the service has it
const COLUMN = "columns"; // stands for the choices of a field that names a column
// Each field has its argument's name, its label, a hint, and any choices.
const TEXT = ["text_column", "Text column", "by default: text", COLUMN];
const READING = [
  ["encoding", "Encoding", "utf-8"],
  ["sheet", "Sheet", "of a workbook"],
  ["header_line", "Line of the header", "found by itself"],
  ["quoting", "Quote marks", "found by itself", ["csv", "none"]],
];
const CELLS = [
  ["time", "Time column", "if rows differ over time", COLUMN],
  ["kind", "Kind of column", "as it looks", ["classes", "number"]],
  ["missing", "Mark of a gap", "such as -999"],
  ["decimal", "Decimal mark", "as the cells show", ["point", "comma"]],
  ["date_order", "Order in dates", "as the cells show", ["dmy", "mdy"]],
];
// A question `needs` exactly one of those fields.
const QUESTIONS = {
  topics: { title: "Topics", about: "Which of this run's topics does the table have?", fields: [], more: [] },
  relate: {
    title: "Findings",
    about: "Which factors go with a column? Name the column to explain.",
    needs: ["target"],
    fields: [
      ["target", "Column to explain", "classes or numbers", COLUMN],
      ["positive", "Class", "if one matters"],
      ["controls", "Hold fixed", "another column", COLUMN],
      ["group", "Rows belong together by", "such as the author", COLUMN],
    ],
    more: CELLS,
  },
  flag: {
    title: "Flags",
    about: "Which rows are about something? Give just one of a query, factors, and a column of labels.",
    needs: ["query", "factors", "target"],
    fields: [
      ["query", "Query", "such as: lost luggage"],
      ["factors", "Factors", "such as: 44, 101"],
      ["target", "Column of labels", "to fit a detector", COLUMN],
      ["positive", "Class", "unless it is 1 or yes"],
    ],
    more: [],
  },
};

// An address cannot hold a file. So all steps of this page share one field, until the tab is loaded again.
// A click empties the field, or else a browser would ignore the choice of the same file after it was edited.
const chooser = h("input", { type: "file", "aria-label": "Table", onclick: () => (chooser.value = "") });
let file = null;

function field([name, label, placeholder, choices], params, draft) {
  const list = choices === COLUMN ? COLUMN : choices && `choices-${name}`;
  const input = withDraft(h("input", { name, placeholder, list, dir: "auto", value: params[name] ?? "" }), draft(name));
  const own =
    Array.isArray(choices) &&
    h(
      "datalist",
      { id: list },
      choices.map((value) => h("option", { value })),
    );
  return h("label.field", h("span", label), input, own);
}

function optionsOf(fields, params) {
  const given = fields.filter(([name]) => params[name]?.trim()).map(([name]) => [name, params[name].trim()]);
  const asNumbers = (text) =>
    text
      .split(/[\s,]+/)
      .filter(Boolean)
      .map((part) => (/^\d+$/.test(part) ? Number(part) : part));
  return Object.fromEntries(given.map(([name, text]) => [name, name === "factors" ? asNumbers(text) : text]));
}

function checked() {
  if (file.size > MOST_BYTES)
    throw new Problem(`The page takes a file of up to ${MOST_BYTES / 1e6} MB. The commands take any.`);
  return file;
}

async function preview(run, options) {
  const { columns, first } = await run.aboutTable("columns", checked(), options);
  return [
    h("p.note", h("bdi", file.name), " starts with the text “", h("bdi", first), "”"),
    h(
      "datalist",
      { id: COLUMN },
      columns.map((value) => h("option", { value })),
    ),
  ];
}

async function answer(run, question, options) {
  const { page, name, csv, notes } = await run.aboutTable(question, checked(), options);
  const onclick = () => saveAs(name, new Blob([csv], { type: "text/csv" }));
  return [warnings(notes), h("p.row.answer", h("button.last", { onclick }, "Save as CSV")), fromTree(page)];
}

export function givenTablePage(run, params) {
  if (!run.live) throw new Problem("A report has no model, so it cannot read a table.");
  const offered = Object.keys(QUESTIONS).filter((name) => name !== "topics" || run.about.unit !== "token");
  const question = offered.includes(params.question) ? params.question : offered[0];
  const { title, about, fields, more, needs } = QUESTIONS[question];
  const [shown, hidden, below, read] = [[TEXT, ...fields], [...more, ...READING], h("div"), h(".whole")];
  const draft = (name) => formDraft(`table ${question} ${name}`, params.asked || params[name]);
  const typed = () => Object.fromEntries(new FormData(form));
  const reading = () => optionsOf([TEXT, ...READING], typed());
  const showPreview = () => file && reload(read, () => preview(run, reading()).catch(unfold), "Reading…");

  /** A message may name a field that is folded away. */
  function unfold(error) {
    folded.open ||= hidden.some(([name]) => error.message.includes(`\`${name}`));
    throw error;
  }

  function show() {
    if (!file || !params.asked) return load(below, () => empty(about, !file && " Choose a file."), null);
    const options = optionsOf([...shown, ...hidden], params);
    if (needs && needs.filter((name) => name in options).length !== 1) return load(below, () => empty(about), null);
    const waiting = "Working, which takes about a minute for 10,000 rows…";
    load(below, () => answer(run, question, options).catch(unfold), waiting);
  }

  function onsubmit(event) {
    event.preventDefault();
    const before = location.hash;
    for (const name in typed()) kept(draft(name), null);
    location.hash = href("table", { ...typed(), question, asked: 1 });
    if (location.hash === before) show();
  }

  function tab(name) {
    const onclick = ({ target }) => (target.href = href("table", { ...reading(), question: name }));
    const link = { href: href("table", { question: name }), onclick, "aria-current": name === question && "page" };
    return h("a.button", link, QUESTIONS[name].title);
  }

  const folded = h(
    "details.whole",
    { open: hidden.some(([name]) => params[name]) },
    h("summary.note", "More about how the file is read"),
    h(
      ".fields",
      hidden.map((own) => field(own, params, draft)),
    ),
  );
  const cure = ["Topics need a run of the table: ", h("code", "factorize run TABLE --preset topics")];
  const form = h(
    "form.card.fields",
    { onsubmit, onchange: showPreview },
    h(".row.whole", h("span.segments", offered.map(tab)), chooser),
    read,
    shown.map((own) => field(own, params, draft)),
    h("button.primary", "Ask"),
    folded,
    h("p.note.whole", "The service keeps neither the file nor the answer. ", !offered.includes("topics") && cure),
  );
  chooser.onchange = () => {
    file = chooser.files[0] ?? file;
    params.asked ? form.requestSubmit() : show();
  };
  showPreview();
  show();
  return { title: `Your table: ${title.toLowerCase()}`, content: [form, below] };
}

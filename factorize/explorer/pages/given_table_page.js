// A reader's own table: its topics, its findings and its flags. The file goes to the service with each question.

import { href } from "./address.js";
import { Problem, empty, h, load, saveAs, warnings } from "./dom.js";
import { fromTree } from "./kept_pages.js";

const MOST_BYTES = 50e6; // as the service has it
const COLUMN = "columns"; // stands for the choices of a field that names a column
// Each field has its argument's name, its label, a hint, and any choices.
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
const QUESTIONS = {
  topics: { title: "Topics", about: "Which of this run's topics does the table have?", fields: [], more: [] },
  relate: {
    title: "Findings",
    about: "Which factors go with a column?",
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
    about: "Which rows are about something? Give a query, or factors, or a column of labels.",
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
const chooser = h("input", { type: "file", "aria-label": "Table" });
let file = null;

function field([name, label, placeholder, choices], params) {
  const list = choices === COLUMN ? COLUMN : choices && `choices-${name}`;
  const input = h("input", { name, placeholder, list, dir: "auto", value: params[name] ?? "" });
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
  const { title, about, fields, more } = QUESTIONS[question];
  const text = ["text_column", "Text column", "by default: text", COLUMN];
  const [shown, hidden, below, read] = [[text, ...fields], [...more, ...READING], h("div"), h(".whole")];
  const typed = () => Object.fromEntries(new FormData(form));
  const showPreview = (given) =>
    file && load(read, () => preview(run, optionsOf([text, ...READING], given)), "Reading…");

  function show() {
    if (!file || !params.asked) return load(below, () => empty(about, !file && " Choose a file."), null);
    load(
      below,
      () => answer(run, question, optionsOf([...shown, ...hidden], params)),
      "Working, which takes about a minute for 10,000 rows…",
    );
  }

  function onsubmit(event) {
    event.preventDefault();
    const before = location.hash;
    location.hash = href("table", { ...typed(), question, asked: 1 });
    if (location.hash === before) show();
  }

  chooser.onchange = () => {
    file = chooser.files[0] ?? file;
    showPreview(typed());
    show();
  };

  const reading = Object.fromEntries([text, ...READING].map(([name]) => [name, params[name]]));
  const tab = (name) =>
    h(
      "a.button",
      { href: href("table", { ...reading, question: name }), "aria-current": name === question && "page" },
      QUESTIONS[name].title,
    );
  const form = h(
    "form.card.fields",
    { onsubmit },
    h(".row.whole", h("span.segments", offered.map(tab)), chooser),
    read,
    shown.map((own) => field(own, params)),
    h("button.primary", "Ask"),
    h(
      "details.whole",
      { open: hidden.some(([name]) => params[name]) },
      h("summary.note", "More about how the file is read"),
      h(
        ".fields",
        hidden.map((own) => field(own, params)),
      ),
    ),
    h(
      "p.note.whole",
      "The service keeps neither the file nor the answer. ",
      !offered.includes("topics") && [
        "Topics need a run of the table: ",
        h("code", "factorize run TABLE --preset topics"),
      ],
    ),
  );
  showPreview(params);
  show();
  return { title: `Your table: ${title.toLowerCase()}`, content: [form, below] };
}

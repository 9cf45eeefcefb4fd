// Building elements. Strings only ever become text nodes, so users' text is never markup.

import { forPage } from "./messages.js";

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Children may be nested lists; null and false stand for none. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

function maker(create) {
  return (selector, ...children) => {
    const [tag, ...classes] = selector.split(".");
    const element = create(tag || "div");
    element.classList.add(...classes);
    return build(element, children[0]?.constructor === Object ? children.shift() : null, children);
  };
}

/** As in h("a.button", { href }, "text"). */
export const h = maker((tag) => document.createElement(tag));
export const svg = maker((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));

export const card = (title, note, ...content) =>
  h("section.card", h("header", h("h2", title), note && h(".note", note)), content);
export const empty = (...content) => h("p.state", content);
export const facts = (rows) =>
  h(
    "dl.facts",
    rows.filter(Boolean).map(([name, ...value]) => [h("dt", name), h("dd", value)]),
  );
export const warnings = (found) => (found ?? []).map((warning) => h("p.warning", forPage(warning)));

/** A heading that starts with "#" is that of a column of numbers. */
export function table(headings, rows) {
  const kind = (at) => (typeof headings[at] === "string" && headings[at].startsWith("#") ? ".number" : "");
  const head = headings.map((heading, at) => h(`th${kind(at)}`, kind(at) ? heading.slice(1) : heading));
  const body = rows.map((cells) =>
    h(
      "tr",
      cells.map((cell, at) => h(`td${kind(at)}`, { "data-heading": head[at].textContent }, cell)),
    ),
  );
  return h("table", h("thead", h("tr", head)), h("tbody", body));
}

export function select(label, options, value, onchange) {
  const choices = options.map(([key, name]) => h("option", { value: key, selected: `${key}` === `${value}` }, name));
  return h("select", { "aria-label": label, onchange: (event) => onchange(event.target.value) }, choices);
}

export function saveAs(name, blob) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Tells of a failure whose own page has been left. The notice stays until it is closed. */
export function notify(...content) {
  const close = h("button.small", { onclick: () => notice.remove() }, "Close");
  const notice = h("p.card.problem", { role: "alert" }, content, " ", close);
  document.getElementById("notices").append(notice);
}

export const isSubmit = ({ key, shiftKey, isComposing }) => key === "Enter" && !shiftKey && !isComposing;

const [turns, retries] = [new WeakMap(), new WeakMap()];

/** Parts that have failed together, as when the service was down, are tried again together. */
const retryAll = () => document.querySelectorAll("button.retry").forEach((button) => retries.get(button)());

/** Gives a function that makes its promise once. A failure is not kept, so the next call tries again. */
export function once(make) {
  let promise;
  const forget = (error) => {
    promise = null;
    throw error;
  };
  return () => (promise ??= make().catch(forget));
}

/** Fills `element` with what `make` resolves to, or with why it failed. Of several calls, the last one wins. */
export function load(element, make, waiting = "Loading…") {
  const turn = {};
  turns.set(element, turn);
  element.setAttribute("aria-busy", "true");
  if (waiting) fill(element, h("p.state.loading", waiting));
  const failure = (error) => {
    if (!(error instanceof Problem)) console.error(error);
    const retry = error.passing && h("button.retry", { onclick: retryAll }, "Try again");
    if (retry) retries.set(retry, () => load(element, make, waiting));
    return h("p.state.problem", { role: "alert" }, forPage(error.message), " ", retry);
  };
  (async () => make())()
    .catch(failure)
    .then((content) => {
      if (turns.get(element) === turn) fill(element, content).removeAttribute("aria-busy");
    });
  return element;
}

/** What is there stays, dimmed, until the new content comes. */
export const reload = (element, make, waiting) => load(element, make, element.firstChild ? null : waiting);

/** A failure with a message for the reader. If it is `passing`, the same request may work later. */
export class Problem extends Error {
  constructor(message, passing = false) {
    super(message);
    this.passing = passing;
  }
}

/** For `catch`: says first what has failed, so that the cause is not read as the answer. */
export const failing = (what) => (error) => {
  throw Object.assign(error, { message: `${what} ${error.message}` });
};

export const whole = (number) => number.toLocaleString("en");
export const fixed = (number, digits = 2) => (number == null ? "–" : number.toFixed(digits).replace("-", "−"));
export const signed = (number) => (number < 0 ? "" : "+") + fixed(number);

export function percent(share) {
  if (share == null) return "–";
  const [value, size] = [100 * share, Math.abs(100 * share)];
  return value > 0 && value < 0.001
    ? "<0.001%"
    : `${fixed(value, size >= 10 || !value ? 0 : size >= 1 ? 1 : size >= 0.01 ? 2 : 3)}%`;
}

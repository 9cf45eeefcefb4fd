// The service's messages name arguments as Python's do. On a page they name the page's controls.

const CONTROLS = { add: "add", label: "Label", query: "Search", text: "Text", words: "Search" }; // outside forms
const ARGUMENT = /`([a-z_]+)(?:=([^`]+))?`/g;
const TOO_LONG = /^(?:body|query)\.(\w+)\S*: String should have at most (\d+) characters.*/s;
const WRONG_VALUE = /^([a-z_]+)(?= must be )/;

/** A field of a form has the name of its argument. */
const control = (name) =>
  document.querySelector(`label:has([name="${name}"]) > span`)?.textContent ??
  (Object.hasOwn(CONTROLS, name) ? CONTROLS[name] : null);

/** The first sentence gives the cause. A later one that names an argument is left out, unless it has a command. */
export function forPage(message) {
  const named = message
    .replace(
      TOO_LONG,
      (_, name, most) => `“${control(name) ?? name}” is over ${Number(most).toLocaleString("en")} characters long.`,
    )
    .replace(WRONG_VALUE, (name) => (control(name) ? `“${control(name)}”` : name))
    .replace(ARGUMENT, (whole, name, value) =>
      control(name) ? `“${control(name)}”${value ? ` as ${value}` : ""}` : whole,
    );
  const [cause, ...advice] = named.split(/(?<=\.) (?=[A-Z`“])/);
  const isForPage = (sentence) => sentence.search(ARGUMENT) < 0 || sentence.includes("`factorize ");
  return [cause, ...advice.filter(isForPage)].join(" ");
}

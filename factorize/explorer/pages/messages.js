// The service's messages name arguments in backticks, as Python's do. On a page they name the page's controls.

const CONTROLS = {
  "`add`": "The “add” slider",
  "`instead`": "“Compare with”",
  "`target`": "“Answer”",
  "`against`": "“Against”",
};
const ARGUMENT = /`[a-z_]+(?:=[^`]+)?`/g;
const FIELD = /^body\.\w+: String should have at most (\d+) characters.*/s;

/** The first sentence gives the cause. A later one that names an argument is left out, unless it has a command. */
export function forPage(message) {
  const named = message
    .replace(FIELD, "That is over $1 characters long.")
    .replace(ARGUMENT, (name) => CONTROLS[name] ?? name);
  const [cause, ...advice] = named.split(/(?<=\.) (?=[A-Z`“])/);
  const isForPage = (sentence) => sentence.search(ARGUMENT) < 0 || sentence.includes("`factorize ");
  return [cause, ...advice.filter(isForPage)].join(" ");
}

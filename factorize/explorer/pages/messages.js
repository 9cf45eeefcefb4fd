// The service's messages are written for the command line too. On a page they name the page's controls.

const CONTROLS = {
  "--add": "The “add” slider",
  "--instead": "“Compare with”",
  "--target": "“Answer”",
  "--against": "“Against”",
};
const FLAG = /(?<![\w'"“-])--[a-z][a-z-]+/g;
const FIELD = /^body\.\w+: String should have at most (\d+) characters.*/s;

/** A later sentence that advises a flag is left out, unless it spells a whole command. The first gives the cause. */
export function forPage(message) {
  const named = message
    .replace(FIELD, "That is over $1 characters long.")
    .replace(FLAG, (flag) => CONTROLS[flag] ?? flag);
  const [cause, ...advice] = named.split(/(?<=\.) (?=[A-Z`-])/);
  return [cause, ...advice.filter((sentence) => sentence.search(FLAG) < 0 || sentence.includes("`factorize "))].join(
    " ",
  );
}

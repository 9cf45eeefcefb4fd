// The service's token. It comes after the # of the printed address, or from a form, and goes out only in a header.
// The browser's storage keeps it, since that belongs to one host and port. A cookie would go to the host's other ports.

import { h } from "./dom.js";

const KEY = `factorize ${location.pathname} token`;
let unstored = null; // storage may be barred or full

function remember(token) {
  try {
    localStorage.setItem(KEY, token);
  } catch {
    unstored = token;
  }
}

export function authorization() {
  try {
    const token = unstored ?? localStorage.getItem(KEY);
    return token ? { Authorization: `Bearer ${token}` } : {};
  } catch {
    return {};
  }
}

/** Moves a token out of the address, so that no link which is copied later holds it. Says whether there was one. */
export function takeTokenFromAddress() {
  const [, token] = location.hash.match(/^#token=([!-~]+)$/) ?? [];
  if (!token) return false;
  remember(token);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

/** The form that asks for the token. `tryAgain` is called once one is typed. */
export function signInForm(wasWrong, tryAgain) {
  const field = h("input.grow", { type: "password", "aria-label": "Token", required: true, pattern: "\\s*[!-~]+\\s*" });
  const onsubmit = (event) => {
    event.preventDefault();
    remember(field.value.trim().replace(/^.*#token=/, ""));
    tryAgain();
  };
  setTimeout(() => field.focus());
  return h(
    "form.card.narrow",
    { onsubmit },
    h("h1", "factorize"),
    h("p.note", "This explorer needs its token. Paste that, or the address that the service printed when it started."),
    h("p.row", field, h("button.primary", "Open")),
    wasWrong && h("p.problem", { role: "alert" }, "That is not the token."),
  );
}

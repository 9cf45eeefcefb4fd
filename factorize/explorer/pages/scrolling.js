// Coming back to a page as it was left: its place, its opened rows and its focus.
// Pages fill in parts, so the browser cannot do that itself.

import { kept } from "./drafts.js";

const STOPS = ":is(a[href], .stop):not(.opened *)"; // An opened context makes its links later.
let [main, visit, wanted] = [null, null, null];

function note() {
  if (!visit) return;
  const open = [...main.querySelectorAll("details")].flatMap((details, at) => (details.open ? [at] : []));
  const focus = [...main.querySelectorAll(STOPS)].indexOf(document.activeElement);
  kept(`place ${visit}`, JSON.stringify(wanted ?? { top: scrollY, open, focus }));
}

export const presentVisit = () => visit;

/** Call it whenever the address has changed, before the page is emptied. An `earlier` visit is taken up again. */
export function changePage(earlier) {
  note();
  visit = history.state?.visit ?? earlier ?? `${Date.now()} ${Math.random()}`;
  history.replaceState({ ...history.state, visit }, "");
  wanted = JSON.parse(kept(`place ${visit}`));
  scrollTo(0, 0);
}

function follow() {
  if (!wanted) return;
  const { top, open, focus } = wanted;
  if (!main.matches("[aria-busy], :has([aria-busy])")) {
    for (const at of open) main.querySelectorAll("details")[at]?.toggleAttribute("open", true);
    main.querySelectorAll(STOPS)[focus]?.focus({ preventScroll: true });
    if (document.documentElement.scrollHeight - innerHeight > top - 1) wanted = null;
  }
  scrollTo(0, top);
}

/** Goes on scrolling to the wanted place as `element` grows, until all has loaded or the reader takes over. */
export function restorePlaces(element) {
  main = element;
  history.scrollRestoration = "manual";
  new ResizeObserver(follow).observe(main);
  new MutationObserver(follow).observe(main, { subtree: true, attributeFilter: ["aria-busy"] });
  for (const name of ["wheel", "pointerdown", "keydown"]) addEventListener(name, () => (wanted = null));
  main.addEventListener("click", ({ target }) => target.closest(STOPS)?.focus({ preventScroll: true }));
  addEventListener("pagehide", note);
}

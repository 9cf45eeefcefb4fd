// Coming back to a page at the place where it was left. Pages fill in parts, so the browser cannot do that itself.

import { kept } from "./drafts.js";

let [visit, wanted] = [null, null];

const note = () => visit && kept(`scroll ${visit}`, `${wanted ?? scrollY}`);

/** Call it whenever the address has changed, before the page is emptied. */
export function changePage() {
  note();
  visit = history.state?.visit ?? `${Date.now()} ${Math.random()}`;
  history.replaceState({ ...history.state, visit }, "");
  wanted = Number(kept(`scroll ${visit}`)) || null;
  scrollTo(0, 0);
}

/** Goes on scrolling to the wanted place as `main` grows, until all has loaded or the reader takes over. */
export function restoreScrolling(main) {
  history.scrollRestoration = "manual";
  const follow = () => {
    if (wanted == null) return;
    scrollTo(0, wanted);
    if (!main.matches("[aria-busy], :has([aria-busy])") && Math.abs(scrollY - wanted) < 1) wanted = null;
  };
  new ResizeObserver(follow).observe(main);
  new MutationObserver(follow).observe(main, { subtree: true, attributeFilter: ["aria-busy"] });
  for (const name of ["wheel", "pointerdown", "keydown"]) addEventListener(name, () => (wanted = null));
  addEventListener("pagehide", note);
}

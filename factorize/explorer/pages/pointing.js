// Pointing at the factors of a picture: by mouse, by touch or by keyboard. What opens is always what is shown.

import { fill, h } from "./dom.js";
import { linkTo, summary } from "./names.js";

const GAP = 14;
export const MOST_SLIP = 5; // pixels that a pointer may move in a click

/**
 * `surface` is the picture, inside the positioned `holder`. A spot is `{ factor, left, top }`, in the picture's pixels.
 * `at(left, top)` gives the spot under a point, and `step(key, spot)` the one that a key leads to from a spot.
 */
export function pointing(holder, surface, { at, step, hint }) {
  const [tip, cursor] = [h(".tooltip", { hidden: true, role: "status" }), h(".cursor", { hidden: true })];
  let [shown, pressed] = [null, null];
  holder.append(cursor, tip);
  surface.tabIndex = 0;

  /** A tooltip that is `pinned` stays, and has a link, since a finger or a key cannot hover. */
  function show(spot, pinned = false) {
    shown = spot;
    tip.hidden = !spot;
    cursor.hidden = !(spot && pinned);
    tip.classList.toggle("pinned", pinned);
    if (!spot) return;
    const link = pinned && h("p", h("a.button", { href: linkTo(spot.factor) }, "Open"));
    fill(tip, summary(spot.factor), link);
    const fitsRight = spot.left + GAP + tip.offsetWidth <= holder.clientWidth;
    tip.style.left = `${Math.max(0, fitsRight ? spot.left + GAP : spot.left - GAP - tip.offsetWidth)}px`;
    tip.style.top = `${spot.top + GAP}px`;
    cursor.style.setProperty("--left", `${spot.left}px`);
    cursor.style.setProperty("--top", `${spot.top}px`);
  }

  // Pointer events keep the fractions of a pixel, which a click's own position and `offsetX` round away.
  function under({ clientX, clientY }) {
    const box = surface.getBoundingClientRect();
    return at(clientX - box.left, clientY - box.top);
  }

  const open = () => shown && (location.hash = linkTo(shown.factor));
  const slip = (event) => Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY);
  surface.addEventListener("pointerdown", (event) => {
    pressed = event.button || !event.isPrimary ? null : event;
    if (event.pointerType !== "touch" && (!shown || tip.matches(".pinned"))) show(under(event));
  });
  surface.addEventListener("pointermove", (event) => {
    if (pressed && slip(event) > MOST_SLIP) pressed = null;
    if (event.pointerType !== "touch" && !pressed) show(event.buttons ? null : under(event));
  });
  surface.addEventListener("pointerup", (event) => {
    if (pressed && event.pointerType === "touch") show(under(event), true);
    else if (pressed) open();
    pressed = null;
  });
  surface.addEventListener("pointercancel", () => (pressed = null));
  surface.addEventListener("pointerleave", () => tip.matches(".pinned") || show(null));
  surface.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const spot = step(event, shown);
    if (spot) show(spot, true);
    else if (event.key === "Enter") open();
    else if (event.key === "Escape") show(null);
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
  surface.setAttribute("aria-description", hint);
  return show;
}

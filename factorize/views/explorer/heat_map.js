// Every live factor's importance curve as one column of a heat map, sorted by peak.

import { factorHref } from "./address.js";
import { colourKey, tooltip, viridis } from "./charts.js";
import { empty, h, whole } from "./dom.js";
import { summary } from "./names.js";

const MOST_COLUMNS = 16384; // of a canvas, in every browser

function sortedByPeak(factors) {
  const entries = factors
    .filter(({ level }) => level)
    .map((factor) => {
      const [peak, total] = [Math.max(...factor.importance), factor.importance.reduce((sum, value) => sum + value)];
      const centre = factor.importance.reduce((sum, value, at) => sum + value * at, 0) / total;
      return { factor, centre, shares: factor.importance.map((value) => value / peak) };
    });
  return entries.sort((a, b) => a.factor.peak_layer - b.factor.peak_layer || a.centre - b.centre);
}

export function heatMap(factors, layers) {
  const entries = sortedByPeak(factors);
  if (!entries.length) return empty("No factor fires on this corpus.");
  const [width, height] = [Math.min(entries.length, MOST_COLUMNS), layers.length];
  const entryAt = (share) => entries[Math.max(0, Math.min(entries.length - 1, Math.floor(share * entries.length)))];
  const image = new ImageData(width, height);
  for (let column = 0; column < width; column++) {
    entryAt((column + 0.5) / width).shares.forEach((share, at) =>
      image.data.set([...viridis(share), 255], 4 * ((height - 1 - at) * width + column)),
    );
  }
  const canvas = h("canvas", { width, height, role: "img", "aria-label": "Importance of every factor by layer" });
  canvas.getContext("2d").putImageData(image, 0, 0);
  const holder = h(".picture", canvas);
  const tip = tooltip(holder);
  const under = (event) => entryAt(event.offsetX / canvas.clientWidth).factor;
  canvas.onpointermove = (event) => tip(summary(under(event)), event.offsetX, event.offsetY);
  canvas.onclick = (event) => (location.hash = factorHref(under(event).factor));
  const every = Math.ceil(height / 17);
  const ticks = layers.map((layer, at) => h("span", at % every ? "" : layer)).reverse();
  const below = h(
    ".below.row",
    h("span.grow", `${whole(entries.length)} factors, sorted by peak layer`),
    colourKey("share of its peak", "0", "1"),
  );
  return h(".heat", h(".upright", "layer"), h(".ticks", ticks), holder, below);
}

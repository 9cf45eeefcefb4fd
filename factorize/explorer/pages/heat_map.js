// Every live factor's importance curve as one column of a heat map, sorted by peak.

import { colourKey, viridis } from "./charts.js";
import { empty, h, whole } from "./dom.js";
import { pointing } from "./pointing.js";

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
  const spot = (index, top) => {
    const left = ((index + 0.5) / entries.length) * canvas.getBoundingClientRect().width;
    return entries[index] && { factor: entries[index].factor, index, left, top };
  };
  pointing(holder, canvas, {
    at(left, top) {
      const index = Math.floor((left / canvas.getBoundingClientRect().width) * entries.length);
      return spot(Math.max(0, Math.min(entries.length - 1, index)), top);
    },
    step({ key, shiftKey }, from) {
      const by = { ArrowLeft: -1, ArrowRight: 1 }[key] * (shiftKey ? Math.ceil(entries.length / 20) : 1);
      return by && spot(from ? Math.max(0, Math.min(entries.length - 1, from.index + by)) : 0, 20);
    },
    hint: "The arrow keys go from factor to factor, with Shift in long steps. Enter opens one.",
  });
  const every = Math.ceil(height / 17);
  const ticks = layers.map((layer, at) => h("span", at % every ? "" : layer)).reverse();
  const below = h(
    ".below.row",
    h("span.grow", `${whole(entries.length)} factors, sorted by peak layer; point at one, or tap it`),
    colourKey("share of its peak", "0", "1"),
  );
  return h(".heat", h(".upright", "layer"), h(".ticks", ticks), holder, below);
}

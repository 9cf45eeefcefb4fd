// Small charts in SVG, and the colour scale of the large ones.

import { fill, h, svg } from "./dom.js";

// Points of the viridis scale, which is ordered by lightness, so it needs no sense of hue.
const VIRIDIS = [
  [68, 1, 84],
  [71, 45, 123],
  [59, 82, 139],
  [44, 114, 142],
  [33, 145, 140],
  [40, 174, 128],
  [94, 201, 98],
  [173, 220, 48],
  [253, 231, 37],
];
const MARGIN = { left: 38, right: 10, top: 10, bottom: 34 };

export function viridis(share) {
  const at = share * (VIRIDIS.length - 1);
  const [low, high] = [VIRIDIS[Math.floor(at)], VIRIDIS[Math.ceil(at)]];
  return low.map((channel, part) => Math.round(channel + (high[part] - channel) * (at % 1)));
}

export const colour = (share) => `rgb(${viridis(share)})`;

export function colourKey(title, low, high, reach = 1) {
  const background = `linear-gradient(90deg, ${VIRIDIS.map((_, at) => colour((reach * at) / (VIRIDIS.length - 1)))})`;
  return h("span.scale", title, h("span", low), h("span.ramp", { style: { background } }), h("span", high));
}

/** Scaled to its own peak, which stands out. */
export function sparkline(values) {
  const peak = Math.max(...values);
  const bar = (value, at) => `M${at + 0.1} 18v-${(0.7 + (17.3 * value) / (peak || 1)).toFixed(1)}h.8V18z`;
  const box = { viewBox: `0 0 ${values.length} 18`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return svg(
    "svg.sparkline",
    box,
    svg("path", { d: values.map(bar).join("") }),
    peak > 0 && svg("path.peak", { d: bar(peak, values.indexOf(peak)) }),
  );
}

/** Round numbers from 0, or below it, that cover a range. */
function roundTicks(low, high, count) {
  const rough = (high - low || 1) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const [first, last] = [Math.floor(low / step), Math.max(1, Math.ceil(high / step))];
  return Array.from({ length: last - first + 1 }, (_, at) => Number(((first + at) * step).toPrecision(8)));
}

/** Calls `draw` with its width, and again when that changes, so that text keeps its size. */
export function sized(height, draw) {
  const holder = h(".chart", { style: { height: `${height}px` } });
  let drawn;
  new ResizeObserver(([{ contentRect }]) => {
    const width = Math.floor(contentRect.width);
    if (width && width !== drawn) fill(holder, draw((drawn = width)));
  }).observe(holder);
  return holder;
}

/** Axes round what `marks(x, y)` draws. Without `xTicks` they are round numbers. */
export function chart({ height = 190, title, xLabel, xRange, xTicks, yValues, ySteps = 4, yFormat = String, marks }) {
  return sized(height, (width) => {
    const yTicks = roundTicks(Math.min(0, ...yValues), Math.max(0, ...yValues), ySteps);
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const x = (value) => MARGIN.left + ((value - xRange[0]) / (xRange[1] - xRange[0] || 1)) * (right - MARGIN.left);
    const y = (value) => bottom - ((value - yTicks[0]) / (yTicks.at(-1) - yTicks[0])) * (bottom - MARGIN.top);
    const every = Math.ceil(((xTicks?.length ?? 1) * 17) / (right - MARGIN.left));
    const across =
      xTicks?.filter((_, at) => at % every === 0) ?? roundTicks(...xRange, 6).filter((tick) => tick <= xRange[1]);
    return svg(
      "svg",
      { width, height, role: "img", "aria-label": title },
      yTicks.map((tick) => [
        svg(tick ? "line.grid" : "line.axis", { x1: MARGIN.left, x2: right, y1: y(tick), y2: y(tick) }),
        svg("text.end", { x: MARGIN.left - 6, y: y(tick) + 4 }, yFormat(tick)),
      ]),
      across.map((tick) => svg("text", { x: x(tick), y: bottom + 15 }, tick)),
      svg("text", { x: (MARGIN.left + right) / 2, y: height - 3 }, xLabel),
      marks(x, y, { top: MARGIN.top, bottom }),
    );
  });
}

/** Points without a value are left out. */
export function curve(kind, xs, ys, x, y, dots = true) {
  const points = xs.map((at, place) => [at, ys[place]]).filter(([, value]) => value != null);
  return svg(
    `g.series.${kind}`,
    svg("polyline", { points: points.map(([at, value]) => `${x(at)},${y(value)}`).join(" ") }),
    dots &&
      points.map(([at, value]) =>
        svg("circle", { cx: x(at), cy: y(value), r: 2.6 }, svg("title", `${at}: ${Number(value.toPrecision(3))}`)),
      ),
  );
}

export const layerAxis = (layers) => ({
  xLabel: "layer",
  xTicks: layers,
  xRange: [layers[0] - 0.5, layers.at(-1) + 0.5],
});

export function legend(series) {
  const sample = (kind) =>
    svg("svg", { width: 24, height: 8 }, svg(`g.series.${kind}`, svg("polyline", { points: "0,4 24,4" })));
  return h(
    ".legend",
    series.map(([kind, name]) => h("span", sample(kind), name)),
  );
}

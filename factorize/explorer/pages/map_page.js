// The atoms in two dimensions, coloured by peak layer.

import { numberIn, remember } from "./address.js";
import { colour, colourKey, sized } from "./charts.js";
import { empty, fill, fixed, h, load, svg, warnings, whole } from "./dom.js";
import { MOST_SLIP, pointing } from "./pointing.js";
import { factorSearch } from "./searching.js";

const LIGHTEST = 0.94; // of the scale: its very end is lost on white
const MOST_ZOOM = 40;
const LONGEST = 30; // characters of a name
const [NAME_SIZE, NAME_RISE] = [12, 8]; // in pixels: the letters' size, and their baseline's height over the dot

/** A description names a dot only if it fits whole, with its score. Pointing at the dot shows any other. */
function shortDescription({ description: found }) {
  const text = found?.text && `${found.text} ${fixed(found.score)}`;
  return text && text.length <= LONGEST ? text : null;
}

/** Important factors first, each where its name covers no other's. Larger maps and closer views have room for more. */
function placeNames(visible, width) {
  const [placed, ruler] = [[], document.createElement("canvas").getContext("2d")];
  ruler.font = `${NAME_SIZE}px ${getComputedStyle(document.body).fontFamily}`;
  for (const spot of visible) {
    const { factor, left, top } = spot;
    const text = [...(factor.label ?? shortDescription(factor) ?? factor.top_words[0] ?? "")]
      .slice(0, LONGEST)
      .join("");
    const near = placed.filter((other) => Math.abs(other.spot.top - top) <= 30);
    if (
      !text.trim() ||
      top < NAME_RISE + NAME_SIZE ||
      near.some((other) => Math.abs(other.spot.left - left) < other.half + 32)
    )
      continue;
    const half = ruler.measureText(text).width / 2 + 2;
    const isFree = near.every((other) => Math.abs(other.spot.left - left) > other.half + half + 28);
    if (isFree && left > half && left < width - half) placed.push({ text, half, spot });
  }
  return placed;
}

function atomMap(run, found, factors, params) {
  const { layers } = run.about;
  const rank = ({ label, importance, top_words, top_pieces }) =>
    (label ? 1e6 : 0) +
    Math.max(...importance) * (top_words[0] === top_pieces[0] && top_words[0].length > 2 ? 1 : 0.01);
  const points = found
    .map(({ factor, x, y }) => ({ factor: factors[factor], x, y }))
    .sort((a, b) => rank(b.factor) - rank(a.factor));
  const share = (value) => value >= 0 && value <= 1;
  const view = {
    x: numberIn(params.x, share, 0.5),
    y: numberIn(params.y, share, 0.5),
    zoom: numberIn(params.zoom, (zoom) => zoom >= 1 && zoom <= MOST_ZOOM, 1),
  };
  const height = Math.max(420, innerHeight - 210);
  const picture = svg("svg", { height, role: "img", "aria-label": "Map of the atoms" });
  const [holder, count] = [h(".picture.map"), h("span.note.grow", { role: "status" })];
  let [matching, width, visible, names, isMoving, saving] = [new Map(), 0, [], [], false, null];
  const unit = () => [view.zoom * (Math.min(width, 1.8 * height) - 60), view.zoom * (height - 50)];

  function draw() {
    const [across, down] = unit();
    const placed = points.map((point) => ({
      factor: matching.get(point.factor.factor) ?? point.factor,
      left: width / 2 + (point.x - view.x) * across,
      top: height / 2 + (point.y - view.y) * down,
    }));
    const inside = placed.filter(({ left, top }) => left > 0 && left < width && top > 0 && top < height);
    visible = inside.filter(({ factor }) => matching.has(factor.factor));
    const radius = Math.min(7, Math.max(2, 150 / Math.sqrt(inside.length)));
    const dot = ({ factor, left, top }) =>
      svg("circle.atom", {
        cx: left,
        cy: top,
        r: radius,
        fill: colour((LIGHTEST * layers.indexOf(factor.peak_layer)) / (layers.length - 1 || 1)),
      });
    const others = inside.filter(({ factor }) => !matching.has(factor.factor));
    names = placeNames(visible, width);
    const name = ({ text, spot }) =>
      svg("text.name", { x: spot.left, y: spot.top - NAME_RISE, "data-factor": spot.factor.factor }, text);
    fill(picture, svg("g.faded", others.map(dot)), svg("g", visible.map(dot).reverse()), names.map(name));
    point(null);
    fill(count, `${whole(visible.length)} of ${whole(points.length)} factors in view`);
  }

  function change(changes) {
    Object.assign(view, changes);
    for (const axis of "xy") view[axis] = Math.max(0, Math.min(1, view[axis]));
    draw();
    clearTimeout(saving); // browsers limit how often an address may change
    saving = setTimeout(
      () => holder.isConnected && remember({ x: view.x.toFixed(3), y: view.y.toFixed(3), zoom: view.zoom.toFixed(2) }),
      200,
    );
  }

  /** The point under (left, top) stays where it is. */
  function zoom(by, left = width / 2, top = height / 2) {
    const [[across, down], next] = [unit(), Math.max(1, Math.min(MOST_ZOOM, view.zoom * by))];
    const kept = 1 - view.zoom / next;
    change(
      next === 1
        ? { zoom: 1, x: 0.5, y: 0.5 }
        : {
            zoom: next,
            x: view.x + (kept * (left - width / 2)) / across,
            y: view.y + (kept * (top - height / 2)) / down,
          },
    );
  }

  const pan = (right, down) => change({ x: view.x + right / unit()[0], y: view.y + down / unit()[1] });
  /** A name is drawn over other factors' dots, so it comes first. */
  function at(left, top) {
    const isOnName = ({ spot, half }) =>
      Math.abs(spot.left - left) <= half && Math.abs(spot.top - NAME_RISE - NAME_SIZE / 3 - top) <= 0.7 * NAME_SIZE;
    const distance = (spot) => Math.hypot(spot.left - left, spot.top - top);
    return (
      names.find(isOnName)?.spot ??
      visible.filter((spot) => distance(spot) < 12).sort((a, b) => distance(a) - distance(b))[0]
    );
  }

  function step({ key }, from) {
    const by = { j: 1, k: -1 }[key];
    return by && visible.at(from ? (visible.indexOf(from) + by) % visible.length : 0);
  }

  const resized = (room) => {
    width = room;
    picture.setAttribute("width", width);
    draw();
    return picture;
  };
  holder.append(sized(height, resized));
  const point = pointing(holder, picture, { at, step, hint: "j and k go from factor to factor. Enter opens one." });
  picture.onwheel = (event) => {
    event.preventDefault();
    zoom(Math.exp(-event.deltaY / 400), event.offsetX, event.offsetY);
  };
  const fingers = new Map(); // where each pointer that is down was last seen
  const middle = (axis) => [...fingers.values()].reduce((sum, own) => sum + own[axis], 0) / fingers.size;
  const grip = () => {
    const [first, second = first] = fingers.values();
    return { x: middle("x"), y: middle("y"), apart: Math.hypot(first.x - second.x, first.y - second.y) };
  };
  picture.onpointerdown = ({ button, pointerId, clientX: x, clientY: y }) => {
    if (button) return;
    picture.setPointerCapture(pointerId);
    fingers.set(pointerId, { x, y });
    isMoving = fingers.size > 1;
  };
  picture.onpointermove = ({ pointerId, clientX: x, clientY: y }) => {
    const last = fingers.get(pointerId);
    if (!last || !(isMoving ||= Math.hypot(x - last.x, y - last.y) > MOST_SLIP)) return;
    const before = grip();
    fingers.set(pointerId, { x, y });
    const [after, box] = [grip(), picture.getBoundingClientRect()];
    pan(before.x - after.x, before.y - after.y);
    if (before.apart && after.apart) zoom(after.apart / before.apart, after.x - box.left, after.y - box.top);
  };
  picture.onpointerup = picture.onpointercancel = ({ pointerId }) => fingers.delete(pointerId);

  const onfound = (more) => {
    matching = new Map(more.map((factor) => [factor.factor, factor]));
    if (width) draw();
  };
  const search = factorSearch(run, factors, params.q ?? "", (q) => remember({ q }), onfound);
  search.start();
  const tools = h(
    ".row.tools",
    search.box,
    h(
      "span.segments",
      h("button", { onclick: () => zoom(1 / 1.6), "aria-label": "Zoom out" }, "−"),
      h("button", { onclick: () => zoom(1.6), "aria-label": "Zoom in" }, "+"),
    ),
    count,
    layers.length > 1 && colourKey("peak layer", layers[0], layers.at(-1), LIGHTEST),
  );
  const enter = (event) => {
    picture.focus();
    point(step(event, null), true);
  };
  const keys = {
    j: enter,
    k: enter,
    "+": () => zoom(1.6),
    "-": () => zoom(1 / 1.6),
    ArrowLeft: () => pan(-80, 0),
    ArrowRight: () => pan(80, 0),
    ArrowUp: () => pan(0, -80),
    ArrowDown: () => pan(0, 80),
  };
  return {
    keys,
    content: [
      tools,
      search.status,
      holder,
      h(
        "p.note",
        "t-SNE of the atoms. Neighbours are alike; larger distances mean little. Scroll or pinch to zoom, and drag to move. Point at a dot, tap it, or press j.",
      ),
    ],
  };
}

export function mapPage(run, params) {
  const keys = {};
  const make = async () => {
    const [points, factors] = await Promise.all([run.map(), run.factors()]);
    if (!points.length) return empty("No factor fires on this corpus.");
    const map = atomMap(run, points, factors, params);
    Object.assign(keys, map.keys);
    return [map.content, warnings(points.notes)];
  };
  return {
    title: "Map",
    content: load(h("section.card"), make, "Laying out the map, which takes a while the first time…"),
    keys,
  };
}

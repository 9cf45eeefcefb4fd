// The run at a glance.

import { href } from "./address.js";
import { chart, curve, sparkline } from "./charts.js";
import { card, empty, fixed, h, load, once, table, whole } from "./dom.js";
import { heatMap } from "./heat_map.js";
import { hasDepth, LEVELS, levelOf, levelTag, name, numberLink } from "./names.js";
import { quality } from "./quality.js";
import { start } from "./start.js";

const SITES = {
  residual: ", in the residual stream",
  mlp: ", at the MLPs' outputs",
  attention: ", at the attention's outputs",
};

function tiles(about) {
  const { model, layers, width, tokens, files, file_count, factors, penalty, held_out, settings, imported } = about;
  const corpus = file_count
    ? files.join(", ") + (file_count > files.length ? `, and ${whole(file_count - files.length)} more` : "")
    : about.omitted.includes("text")
      ? "left out of this export"
      : "text from Python";
  const tile = (title, value, note) => h(".tile", h(".note", title), h(".big", value), h(".note", note));
  return h(
    ".tiles",
    tile(
      "Model",
      h("bdi", { title: model }, model.split("/").pop()),
      `${layers.length} layer${layers.length > 1 ? "s" : ""} of width ${whole(width)}${(about.unit === "token" && SITES[settings.site]) || ""}`,
    ),
    tile("Corpus", `${whole(tokens)} ${about.unit}s`, h("bdi", corpus)),
    tile(
      "Dictionary",
      `${whole(factors)} factors`,
      settings.encoder === "imported"
        ? `an imported autoencoder${imported ? ` from ${imported}` : ""}, with its own activations`
        : (settings.tiers ? `in ${settings.tiers.length} tiers; ` : "") +
            (settings.encoder === "refit" ? "refitted codes, " : "") +
            `penalty ${Number(penalty.toPrecision(3))}, normalised by ${settings.normalize}` +
            (imported ? `; atoms from ${imported}, with factorize's codes and not their encoder's` : ""),
    ),
    held_out?.fvu == null
      ? tile("Held-out states", "none", "so the fit is not known")
      : tile(
          "Held-out variance",
          `${fixed(held_out.fvu)} unexplained`,
          (settings.encoder === "refit" ? "" : `${fixed(held_out.fvu_refit)} refitted, `) +
            `at ${fixed(held_out.l0, 0)} non-zeros`,
        ),
  );
}

function learning(points) {
  if (!points?.some(({ fvu }) => fvu != null))
    return empty("This run has no learning curve: its dictionary came from elsewhere, or no text was held out.");
  const steps = points.map(({ step }) => step);
  const figure = (key, title) => {
    const values = points.map((point) => point[key]);
    const marks = (x, y) => curve("ours", steps, values, x, y, steps.length < 30);
    return h(
      "figure",
      h("figcaption", title),
      chart({ title, xLabel: "step", xRange: [0, steps.at(-1)], yValues: values, marks }),
    );
  };
  return h(".columns.tight", figure("fvu", "Unexplained variance"), figure("l0", "Non-zeros a state"));
}

function levelCounts(factors) {
  const counts = Object.keys(LEVELS).map((level) => [
    level,
    factors.filter((factor) => levelOf(factor) === level).length,
  ]);
  const links = counts
    .filter(([, count]) => count)
    .map(([level, count]) =>
      h("a", { href: href("factors", { level }), title: LEVELS[level] }, `${whole(count)} ${level}`),
    );
  return h("span.row", links);
}

export function overviewPage(run) {
  const [factors, overview] = [once(run.factors), once(run.overview)];
  const later = (make) => load(h("div"), make);
  const examples = async () => {
    const [all, { highlights }] = await Promise.all([factors(), overview()]);
    const depth = (factor) => (hasDepth(run) ? [sparkline(factor.importance), levelTag(factor)] : []);
    const rows = highlights.map((number) => [numberLink(all[number]), ...depth(all[number]), name(all[number])]);
    return rows.length
      ? table(["#factor", ...(hasDepth(run) ? ["by layer", "level"] : []), "name"], rows)
      : empty("No factor fires on this corpus.");
  };
  const content = [
    start(run),
    tiles(run.about),
    hasDepth(run) &&
      card(
        "Where each factor matters",
        load(h("div"), async () => levelCounts(await factors()), null),
        later(async () => heatMap(await factors(), run.about.layers)),
      ),
    card(
      "Quality, beside controls",
      "at the same number of non-zeros; in the charts, lower is better",
      later(async () => quality(run, (await overview()).evaluation)),
    ),
    h(
      ".columns",
      card("Learning", "on held-out states, before the penalty is settled", learning(run.about.curve)),
      card(hasDepth(run) ? "Strong factors from each depth" : "Strong factors", null, later(examples)),
    ),
  ];
  return { title: "Overview", content };
}

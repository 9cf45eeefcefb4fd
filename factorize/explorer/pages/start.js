// What a newcomer can do with a run: the first thing on the overview.

import { href } from "./address.js";
import { card, h, load, whole } from "./dom.js";

const way = (address, title, ...about) => h("a.way", { href: address }, h("b", title), h("span.note", about));
const counted = (count, what) => `${whole(count)} ${what}${count === 1 ? "" : "s"}`;

async function ways(run) {
  const [factors, answers, studies] = await Promise.all([run.factors(), run.answers(), run.studies()]);
  const described = factors.filter(({ description }) => description?.text).length;
  const { chats, settings, unit } = run.about;
  const hasTokens = unit === "token";
  const tried = hasTokens ? "see its factors, and steer with one" : "see its factors, and the nearest texts";
  return [
    run.live && !hasTokens && way(href("topics"), "Topics", "what the corpus is about"),
    described
      ? way(
          href("factors", { sort: "-description" }),
          "Read the factors",
          `${counted(described, "description")}, best first`,
        )
      : way(href("factors", { sort: "-importance" }), "Read the factors", "the strongest first, with their top words"),
    settings.tiers && way(href("factors", { tier: 0 }), "Follow a family", "from a general factor to specific ones"),
    run.live && way(href("text"), chats ? "Try a text or a chat" : "Try a text", tried),
    run.live && hasTokens && way(href("predict"), "Explain a prediction", "which factors made the model answer so"),
    run.live &&
      way(href("table"), "Ask about your table", hasTokens ? "findings and flags" : "topics, findings and flags"),
    way(
      href("findings"),
      "Findings",
      answers.length ? counted(answers.length, "kept answer") : "what goes with a column of yours",
    ),
    studies.length > 0 && way(href("studies"), "Studies", `${whole(studies.length)} of the model itself`),
  ];
}

export function start(run) {
  const example = run.live ? "such as: a colour, or giving a reason" : "by a word, a description or a label";
  const query = h("input.grow", { name: "q", "aria-label": "Find a factor", placeholder: `Find a factor, ${example}` });
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = href("factors", { q: query.value });
  };
  return card(
    "Start here",
    "A factor is one direction in the model's states. Most stand for a word, a role or a topic.",
    h("form.row", { onsubmit }, query, h("button.primary", "Find")),
    load(h(".ways"), () => ways(run), null),
  );
}

"""The answer of `relate` as a page, for the explorer and for a file."""

from factorize.questions.relate.result import CLASSES, Example, Finding, Relation
from factorize.questions.relate.views import wording
from factorize.render.elements import Element, card, element, factor_link, own_text, table
from factorize.render.text import printable


def _interval(finding: Finding, low: float, high: float) -> Element:
    """Draw one line of the forest plot, on an axis from `low` to `high`."""

    def at(value: float) -> str:
        return f"{4 + 92 * (value - low) / (high - low):.1f}%"

    return element(
        f"svg.interval.{'up' if finding.effect > 0 else 'down'}",
        element("line.axis", x1=at(0), x2=at(0), y1=0, y2="100%"),
        element("line.range", x1=at(finding.interval[0]), x2=at(finding.interval[1]), y1="50%", y2="50%"),
        element("circle", cx=at(finding.effect), cy="50%", r=4),
        aria_hidden="true",
    )


def _forest(found: Relation, findings: list[Finding], links: bool) -> Element:
    ends = [0.0, *(end for finding in (*found.findings, *found.unconfirmed) for end in finding.interval)]
    has_classes, rows = found.kind == CLASSES, []
    for finding in findings:
        names = [own_text(wording.name(finding)), *[own_text(finding.outcome or "")] * has_classes]
        link, line = factor_link(finding.factor, finding.layer, links), _interval(finding, min(ends), max(ends))
        rows.append([link, *names, line, *wording.numbers(found, finding)])
    return table(["#factor", "fires on", *["class"] * has_classes, "", "#effect", "#95% interval", "#p"], rows)


def _marked(example: Example) -> Element:
    parts, done, text = list[Element | str](), 0, printable(example.text)
    for mark in example.marks:
        token = element("mark.raises", text[mark.start : mark.end], title=f"{mark.activation:.1f}")
        parts += [text[done : mark.start], token]
        done = mark.end
    return element("span.flow", *parts, text[done:], dir="auto")


def _example(example: Example) -> Element:
    outcome, place = own_text(example.outcome), own_text(example.source.place)
    return element("li", element("span.chip", outcome), _marked(example), element("span.note", place))


def _finding(found: Relation, finding: Finding, links: bool) -> Element:
    agreeing = [_example(example) for example in finding.examples if not example.is_counter]
    counter = [_example(example) for example in finding.examples if example.is_counter]
    effect = f"{wording.effect_text(found, finding.effect)} ({wording.interval_text(found, finding)})"
    link = factor_link(finding.factor, finding.layer, links)
    heading = element("h2", "Factor ", link, ": ", own_text(wording.name(finding)))
    return element(
        "section.card",
        element("header", heading, element("b", finding.outcome and own_text(f"{finding.outcome} "), effect)),
        (text := wording.description(finding)) and element("p.note", own_text(text)),
        element("p", own_text(wording.plain_means(found, finding))),
        element("ul.examples", *agreeing),
        element("h3", "Counter-examples" if counter else "No testing row with this factor goes against it."),
        element("ul.examples", *counter),
    )


def relation_page(found: Relation, links: bool) -> Element:
    """Return the page. With `links`, each factor opens in the explorer."""
    about_effects = (
        f"An effect is a difference in {wording.unit(found)}. It compares rows with the factor and rows without it, "
        "with the controls and the other chosen factors held fixed. An interval is for one effect, and p is corrected."
    )
    rows = ([own_text(name), f"{score:.3f}"] for name, score in wording.baselines(found))
    scores = table(["predicted from", f"#{wording.METRIC_NAMES[found.metric]}"], rows)
    words = found.words and element("p.note", "The words: ", own_text(", ".join(found.words)))
    return element(
        "article.answer",
        element("h1", own_text(wording.title(found))),
        element("p.note", own_text(wording.method(found))),
        element("p.finding", own_text(f"{wording.verdict(found)} {wording.CAUTION * bool(found.findings)}")),
        *(element("p.warning", own_text(remark)) for remark in wording.remarks(found)),
        found.findings and card("Findings", printable(about_effects), _forest(found, found.findings, links)),
        card("Beside baselines", "Each is fitted to the rows that chose, and scored on the others.", scores, words),
        *(_finding(found, finding, links) for finding in found.findings),
        found.unconfirmed
        and card("Chosen, but not confirmed", "These may be chance.", _forest(found, found.unconfirmed, links)),
    )

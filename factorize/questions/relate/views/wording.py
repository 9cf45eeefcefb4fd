"""The sentences and number formats that all views of `relate` share. They speak of association, never of cause."""

from factorize.factors.descriptions import credit
from factorize.questions.relate.result import Effect, Finding, Relation
from factorize.tables.kinds import CLASSES, DATE, NUMBER, YES_NO, number_text

METRIC_NAMES = {"auc": "AUC", "macro_auc": "mean AUC of the classes", "r2": "R²"}
_WORDS_LISTED = 20
CAUTION = "A finding is an association in this table. It does not show that the words cause the outcome."


def title(found: Relation) -> str:
    return f"What goes with {found.target} in {found.table}" + f", where {' and '.join(found.within)}" * bool(
        found.within
    )


def unit(found: Relation) -> str:
    """Return the unit in which an effect is measured."""
    if found.kind == NUMBER:
        return found.target + (f", in {'days' if found.unit == DATE else found.unit}" if found.unit else "")
    which = f"{found.target} = {found.classes[1]}" if found.kind == YES_NO else "the class"
    return f"share of {which}, in points"


def _number(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e9 else f"{value:{sign}#.3g}"


def effect_text(found: Relation, value: float) -> str:
    return _number(value, "+") if found.kind == NUMBER else f"{100 * value:+.1f}"


def interval_text(found: Relation, finding: Finding) -> str:
    return " to ".join(effect_text(found, end) for end in finding.interval)


def p_text(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.2g}"


def numbers(found: Relation, finding: Finding) -> list[str]:
    """Return the cells for a finding's effect, interval and p-value."""
    return [effect_text(found, finding.effect), interval_text(found, finding), p_text(finding.p)]


def description(finding: Finding) -> str:
    """Say how well a finding's name fits this table, and which other factors say the same."""
    found, merged = finding.naming, ", ".join(map(str, finding.merged))
    scored = f"Its name on held-out rows: {credit(found)}." if found and found.text == finding.name else ""
    return f"{scored} {f'It includes factor(s) {merged}, which say the same.' * bool(merged)}".strip()


def other_effects(found: Relation, findings: list[Finding]) -> dict[str, list[str]]:
    """Return the further columns of a table of findings, by their headings. A star marks a corrected p under 0.05."""

    def cell(effect: Effect | None) -> str:
        return f"{effect_text(found, effect.size)}{'*' if effect.p < 0.05 else ' '}" if effect else ""

    columns = {
        "#held": [cell(own.beside_general) for own in findings],
        "#verified": [(cell(own.verified.effect) or "untested") if own.verified else "" for own in findings],
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def about_effects(found: Relation) -> str:
    columns = other_effects(found, found.findings)
    general = " “Held” is that with the general findings held fixed too." * ("#held" in columns)
    verified = " “Verified” is the effect of the name itself, as a model marks it." * ("#verified" in columns)
    return f"An effect is a difference in {unit(found)}.{general}{verified}" + " A star is p < 0.05." * bool(columns)


def verification(found: Relation, finding: Finding) -> str:
    if not (own := finding.verified):
        return ""
    said = f"{own.by} judged {own.rows} rows by “{own.claim}” and marked {own.marked}."
    said += f" Of those, {own.agreement:.0%} have the factor." * bool(own.marked)
    if not own.effect:
        return f"{said} Too few rows have the mark, or lack it, for a test."
    low, high = (effect_text(found, end) for end in own.effect.interval)
    size = effect_text(found, own.effect.size)
    return f"{said} The effect of its mark is {size} ({low} to {high}, p {p_text(own.effect.p)})."


def sections(found: Relation) -> list[tuple[str, list[Finding]]]:
    """Return the specific and the general findings under their headings."""
    specific, general = ([own for own in found.findings if own.is_general == kind] for kind in (False, True))
    named = [
        ("Specific findings" if general else "Findings", specific),
        ("General findings, which restate the outcome", general),
    ]
    return [(heading, findings) for heading, findings in named if findings]


def _percent(share: float) -> str:
    return f"{share:.{int(0 < share < 0.1)}%}"


def plain_means(found: Relation, finding: Finding) -> str:
    """Give the outcome with and without a factor, and say so if the controls or other factors change that picture."""
    means = finding.mean_with, finding.mean_without
    if found.kind == NUMBER:
        shown = (number_text(mean, DATE) if found.unit == DATE else _number(mean) for mean in means)
        plain = "Their mean {} is {}, against {} in the others.".format(found.target, *shown)
    else:
        with_it, without = map(_percent, means)
        plain = f"Of those, {with_it} have {found.target} = {finding.outcome}, against {without} of the others."
    is_hidden = (means[0] - means[1]) * finding.effect < finding.effect**2 / 2
    hidden = " So its effect shows only among rows that are alike in the controls and in the other factors."
    return f"It is present in {_percent(finding.share)} of the rows. {plain}{hidden * is_hidden}"


def method(found: Relation) -> str:
    kind = {
        YES_NO: " against ".join(found.classes[::-1]),
        CLASSES: f"{len(found.classes)} classes",
        NUMBER: "a date" if found.unit == DATE else "a number",
    }
    grouped = f" Rows with the same {found.group} stayed together." if found.group else ""
    grouped += f" Rows were compared within {found.blocks} blocks." * bool(found.blocks)
    tried = f", the best of {', '.join(map(str, found.layers_tried))}" * (len(found.layers_tried) > 1)
    return (
        f"{found.rows:,} rows; {found.target} is {kind[found.kind]}. {found.choosing:,} distinct rows chose "
        f"{len(found.factors)} factor(s) at layer {found.layer}{tried}. {found.testing:,} others tested them.{grouped} "
        f"Held fixed: {', '.join(found.controls)}."
    )


def verdict(found: Relation) -> str:
    if not found.findings:
        return f"No factor was confirmed to go with {found.target}. A weak association may need more rows to show."
    chosen = len(found.factors) - sum(len(own.merged) for own in (*found.findings, *found.unconfirmed))
    what = "factors" if chosen == len(found.factors) else "groups of like factors"
    return (
        f"{len(found.findings)} of the {chosen} {what} go with {found.target} in rows that did not choose them, at a "
        "corrected p under 0.05."
    )


def baselines(found: Relation) -> list[tuple[str, float]]:
    return [
        (f"{len(found.factors)} factors", found.score),
        *([("TF-IDF on all words", found.score_tfidf)] if found.score_tfidf is not None else []),
        (f"{len(found.words)} words", found.score_words),
        ("the whole state", found.score_state),
        (", ".join(found.controls) + " alone", found.score_controls),
        ("factors for a shuffled target", found.score_shuffled),
    ]


def remarks(found: Relation) -> list[str]:
    """Return what a reader must not miss: rows that were left out, and words that do as well."""
    left_out = [f"Left out {count:,} row(s) with {cause}." for cause, count in found.left_out.items()]
    words = f"Plain words do as well here, and may be the simpler account: {', '.join(found.words[:_WORDS_LISTED])}."
    return [*left_out, *found.notes, *[words] * bool(found.words_do_as_well and found.findings)]

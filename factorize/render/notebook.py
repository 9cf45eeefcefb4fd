"""Results as static HTML. Notebooks drop scripts and style sheets, so styles are inline and suit light and dark."""

from collections.abc import Iterable, Sequence
from html import escape

from factorize.corpus.words import trim
from factorize.display import DisplayedList, as_html
from factorize.factors.contexts import Context, Located, spelled_out
from factorize.factors.descriptions import NO_RULE, Description, credit
from factorize.factors.factor import Factor, WordFactor
from factorize.factors.family import Family
from factorize.factors.info import RunInfo, codes_text, tiers_text
from factorize.questions.attribute.result import Attribution
from factorize.questions.explain.explanation import ExplainedContext, Explanation
from factorize.questions.explain.shading import Weighed, stretches
from factorize.questions.find.result import FoundFactor
from factorize.questions.relate.result import Finding, Relation, bracketed
from factorize.questions.relate.views import wording
from factorize.questions.search.matches import Match

_ROWS = 50
_RAISES, _LOWERS = "230,140,0", "60,150,230"
_WORD = "font-weight:600;text-decoration:underline"


def _block(content: str) -> str:
    """The classes keep MathJax from reading the text between two dollar signs as a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.5">{content}</div>'


def _own(text: str) -> str:
    """Users' text, whose direction does not spill into what stands beside it."""
    return f"<bdi>{escape(text)}</bdi>"


def _dim(content: str) -> str:
    return f'<span style="opacity:.65">{content}</span>'


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Cells are HTML."""

    def row(tag: str, cells: Sequence[object]) -> str:
        return "".join(f'<{tag} style="text-align:start;padding:.25em .6em">{cell}</{tag}>' for cell in cells)

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows)
    head = f"<thead><tr>{row('th', headers)}</tr></thead>" if headers else ""
    return f'<table style="table-layout:auto;margin-left:0">{head}<tbody>{body}</tbody></table>'


def _bars(values: Sequence[float]) -> str:
    peak, width = max(values), max(1, min(6, 120 // len(values)))
    style = f"display:inline-block;width:{width}px;margin-right:1px;background:rgb({{}});height:{{:.0f}}px"
    shapes = ((_RAISES if value == peak > 0 else _LOWERS, 1 + 19 * value / (peak or 1)) for value in values)
    bars = "".join(f'<span style="{style.format(*shape)}"></span>' for shape in shapes)
    return f'<span style="white-space:nowrap">{bars}</span>'


def _word(word: str, piece: str) -> str:
    if not word.strip():
        return _own(repr(word))
    before, piece, after = map(escape, word.partition(piece) if piece else ("", word, ""))
    return f"<bdi>{before and _dim(before)}{piece}{after and _dim(after)}</bdi>"


@as_html.register
def _description(found: Description) -> str:
    return _block(f"{_own(found.text or NO_RULE)} {_dim(_own(f'({credit(found)})'))}")


def _found_cell(factor: FoundFactor) -> str:
    fired = (_shaded(span.text[span.start : span.end], _RAISES, 1, True, "") for span in factor.spans)
    return " ".join([f"{factor.score:.2f}", *fired])


def _factor_table(factors: Sequence[Factor]) -> str:
    is_described = any(factor.description for factor in factors)
    rows = (
        [
            f"<b>{factor.factor}</b>",
            *[factor.tier] * (factor.tier is not None),
            factor.level or "dead",
            "" if factor.peak_layer is None else factor.peak_layer,
            _bars(factor.importance),
            f"{factor.density:.2%}",
            _dim("(position) ") * factor.positional + " · ".join(map(_word, factor.top_words, factor.top_pieces)),
            _own(factor.label or ""),
            *[_description(factor.description) if factor.description else ""] * is_described,
            *([_found_cell(factor)] if isinstance(factor, FoundFactor) else []),
            *([f"{factor.word_share:.0%} at layer {factor.word_layer}"] if isinstance(factor, WordFactor) else []),
        ]
        for factor in factors
    )
    tier = ["tier"] * (factors[0].tier is not None)
    headers = ["factor", *tier, "level", "peak layer", "by layer", "fires", "top words", "label"]
    headers += ["description"] * is_described + ["match"] * isinstance(factors[0], FoundFactor)
    return _table(headers + ["the word's share"] * isinstance(factors[0], WordFactor), rows)


def _shaded(piece: str, colour: str, shade: float, is_word: bool, title: str) -> str:
    style = f"background:rgba({colour},{0.6 * shade:.2f});{_WORD * is_word}"
    return f'<span style="{style}" title="{title}">{escape(piece)}</span>'


def _weighed(weighed: Weighed) -> str:
    parts = []
    for at in stretches(weighed):
        piece, colour = weighed.text[at.start : at.end], _RAISES if at.weight > 0 else _LOWERS
        is_plain = not (at.weight or at.is_word)
        parts.append(escape(piece) if is_plain else _shaded(piece, colour, at.shade, at.is_word, f"{at.weight:+.2f}"))
    return f'<div dir="auto">{"".join(parts)}</div>'


def _line(context: Located) -> str:
    if isinstance(context, ExplainedContext):
        return _weighed(context)
    text, *span = spelled_out(context)
    start, end = trim(text, *span)
    before = "…" * (start > 70) + text[max(0, start - 70) : start]
    after = text[end : end + 50] + "…" * (len(text) > end + 50)
    return f'<div dir="auto">{escape(before)}{_shaded(text[start:end], _RAISES, 1, True, "")}{escape(after)}</div>'


def _origin(context: Located) -> str:
    return context.source.place + (f", {context.role}" if context.role else "")


def _context_table(contexts: Sequence[Context | Match]) -> str:
    rows = (
        [f"{c.activation if isinstance(c, Context) else c.score:.2f}", c.layer, _line(c), _dim(_own(_origin(c)))]
        for c in contexts
    )
    return _table(["activation" if isinstance(contexts[0], Context) else "cosine", "layer", "context", "source"], rows)


@as_html.register(Factor)
@as_html.register(Located)
def _one(result: Factor | Located) -> str | None:
    return _several(DisplayedList([result]))


@as_html.register
def _several(results: DisplayedList) -> str | None:
    shown = results[:_ROWS]
    rest = _dim(f"The first {_ROWS} of {len(results):,}. Slice the list for others.") * (len(results) > _ROWS)
    for kind, table in ((Factor, _factor_table), (Context | Match, _context_table)):
        if shown and all(isinstance(result, kind) for result in shown):
            return _block(table(shown) + rest)
    return None


@as_html.register
def _family(found: Family) -> str:
    sections = {"It fires under": found.parents[:_ROWS], "These fire under it": found.children[:_ROWS]}
    relatives = "".join(f"<p>{title}</p>{_factor_table(factors)}" for title, factors in sections.items() if factors)
    return _block(_factor_table([found.factor]) + relatives)


@as_html.register
def _explanation(found: Explanation) -> str:
    name = f"<b>Factor {found.factor}</b> {_own(found.label or '')}"
    about = f"activation {found.activation:.2f} at layer {found.layer}, weighed by {found.method}:"
    key = f"{_shaded('raises', _RAISES, 1, False, '')} {_shaded('lowers', _LOWERS, 1, False, '')}"
    return _block(f"<p>{name} {_dim(about)} {key}</p>{_weighed(found)}")


@as_html.register
def _relation(found: Relation) -> str:
    def example(finding: Finding) -> str:
        return _own(bracketed(finding.examples[0])) if finding.examples else ""

    rows = (
        [
            f"<b>{finding.factor}</b>",
            _own(wording.name(finding)),
            _own(finding.outcome or ""),
            f"{wording.effect_text(found, finding.effect)} {_dim(f'({wording.interval_text(found, finding)})')}",
            escape(wording.p_text(finding.p)),
            example(finding),
        ]
        for finding in found.findings
    )
    scores = "; ".join(f"{name} {score:.3f}" for name, score in wording.baselines(found))
    said = [wording.method(found), f"{wording.METRIC_NAMES[found.metric]}: {scores}.", *wording.remarks(found)]
    lines = "".join(f"<p>{_own(line)}</p>" for line in [*said, wording.verdict(found)])
    listed = _table(["factor", "fires on", "class", "effect", "p", "example"], rows) + _dim(wording.CAUTION)
    return _block(f"<p><b>{_own(wording.title(found))}</b></p>{lines}{listed * bool(found.findings)}")


@as_html.register
def _attribution(found: Attribution) -> str:
    from factorize.questions.attribute.views.graph import graph
    from factorize.questions.attribute.views.one_text import summary, title
    from factorize.render.elements import as_markup

    heading = f"<p><b>{_own(title(found))}</b> {_own(found.text)}</p><p>{_dim(_own(summary(found)))}</p>"
    return _block(f'{heading}<div style="overflow-x:auto">{as_markup(graph(found, links=False))}</div>')


def run_html(info: RunInfo, highlights: Sequence[Factor]) -> str:
    rows = [
        ["model", f"{_own(info.model)}, {len(info.layers)} layer(s) of width {info.width:,}"],
        ["corpus", f"{info.tokens:,} tokens in {info.windows:,} windows"],
    ]
    if info.penalty is not None:
        rows.append(["dictionary", f"{info.factors:,} factors, {codes_text(info)}"])
    if tiers := tiers_text(info):
        rows.append(["tiers", tiers])
    if (held := info.held_out) and held["fvu"] is not None:
        figures = "{l0:.1f} non-zeros leave {fvu:.3f} of the variance unexplained, or {fvu_refit:.3f} when refitted"
        rows.append(["held out", figures.format(**held)])
    if waiting := [name for name, stage in info.stages.items() if stage["state"] != "finished"]:
        rows.append(["unfinished", escape(", ".join(waiting))])
    examples = f"<p>Strong factors from each depth</p>{_factor_table(highlights)}" if highlights else ""
    return _block(f"<p><b>Run {_own(info.path)}</b></p>{_table([], rows)}{examples}")

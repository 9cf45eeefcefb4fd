"""Results as static HTML. Notebooks drop scripts and style sheets, so styles are inline and suit light and dark."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from typing import Any

from factorize.corpus.words import trim
from factorize.display import HTML_ROWS, html_block
from factorize.factors.contexts import Located, spelled_out
from factorize.factors.descriptions import Description, credit
from factorize.factors.factor import Factor, WordFactor
from factorize.factors.family import Family
from factorize.factors.info import RunInfo, info_rows

_RAISES, _LOWERS = "230,140,0", "60,150,230"
_WORD = "font-weight:600;text-decoration:underline"


def own(text: str) -> str:
    """Return a user's text as HTML, whose direction does not spill into what stands beside it."""
    return f"<bdi>{escape(text)}</bdi>"


def dim(content: str) -> str:
    return f'<span style="opacity:.65">{content}</span>'


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a table of cells that are HTML already."""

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
        return own(repr(word))
    before, piece, after = map(escape, word.partition(piece) if piece else ("", word, ""))
    return f"<bdi>{before and dim(before)}{piece}{after and dim(after)}</bdi>"


def description_html(found: Description) -> str:
    return f"{own(found.text_or_lack)} {dim(own(f'({credit(found)})'))}"


def factors_html(factors: Sequence[Factor], more: Mapping[str, list[str]] | None = None) -> str:
    """Return a table of factors. `more` has the cells of further columns, by their headers."""
    shares = [f"{f.word_share:.0%} at layer {f.word_layer}" for f in factors if isinstance(f, WordFactor)]
    more = {**(more or {}), **({"the word's share": shares} if shares else {})}
    is_described = any(factor.description for factor in factors)
    rows = (
        [
            f"<b>{factor.factor}</b>",
            *[factor.tier] * (factor.tier is not None),
            factor.level or "dead",
            "" if factor.peak_layer is None else factor.peak_layer,
            _bars(factor.importance),
            f"{factor.density:.2%}",
            dim("(position) ") * factor.positional + " · ".join(map(_word, factor.top_words, factor.top_pieces)),
            own(factor.label or ""),
            *[description_html(factor.description) if factor.description else ""] * is_described,
            *cells,
        ]
        for factor, *cells in zip(factors, *more.values(), strict=True)
    )
    tier = ["tier"] * (factors[0].tier is not None)
    headers = ["factor", *tier, "level", "peak layer", "by layer", "fires", "top words", "label"]
    return table([*headers, *["description"] * is_described, *more], rows)


def shaded(piece: str, shade: float, is_word: bool, title: str = "") -> str:
    """Return a piece of text on a colour: orange for a `shade` from 0 to 1, and blue for one down to -1."""
    style = f"background:rgba({_RAISES if shade > 0 else _LOWERS},{0.6 * abs(shade):.2f});{_WORD * is_word}"
    return f'<span style="{style}" title="{title}">{escape(piece)}</span>'


def _line(context: Located) -> str:
    text, *span = spelled_out(context)
    start, end = trim(text, *span)
    before = "…" * (start > 70) + text[max(0, start - 70) : start]
    after = text[end : end + 50] + "…" * (len(text) > end + 50)
    return f'<div dir="auto">{escape(before)}{shaded(text[start:end], 1, True)}{escape(after)}</div>'


def contexts_html(
    contexts: Sequence[Located], line: Callable[[Any], str] = _line, figure: tuple[str, str] = ("activation",) * 2
) -> str:
    """Return a table of contexts. `line` draws one, and `figure` is the header and the field of the first column."""

    def row(context: Located) -> list[object]:
        origin = context.source.place + (f", {context.role}" if context.role else "")
        return [f"{getattr(context, figure[1]):.2f}", context.layer, line(context), dim(own(origin))]

    return table([figure[0], "layer", "context", "source"], map(row, contexts))


def family_html(found: Family) -> str:
    sections = {"It fires under": found.parents[:HTML_ROWS], "These fire under it": found.children[:HTML_ROWS]}
    relatives = "".join(f"<p>{title}</p>{factors_html(factors)}" for title, factors in sections.items() if factors)
    return factors_html([found.factor]) + relatives


def run_html(info: RunInfo, highlights: Sequence[Factor]) -> str:
    rows = [[name, own(value)] for name, value in info_rows(info).items() if name != "run"]
    examples = f"<p>Strong factors from each depth</p>{factors_html(highlights)}" if highlights else ""
    return html_block(f"<p><b>Run {own(info.path)}</b></p>{table([], rows)}{examples}")

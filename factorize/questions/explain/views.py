"""Text shaded by token weights, in the terminal and in a notebook."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from factorize.corpus.words import trim
from factorize.factors.contexts import Context
from factorize.questions.explain.explanation import ExplainedContext, Explanation
from factorize.render import notebook
from factorize.render.tables import activation_text, is_coloured, number_column, piece_text, plain_table, print_heading
from factorize.render.text import printable, seen_text
from factorize.session import Session

Weighed = Explanation | ExplainedContext
# Orange and blue, which colour-blind readers can tell apart, from faint to strong.
_RAISES = [f"black on color({number})" for number in (230, 223, 215, 208)]
_LOWERS = [f"black on color({number})" for number in (195, 153, 117, 75)]
_LEADING = 8


@dataclass(frozen=True)
class Stretch:
    start: int
    end: int
    weight: float = 0
    shade: float = 0  # from 0 to 1
    is_word: bool = False


def by_span(weighed: Weighed) -> dict[tuple[int, int], float]:
    """Return the weight of each span. The tokens for the bytes of one character share a span, so theirs add up."""
    weights: dict[tuple[int, int], float] = defaultdict(float)
    for token in weighed.tokens:
        weights[trim(weighed.text, token.start, token.end)] += token.weight
    return weights


def stretches(weighed: Weighed) -> list[Stretch]:
    """Return the stretches of a text: each token, and the gap before it."""
    weights, word = by_span(weighed), trim(weighed.text, weighed.start, weighed.end)
    # Full shade needs at least a quarter of the activation, so that a context which hardly matters looks pale.
    full = max(weighed.activation / 4, *(abs(weight) * (span != word) for span, weight in weights.items()), 1e-30)
    found, done = [], min(weights)[0]
    for (start, end), weight in sorted(weights.items()):
        token = Stretch(max(start, done), end, weight, min(abs(weight) / full, 1), (start, end) == word)
        found += [Stretch(done, start), token]
        done = max(done, end)
    return found


def shaded(weighed: Weighed, coloured: bool) -> Text:
    """Return a shaded text. Without colour, the word is in brackets, and strong tokens are followed by weights."""
    text, line = printable(weighed.text), Text(overflow="fold")
    for at in stretches(weighed):
        piece, shade = text[at.start : at.end], int(at.shade * 4 + 0.4)
        style = (_RAISES if at.weight > 0 else _LOWERS)[shade - 1] if shade else ""
        if at.is_word:
            piece, style = piece if coloured else f"[{piece}]", f"bold underline {style}"
        elif shade > 1 and not coloured:
            piece += f"{{{at.weight:+.1f}}}"
        line.append(piece, style)
    return line


def _key(console: Console) -> Text:
    if not is_coloured(console):
        return Text("[the word]; {a strong token's weight}")
    return Text.assemble(("the word", "bold underline"), "  ", ("raises", _RAISES[-1]), " ", ("lowers", _LOWERS[-1]))


def _explanation_view(console: Console, explanation: Explanation) -> Group:
    if not explanation.activation:
        return Group(f"activation 0 at layer {explanation.layer}")
    table = plain_table(number_column("weight"), Column("token"), Column(""))
    word = trim(explanation.text, explanation.start, explanation.end)
    leading = sorted(by_span(explanation).items(), key=lambda entry: -abs(entry[1]))[:_LEADING]
    for (start, end), weight in leading:
        if abs(weight) >= 0.005:
            bar = Text("█" * round(20 * abs(weight / leading[0][1])), "dark_orange" if weight > 0 else "steel_blue1")
            note = Text(" the word itself" if (start, end) == word else "", "dim")
            table.add_row(f"{weight:+.2f}", piece_text(explanation.text[start:end]), Text.assemble(bar, note))
    about = f"activation {explanation.activation:.2f} at layer {explanation.layer}, weighed by {explanation.method}:  "
    return Group(Text.assemble(about, _key(console)), "", shaded(explanation, is_coloured(console)), "", table)


def explained_contexts(console: Console, contexts: Sequence[Context]) -> Group:
    """Show each context as its whole window, since the token that matters may be far from the word."""
    parts: list[RenderableType] = []
    for layer in dict.fromkeys(context.layer for context in contexts):
        table = Table.grid(Column(no_wrap=True), Column(), padding=(1, 1))
        for context in contexts:
            if context.layer == layer and isinstance(context, ExplainedContext):
                table.add_row(activation_text(context.activation), shaded(context, is_coloured(console)))
        parts += ["", Text.assemble((f"layer {layer}  ", "bold"), _key(console)), "", table]
    return Group(*parts)


def print_explain(screen: Console, session: Session, _: Any, found: Explanation) -> None:
    print_heading(screen, session, found.factor)
    screen.print(*[seen_text(found.seen)] * bool(found.seen.ids), _explanation_view(screen, found))


def _weighed_html(weighed: Weighed) -> str:
    parts = []
    for at in stretches(weighed):
        piece, shade = weighed.text[at.start : at.end], at.shade if at.weight > 0 else -at.shade
        is_plain = not (at.weight or at.is_word)
        parts.append(escape(piece) if is_plain else notebook.shaded(piece, shade, at.is_word, f"{at.weight:+.2f}"))
    return f'<div dir="auto">{"".join(parts)}</div>'


def contexts_html(contexts: Sequence[ExplainedContext]) -> str:
    return notebook.contexts_html(contexts, _weighed_html)


def explanation_html(found: Explanation) -> str:
    name = f"<b>Factor {found.factor}</b> {notebook.own(found.label or '')}"
    about = f"activation {found.activation:.2f} at layer {found.layer}, weighed by {found.method}:"
    key = f"{notebook.shaded('raises', 1, False)} {notebook.shaded('lowers', -1, False)}"
    return f"<p>{name} {notebook.dim(about)} {key}</p>{_weighed_html(found)}"

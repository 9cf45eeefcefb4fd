"""Descriptions and their scores in the terminal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from factorize.factors.descriptions import BY_PHRASE, BY_RULE, rule_description
from factorize.factors.factor import LEVELS, Factor, describe_factor
from factorize.questions.describe.question import DescribeRequest
from factorize.questions.describe.rules import RuleMatch
from factorize.render.console import ROWS_ON_A_TERMINAL, command, note, suggest
from factorize.render.tables import is_coloured, label_text, number_column, plain_table
from factorize.render.text import TOKEN_STYLE, printable, words_text
from factorize.session import Session

_GOOD = {True: 0.6, False: 0.7}  # a rule's F1, and a language model's accuracy


def description_table(console: Console, factors: Sequence[Factor]) -> Table:
    """Return a table of descriptions. Unlike the table of factors, it never cuts one short."""
    numbers = map(number_column, ("factor", "score", "control"))
    words = Column("top words", no_wrap=True, max_width=console.width // 4)
    table = plain_table(*numbers, Column("by", no_wrap=True, max_width=16), Column("description"), words)
    for factor in factors:
        if found := factor.description:
            cells: list[str | Text] = [f"{found.score:.2f}", f"{found.control:.2f}", Text(printable(found.by))]
            text = Text(printable(found.text)) if found.text else Text(found.text_or_lack, "dim")
            text.append(f"\n{printable(found.remark)}" * bool(found.remark), "italic")
        else:
            cells, text = ["", "", ""], Text("not described" if factor.level else "never fires", "dim")
        text = Text.assemble(text, ("\nyour label: ", "dim"), label_text(factor.label)) if factor.label else text
        table.add_row(str(factor.factor), *cells, text, words_text(factor.top_words, factor.top_pieces))
    return table


def score_summary(factors: Sequence[Factor]) -> Table:
    """Return the spread of the scores by level, beside the controls. A failed search counts with its score."""
    described = [(factor.level, factor.description) for factor in factors if factor.description]
    is_rule = all(found.by in (BY_RULE, BY_PHRASE) for _, found in described)
    headers = ["factors", "described", f"{_GOOD[is_rule]} or more", "quartiles of " + ("F1" if is_rule else "accuracy")]
    table = plain_table(Column("level"), *map(number_column, [*headers, "mean", "control"]))
    for level in (*LEVELS, "all"):
        if own := [found for at, found in described if level in (at, "all")]:
            scores, has_text = np.array([found.score for found in own]), np.array([bool(found.text) for found in own])
            shares = [f"{mask.mean():.0%}" for mask in (has_text, has_text & (scores >= _GOOD[is_rule]))]
            quartiles = " ".join(f"{score:.2f}" for score in np.quantile(scores, [0.25, 0.5, 0.75]))
            means = [f"{np.mean(values):.2f}" for values in (scores, [found.control for found in own])]
            table.add_row(level, f"{len(own):,}", *shares, quartiles, *means)
    return table


def matches_text(console: Console, texts: list[str], matches: Sequence[RuleMatch]) -> Text:
    by_text = ([match for match in matches if match.row == row] for row in range(len(texts)))
    return Text("\n").join(_marked(console, text, own) for text, own in zip(texts, by_text, strict=True))


def _marked(console: Console, text: str, matches: Sequence[RuleMatch]) -> Text:
    if not matches:
        return Text("The rule is true of no token of this text.", "dim")
    shown, at, text = Text(), 0, printable(text)
    for match in matches:
        if piece := text[max(at, match.start) : match.end]:
            shown.append(text[at : match.start]).append(piece if is_coloured(console) else f"[{piece}]", TOKEN_STYLE)
            at = match.end
    return shown.append(text[at:])


def print_describe(screen: Console, session: Session, request: DescribeRequest, found: list[Any]) -> None:
    if request.on and request.factors:
        [factor], reader = request.factors, session.reader
        described = replace(describe_factor(reader, factor), description=rule_description(reader, factor))
        screen.print(description_table(screen, [described]))
        screen.print(matches_text(screen, request.on, found))
    elif request.factors:
        screen.print(description_table(screen, found))
    else:
        step, run = -(-len(found) // (ROWS_ON_A_TERMINAL // 2)), session.folder.name
        note("Some factors, evenly spaced by number:")
        screen.print(description_table(screen, found[::step]), "", score_summary(found))
        suggest(command("find", run, "numbers"), command("factors", run), command("serve", run))

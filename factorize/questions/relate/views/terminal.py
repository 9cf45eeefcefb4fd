"""Findings for the terminal."""

from rich.console import Console, Group, RenderableType
from rich.table import Column
from rich.text import Text

from factorize.questions.relate.result import CLASSES, Example, Finding, Relation, bracketed
from factorize.questions.relate.views import wording
from factorize.render.tables import is_coloured, number_column, plain_table
from factorize.render.text import TOKEN_STYLE, printable

_IN_FULL = 3  # findings whose examples are shown


def _example(console: Console, found: Relation, example: Example) -> Text:
    text = Text(printable(example.text if is_coloured(console) else bracketed(example)))
    for mark in example.marks if is_coloured(console) else ():
        text.stylize(TOKEN_STYLE, mark.start, mark.end)
    start = printable(f"  {'but ' * example.is_counter}{found.target} = {example.outcome}: ")
    return Text.assemble((start, "dim"), text)


def _in_full(console: Console, found: Relation, finding: Finding) -> list[Text]:
    counter = [example for example in finding.examples if example.is_counter]
    shown = [example for example in finding.examples if not example.is_counter][:2] + counter[:1]
    lines = filter(None, (wording.description(finding), wording.plain_means(found, finding)))
    return [
        Text(printable(f"Factor {finding.factor}: {wording.name(finding)}"), "bold"),
        *(Text(f"  {printable(line)}") for line in lines),
        *(_example(console, found, example) for example in shown),
        Text(),
    ]


def relation_view(console: Console, found: Relation) -> RenderableType:
    scores = plain_table(Column("predicted from"), number_column(wording.METRIC_NAMES[found.metric]))
    for name, score in wording.baselines(found):
        scores.add_row(Text(printable(name)), f"{score:.3f}")
    has_classes = found.kind == CLASSES
    numbers = map(number_column, ("effect", "95% interval", "p", "rows"))
    table = plain_table(number_column("factor"), *[Column("class")] * has_classes, *numbers, Column("fires on"))
    for finding in found.findings:
        figures = wording.effect_text(found, finding.effect), wording.interval_text(found, finding)
        table.add_row(
            str(finding.factor),
            *[Text(printable(finding.outcome or ""))] * has_classes,
            *figures,
            wording.p_text(finding.p),
            f"{finding.share:.1%}",
            Text(printable(wording.name(finding))),
        )
    parts: list[RenderableType] = [
        Text(printable(wording.title(found)), "bold"),
        Text(printable(wording.method(found))),
    ]
    parts += ["", scores, "", Text(printable(wording.verdict(found)))]
    if found.findings:
        parts += [Text(printable(f"An effect is a difference in {wording.unit(found)}.")), "", table, ""]
        parts += [line for finding in found.findings[:_IN_FULL] for line in _in_full(console, found, finding)]
        parts.append(Text(wording.CAUTION, "dim"))
    return Group(*parts)

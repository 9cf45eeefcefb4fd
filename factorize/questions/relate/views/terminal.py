"""The answer of `relate` in the terminal."""

from rich.console import Console, Group, RenderableType
from rich.text import Text

from factorize.questions.relate.result import CLASSES, Example, Finding, Relation, bracketed
from factorize.questions.relate.views import wording
from factorize.render.tables import is_coloured, table_of
from factorize.render.text import TOKEN_STYLE, printable

_IN_FULL = 3  # the number of findings whose examples are shown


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
    baselines = ((name, f"{score:.3f}") for name, score in wording.baselines(found))
    scores = table_of(["predicted from", f"#{wording.METRIC_NAMES[found.metric]}"], baselines)
    has_classes, rows = found.kind == CLASSES, []
    for at in found.findings:
        numbers = wording.numbers(found, at)
        rows.append([str(at.factor), *[at.outcome or ""] * has_classes, *numbers, f"{at.share:.1%}", wording.name(at)])
    table = table_of(["#factor", *["class"] * has_classes, "#effect", "#95% interval", "#p", "#rows", "fires on"], rows)
    parts: list[RenderableType] = [Text(printable(wording.title(found)), "bold")]
    parts += [Text(printable(wording.method(found))), "", scores, "", Text(printable(wording.verdict(found)))]
    if found.findings:
        parts += [Text(printable(f"An effect is a difference in {wording.unit(found)}.")), "", table, ""]
        parts += [line for finding in found.findings[:_IN_FULL] for line in _in_full(console, found, finding)]
        parts.append(Text(wording.CAUTION, "dim"))
    return Group(*parts)

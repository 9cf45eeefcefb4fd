"""The factors behind one prediction: in the terminal, and as a page."""

from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from factorize.questions.attribute.result import Attribution, Node
from factorize.questions.attribute.views.graph import graph, token_text
from factorize.render import notebook
from factorize.render.elements import Element, as_markup, card, element, factor_link, own_text, table
from factorize.render.tables import table_of
from factorize.render.text import printable, seen_line, seen_text
from factorize.store.disk import write_file

_WITH_EFFECT = {"word": "word (effect)", "remainder": "remainder"}  # and their headings
_NODE_HEADINGS = ["#factor", "name", "token", "#layers", "#peak", "#estimate", "#effect"]
_KEY = (
    "Orange raises the output and blue lowers it; a dot's area is the estimate. A band is one factor at neighbouring "
    "layers. A curve shows how much of a later factor's estimate is lost when the earlier one is taken away."
)


def title(found: Attribution) -> str:
    against = "" if found.against is None else f", and not {found.against!r}"
    return printable(f"Why {found.target!r}{against}")


def summary(found: Attribution) -> str:
    chance = (
        "" if found.probability is None else f" The probability of {found.target!r} is {100 * found.probability:.3g}%."
    )
    effect = "removing a factor" if found.instead is None else f"giving a factor its activation in {found.instead!r}"
    return printable(f"The {found.measure} is {found.output:+.2f}.{chance} An effect is the output's fall on {effect}.")


def _peak(node: Node) -> int:
    return max(range(len(node.layers)), key=lambda at: abs(node.estimates[at]))


def _node_rows(found: Attribution) -> list[list[str]]:
    def row(node: Node) -> list[str]:
        layers, at = "-".join(map(str, dict.fromkeys([node.layers[0], node.layers[-1]]))), _peak(node)
        figures = [str(node.layers[at]), f"{node.estimates[at]:+.2f}", f"{node.effects[at]:+.2f}"]
        return [str(node.factor), node.name, token_text(found, node.start, node.end), layers, *figures]

    return [*map(row, sorted(found.nodes, key=lambda node: -abs(node.estimates[_peak(node)])))]


def _layer_table(found: Attribution) -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows of the table by layer. The two main parts have their effects in brackets."""
    kinds = list(dict.fromkeys(own.kind for own in found.unexplained))
    cells = {
        (own.layer, own.kind): f"{own.estimate:+.2f}" + f" ({own.effect:+.2f})" * (own.kind in _WITH_EFFECT)
        for own in found.unexplained
    }
    rows = [
        [
            str(own.layer),
            f"{own.factors:+.2f}",
            *(cells.get((own.layer, kind), "") for kind in kinds),
            f"{own.factors + own.unexplained:+.2f}",
            f"{own.change:+.2f}",
        ]
        for own in found.layers
    ]
    return ["#layer", "#factors", *(f"#{_WITH_EFFECT.get(kind, kind)}" for kind in kinds), "#sum", "#change"], rows


def attribution_view(found: Attribution, count: int) -> RenderableType:
    leading = (
        table_of(_NODE_HEADINGS, _node_rows(found)[:count]) if found.nodes else Text("No factor has a part in it.")
    )
    return Group(
        Text(title(found), "bold"),
        seen_text(found.seen),
        Text(summary(found)),
        "",
        leading,
        "",
        table_of(*_layer_table(found)),
    )


def attribution_page(found: Attribution, links: bool) -> Element:
    """Lay an attribution out as a page. With `links`, each factor opens in the explorer."""
    rows = (
        [factor_link(int(factor), int(rest[3]), links), *map(own_text, rest)] for factor, *rest in _node_rows(found)
    )
    checks = "An estimate is from integrated gradients. An effect is from really taking the factor away, at its peak."
    sums = (
        "Each layer accounts for the whole change by itself, so estimates add up within a layer, and not across them."
    )
    seen = element("p.note", own_text(seen_line(found.seen)))
    return element(
        "article.answer",
        element("h1", own_text(title(found))),
        element("p.finding", own_text(found.text)),
        card(
            "The leading factors",
            summary(found),
            seen,
            element(".scrolls", graph(found, links)),
            element("p.note", _KEY),
        ),
        found.nodes and card("Estimates beside effects", checks, table(_NODE_HEADINGS, rows)),
        card("By layer", sums, table(*_layer_table(found))),
    )


def write_graph(found: Attribution, path: Path) -> None:
    write_file(path, as_markup(graph(found, links=False)).encode(errors="replace"))


def attribution_html(found: Attribution) -> str:
    heading = f"<p><b>{notebook.own(title(found))}</b> {notebook.own(found.text)}</p>"
    heading += f"<p>{notebook.dim(notebook.own(summary(found)))}</p>"
    heading += f"<p>{notebook.dim(notebook.own(seen_line(found.seen)))}</p>"
    return f'{heading}<div style="overflow-x:auto">{as_markup(graph(found, links=False))}</div>'

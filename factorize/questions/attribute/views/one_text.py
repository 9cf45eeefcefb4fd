"""What is behind one output: in the terminal, and as a page."""

from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from factorize.questions.attribute.result import Attribution, Node
from factorize.questions.attribute.views.graph import graph
from factorize.questions.attribute.views.mechanism import carried, carried_text, group_name, place, trust
from factorize.render import notebook
from factorize.render.elements import Element, as_markup, card, element, factor_link, own_text, table
from factorize.render.tables import table_of
from factorize.render.text import printable, seen_line, seen_text, shortened
from factorize.store.disk import write_file

Rows = list[list[str]]
_WITH_EFFECT = {"word": "word (effect)", "remainder": "remainder"}  # and their headings
_NODE_HEADINGS = ["#factor", "name", "token", "#layers", "#peak", "#estimate", "#effect"]
_SHARED_HEADINGS = ["#factor", "name", "in the text", "in the pair", "#estimate", "#effect"]
_GROUP_HEADINGS = ["#", "heads or MLPs", "at ← from", "#effect", "feeds", "reads", "writes"]
_HEADS_KEY = (
    "Orange raises the output and blue lowers it. A box has heads or MLPs that do one job, with the effect of swapping "
    "them together. Names count from 0. “At A ← B” means that the heads bring something from token B to token A. "
    "An arrow ↓ marks a factor of which the text has less than the other text."
)
_FACTORS_KEY = (
    "A dot's area is the effect. A band is one factor at neighbouring layers. A curve shows how much of a later "
    "factor's estimate is lost without the earlier one. Between two tokens, it names the head that carries it."
)


def title(found: Attribution) -> str:
    if found.pair is not None:
        return printable(f"Why {shortened(found.text, 40)!r} matches {shortened(found.pair, 40)!r}")
    against = "" if found.against is None else f", and not {found.against!r}"
    word = f" for {found.tokens[found.groups[-1].position]!r}" if found.kind == "tag" and found.groups else ""
    return printable(f"Why {found.target!r}{word}{against}" if found.target else "What is behind your output")


def verdict(found: Attribution) -> str:
    chance = (
        "" if found.probability is None else f" The probability of {found.target!r} is {100 * found.probability:.3g}%."
    )
    return printable(f"The {found.measure} is {found.output:+.2f}.{chance}")


def summary(found: Attribution) -> str:
    effect = "is removed" if found.instead is None else f"gets its value in {found.instead!r}"
    return printable(f"{verdict(found)} An effect is the output's fall when a part {effect}.")


def _peak(node: Node) -> int:
    return max(range(len(node.layers)), key=lambda at: abs(node.effects[at]))


def _node_rows(found: Attribution) -> Rows:
    missed = {own.layer for own in found.layers if not own.adds_up}

    def row(node: Node) -> list[str]:
        layers, at = "-".join(map(str, dict.fromkeys([node.layers[0], node.layers[-1]]))), _peak(node)
        estimate = "?" if node.layers[at] in missed else f"{node.estimates[at]:+.2f}"
        figures = [str(node.layers[at]), estimate, f"{node.effects[at]:+.2f}"]
        return [str(node.factor), node.name, found.tokens[node.position], layers, *figures]

    return [*map(row, sorted(found.nodes, key=lambda node: -abs(node.effects[_peak(node)])))]


def _shared_rows(found: Attribution) -> Rows:
    def words(text: str, spans: list[tuple[int, int]]) -> str:
        return " … ".join(text[start:end] for start, end in spans)

    return [
        [str(own.factor), own.name, words(found.text, own.spans), words(found.pair or "", own.pair_spans)]
        + [f"{figure:+.3f}" for figure in (own.estimate, own.effect)]
        for own in found.shared
    ]


def _shared_note(found: Attribution) -> str:
    if not found.shared:
        return "The texts share no factor."
    return (
        f"At layer {found.shared[0].layer}, the factors that both texts have carry "
        f"{sum(own.estimate for own in found.shared):.2f} of the cosine of {found.output:.2f}."
    ) + "".join(
        f" What all texts of the corpus have carries {own.estimate:.2f}."
        for own in found.unexplained
        if own.kind == "mean"
    )


def _group_rows(found: Attribution, cells: int) -> Rows:
    rows, last = [], len(found.groups) - 1
    for at, group in enumerate(found.groups[:-1]):
        links = sorted((link for link in found.links if link.source == at), key=lambda link: -abs(link.weight))
        feeds = " ".join("out" if link.target == last else str(link.target + 1) for link in links[:2])
        name, where = (group_name(found, group), place(found, group))
        factors = {verb: shortened(carried_text(own), cells) for verb, own in carried(found, group).items()}
        figures = f"{group.effect:+.2f}", feeds, factors.get("reads", ""), factors.get("writes", "")
        rows.append([str(at + 1), name if group.names else "the token", where, *figures])
    return rows


def _layer_table(found: Attribution) -> tuple[list[str], Rows]:
    """Return the headings and rows of the table by layer. A layer that does not add up shows effects alone."""
    kinds = list(dict.fromkeys(own.kind for own in found.unexplained if own.estimate or own.kind == "remainder"))
    rests, rows = {(own.layer, own.kind): own for own in found.unexplained}, []
    for layer in found.layers:
        figures = [
            layer.factors,
            *(rests[key].estimate if (key := (layer.layer, kind)) in rests else 0 for kind in kinds),
        ]
        cells = [f"{own:+.2f}" if layer.adds_up else "?" for own in (*figures, layer.factors + layer.unexplained)]
        for at, kind in enumerate(kinds, 1):
            cells[at] += f" ({rests[layer.layer, kind].effect:+.2f})" if kind in _WITH_EFFECT else ""
        writer = next(iter(rests[layer.layer, "remainder"].writers), "")
        rows.append([str(layer.layer), *cells, f"{layer.change:+.2f}", writer])
    headings = ["#layer", "#factors", *(f"#{_WITH_EFFECT.get(kind, kind)}" for kind in kinds), "#sum", "#change"]
    return ([*headings, "remainder by"], rows) if found.groups else (headings, [row[:-1] for row in rows])


def attribution_view(found: Attribution, count: int, width: int) -> RenderableType:
    parts: list[RenderableType] = [Text(title(found), "bold")]
    parts += [*[seen_text(found.seen)] * bool(found.tokens), Text(summary(found)), ""]
    if found.pair is not None:
        shared = ([own, shortened(name, width // 4), *rest] for own, name, *rest in _shared_rows(found)[:count])
        parts += [table_of(_SHARED_HEADINGS, shared), ""] if found.shared else []
        return Group(*parts, Text(_shared_note(found)))
    if found.nodes:
        rows = ([own, shortened(name, max(20, width - 52)), *rest] for own, name, *rest in _node_rows(found)[:count])
        parts += [table_of(_NODE_HEADINGS, rows), ""]
    if found.groups:
        parts += [table_of(_GROUP_HEADINGS, _group_rows(found, max(10, (width - 64) // 2))), Text(trust(found)), ""]
    return Group(*parts, table_of(*_layer_table(found)))


def attribution_page(found: Attribution, links: bool) -> Element:
    """Lay an attribution out as a page. With `links`, each factor opens in the explorer."""

    def linked(rows: Rows, layers: list[int]) -> list[list[Element]]:
        pairs = zip(rows, layers, strict=True)
        return [[factor_link(int(factor), layer, links), *map(own_text, rest)] for (factor, *rest), layer in pairs]

    checks = "An estimate is from integrated gradients. An effect is from really taking the factor away, at its peak."
    sums = "A change is from swapping or removing all states of one layer. Estimates add up to it within that layer."
    nodes, shared = _node_rows(found), linked(_shared_rows(found), [own.layer for own in found.shared])
    heads, factors = (element(".scrolls", graph(found, links, own, not own)) for own in (True, False))
    return element(
        "article.answer",
        element("h1", own_text(title(found))),
        *(element("p.finding", own_text(text)) for text in (found.text, found.pair) if text),
        element("p", own_text(summary(found))),
        found.tokens and element("p.note", own_text(seen_line(found.seen))),
        found.pair and card("What the texts share", _shared_note(found), shared and table(_SHARED_HEADINGS, shared)),
        found.groups and card("Heads and MLPs", trust(found), heads, element("p.note", _HEADS_KEY)),
        found.tokens and card("The leading factors", _FACTORS_KEY, factors),
        nodes
        and card("Estimates beside effects", checks, table(_NODE_HEADINGS, linked(nodes, [int(r[4]) for r in nodes]))),
        card("By layer", sums, table(*_layer_table(found))),
        *(element("p.warning", own_text(note)) for note in found.notes),
    )


def write_graph(found: Attribution, path: Path) -> None:
    write_file(path, as_markup(graph(found, links=False)).encode(errors="replace"))


def attribution_html(found: Attribution) -> str:
    lines = [summary(found), seen_line(found.seen) * bool(found.tokens), trust(found) if found.groups else ""]
    heading = f"<p><b>{notebook.own(title(found))}</b> {notebook.own(found.text)}</p>"
    heading += "".join(f"<p>{notebook.dim(notebook.own(line))}</p>" for line in lines if line)
    heading += as_markup(table(_SHARED_HEADINGS, _shared_rows(found))) * bool(found.shared)
    return f'{heading}<div style="overflow-x:auto">{as_markup(graph(found, links=False))}</div>'

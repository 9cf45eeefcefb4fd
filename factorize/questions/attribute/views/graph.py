"""The graph of an output as SVG: its heads and MLPs, and below them its factors, with a column for each layer.

It needs no style sheet, and its text takes the page's colour, so it works in the explorer, a file and a notebook.
"""

from collections.abc import Iterator
from functools import partial
from itertools import repeat

from factorize.questions.attribute.result import Attribution, Edge, Node
from factorize.questions.attribute.views.mechanism import WIDTH, colour, drawing
from factorize.render.elements import Element, element
from factorize.render.text import printable, shortened

_ROW, _TOP, _TOKEN, _NAMES = 24, 44, 96, 380  # pixels; `_NAMES` is the left edge of the first layer
_LEFT_OVER = {
    "word": "the words themselves",
    "remainder": "what the dictionary leaves out",
    "special": "special tokens",
    "outliers": "outlier tokens",
    "alignment": "the texts' unequal lengths",
}


class _Drawing:
    def __init__(self, found: Attribution, links: bool) -> None:
        self._found, self._links, self._layers = found, links, [own.layer for own in found.layers]
        self._step = min((WIDTH - _NAMES) / len(self._layers), 90)
        self._largest = max((abs(effect) for node in found.nodes for effect in node.effects), default=0) or 1

    def _x(self, layer: int) -> float:
        return round(_NAMES + (self._layers.index(layer) + 0.5) * self._step, 1)

    def _y(self, row: float) -> float:
        return _TOP + (row + 0.5) * _ROW

    def _text(self, text: str, x: float, y: float, anchor: str = "start", **more: object) -> Element:
        return element("text", text, x=x, y=y + 4, text_anchor=anchor, fill="currentColor", **more)

    def _dot(self, layer: int, row: float, estimate: float, effect: float) -> Element:
        """Draw a dot whose area shows the effect. It never grows beyond its row."""
        radius = min(1.5 + 8 * (abs(effect) / self._largest) ** 0.5, _ROW / 2, self._step / 2)
        about = element("title", f"layer {layer}: estimate {estimate:+.2f}, effect {effect:+.2f}")
        return element("circle", about, cx=self._x(layer), cy=self._y(row), r=f"{radius:.1f}", fill=colour(effect))

    def _node(self, row: int, node: Node) -> Element:
        y, peak = self._y(row), max(zip(node.effects, node.layers, strict=True), key=lambda pair: abs(pair[0]))
        ends = {"x1": self._x(node.layers[0]), "x2": self._x(node.layers[-1]), "y1": y, "y2": y}
        parts = [
            element("title", printable(f"Factor {node.factor}: {node.name}")),
            self._text(str(node.factor), _TOKEN + 40, y, "end", font_weight=600),
            self._text(shortened(printable(node.name), 34), _TOKEN + 48, y),
            element("line", stroke=colour(peak[0]), stroke_width=20, stroke_linecap="round", opacity=0.18, **ends),
        ]
        parts += map(self._dot, node.layers, repeat(row), node.estimates, node.effects)
        address = f"#/factors/{node.factor}?layers={peak[1]}"
        return element("a", *parts, href=address) if self._links else element("g", *parts)

    def _edge(self, edge: Edge) -> Element:
        x, y = self._x(edge.source_layer), self._y(edge.source)
        to_x, to_y = self._x(edge.target_layer), self._y(edge.target)
        middle, width = round((x + to_x) / 2, 1), f"{0.6 + 5 * min(abs(edge.weight) / self._largest, 1):.1f}"
        nodes = self._found.nodes[edge.source], self._found.nodes[edge.target]
        through = f", through {edge.head}" * bool(edge.head)
        first, second = (f"{node.factor} ({printable(node.name)})" for node in nodes)
        about = element(
            "title", f"{edge.weight:+.2f} of the estimate of factor {second} is owed to factor {first}{through}"
        )
        curve, tint = f"M{x} {y}C{middle} {y} {middle} {to_y} {to_x} {to_y}", colour(edge.weight)
        return element("path", about, d=curve, fill="none", stroke=tint, stroke_width=width, opacity=0.6)

    def _heads(self) -> Iterator[Element]:
        """Name the head of the largest edge that reaches a dot from another token."""
        heads = {(edge.target, edge.target_layer): edge.head for edge in reversed(self._found.edges) if edge.head}
        for (row, layer), head in heads.items():
            yield self._text(head, self._x(layer) - 9, self._y(row), "end", font_style="italic")

    def _rule(self, row: float, right: float) -> Element:
        y = _TOP + row * _ROW
        return element("line", x1=0, x2=right, y1=y, y2=y, stroke="currentColor", opacity=0.15)

    def draw(self) -> tuple[list[Element], float]:
        found, right, every = self._found, _NAMES + self._step * len(self._layers), -(-len(self._layers) // 24)
        heading = partial(self._text, opacity=0.65)
        parts = [heading("token", 0, _TOP - 14), heading("factor", _TOKEN + 40, _TOP - 14, "end")]
        parts.append(heading("layer", (_NAMES + right) / 2, 10, "middle"))
        parts += [heading(str(at), self._x(at), _TOP - 14, "middle") for at in self._layers[::every]]
        for row, node in enumerate(found.nodes):
            if not row or node.position != found.nodes[row - 1].position:
                token = shortened(printable(found.tokens[node.position]), 12)
                parts += [self._rule(row, right), self._text(token, 0, self._y(row), font_weight=600)]
        parts += [*map(self._edge, found.edges), *(self._node(row, node) for row, node in enumerate(found.nodes))]
        parts += self._heads()
        kinds = [kind for kind in _LEFT_OVER if any(own.kind == kind and own.estimate for own in found.unexplained)]
        parts.append(self._rule(len(found.nodes), right))
        for row, kind in enumerate(kinds, len(found.nodes)):
            parts.append(self._text(_LEFT_OVER[kind], _TOKEN + 48, self._y(row), font_style="italic"))
            rows = (own for own in found.unexplained if own.kind == kind and own.estimate)
            parts += [self._dot(own.layer, row, own.estimate, own.effect) for own in rows]
        return parts, _TOP + _ROW * (len(found.nodes) + len(kinds)) + 2


def graph(found: Attribution, links: bool, heads: bool = True, factors: bool = True) -> Element:
    """Draw the `heads` and MLPs, the `factors`, or both. With `links`, each factor opens in the explorer."""
    drawings = [drawing(found, links)] if heads and found.groups else []
    drawings += [_Drawing(found, links).draw()] if factors and found.tokens else []
    parts, top = [], 0.0
    for elements, height in drawings:
        parts.append(element("g", *elements, transform=f"translate(0 {top:.0f})"))
        top += height + _ROW
    frame = {"viewBox": f"0 0 {WIDTH} {max(top - _ROW, 1):.0f}", "width": WIDTH, "xmlns": "http://www.w3.org/2000/svg"}
    return element("svg.graph", *parts, font_size=12, font_family="system-ui, sans-serif", **frame)

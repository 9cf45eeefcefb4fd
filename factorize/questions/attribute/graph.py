"""The graph of a prediction's leading factors."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import groupby

import numpy as np

from factorize.questions.attribute.result import Edge, Node, Part

_PARTS, _PARTS_A_LAYER = 56, (2, 12)  # in all, roughly; and the least and the most of one layer
_LEAST_PART, _LEAST_EDGE = 0.05, 0.02  # as shares of the largest part
_MOST_EDGES = 40

Key = tuple[int, int, int]  # layer, position and factor


def key_of(part: Part) -> Key:
    return part.layer, part.position, part.factor


def leading_parts(parts: list[Part], layers: list[int]) -> list[Part]:
    """Return the parts that the graph shows, out of all, which are the largest first.

    Those are each layer's first few; and where one of them goes on in a neighbouring layer, that too.
    """
    large = {key_of(p): p for p in parts if abs(p.estimate) >= _LEAST_PART * abs(parts[0].estimate) > 0}
    count, chosen = int(np.clip(_PARTS // len(layers), *_PARTS_A_LAYER)), dict[Key, Part]()
    for index, layer in enumerate(layers):
        for part in [part for part in large.values() if part.layer == layer][:count]:
            near = (large.get((at, part.position, part.factor)) for at in layers[max(0, index - 1) : index + 2])
            chosen |= {key_of(own): own for own in near if own and abs(own.estimate) >= abs(part.estimate) / 2}
    return list(chosen.values())


def make_graph(
    parts: list[Part], links: Mapping[tuple[Key, Key], float], layers: list[int], name: Callable[[int], str]
) -> tuple[list[Node], list[Edge]]:
    """Join the parts of one factor and token at neighbouring layers. Nodes are in the order of tokens, then layers."""
    ordered = sorted(parts, key=lambda part: (part.position, part.factor, part.layer))
    runs = groupby(enumerate(ordered), lambda e: (e[1].position, e[1].factor, layers.index(e[1].layer) - e[0]))
    chains = sorted(([part for _, part in run] for _, run in runs), key=lambda own: (own[0].position, own[0].layer))
    nodes, owners = [], {key_of(part): number for number, own in enumerate(chains) for part in own}
    for own in chains:
        figures = [part.layer for part in own], [part.estimate for part in own], [part.effect or 0.0 for part in own]
        nodes.append(Node(own[0].factor, own[0].start, own[0].end, own[0].position, name(own[0].factor), *figures))

    least, between = _LEAST_EDGE * max((abs(part.estimate) for part in parts), default=0), defaultdict(list)
    for (source, target), weight in links.items():
        if owners[source] != owners[target] and abs(weight) > least:
            between[owners[source], owners[target]].append(
                Edge(owners[source], owners[target], source[0], target[0], weight)
            )
    edges = [max(own, key=lambda edge: abs(edge.weight)) for own in between.values()]
    return nodes, sorted(edges, key=lambda edge: -abs(edge.weight))[:_MOST_EDGES]

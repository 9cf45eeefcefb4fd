"""The study of syntax, as tables and figures."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from factorize.questions.study.pages import Section
from factorize.questions.study.syntax import Drawing, EdgeLength, Overlap, SyntaxStudy
from factorize.questions.study.views import parts
from factorize.questions.study.views.parts import Draft, by_layer, cell, cells, named, panels
from factorize.render.figures import COLOURS
from factorize.render.tables import Namer
from factorize.render.text import printable


def _probe_figure(found: SyntaxStudy) -> Figure:
    figure, both = panels("Undirected attachment score", "Spearman correlation of distances")
    for axes, key in zip(both, ("uuas", "spearman"), strict=True):
        curve = {"structural probe": [getattr(at, key) for at in found.layers]}
        by_layer(axes, [at.layer for at in found.layers], curve, {"left-to-right chain": getattr(found.chain, key)})
    return figure


def _edge_figure(relations: list[EdgeLength]) -> Figure:
    figure, [axes] = panels("Mean squared length of an edge", height=3.6)
    axes.bar(range(len(relations)), [at.length for at in relations], color=COLOURS[0])
    parts.slanted_ticks(axes, [at.relation for at in relations])
    axes.axhline(1, color="0.35", linestyle="--", linewidth=1)
    return figure


def _tree_figure(drawing: Drawing, layer: int) -> Figure:
    titles = f"Under the probe, at layer {layer}", "Exact Pythagorean embedding", "Random branches"
    figure, each = panels(*titles, height=3.9)
    for axes, points in zip(each, map(np.array, (drawing.probe, drawing.pythagorean, drawing.random)), strict=True):
        at_one_place: dict[tuple, list[str]] = {}
        for place, (word, head) in enumerate(zip(drawing.words, drawing.heads, strict=True)):
            axes.plot(*points[[place, place if head < 0 else head]].T, ".-", color=COLOURS[5], linewidth=1)
            at_one_place.setdefault(tuple(points[place].round(2)), []).append(printable(word[:20]))
        for point, words in at_one_place.items():
            axes.annotate(" | ".join(words), point, (0, 3), textcoords="offset points", ha="center", **parts.SMALL_TEXT)
        axes.margins(0.14)
        axes.set_axis_off()
    return figure


def _overlap_section(found: Overlap, name: Namer) -> Section:
    note = (
        f"{len(found.shared)} of {found.syntactic} syntactic factors are among the {found.sense} sense factors; chance "
        f"gives {found.expected:.1f}. A syntactic atom's nearest other sense atom has cosine {found.cosine:.2f}, and "
        f"any other atom's {found.other_cosine:.2f}."
    )
    return Section("Overlap with sense factors", note, ["factor", "top words"], [named(f, name) for f in found.shared])


def draft(found: SyntaxStudy, name: Namer) -> Draft:
    best = next(at for at in found.layers if at.layer == found.best_layer)
    page = Draft(
        f"At layer {best.layer} the probe finds {best.uuas:.1%} of the edges. A left-to-right chain finds "
        f"{found.chain.uuas:.1%}, and layer 0 {found.layers[0].uuas:.1%}."
    )
    rows = [["chain", cell(found.chain.uuas, ".3f"), "", cell(found.chain.spearman, ".3f")]]
    for at in found.layers:
        rows.append([str(at.layer) + "*" * (at is best), *cells(at, uuas=".3f", gain_interval="+.3f", spearman=".3f")])
    note = (
        f"On {found.held_out_sentences:,} held-out sentences of {found.sentences:,}. The gain is over the better of "
        "the chain and layer 0. * is the layer chosen without them."
    )
    headers = ["layer", "attachment", "gain, 95% interval", "Spearman"]
    page.add(Section("The structural probe", note, headers, rows, "probe"), partial(_probe_figure, found))
    section = Section("One sentence", " ".join(found.drawing.words), figure="tree")
    page.add(section, partial(_tree_figure, found.drawing, best.layer))
    if rows := [cells(at, relation="", edges=",", length=".2f") for at in found.relations]:
        note = f"At layer {best.layer}. In an exact embedding, each would be 1."
        section = Section("Edges by relation", note, ["relation", "edges", "squared length"], rows, "edges")
        page.add(section, partial(_edge_figure, found.relations))
    for heading, factors in (("part of speech", found.pos_factors), ("relation", found.relation_factors)):
        if factors is not None:
            note = "Beside always answering yes. Factor, threshold and layer are chosen on the other sentences."
            page.add_predictors(heading, note, factors, name)
    if found.overlap:
        page.add(_overlap_section(found.overlap, name))
    return page

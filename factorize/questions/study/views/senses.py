"""The study of senses, as tables and figures."""

from functools import partial
from operator import attrgetter

import numpy as np
from matplotlib.figure import Figure

from factorize.questions.study.pages import Scatter, Section
from factorize.questions.study.senses import SenseStudy
from factorize.questions.study.views.parts import Draft, by_layer, cell, cells, named, panels
from factorize.questions.study.word_map import Use, WordMap
from factorize.render.figures import COLOURS
from factorize.render.tables import Namer

_WAYS = {"alone": "alone", "random": "with a random sentence", "opposing": "with the other sense"}


def _classifier_figure(found: SenseStudy) -> Figure:
    layers, baseline = [at.layer for at in found.layers], {"most frequent sense": found.baseline}
    ranks = [f"At rank {at.rank}" for at in found.layers[0].subspaces[-2:]]
    figure, (whole, *low) = panels("Accuracy on ambiguous words", *ranks)
    curves: dict[str, list] = {"states": [at.accuracy for at in found.layers]}
    curves["codes"] = [at.codes for at in found.layers]
    by_layer(whole, layers, {label: values for label, values in curves.items() if any(values)}, baseline)
    for place, axes in enumerate(low, -len(low)):
        subspaces = [at.subspaces[place] for at in found.layers]
        curves = {label: [getattr(at, label.lower()) for at in subspaces] for label in ("learned", "PCA", "random")}
        by_layer(axes, layers, curves, baseline)
        axes.sharey(whole)
    whole.autoscale(axis="y")
    return figure


def _joined_figure(found: SenseStudy) -> Figure:
    figure, both = panels("Cosine with the matching sense, over the opposing", "Share nearer the opposing sense")
    for axes, key in zip(both, ("ratio", "wrong"), strict=True):
        curves = {label: [attrgetter(f"joined.{way}.{key}")(at) for at in found.layers] for way, label in _WAYS.items()}
        by_layer(axes, [at.layer for at in found.layers], curves)
    return figure


def _map_figure(word: WordMap) -> Figure:
    figure, each = panels(*(f"layer {at.layer}" for at in word.layers), columns=min(5, len(word.layers)), height=2.3)
    for axes, at in zip(each, word.layers, strict=True):
        x, y = np.transpose(at.points)
        axes.scatter(x, y, c=[COLOURS[cluster] for cluster in at.clusters], s=6)
        axes.set_axis_off()
    return figure


def _marked(use: Use, before: int = 200, after: int = 200) -> str:
    text = use.text
    return f"{text[: use.start][-before:]}[{text[use.start : use.end]}]{text[use.end :][:after]}"


def _map_section(word: WordMap) -> Section:
    is_tagged = any(at.agreement is not None for at in word.layers)
    headers = ["layer", "sizes of clusters", "silhouette", "agreement with senses"][: 3 + is_tagged]
    rows, scatters = [], []
    for at in word.layers:
        sizes = " ".join(map(str, np.bincount(at.clusters)))
        rows.append([str(at.layer), sizes, *cells(at, silhouette=".2f", agreement="z.2f")][: len(headers)])
        points = [(x, y, cluster) for (x, y), cluster in zip(at.points, at.clusters, strict=True)]
        scatters.append(Scatter(f"layer {at.layer}", points))
    hovers = [_marked(use) + f"\n{use.sense}" * bool(use.sense) for use in word.uses]
    note = f"{len(word.uses):,} of {word.found:,} uses, by t-SNE and k-means. "
    note += "On the page, point at one for its sentence."
    return Section(f"Uses of “{word.word}”", note, headers, rows, scatters=scatters, hovers=hovers)


def _cluster_section(word: WordMap, name: Namer) -> Section:
    shown, rows = word.layers[2 * len(word.layers) // 3], []
    factors = {at.label: at for at in shown.factors or []}
    headers = ["cluster", "some uses", "F1", "factor", "top words"][: 5 if factors else 2]
    for cluster in range(max(shown.clusters) + 1):
        uses = [use for use, own in zip(word.uses, shown.clusters, strict=True) if own == cluster]
        best = factors.get(str(cluster))
        about = [cell(best.f1), *named(best.factor, name)] if best else ["", "", ""]
        rows.append([str(cluster), _marked(uses[0], 30, 24), *about])
        rows += [["", _marked(use, 30, 24), "", "", ""] for use in uses[1:3]]
    rows = [row[: len(headers)] for row in rows]
    return Section(f"Its clusters at layer {shown.layer}", "", headers, rows, layers=[shown.layer] * len(rows))


def _add_tagged_sections(page: Draft, found: SenseStudy, name: Namer) -> None:
    has_codes = any(at.codes is not None for at in found.layers)
    headers, rows = ["layer", "accuracy", "gain, 95% interval", "F1", *["on codes"] * has_codes], []
    for at in found.layers:
        scores = cells(at, accuracy=".3f", gain_interval="+.3f", f1=".3f", codes=".3f")
        rows.append([str(at.layer) + "*" * (at.layer == found.best_layer), *scores][: len(headers)])
    note = (
        f"Accuracy is on {found.ambiguous:,} held-out uses of ambiguous words, where the most frequent sense has "
        f"{found.baseline:.3f}. F1 is on all {found.tagged:,} tagged ones, where it has {found.baseline_f1:.3f}. "
        "* is the layer chosen without them."
    )
    page.add(Section("Nearest centroid", note, headers, rows, "classifier"), partial(_classifier_figure, found))
    if ranks := [f"rank {at.rank}" for at in found.layers[0].subspaces]:
        rows = [
            [str(at.layer), *(f"{s.learned:.3f} / {s.pca:.3f} / {s.random:.3f}" for s in at.subspaces)]
            for at in found.layers
        ]
        note = "Accuracy in a learned / PCA / random projection."
        page.add(Section("A subspace for senses", note, ["layer", *ranks], rows))
    if found.pairs:
        rows = [
            [str(at.layer), *(" / ".join(cells(getattr(at.joined, way), ratio=".3f", wrong=".0%")) for way in _WAYS)]
            for at in found.layers
        ]
        note = (
            f"{found.pairs} pairs, joined by “and”: the ratio of cosines with the matching and the opposing sense / "
            "the share nearer the opposing."
        )
        section = Section("Joining two sentences", note, ["layer", *_WAYS.values()], rows, "joined")
        page.add(section, partial(_joined_figure, found))
    if found.factors is not None:
        clear = sum(at.is_telling for at in found.factors)
        note = f"Among its word's uses. For {clear} of {len(found.factors)}, it beats always answering yes by 0.1."
        page.add_predictors("sense", note, found.factors, name)


def _finding(found: SenseStudy) -> str:
    parts = [f"{len(found.word.uses):,} uses of “{found.word.word}” are mapped at each layer."] if found.word else []
    for best in (at for at in found.layers if at.layer == found.best_layer):
        parts.append(
            f"At layer {best.layer} the nearest centroid gets {best.accuracy:.1%} of ambiguous words right, and the "
            f"most frequent sense {found.baseline:.1%}."
        )
    return " ".join(parts)


def draft(found: SenseStudy, name: Namer) -> Draft:
    page = Draft(_finding(found))
    if found.word:
        page.add(_map_section(found.word))
        page.add(_cluster_section(found.word, name))
        page.figures["map"] = partial(_map_figure, found.word)  # only a file: the page draws the map's points itself
    if found.layers:
        _add_tagged_sections(page, found, name)
    return page

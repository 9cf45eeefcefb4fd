"""The study of senses, as tables and figures."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from factorize.questions.study.pages import Scatter, Section
from factorize.questions.study.senses import SenseStudy
from factorize.questions.study.views.parts import Draft, Namer, by_layer, cell, named, panels, predictor_section, span
from factorize.questions.study.word_map import Use, WordMap
from factorize.render.colours import COLOURS

_JOININGS = {"alone": "alone", "random": "with a random sentence", "opposing": "with the other sense"}


def _classifier_figure(found: SenseStudy) -> Figure:
    layers, baseline = [at.layer for at in found.layers], {"most frequent sense": found.baseline}
    ranks = [f"At rank {at.rank}" for at in found.layers[0].subspaces[-2:]]
    figure, (whole, *low) = panels("Accuracy on ambiguous words", *ranks)
    curves: dict[str, list] = {
        "states": [at.accuracy for at in found.layers],
        "codes": [at.codes for at in found.layers],
    }
    by_layer(whole, layers, {label: values for label, values in curves.items() if any(values)}, baseline)
    for place, axes in enumerate(low, -len(low)):
        kinds = {"learned": "learned", "PCA": "pca", "random": "random"}
        by_layer(
            axes,
            layers,
            {label: [getattr(at.subspaces[place], key) for at in found.layers] for label, key in kinds.items()},
            baseline,
        )
        axes.sharey(whole)
    whole.autoscale(axis="y")
    return figure


def _joined_figure(found: SenseStudy) -> Figure:
    figure, both = panels("Cosine with the matching sense, over the opposing", "Share nearer the opposing sense")
    for axes, key in zip(both, ("ratio", "wrong"), strict=True):
        curves = {
            label: [getattr(getattr(at.joined, way), key) for at in found.layers] for way, label in _JOININGS.items()
        }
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


def _word_sections(word: WordMap, name: Namer) -> list[Section]:
    rows = [
        [str(at.layer), " ".join(map(str, np.bincount(at.clusters))), cell(at.silhouette), cell(at.agreement, "z.2f")]
        for at in word.layers
    ]
    is_tagged = any(at.agreement is not None for at in word.layers)
    headers = ["layer", "sizes of clusters", "silhouette", "agreement with senses"][: 3 + is_tagged]
    scatters = [
        Scatter(f"layer {at.layer}", [(x, y, c) for (x, y), c in zip(at.points, at.clusters, strict=True)])
        for at in word.layers
    ]
    hovers = [_marked(use) + f"\n{use.sense}" * bool(use.sense) for use in word.uses]
    note = (
        f"{len(word.uses):,} of {word.found:,} uses, by t-SNE and k-means. On the page, point at one for its sentence."
    )
    shown, examples = word.layers[2 * len(word.layers) // 3], []
    factors = {at.label: at for at in shown.factors or []}
    for cluster in range(max(shown.clusters) + 1):
        uses = [use for use, own in zip(word.uses, shown.clusters, strict=True) if own == cluster]
        best = factors.get(str(cluster))
        cells = [cell(best.f1), *named(best.factor, name)] if best else ["", "", ""]
        examples += [
            [str(cluster), _marked(uses[0], 30, 24), *cells],
            *(["", _marked(use, 30, 24), "", "", ""] for use in uses[1:3]),
        ]
    count = 5 if factors else 2
    columns = ["cluster", "some uses", "F1", "factor", "top words"][:count]
    return [
        Section(
            f"Uses of “{word.word}”",
            note,
            headers,
            [row[: len(headers)] for row in rows],
            scatters=scatters,
            hovers=hovers,
        ),
        Section(
            f"Its clusters at layer {shown.layer}",
            "",
            columns,
            [row[:count] for row in examples],
            layers=[shown.layer] * len(examples),
        ),
    ]


def _tagged_sections(found: SenseStudy, name: Namer) -> list[Section]:
    has_codes = any(at.codes is not None for at in found.layers)
    rows = [
        [
            str(at.layer) + "*" * (at.layer == found.best_layer),
            cell(at.accuracy, ".3f"),
            span(at.gain_interval),
            cell(at.f1, ".3f"),
            *[cell(at.codes, ".3f")] * has_codes,
        ]
        for at in found.layers
    ]
    note = (
        f"Accuracy is on {found.ambiguous:,} held-out uses of ambiguous words, where the most frequent sense has "
        f"{found.baseline:.3f}. F1 is on all {found.tagged:,} tagged ones, where it has {found.baseline_f1:.3f}. "
        "* is the layer chosen without them."
    )
    headers = ["layer", "accuracy", "gain, 95% interval", "F1", *["on codes"] * has_codes]
    sections = [Section("Nearest centroid", note, headers, rows, "classifier")]
    if ranks := [f"rank {at.rank}" for at in found.layers[0].subspaces]:
        rows = [
            [str(at.layer), *(f"{s.learned:.3f} / {s.pca:.3f} / {s.random:.3f}" for s in at.subspaces)]
            for at in found.layers
        ]
        sections.append(
            Section(
                "A subspace for senses", "Accuracy in a learned / PCA / random projection.", ["layer", *ranks], rows
            )
        )
    if found.pairs:
        rows = [
            [
                str(at.layer),
                *(
                    f"{cell(way.ratio, '.3f')} / {way.wrong:.0%}"
                    for way in (getattr(at.joined, key) for key in _JOININGS)
                ),
            ]
            for at in found.layers
        ]
        note = (
            f"{found.pairs} pairs, joined by “and”: the ratio of cosines with the matching and the opposing sense / "
            "the share nearer the opposing."
        )
        sections.append(Section("Joining two sentences", note, ["layer", *_JOININGS.values()], rows, "joined"))
    if found.factors is not None:
        telling = sum(at.is_telling for at in found.factors)
        note = f"Among its word's uses. For {telling} of {len(found.factors)}, it beats always answering yes by 0.1."
        sections.append(predictor_section("The factor for each sense", note, "sense", found.factors, name))
    return sections


def draft(found: SenseStudy, name: Namer) -> Draft:
    sections, findings = list[Section](), []
    figures: dict[str, Callable[[], Figure]] = {}
    if found.word:
        sections += _word_sections(found.word, name)
        figures["map"] = partial(_map_figure, found.word)
        findings.append(f"{len(found.word.uses):,} uses of “{found.word.word}” are mapped at each layer.")
    for best in (at for at in found.layers if at.layer == found.best_layer):
        sections += _tagged_sections(found, name)
        figures |= {"classifier": partial(_classifier_figure, found)}
        figures |= {"joined": partial(_joined_figure, found)} if found.pairs else {}
        findings.append(
            f"At layer {best.layer} the nearest centroid gets {best.accuracy:.1%} of ambiguous words right, and the "
            f"most frequent sense {found.baseline:.1%}."
        )
    return Draft(" ".join(findings), sections, figures)

"""The study of attention, as tables and figures."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from factorize.errors import option
from factorize.questions.study.attention.habits import TARGETS, Habit
from factorize.questions.study.attention.inputs import HeadLinks, Links
from factorize.questions.study.attention.probes import Probes
from factorize.questions.study.attention.single_heads import Antecedents, Relation
from factorize.questions.study.attention.study import AttentionStudy
from factorize.questions.study.attention.writers import Writers
from factorize.questions.study.pages import Section
from factorize.questions.study.views import parts
from factorize.questions.study.views.parts import Draft, by_layer, cell, cells, named, panels, pieces
from factorize.render.figures import COLOURS
from factorize.render.tables import Namer
from factorize.render.text import printable

_NAMED_HEADS = 200  # with more heads, their names would hide the map
_FEWEST_EDGES = 20
_HEADS_LISTED = 6
_FAIR_SENTENCES = 500  # the structural probe needs this many for a fair comparison


def _by_layer(axes: Axes, heads: list[Habit], names: Mapping[str, str], part: Callable = lambda habit: habit) -> None:
    """Plot a dot for each head, and a line through each layer's mean."""
    layers, means = np.array([habit.layer for habit in heads]), dict[str, list[float]]()
    for key, label in names.items():
        values = np.array([getattr(part(habit), key) for habit in heads], float)
        if np.isfinite(values).all():
            shift = 0.12 * (len(means) - (len(names) - 1) / 2)
            axes.scatter(layers + shift, values, 6, COLOURS[len(means)], alpha=0.45, linewidths=0)
            means[label] = values.reshape(layers.max(), -1).mean(axis=1).tolist()
    by_layer(axes, list(range(1, layers.max() + 1)), means)


def _habits_figure(heads: list[Habit]) -> Figure:
    titles = ["Attention, by kind of token", "Attention, by place", "Entropy, in nats"]
    has_gradients = heads[0].gradients is not None
    figure, each = panels(*titles, *["Size of the loss's gradient by attention"] * has_gradients, columns=2)
    kinds = dict(zip(TARGETS, ("first position", "separator", "punctuation", "other"), strict=True))
    _by_layer(each[0], heads, {key: label for key, label in kinds.items() if key != "other"})
    _by_layer(each[1], heads, {key: f"{key} token" for key in ("previous", "same", "next")})
    _by_layer(each[2], heads, {"entropy": "from any token", "first_entropy": "from the first position"})
    if has_gradients:
        _by_layer(each[3], heads, kinds, lambda habit: habit.gradients)
    return figure


def _distances_figure(heads: list[Habit], distances: list[list[float]]) -> Figure:
    figure, (flat, matrix) = panels("The heads, placed by their distances", "Jensen-Shannon distances", height=4.8)
    points, layers = np.array([habit.point for habit in heads]), [habit.layer for habit in heads]
    dots = flat.scatter(points[:, 0], points[:, 1], 28, layers, cmap="viridis")
    figure.colorbar(dots, ax=flat, label="layer", shrink=0.7)
    for habit, point in zip(heads if len(heads) <= _NAMED_HEADS else [], points, strict=False):
        flat.annotate(_name(habit), point, (0, 3), textcoords="offset points", ha="center", fontsize=5)
    flat.set_aspect("equal")
    flat.set_axis_off()
    ends = (0.5, layers[-1] + 0.5)
    figure.colorbar(matrix.imshow(distances, "magma", extent=(*ends, *ends[::-1])), ax=matrix, shrink=0.7)
    matrix.set(xlabel="layer", ylabel="layer")
    matrix.grid(False)
    return figure


def _paired_bars(axes: Axes, names: Sequence[str], series: Mapping[str, Sequence[float]]) -> None:
    for shift, colour, (label, values) in zip((-0.2, 0.2), (COLOURS[0], "0.65"), series.items(), strict=True):
        axes.bar(np.arange(len(names)) + shift, values, 0.4, color=colour, label=label)
    parts.slanted_ticks(axes, names)
    axes.figure.legend(frameon=False, fontsize=8, ncols=2, loc="outside upper right")


def _relations_figure(relations: list[Relation]) -> Figure:
    figure, [axes] = panels("Accuracy, by relation", height=4)
    ranked = sorted(relations, key=lambda entry: entry.baseline - entry.accuracy)
    series = {"best head": [at.accuracy for at in ranked], "best offset": [at.baseline for at in ranked]}
    _paired_bars(axes, [f"{at.relation[:14]} {_name(at)}" for at in ranked], series)
    return figure


def _writers_figure(found: list[Writers]) -> Figure:
    figure, [axes] = panels("Share of a factor's activation that is lost without three heads", height=3.4)
    series = {"the leading ones": [at.leading for at in found], "random ones": [at.random for at in found]}
    _paired_bars(axes, [str(at.factor) for at in found], series)
    axes.set(xlabel="factor", xlim=(-0.7, max(len(found), 10) - 0.3))
    return figure


def _links_figure(found: Links) -> Figure:
    """Draw links from each token on the left to the tokens that it attends to. Links to special tokens are grey."""
    columns, titles = min(4, len(found.heads)), (f"Head {_name(head)}" for head in found.heads)
    figure, each = panels(*titles, columns=columns, height=0.6 + 0.19 * len(found.pieces))
    figure.set_figwidth(max(4, 2.75 * columns))
    for axes, head in zip(each, found.heads, strict=True):
        colours = [(*to_rgb("0.8" if found.special[to] else COLOURS[0]), min(share, 1)) for _, to, share in head.links]
        lines = [[(0, source), (1, target)] for source, target, _ in head.links]
        axes.add_collection(LineCollection(lines, colors=colours, linewidths=1.4))
        for place, piece in enumerate(found.pieces):
            for x, side in ((-0.04, "right"), (1.04, "left")):
                axes.text(x, place, printable(pieces([piece[:14]])), ha=side, va="center", **parts.SMALL_TEXT)
        axes.set(xlim=(-0.7, 1.7), ylim=(len(found.pieces) - 0.5, -0.5))
        axes.set_axis_off()
    return figure


def _name(entry: Any) -> str:
    return f"{entry.layer}-{entry.head}"


def _mean(values: list[float | None]) -> float | None:
    return None if None in values else float(np.mean(np.array(values)))


def _sink(heads: list[Habit]) -> tuple[str, str, float]:
    """Return the field, the name and the share of the special token that gets most attention."""
    first, separator = (_mean([getattr(habit, key) for habit in heads]) or 0 for key in ("first", "separator"))
    return ("separator", "separator", separator) if separator > first else ("first", "first position", first)


def _add_habit_sections(page: Draft, found: AttentionStudy, heads: list[Habit], distances: list[list[float]]) -> None:
    keys, rows, (sink, sink_name, _) = ("first", "separator", "punctuation", "entropy"), [], _sink(heads)
    for layer in range(1, heads[-1].layer + 1):
        own = [habit for habit in heads if habit.layer == layer]
        rows.append([str(layer), *(cell(_mean([getattr(habit, key) for habit in own])) for key in keys)])
        if heads[0].gradients:
            ours, other = (_mean([getattr(habit.gradients, key) for habit in own]) for key in (sink, "other"))
            rows[-1].append(cell(ours / other if ours is not None and other else None))
    note = f"Means over a layer's heads, on {found.tokens:,} token(s){' in pairs of passages' * found.pairs}."
    if heads[0].gradients:
        note += f" The last column is the loss's gradient by attention to the {sink_name}, over that to other tokens."
    extremes = [
        [key, *(f"{_name(at)} ({getattr(at, key):.2f})" for at in sorted(heads, key=attrgetter(key), reverse=True)[:4])]
        for key in ("previous", "same", "next", *keys)
        if any(getattr(habit, key) for habit in heads)
    ]
    places = ["most", "second", "third", "fourth"][: len(heads)]
    headers = ["layer", *keys, "gradient"][: len(rows[0])]
    page.add(Section("Where heads look", note, headers, rows, "habits"), partial(_habits_figure, heads))
    page.add(Section("The heads with the strongest habits", "Heads are written layer-head.", ["", *places], extremes))
    section = Section("How alike heads are", "By the root of the mean divergence, in nats.", figure="distances")
    page.add(section, partial(_distances_figure, heads, distances))


def _how_scored(found: AttentionStudy) -> str:
    if found.tested:
        return f"Heads are chosen on the files, and scored on {option('test')}."
    return f"Heads are chosen and scored on the same data, which flatters them. Give {option('test')} to avoid that."


def _relation_section(found: AttentionStudy, shown: list[Relation]) -> Section:
    rows = [
        [at.relation, f"{at.edges:,}", _name(at), *cells(at, direction="", accuracy=".3f", offset="+", baseline=".3f")]
        for at in shown
    ]
    rare = len(found.relations or []) - len(shown)
    note = f"An offset runs from the dependent to its parent. {_how_scored(found)}"
    note += f" The JSON result also has {rare} rare relation(s)." * bool(rare)
    headers = ["relation", "edges", "head", "from the", "accuracy", "offset", "its accuracy"]
    return Section("The best head for each relation", note, headers, rows, "relations")


def _coreference_section(found: AttentionStudy, kinds: list[Antecedents]) -> Section:
    rows = []
    for at in kinds:
        accuracies = at.among_mentions.accuracy, at.nearest, at.same_word, at.among_words.accuracy
        rows.append([at.kind, f"{at.mentions:,}", *(cell(value, ".3f") for value in accuracies)])
    note = (
        "How often the choice is an antecedent. The first three choose among earlier mentions, and the last among all "
        f"words. {_how_scored(found)}"
    )
    first, last = f"head {_name(kinds[0].among_mentions)}", f"{_name(kinds[0].among_words)}, any word"
    return Section("Antecedents", note, ["mention", "count", first, "nearest", "same word", last], rows)


def _probe_section(found: Probes) -> Section:
    parser = found.parser
    rows = [
        ["a word's parent", cell(parser.uas, ".3f"), cell(parser.offset_uas, ".3f"), f"the word at {parser.offset:+}"],
        ["undirected edges", cell(parser.uuas, ".3f"), cell(parser.chain_uuas, ".3f"), "a left-to-right chain"],
        ["", "", cell(parser.structural_uuas, ".3f"), f"the structural probe, at layer {parser.structural_layer}"],
    ]
    for question, probe in (("whether two words are related", found.related), ("by which relation", found.relation)):
        if probe:
            rows.append([question, *cells(probe, accuracy=".3f", baseline=".3f"), "the commonest at their offset"])
    note = f"On {found.held_out_sentences:,} held-out sentences of {found.sentences:,}. "
    if found.sentences < _FAIR_SENTENCES:
        note += "That is too few for the structural probe, so maps and states cannot be compared."
    else:
        note += f"The maps' gain over the states is {cell(parser.gain_interval, '+.3f')} (95% interval)."
    return Section("Probes on attention alone", note, ["question", "attention", "rival", "which is"], rows)


def _add_writer_sections(page: Draft, found: list[Writers], name: Namer) -> None:
    rows = [
        [*cells(at, layer="", leading="z.0%", random="z.0%"), " ".join(map(_name, at.heads)), *named(at.factor, name)]
        for at in found
    ]
    note = "The share of the activation that is lost without three heads, on contexts that did not choose them."
    headers = ["layer", "leading", "random", "heads", "factor", "top words"]
    section = Section("The heads that write each factor", note, headers, rows, "writers")
    page.add(section, partial(_writers_figure, found[:60]))
    rows, layers, shares = [], [], partial(cells, estimate="z.0%", ablation="z.0%")
    for at in found:
        for head in at.heads:
            offset = "" if head.offset is None else f" (at {head.offset:+})"
            reads = pieces(read.piece for read in head.reads) + offset
            rows.append([str(at.factor), f"head {_name(head)}", *shares(head), reads])
        rows += [[str(at.factor), f"feed-forward {block.layer}", *shares(block), ""] for block in at.feed_forward]
        layers += [at.layer] * (len(at.heads) + len(at.feed_forward))
    note = "The share that is lost without it alone: as the gradient estimates, and as measured."
    page.add(Section("Each writer", note, ["factor", "writer", "estimate", "ablation", "reads"], rows, layers=layers))


def _finding(found: AttentionStudy, shown: list[Relation]) -> str:
    sentences = []
    if shown:
        best = max(shown, key=lambda at: at.edges * (at.accuracy - at.baseline))
        finds = f"finds {best.accuracy:.1%} of {best.relation}"
        sentences.append(f"Head {_name(best)} {finds}, and an offset {best.baseline:.1%}.")
    elif found.heads:
        sentences.append("The {1} gets {2:.0%} of all attention.".format(*_sink(found.heads)))
    if found.factors:
        sentences.append(_writers_finding(found.factors))
    return " ".join(sentences) or ("One sentence is drawn." if found.drawing else "Nothing could be studied.")


def _writers_finding(found: list[Writers]) -> str:
    leading, random = np.mean([(at.leading, at.random) for at in found], axis=0)
    lost = f"{leading:z.0%} of its activation without the three leading heads, and {random:z.0%}"
    if len(found) > 1:
        wins = sum(at.leading > at.random for at in found)
        return f"A factor loses {lost} without random ones. The leaders matter more for {wins} of {len(found)}."
    block = max(found[0].feed_forward, key=lambda at: at.ablation, default=None)
    more = f" Without feed-forward {block.layer} it loses {block.ablation:z.0%}." if block else ""
    return f"Factor {found[0].factor} loses {lost} without random ones.{more}"


def _strongest_link(found: Links, head: HeadLinks, token: int) -> str:
    links = [(share, target) for source, target, share in head.links if source == token]
    return f"{pieces([found.pieces[max(links)[1]]])} {max(links)[0]:.0%}" if links else ""


def _drawing_section(found: Links) -> Section:
    heads = found.heads[:_HEADS_LISTED]
    rows = [
        [pieces([piece]), *(_strongest_link(found, head, token) for head in heads)]
        for token, piece in enumerate(found.pieces)
    ]
    note = "What each token attends to most. The figure links left to right, in grey to special tokens."
    return Section("One sentence", note, ["token", *map(_name, heads)], rows, "sentence")


def draft(found: AttentionStudy, name: Namer) -> Draft:
    shown = [at for at in found.relations or [] if at.edges >= _FEWEST_EDGES] or found.relations or []
    page = Draft(_finding(found, shown))
    if found.heads and found.distances:
        _add_habit_sections(page, found, found.heads, found.distances)
    if shown:
        page.add(_relation_section(found, shown), partial(_relations_figure, shown[:60]))
    if found.coreference:
        page.add(_coreference_section(found, found.coreference))
    if found.probes:
        page.add(_probe_section(found.probes))
    if found.drawing:
        page.add(_drawing_section(found.drawing), partial(_links_figure, found.drawing))
    if found.factors:
        _add_writer_sections(page, found.factors, name)
    if found.skipped:
        page.add(Section("Skipped", "", ["part", "why"], [[at.part, at.reason] for at in found.skipped]))
    return page

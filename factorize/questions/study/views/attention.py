"""The study of attention, as tables."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from factorize.questions.study.attention.coreference import Antecedents
from factorize.questions.study.attention.habits import Habit
from factorize.questions.study.attention.links import Links
from factorize.questions.study.attention.probes import Probes
from factorize.questions.study.attention.relations import Relation
from factorize.questions.study.attention.study import AttentionStudy
from factorize.questions.study.attention.writers import Writers
from factorize.questions.study.pages import Section
from factorize.questions.study.views import attention_figures as figures
from factorize.questions.study.views.parts import Draft, Namer, cell, named, pieces, span

_FEWEST_EDGES = 20
_HEADS_LISTED = 6
_FAIR_SENTENCES = 500
_SAME_DATA = "Heads are chosen and scored on the same data, which flatters them; --test FILE parts the two."
_OTHER_DATA = "Heads are chosen on the files, and scored on --test."


def _name(entry: Any) -> str:
    return f"{entry.layer}-{entry.head}"


def _mean(values: list[float | None]) -> float | None:
    return None if None in values else float(np.mean(np.array(values)))


def _sink(heads: list[Habit]) -> tuple[str, str, float]:
    """The special token that gets most attention: its field, its name and its share."""
    first, separator = (_mean([getattr(habit, key) for habit in heads]) or 0 for key in ("first", "separator"))
    return ("separator", "separator", separator) if separator > first else ("first", "first position", first)


def _habit_sections(found: AttentionStudy, heads: list[Habit]) -> list[Section]:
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
    return [
        Section("Where heads look", note, ["layer", *keys, "gradient"][: len(rows[0])], rows, "habits"),
        Section("The heads with the strongest habits", "Heads are written layer-head.", ["", *places], extremes),
        Section("How alike heads are", "By the root of the mean divergence, in nats.", figure="distances"),
    ]


def _relation_section(found: AttentionStudy, shown: list[Relation]) -> Section:
    rows = [
        [
            at.relation,
            f"{at.edges:,}",
            _name(at),
            at.direction,
            cell(at.accuracy, ".3f"),
            f"{at.offset:+}",
            cell(at.baseline, ".3f"),
        ]
        for at in shown
    ]
    rare = len(found.relations or []) - len(shown)
    note = f"An offset runs from the dependent to its parent. {_OTHER_DATA if found.tested else _SAME_DATA}"
    note += f" --json also has {rare} rare relation(s)." * bool(rare)
    headers = ["relation", "edges", "head", "from the", "accuracy", "offset", "its accuracy"]
    return Section("The best head for each relation", note, headers, rows, "relations")


def _coreference_section(found: AttentionStudy, kinds: list[Antecedents]) -> Section:
    rows = [
        [
            at.kind,
            f"{at.mentions:,}",
            *(
                cell(value, ".3f")
                for value in (at.among_mentions.accuracy, at.nearest, at.same_word, at.among_words.accuracy)
            ),
        ]
        for at in kinds
    ]
    note = (
        "How often the choice is an antecedent. The first three choose among earlier mentions, and the last among all "
        f"words. {_OTHER_DATA if found.tested else _SAME_DATA}"
    )
    heads = [
        f"head {_name(kinds[0].among_mentions)}",
        "nearest",
        "same word",
        f"{_name(kinds[0].among_words)}, any word",
    ]
    return Section("Antecedents", note, ["mention", "count", *heads], rows)


def _probe_section(found: Probes) -> Section:
    parser = found.parser
    rows = [
        ["a word's parent", cell(parser.uas, ".3f"), cell(parser.offset_uas, ".3f"), f"the word at {parser.offset:+}"],
        ["undirected edges", cell(parser.uuas, ".3f"), cell(parser.chain_uuas, ".3f"), "a left-to-right chain"],
        ["", "", cell(parser.structural_uuas, ".3f"), f"the structural probe, at layer {parser.structural_layer}"],
    ]
    for question, probe in (("whether two words are related", found.related), ("by which relation", found.relation)):
        if probe:
            rows.append(
                [question, cell(probe.accuracy, ".3f"), cell(probe.baseline, ".3f"), "the commonest at their offset"]
            )
    note = f"On {found.held_out_sentences:,} held-out sentences of {found.sentences:,}. "
    if found.sentences < _FAIR_SENTENCES:
        note += "That is too few for the structural probe, so maps and states cannot be compared."
    else:
        note += f"The maps' gain over the states is {span(parser.gain_interval)} (95% interval)."
    return Section("Probes on attention alone", note, ["question", "attention", "rival", "which is"], rows)


def _writer_sections(found: list[Writers], name: Namer) -> list[Section]:
    rows = [
        [
            str(at.layer),
            cell(at.leading, "z.0%"),
            cell(at.random, "z.0%"),
            " ".join(map(_name, at.heads)),
            *named(at.factor, name),
        ]
        for at in found
    ]
    note = "The share of the activation that is lost without three heads, on contexts that did not choose them."
    each, layers = [], []
    for at in found:
        listed: list[tuple[Any, str, str]] = [
            (
                head,
                f"head {_name(head)}",
                pieces(read.piece for read in head.reads)
                + (f" (at {head.offset:+})" if head.offset is not None else ""),
            )
            for head in at.heads
        ]
        listed += [(block, f"feed-forward {block.layer}", "") for block in at.feed_forward]
        layers += [at.layer] * len(listed)
        each += [
            [str(at.factor), part, cell(one.estimate, "z.0%"), cell(one.ablation, "z.0%"), reads]
            for one, part, reads in listed
        ]
    about = "The share that is lost without it alone: as the gradient estimates, and as measured."
    return [
        Section(
            "The heads that write each factor",
            note,
            ["layer", "leading", "random", "heads", "factor", "top words"],
            rows,
            "writers",
        ),
        Section("Each writer", about, ["factor", "writer", "estimate", "ablation", "reads"], each, layers=layers),
    ]


def _finding(found: AttentionStudy, shown: list[Relation]) -> str:
    parts = []
    if shown:
        best = max(shown, key=lambda at: at.edges * (at.accuracy - at.baseline))
        parts.append(
            f"Head {_name(best)} finds {best.accuracy:.1%} of {best.relation}, and an offset {best.baseline:.1%}."
        )
    elif found.heads:
        parts.append("The {1} gets {2:.0%} of all attention.".format(*_sink(found.heads)))
    if found.factors:
        parts.append(_writers_finding(found.factors))
    return " ".join(parts) or ("One sentence is drawn." if found.drawing else "Nothing could be studied.")


def _writers_finding(found: list[Writers]) -> str:
    leading, random = np.mean([(at.leading, at.random) for at in found], axis=0)
    lost = f"{leading:z.0%} of its activation without the three leading heads, and {random:z.0%}"
    if len(found) > 1:
        wins = sum(at.leading > at.random for at in found)
        return f"A factor loses {lost} without random ones. The leaders matter more for {wins} of {len(found)}."
    block = max(found[0].feed_forward, key=lambda at: at.ablation, default=None)
    more = f" Without feed-forward {block.layer} it loses {block.ablation:z.0%}." if block else ""
    return f"Factor {found[0].factor} loses {lost} without random ones.{more}"


def _drawing_section(found: Links) -> Section:
    heads, rows = found.heads[:_HEADS_LISTED], []
    for place, piece in enumerate(found.pieces):
        strongest = (
            max(((share, to) for source, to, share in head.links if source == place), default=None) for head in heads
        )
        rows.append(
            [pieces([piece]), *(f"{pieces([found.pieces[at[1]]])} {at[0]:.0%}" if at else "" for at in strongest)]
        )
    note = "What each token attends to most. The figure links left to right, in grey to special tokens."
    return Section("One sentence", note, ["token", *map(_name, heads)], rows, "sentence")


def draft(found: AttentionStudy, name: Namer) -> Draft:
    sections, drawn = list[Section](), dict[str, Callable]()
    shown = [at for at in found.relations or [] if at.edges >= _FEWEST_EDGES] or found.relations or []
    if found.heads and found.distances:
        sections += _habit_sections(found, found.heads)
        drawn["habits"] = partial(figures.habits_figure, found.heads)
        drawn["distances"] = partial(figures.distances_figure, found.heads, found.distances)
    if shown:
        sections.append(_relation_section(found, shown))
        drawn["relations"] = partial(figures.relations_figure, shown[:60])
    if found.coreference:
        sections.append(_coreference_section(found, found.coreference))
    if found.probes:
        sections.append(_probe_section(found.probes))
    if found.drawing:
        sections.append(_drawing_section(found.drawing))
        drawn["sentence"] = partial(figures.links_figure, found.drawing)
    if found.factors:
        sections += _writer_sections(found.factors, name)
        drawn["writers"] = partial(figures.writers_figure, found.factors[:60])
    if found.skipped:
        sections.append(Section("Skipped", "", ["part", "why"], [[at.part, at.reason] for at in found.skipped]))
    return Draft(_finding(found, shown), sections, drawn)

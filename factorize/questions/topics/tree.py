"""From factors to topics. Factors that have the same rows count once, and each narrow topic goes under a broad one."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_matrix

from factorize.errors import FactorizeError, option, setting
from factorize.factors.descriptions import Description, description_of
from factorize.progress import Report
from factorize.questions.describe.llm_descriptions import describe_by_llm
from factorize.questions.describe.run_names import describe_by_phrases
from factorize.questions.topics.groups import Groups, read_groups
from factorize.questions.topics.result import Topic, TopicExample, Topics
from factorize.questions.topics.rows import Rows, read_rows
from factorize.session import Session
from factorize.store.reader import Reader
from factorize.store.text import Source
from factorize.tables.variables import CellFormat

if TYPE_CHECKING:
    from factorize.questions.topics.question import TopicsRequest

_MOST_FACTORS = 8192  # Every pair of factors is compared.
_SAME, _SAME_IF_NAMED_ALIKE = (
    0.5,
    0.15,
)  # the share of their rows that two factors have in common, if they are one topic
_UNDER = 0.5  # the share of a narrow topic's rows that its broad topic must have
_EXAMPLES = (0, 0.1, 0.25, 0.5)  # their ranks, as shares. The strongest alone would flatter.
_LONGEST_EXAMPLE = 300


def _distinct(factors: list[int], shared: np.ndarray, names: Mapping[int, Description | None]) -> list[int]:
    """Return one of each set of factors that are the same topic: the first, in the given order."""
    kept, sizes = list[int](), np.diag(shared)
    phrases = {factor: own and own.phrase and sorted(own.phrase.split(", ")) for factor, own in names.items()}
    for factor in factors:
        overlap = shared[factor, kept] / (sizes[factor] + sizes[kept] - shared[factor, kept])
        is_named_alike = [bool(phrases[factor]) and phrases[factor] == phrases[other] for other in kept]
        if not (overlap >= np.where(is_named_alike, _SAME_IF_NAMED_ALIKE, _SAME)).any():
            kept.append(factor)
    return kept


def _parents(factors: list[int], shared: np.ndarray) -> dict[int, int | None]:
    """Return each factor's broad topic, or None if it is one itself. `factors` has the largest first."""
    parents: dict[int, int | None] = {}
    for factor in factors:
        broad = [other for other, parent in parents.items() if parent is None]
        inside = shared[factor, broad] / shared[factor, factor]
        parents[factor] = broad[inside.argmax()] if inside.max(initial=0) >= _UNDER else None
    return parents


def example_ranks(count: int) -> list[int]:
    """Return which of a topic's `count` texts are its examples, where 0 is the strongest."""
    return sorted({max(at, int(rank * count)) for at, rank in enumerate(_EXAMPLES) if at < count})


def example_of(text: str, source: Source) -> TopicExample:
    return TopicExample(text[:_LONGEST_EXAMPLE] + "…" * bool(text[_LONGEST_EXAMPLE:]), source)


def _examples(reader: Reader, rows: Rows, factor: int) -> list[TopicExample]:
    entries = slice(*rows.strengths.indptr[factor : factor + 2])
    units = rows.strengths.indices[entries][np.argsort(-rows.strengths.data[entries], kind="stable")]
    windows = (reader.window(int(unit)) for unit in units[example_ranks(len(units))])
    return [example_of(own["text"], own["source"]) for own in windows]


def _group_shares(rows: Rows, groups: Groups) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's number of rows, and each factor's share of those (factors, groups)."""
    grouped = np.flatnonzero(groups.of_rows >= 0)
    members = csr_matrix(
        (np.ones(len(grouped)), (groups.of_rows[grouped], grouped)), (len(groups.names), len(rows.keys))
    )
    return (sizes := members.getnnz(axis=1)), (members @ rows.present).toarray().T / np.maximum(sizes, 1)


def _check(session: Session, request: "TopicsRequest") -> None:
    (folder := session.folder).require("encode")
    if folder.unit == "token":
        raise FactorizeError(
            f"Topics are factors of sentences or passages, and those of {folder.name} are about tokens. Make a run of "
            f"your texts with {setting('preset', 'topics')}."
        )
    if folder.factors > _MOST_FACTORS:
        raise FactorizeError(f"`topics` takes a dictionary of up to {_MOST_FACTORS:,} factors. Train a smaller one.")
    if request.by is None and (idle := [own for own in ("missing", "decimal", "date_order") if getattr(request, own)]):
        raise FactorizeError(f"{option(idle[0])} does nothing without {option('by')}. Give both, or neither.")


def _named_factors(
    session: Session, request: "TopicsRequest", shared: np.ndarray, report: Report
) -> tuple[list[int], int]:
    """Return the factors that are topics, the largest first; and how many others have no name that holds up."""
    reader, live = session.reader, np.flatnonzero(np.diag(shared) > 1).tolist()
    describe_by_phrases(session, live, report)
    names, labels = {factor: description_of(reader, factor) for factor in live}, reader.labels.read()

    def rank(factor: int) -> tuple[bool, bool, float]:
        own = names[factor]
        return factor not in labels, not (own and own.text), -(own.score if own else 0)

    distinct = _distinct(sorted(live, key=rank), shared, names)
    if settings := request.llm_settings:
        describe_by_llm(session, sorted(distinct, key=lambda own: -shared[own, own])[: request.n], settings, report)
    named = [own for own in distinct if own in labels or ((found := description_of(reader, own)) and found.holds_up)]
    return sorted(named, key=lambda factor: (-shared[factor, factor], factor)), len(distinct) - len(named)


def find_topics(session: Session, request: "TopicsRequest", report: Report) -> Topics:
    _check(session, request)
    reader, corpus = session.reader, session.folder.manifest.corpus
    rows, format = read_rows(reader), CellFormat(request.missing or (), request.decimal, request.date_order)
    groups = None if request.by is None else read_groups(session.folder, rows, request.table, request.by, format)
    shared, count = (rows.present.T @ rows.present).toarray().astype(np.float64), len(rows.keys)
    factors, unnamed = _named_factors(session, request, shared, report)
    if not factors:
        raise FactorizeError(
            f"No factor of {session.folder.name} has a name that picks out its rows among held-out ones. Its "
            f"{corpus.windows:,} distinct {session.folder.unit}s are too few for that, or have too few words in "
            "common. `factorize factors` shows the factors with their top words."
        )
    parents = _parents(factors := factors[: request.n], shared)
    sizes, shares = _group_shares(rows, groups) if groups else (np.zeros(0, int), np.zeros((reader.factors, 0)))

    def topic(factor: int) -> Topic:
        tier, own = int(reader.hierarchy.tiers[factor]) if reader.hierarchy else 0, int(shared[factor, factor])
        about = reader.peak_layer(factor), description_of(reader, factor), _examples(reader, rows, factor)
        return Topic(factor, "", tier, parents[factor], own, own / count, *about, shares[factor].round(5).tolist())

    notes = [f"{unnamed:,} more factor(s) are left out, since no name picks out their rows."] * bool(unnamed)
    if session.folder.settings("collect").max_tokens and corpus.tokens_read > corpus.tokens:
        notes.append(f"The run was made with {setting('max_tokens')}, so the counts are of its sample.")
    ordered = [own for broad in factors if parents[broad] is None for own in factors if broad in (own, parents[own])]
    files = [PurePath(file).name for file in corpus.files]
    return Topics(
        corpus=", ".join(files[:3]) + f" and {len(files) - 3:,} more" * (len(files) > 3) or "the corpus",
        rows=count,
        covered=float(np.count_nonzero(rows.present[:, factors].getnnz(axis=1)) / count),
        topics=[*map(topic, ordered)],
        by=request.by,
        groups=groups.names if groups else [],
        group_rows=sizes.tolist(),
        is_ordered=bool(groups and groups.is_ordered),
        notes=[*notes, *(groups.notes if groups else ())],
    )

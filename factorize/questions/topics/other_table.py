"""A run's topics, counted in a table that the run was not made from."""

from dataclasses import replace

import numpy as np
from scipy.sparse import hstack

from factorize.dictionary.presence import strengths_of
from factorize.progress import Report
from factorize.questions.topics.question import TopicsRequest
from factorize.questions.topics.result import Topic, Topics, with_labels
from factorize.questions.topics.tree import example_of, example_ranks, find_topics
from factorize.session import Session
from factorize.tables.coded_table import CodedTable
from factorize.tables.table import Table


def topics_in(session: Session, table: Table, report: Report) -> Topics:
    found = with_labels(find_topics(session, TopicsRequest(), report), session.reader)
    texts, layers = np.arange(len(table.passages)), sorted({topic.layer for topic in found.topics})
    with CodedTable(session, table.passages, layers, False, report) as coded:
        largest = {layer: coded.pooled(texts, layer, "max").tocsc() for layer in layers}
    own = hstack([largest[topic.layer][:, topic.factor] for topic in found.topics], "csr")
    strengths = strengths_of(own, session.reader.thresholds[[topic.factor for topic in found.topics]]).tocsc()
    counts = dict(zip(map(int, found.topics), strengths[table.texts].getnnz(axis=0).tolist(), strict=True))

    def counted(at: int, topic: Topic) -> Topic:
        column, rows = strengths[:, at], counts[topic.factor]
        chosen = column.indices[np.argsort(-column.data, kind="stable")][example_ranks(column.nnz)].tolist()
        examples = [example_of(table.passages[text].text, table.source(text)) for text in chosen]
        parent = topic.parent if topic.parent is not None and counts[topic.parent] else None
        return replace(topic, parent=parent, rows=rows, share=rows / len(table.texts), examples=examples)

    topics = [counted(at, topic) for at, topic in enumerate(found.topics) if counts[topic.factor]]
    topics.sort(key=lambda topic: -topic.rows)
    broad = [topic.factor for topic in topics if topic.parent is None]
    ordered = [
        own
        for factor in broad
        for own in sorted(topics, key=lambda own: own.factor != factor)
        if factor in (own.factor, own.parent)
    ]
    note = f"These are the run's topics, from {found.corpus}. A topic that only your table has is missed."
    covered = float(np.mean(strengths.getnnz(axis=1)[table.texts] > 0))
    return Topics(table.name, len(table.texts), covered, ordered, notes=[note])

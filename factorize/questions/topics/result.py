"""What `topics` finds, and how a run keeps it."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from factorize.display import Displayed
from factorize.factors.descriptions import Description
from factorize.store.reader import Reader
from factorize.store.results import ResultKind
from factorize.store.text import Source


@dataclass(frozen=True)
class TopicExample:
    text: str  # a sentence or a passage; a long one is cut, and ends in an ellipsis
    source: Source


class Topic(Displayed):
    """One topic. It can be used wherever its factor's number can.

    >>> [(topic.name, topic.share) for topic in factorize.open_run("runs/topics").topics().topics]
    """

    factor: Annotated[int, "The factor's number."]
    name: Annotated[str, "Its label, or else the name that was made for it."]
    tier: Annotated[int, "The factor's tier. The lower it is, the broader is the topic."]
    parent: Annotated[int | None, "The factor of the broad topic that it stands under. A broad topic has None."]
    rows: Annotated[int, "How many rows have it. A row may have several topics."]
    share: Annotated[float, "Their share of all rows."]
    layer: Annotated[int, "The layer at which it was read."]
    naming: Annotated[Description | None, "The name that was made for it, with its score and control."]
    examples: Annotated[list[TopicExample], "Some of its texts, from strong to middling, with `text` and `source`."]
    shares: Annotated[list[float], "With `by`, its share of the rows of each group."] = field(default_factory=list)

    def __index__(self) -> int:
        return self.factor


class Topics(Displayed):
    """What a corpus is about, as `Run.topics` finds.

    >>> factorize.open_run("runs/topics").topics().to_pandas()[["name", "share"]]
    """

    _html = "factorize.questions.topics.views:topics_html"

    corpus: Annotated[str, "The corpus's name."]
    rows: Annotated[int, "How many rows the run has."]
    covered: Annotated[float, "The share of them that have any of these topics."]
    topics: Annotated[list[Topic], "The broad topics, the largest first. Each is followed by its narrow ones."]
    by: Annotated[str | None, "The column whose groups are compared."] = None
    groups: Annotated[list[str], "Its values, its ranges or its periods."] = field(default_factory=list)
    group_rows: Annotated[list[int], "How many rows each group has."] = field(default_factory=list)
    is_ordered: Annotated[bool, "Whether the groups are in an order, as periods are."] = False
    notes: Annotated[list[str], "What else a reader of the result should know."] = field(default_factory=list)

    def _rows(self) -> list[Any]:
        def row(topic: Topic) -> dict[str, Any]:
            plain = {name: getattr(topic, name) for name in ("factor", "name", "tier", "parent", "rows", "share")}
            plain |= {
                "score": topic.naming and topic.naming.score,
                "example": next((e.text for e in topic.examples), ""),
            }
            return plain | {f"{self.by}={group}": own for group, own in zip(self.groups, topic.shares, strict=True)}

        return [*map(row, self.topics)]


TOPIC_LISTS = ResultKind("topics", 1, Topics, quotes="user")  # `by` brings in a column that the run does not hold


def with_labels(found: Topics, reader: Reader) -> Topics:
    labels = reader.labels.read()

    def name(topic: Topic) -> str:
        return labels.get(topic.factor) or (topic.naming and topic.naming.text) or f"factor {topic.factor}"

    return replace(found, topics=[replace(topic, name=name(topic)) for topic in found.topics])

"""A factor's family: the general factors that it fires under, and the specific ones that fire under it."""

from dataclasses import asdict
from typing import Annotated, Any

from factorize.display import Displayed
from factorize.factors.factor import Factor, describe_factor
from factorize.store.reader import Reader


class Relative(Factor):
    share: float  # of the child's total activation, the part that is on states where the parent fires too


class Family(Displayed):
    """A factor with its relatives, as `Run.family` finds them. A dictionary without tiers has no relatives.

    >>> [child.top_words for child in run.family(7).children]
    """

    _html = "factorize.render.notebook:family_html"

    factor: Annotated[Factor, "The factor itself."]
    parents: Annotated[
        list[Relative],
        "The factors of earlier tiers that it fires under. Each has the `share` of this factor's total activation "
        "that is on states where it fires too.",
    ]
    children: Annotated[
        list[Relative],
        "The factors of later tiers that fire under it. Each has the `share` of its own total activation that is on "
        "states where this factor fires too.",
    ]

    def _rows(self) -> list[Any]:
        members: dict[str, Any] = {"factor": [self.factor], "parent": self.parents, "child": self.children}
        return [{"role": role, **asdict(factor)} for role, factors in members.items() for factor in factors]


def find_family(reader: Reader, factor: int) -> Family:
    def relatives(shares: dict[int, float]) -> list[Relative]:
        return [Relative(**vars(describe_factor(reader, other)), share=share) for other, share in shares.items()]

    about, hierarchy = describe_factor(reader, factor), reader.hierarchy
    if hierarchy is None:
        return Family(about, [], [])
    return Family(about, relatives(hierarchy.parents(factor)), relatives(hierarchy.children(factor)))

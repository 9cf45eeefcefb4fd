"""The stored reach of factors, and the levels that follow from it."""

from dataclasses import dataclass
from typing import Any

from factorize.store.factors import FACTORS
from factorize.store.folder import Folder
from factorize.store.results import Results

RETURNED_SHARE = 0.5  # of the activation in the whole window, at which it has come back
MID_REACH = 8  # tokens on each side: with the token itself, about a clause or a short sentence


@dataclass(frozen=True)
class Reach:
    reaches: list[int]  # one for each top context, best first
    reach: float  # their median
    level: str


def _parse(entry: Any) -> Reach:
    if entry["level"] not in ("low", "mid", "high"):
        raise ValueError("there is no such level")
    return Reach([int(radius) for radius in entry["reaches"]], float(entry["reach"]), entry["level"])


class StoredReach(Results[Reach]):
    def __init__(self, folder: Folder) -> None:
        rule = {"returned_share": RETURNED_SHARE, "mid_reach": MID_REACH}
        super().__init__(folder, "reach", 1, {**rule, "peaks": folder.checksum_of("encode", FACTORS)}, _parse)

"""A factor's reach: how much context it needs, which sorts the later factors into `mid` and `high`.

A top context is cut to 0, 1, 2, 4, ... tokens on each side of its token. Its reach is the first of these radii at
which the activation has come back, or else the radius that takes in the whole window.
"""

from dataclasses import dataclass
from typing import Any, Literal

from factorize.store.factors import FACTORS
from factorize.store.folder import Folder
from factorize.store.results import ResultKind

RETURNED_SHARE = 0.5  # of the activation in the whole window, at which it has come back
MID_REACH = 8  # tokens on each side: with the token itself, about a clause or a short sentence


@dataclass(frozen=True)
class Reach:
    reaches: list[int]  # one for each top context, best first
    reach: float  # their median
    level: Literal["low", "mid", "high"]


def _rule(folder: Folder) -> dict[str, Any]:
    return {"returned_share": RETURNED_SHARE, "mid_reach": MID_REACH, "peaks": folder.checksum_of("encode", FACTORS)}


REACH = ResultKind("reach", 1, Reach, "nobody", _rule)

"""Reading a run's JSON, which may be a stranger's, within a size. msgspec then checks it against its type."""

import json
import math
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

MOST_BYTES = 64_000_000  # a manifest of 400,000 shards, or results for the most factors that a run may have

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def read_document(path: Path) -> Any:
    """Return the content of a JSON file. Raises OSError or ValueError.

    Python's own parser reads it, because msgspec's refuses the lone surrogates that a file's name may hold.
    """
    if path.stat().st_size > MOST_BYTES or not path.is_file():
        raise ValueError(f"it is not a plain file of up to {MOST_BYTES // 10**6} MB")
    try:
        return json.loads(path.read_bytes(), parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None

"""The shapes of requests and answers, with their limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, TypeVar

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from factorize.factors.labels import LONGEST_LABEL
from factorize.questions.fields import SERVED_CHARACTERS

MOST_BYTES = 256_000  # of a body: the longest text fits, even as escaped emoji
TABLE_PATH, MOST_TABLE_BYTES = "/explorer/table", 50_000_000  # the route that takes a whole file
MOST_ITEMS = 10_000

Item = TypeVar("Item")
Offset = Annotated[int, Query(ge=0, le=10**9)]
Limit = Annotated[int, Query(ge=1, le=MOST_ITEMS)]
Layer = Annotated[int | None, Query(description="By default the factor's peak.")]
Text = Annotated[str, Field(max_length=SERVED_CHARACTERS)]
ExportFormat = Literal["npz", "safetensors", "hdf5", "jsonl", "csv", "parquet", "projector"]


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    total: int
    offset: int
    limit: int


def page_of(items: Sequence[Item], offset: int, limit: int) -> Page[Item]:
    return Page(list(items[offset : offset + limit]), len(items), offset, limit)


@dataclass(frozen=True)
class Problem:
    detail: str


def problems(**meanings: str) -> dict[int | str, dict[str, Any]]:
    """Describe a route's errors for the OpenAPI document, from keywords such as `http_404`."""
    return {name.removeprefix("http_"): {"model": Problem, "description": text} for name, text in meanings.items()}


@dataclass(frozen=True)
class Health:
    status: Literal["ok"]
    version: str
    model_loaded: bool
    queued: int  # requests for the model, with the one that it is working on
    read_only: bool


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class NewLabel(Body):
    label: Annotated[str, Field(max_length=LONGEST_LABEL)] | None

"""The shapes of requests and answers, with their limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field, model_validator

from factorize.factors.labels import LONGEST_LABEL

MOST_BYTES = 256_000  # of a body: the longest text fits, even as escaped emoji
MOST_CHARACTERS = 10_000
MOST_ITEMS = 10_000

Item = TypeVar("Item")
Offset = Annotated[int, Query(ge=0, le=10**9)]
Limit = Annotated[int, Query(ge=1, le=MOST_ITEMS)]
Layer = Annotated[int | None, Query(description="By default the factor's peak.")]
Text = Annotated[str, Field(max_length=MOST_CHARACTERS)]
ExportFormat = Literal["npz", "safetensors", "hdf5", "jsonl", "csv", "parquet", "projector"]
_Word = Annotated[str, Field(max_length=1000)]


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
    """For the OpenAPI document, from keywords such as `http_404`."""
    return {name.removeprefix("http_"): {"model": Problem, "description": text} for name, text in meanings.items()}


@dataclass(frozen=True)
class Health:
    status: Literal["ok"]
    version: str
    model_loaded: bool
    queued: int  # requests for the model, with the one that it is working on
    read_only: bool


def _check_length(texts: list[str]) -> None:
    if sum(map(len, texts)) > MOST_CHARACTERS:
        raise ValueError(f"the texts may have {MOST_CHARACTERS:,} characters in all")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class NewLabel(Body):
    label: Annotated[str, Field(max_length=LONGEST_LABEL)] | None


class _AtToken(Body):
    word: _Word | None = None
    occurrence: int = 1
    position: int | None = Field(None, description="Instead of a word: the offset of a character, in code points.")
    layer: int | None = None


class Search(_AtToken):
    text: Text | None = None
    factors: Annotated[list[int], Field(max_length=100)] | None = None
    n: int = Field(10, ge=1, le=1000, description="How many to find. `offset` and `limit` page through those.")


class Find(Body):
    query: _Word | None = None
    like: Annotated[list[Text], Field(max_length=100)] = []
    unlike: Annotated[list[Text], Field(max_length=100)] = []
    n: int = Field(10, ge=1, le=1000, description="How many to find. `offset` and `limit` page through those.")

    @model_validator(mode="after")
    def _check_texts(self) -> Self:
        _check_length(self.like + self.unlike)
        return self


class Inspect(Body):
    text: Text | None = None
    texts: Annotated[list[Text], Field(max_length=100)] | None = Field(None, description="Instead of one text.")
    word: _Word | None = None
    occurrence: int = 1
    layer: int | Annotated[list[int], Field(max_length=1000)] | None = None

    @model_validator(mode="after")
    def _check_texts(self) -> Self:
        if (self.text is None) == (self.texts is None):
            raise ValueError("give either text or texts")
        _check_length(self.texts or [])
        return self


class Explain(_AtToken):
    factor: int
    text: Text
    method: Literal["shortlist", "lime", "occlusion", "gradient"] = "shortlist"
    samples: int | None = Field(None, ge=2, le=1000)
    seed: int = Field(0, ge=0)


class Relate(Body):
    rows: list[dict[str, str | bool | int | float | None]] = Field(description="The table, as an object for each row.")
    target: _Word
    text_column: _Word | None = None
    controls: Annotated[list[_Word], Field(max_length=20)] = []
    group: _Word | None = None
    kind: Literal["classes", "number"] | None = None
    positive: _Word | None = None
    layers: int | Annotated[list[int], Field(max_length=1000)] | None = None
    n: int = Field(20, ge=1, le=200)
    seed: int = Field(0, ge=0)


class Steer(_AtToken):
    factor: int
    text: Text
    scale: float | None = Field(None, ge=-1e6, le=1e6)
    add: float | None = Field(None, ge=-1e6, le=1e6)
    n: int = Field(10, ge=1, le=1000)
    chat: bool = Field(False, description="Whether the text is a user's message to a chat model.")
    generate: int | None = Field(None, ge=1, le=200, description="How many tokens to generate, with and without.")
    temperature: float = Field(0.7, ge=0, le=100)
    seed: int = Field(0, ge=0)
    sweep: bool = False


class Attribute(Body):
    text: Annotated[str, Field(max_length=2000)]
    target: _Word | None = None
    against: _Word | None = None
    instead: Annotated[str, Field(max_length=2000)] | None = None
    layers: int | Annotated[list[int], Field(max_length=1000)] | None = None
    n: int = Field(15, ge=1, le=200)
    chat: bool = False

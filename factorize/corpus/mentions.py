"""Coreference, from the brackets of `Entity=` in CoNLL-U's MISC column, as GUM and CorefUD write them."""

import re
from dataclasses import dataclass

import conllu

_BRACKET = re.compile(r"\(([^()]+)(\))?|(?<![^()])([^()]++)\)")
_LATER_PART = re.compile(r"\[(?!1/)\d+/\d+]")


@dataclass(frozen=True, slots=True)
class Mention:
    entity: str  # its name in its document
    first: int  # the IDs of its words
    last: int


def id_field(sentence: conllu.TokenList, before: int) -> int:
    """Which of a bracket's fields names the entity. `# global.Entity` says so, from its sentence on."""
    names = (sentence.metadata.get("global.Entity") or "").split("-")
    return next((place for place, name in enumerate(names) if name in ("eid", "GRP")), before)


def read_mentions(sentence: conllu.TokenList, field: int) -> tuple[list[Mention], int]:
    """And how many brackets have no partner in the sentence. A mention in parts is its first part."""
    mentions, unpaired = [], 0
    opened: dict[str, list[int]] = {}
    for token in sentence:
        number, misc = token["id"], token.get("misc") or {}
        # An empty node, such as 8.1, stands between two words.
        first, last = (number, number) if isinstance(number, int) else (number[0] + 1, number[0])
        brackets = next((value for key, value in misc.items() if key.casefold() == "entity"), None) or ""
        for opening, closes_at_once, closing in _BRACKET.findall(brackets):
            fields = (opening or closing).split("-")
            name = fields[field if field < len(fields) else 0]
            if opening:
                opened.setdefault(name, []).append(first)
            if closing or closes_at_once:
                if not opened.get(name):
                    unpaired += 1
                elif (start := opened[name].pop()) <= last and not _LATER_PART.search(name):
                    mentions.append(Mention(name.partition("[")[0], start, last))
    return mentions, unpaired + sum(map(len, opened.values()))

"""The texts that stand for a factor when `find` compares it with a query: words, kinds of word, passages and names.

A *kind* is what English grammar calls a word. A sentence model knows that "red" is near "colours", but not that
"cities" is a plural, so kinds let a query such as "plural nouns" work. They go by spelling alone, so each is wrong for
some words. They are used only to search, and no description or score rests on them.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_matrix

from factorize.corpus.words import split_words, trim
from factorize.factors.descriptions import shown_descriptions
from factorize.questions.describe.traits import NAMES, word_traits
from factorize.store.layout import group
from factorize.store.reader import Reader
from factorize.store.text import visit_tokens

_PAST = (
    "was were had did said made took came went gave became began saw got found told knew thought brought left held "
    "kept wrote led met ran paid sat stood lost won fell built sent spent grew drew rose spoke chose sold fought taught"
)
_CONTRAST = "but however although though yet whereas nevertheless nonetheless despite unlike"
_BASE_FORM = r"be have do make take get give use keep find help become \w{2,}(ate|ize|ise|ify|ide|uce|ect)"
_PARTICIPLE = (
    r"\w{2,}ed been done made taken given known seen found shown held built written born brought thought sent sold "
    "kept left lost won led chosen drawn driven grown spoken become begun gone taught paid told set"
)
_GRADED = (
    "larg small high low great bigg long short old young new earli fast slow strong weak wid deep clos hard easi heavi "
    "light rich poor warm cold hott tall broad few cheap simpl near dark bright thick thinn"
).replace(" ", "|")
_BE, _HAVE = "am is are was were be been being", "have has had having"
_ADVERB = r"\w+ly also not then often never still now already later"
_WORD_CONTEXTS, _PASSAGE_CONTEXTS = 30, 10  # how many of a factor's top contexts at its peak layer are read
_PASSAGE_LETTERS = 200  # a window is cut into passages of about this length, which many factors share
_LOOK_BACK = 60  # characters, in which the words before a token are sought


@cache
def _any_of(patterns: str) -> re.Pattern:
    return re.compile(patterns.replace(" ", "|"))


class _Kind(NamedTuple):
    names: str  # with semicolons between them
    words: str  # patterns, with spaces between them
    after: str = ""  # patterns for the word before, if that matters

    def has(self, word: str) -> bool:
        return bool(_any_of(self.words).fullmatch(word))


_ROWS = (
    ("plural nouns", r"\w{2,}[^\W\dsui]s people men women children"),
    ("past tense verbs", rf"\w{{2,}}ed {_PAST}"),
    ("past participles", _PARTICIPLE),
    ("present participles; gerunds", r"\w{3,}ing being"),
    ("present tense verbs", r"is are has does \w{2,}(iz|at|ud|uir|uc|id)es says makes takes gives means contains"),
    ("passive voice", _PARTICIPLE, _BE),
    ("perfect tense", _PARTICIPLE, _HAVE),
    ("progressive aspect; continuous tense", r"\w{2,}ing", _BE),
    ("infinitives", _BASE_FORM, "to"),
    ("future tense", "will shall"),
    ("auxiliary verbs", f"{_BE} {_HAVE} do does did"),
    ("copula; linking verbs", f"{_BE} becomes? became remain(s|ed)? seem(s|ed)?"),
    ("adverbs", r"\w{3,}ly often very also never always soon still already quite rather"),
    ("adjectives", r"\w{3,}(al|ic|ive|ous|ful|less|able|ible|ish)"),
    ("abstract nouns; nominalisations", r"\w{3,}(tion|sion|ment|ness|ity|ence|ance|ism|ship)"),
    ("comparatives; comparison", f"more less better worse than ({_GRADED})er"),
    ("superlatives", f"most least best worst latest ({_GRADED})est"),
    ("possessives; genitive", "my your his her its our their whose own"),
    ("possessives; genitive", "s", "['’]"),
    ("determiners", "a an the this these those each every some any"),
    ("definite article", "the"),
    ("indefinite article", "a an"),
    ("relative pronouns; relative clauses", "which who whom whose"),
    ("complementisers; subordinate clauses", "that whether"),
    ("existential there", "there"),
    ("intensifiers; emphasis", "very extremely highly quite especially particularly indeed even greatly"),
    ("frequency; how often", "often usually sometimes always never rarely frequently occasionally typically"),
    ("approximation", "about approximately roughly nearly almost around"),
    ("cause; reason; explanation", "because since due owing"),
    ("result; consequence; conclusion", "thus therefore hence consequently thereby accordingly so"),
    ("contrasting statements; concession", _CONTRAST),
    ("condition; conditionals", "if unless whether"),
    ("addition; adding information", "also additionally furthermore moreover besides addition"),
    ("giving examples", "examples? instance including such"),
    ("alternatives; disjunction", "or either instead alternatively otherwise rather"),
    ("exception", "except excluding apart aside"),
    ("similarity; analogy", "similarly likewise like similar"),
    ("time sequence; afterwards", "then later after afterwards? subsequently eventually finally thereafter"),
    ("time sequence; beforehand", "before previously earlier formerly prior originally initially"),
    ("at the same time", "while meanwhile during simultaneously"),
    ("hedging; uncertainty", "perhaps possibly probably likely may might apparently presumably seem(s|ed)?"),
    ("obligation; necessity", "must should ought needs? required"),
    ("attribution; reported speech", "according said says stated claimed argued reported wrote"),
    ("commas", ","),
    ("full stops; end of a sentence", "[.!?]"),
    ("questions; question marks", r"\?"),
    ("colons and semicolons", "[:;]"),
    ("quotation marks", '["“”‘]'),
    ("apostrophes", "['’]"),
    ("hyphens and dashes", "[-–—]"),
    ("opening brackets; parentheses", r"[(\[]"),
    ("closing brackets; parentheses", r"[)\]]"),
    ("percentages", "% percent"),
    ("currency signs", "[$£€¥]"),
)
_KINDS = [_Kind(*row) for row in _ROWS]


@lru_cache(100_000)
def _of_word(word: str) -> tuple[list[str], list[_Kind]]:
    """Return the kinds that a word has wherever it stands, and the tests that still need the word before it."""
    traits, folded = word_traits(word), word.casefold()
    # A function word must be listed by name: "towards" is no plural, and "during" is no gerund.
    is_function_word = any(trait.startswith("class:") for trait in traits)
    passed = [kind for kind in _KINDS if (folded in kind.words.split() if is_function_word else kind.has(folded))]
    names = [NAMES[trait] for trait in traits if trait in NAMES and trait != "shape:lower"]
    names += [name for kind in passed if not kind.after for name in kind.names.split("; ")]
    return names, [kind for kind in passed if kind.after]


def kinds_of(word: str, before: str = "", earlier: str = "") -> list[str]:
    """Return the names of a word's kinds. An adverb just before the word is passed over, as in "was also built"."""
    names, waiting = _of_word(word)
    previous = (earlier if _any_of(_ADVERB).fullmatch(before) and earlier.isalpha() else before).casefold()
    more = [name for kind in waiting if _any_of(kind.after).fullmatch(previous) for name in kind.names.split("; ")]
    is_name = word[0].isupper() and before[:1].isalnum()
    more += ["proper nouns", "names"] * is_name + ["start of a sentence"] * (word[0].isupper() and before in ".!?")
    return list(dict.fromkeys([*names, *more]))


@dataclass(frozen=True)
class Evidence:
    texts: list[str]
    shares: csc_matrix  # (factors, texts): the share of a factor's contexts that a text stands for

    @classmethod
    def of(cls, entries: Iterable[tuple[int, str, float]], factors: int) -> "Evidence":
        """Make the evidence from entries of a factor, a text and a share. The shares of equal entries add up."""
        numbers, listed = dict[str, int](), list(entries)
        rows, columns = [entry[0] for entry in listed], [numbers.setdefault(entry[1], len(numbers)) for entry in listed]
        shares = csc_matrix(([entry[2] for entry in listed], (rows, columns)), (factors, len(numbers)), np.float32)
        return cls(list(numbers), shares)


def _top_tokens(reader: Reader) -> np.ndarray:
    """Return each factor's top tokens (factors, contexts) at its peak layer. A short list is padded with -1."""
    tokens = np.full((reader.factors, _WORD_CONTEXTS), -1)
    for layer_index, factors in group(reader.table.importance.argmax(axis=1)):
        listed = reader.top_list(reader.layers[layer_index]).tokens[factors, :_WORD_CONTEXTS]
        tokens[factors, : listed.shape[1]] = listed
    return tokens


def _passage(text: str, at: int) -> str:
    """Cut a text into equal parts, and return the part that holds character `at`, widened to whole words."""
    size = -(-len(text) // max(1, round(len(text) / _PASSAGE_LETTERS))) or 1
    first = min(at, len(text) - 1) // size * size
    start, end = text.rfind(" ", max(0, first - 20), first), text.find(" ", first + size, first + size + 20)
    return text[first if start < 0 else start : first + size if end < 0 else end].strip()


def _last_words(text: str, start: int, end: int) -> list[str]:
    """Return the word that a token is part of, after up to two words that stand before it."""
    start, end = trim(text, start, end)
    near = text[(offset := max(0, start - _LOOK_BACK)) : end + _LOOK_BACK]
    words = [near[first:last] for first, last in split_words(near) if first + offset <= start]
    return words[-3:] if start < end else []


def context_evidence(reader: Reader) -> dict[str, Evidence]:
    """Return the `words`, `kinds` and `passages` of the factors' top contexts."""
    tokens = _top_tokens(reader)
    entries: dict[str, list[tuple[int, str, float]]] = {"words": [], "kinds": [], "passages": []}
    factors, ranks = np.nonzero(tokens >= 0)
    counts = np.bincount(factors).tolist()
    for place, _, window, start, end in visit_tokens(reader.text_shard, reader.layout, tokens[factors, ranks]):
        factor, text = int(factors[place]), reader.window(window)["text"]
        if reader.folder.unit != "token":  # The factor is about all of the text, and not about its first word.
            word = reader.words[reader.top_list(reader.peak_layer(factor)).words[factor, ranks[place]]]
            entries["words"].append((factor, word, 1 / counts[factor]))
        elif words := _last_words(text, start, end):
            entries["words"].append((factor, words[-1].casefold(), 1 / counts[factor]))
            entries["kinds"] += [(factor, name, 1 / counts[factor]) for name in kinds_of(*words[::-1])]
        if ranks[place] < _PASSAGE_CONTEXTS:
            entries["passages"].append((factor, _passage(text, start), 1 / min(counts[factor], _PASSAGE_CONTEXTS)))
    return {name: Evidence.of(own, reader.factors) for name, own in entries.items()}


def name_evidence(reader: Reader) -> dict[str, list[tuple[int, str, float]]]:
    """Return the entries for `labels` and `descriptions`, as they are now. A description counts by its score."""
    shown = shown_descriptions(reader)
    described = [(factor, found.text, found.score) for factor, found in shown.items() if found.text]
    return {"labels": [(*entry, 1.0) for entry in reader.labels.read().items()], "descriptions": described}

"""Find the texts of a table that are nearly the same, such as retweets, forwarded mails and filled-in forms.

A text's *shingles* are its words and its pairs of neighbouring words, without handles, links and numbers. Two texts are
near if they share half of their shingles. MinHash estimates that share. Only texts that agree in a whole band of their
hashes are compared, so time and memory grow in proportion to the table.

Near texts form a *family*. A large family with many words in common is a template, or a text that was passed on very
often. Its texts are compared again without those words, since what they add may well be independent. Any other large
family is a chain of texts, each like the next, and is taken apart by asking for a larger share.
"""

import re
from collections import Counter, deque
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
from datasketch import MinHash
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from factorize.corpus.words import UNSPACED

_NOISE = re.compile(r"\b(?:rt|mt|via|fwd?|re)\b(?=:| @)|@\w+|https?://\S+|\bwww\.\S+")
_WORDS = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+").findall
_HASHES, _BAND = 128, 4  # four hashes of 16 bits are one 64-bit key
_LEAST_SHARES = (0.5, 0.6, 0.7, 0.8, 0.9)  # of their shingles that near texts share: at first, and in each later round
_TEMPLATE_SHARE = 0.4  # the share of its words that most texts of a family must have, for it to be a template
_LARGE_SHARE, _LARGE_COUNT = 0.05, 30  # a family is large if it has over this share of the texts, and over this count
_MOST_ROUNDS = 8
_SAMPLE, _PAIRS = 1000, 100_000  # the texts that show a family's common words; the pairs that are compared at once


def words_of(text: str) -> list[str]:
    """Return a text's words in small letters. Handles and links are left out, and all numbers are alike."""
    words = _WORDS(_NOISE.sub(" ", text := text.casefold())) or _WORDS(text) or [text]
    return ["0" if word.isdigit() else word for word in words]


def _shingles(text: str, common: Collection[str]) -> list[bytes]:
    words = [word for word in words_of(text) if word not in common] or [""]
    return [shingle.encode() for shingle in (*words, *map(" ".join, pairwise(words)))]


def link(count: int, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return the number of each item's group, when some pairs of `count` items are linked."""
    return connected_components(csr_matrix((np.ones(len(firsts), bool), (firsts, seconds)), (count, count)), False)[1]


def _families(texts: Sequence[str], common: Collection[str], least: float) -> np.ndarray:
    sketches = MinHash.generator((_shingles(text, common) for text in texts), num_perm=_HASHES)
    hashes = np.fromiter((sketch.hashvalues.astype(np.uint16) for sketch in sketches), (np.uint16, _HASHES), len(texts))
    families = np.arange(len(texts))
    for keys in hashes.view(np.uint64).T:
        order = np.argsort(keys, kind="stable")
        at = np.flatnonzero(keys[order[1:]] == keys[order[:-1]])
        pairs = np.stack([order[at], order[at + 1]])
        pairs = pairs[:, families[pairs[0]] != families[pairs[1]]]
        parts = np.array_split(pairs, 1 + pairs.shape[1] // _PAIRS, axis=1)
        is_near = np.concatenate([(hashes[part[0]] == hashes[part[1]]).mean(axis=1) >= least for part in parts])
        families = link(len(texts), *families[pairs[:, is_near]])[families]
    return families


def _template_words(texts: Sequence[str], known: set[str]) -> set[str]:
    """Return the further words that most of a family's texts have, or none if they are only a small part of them."""
    counts = Counter(word for text in texts[:_SAMPLE] for word in set(words_of(text)) - known)
    common = {word for word, count in counts.items() if 2 * count > len(texts[:_SAMPLE])}
    return common if sum(map(counts.__getitem__, common)) >= _TEMPLATE_SHARE * counts.total() else set()


def find_families(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of each text's small family, and that of its template, which is 0 if it has none."""
    small, templates = np.arange(len(texts)), np.zeros(len(texts), np.int64)
    most, waiting = max(_LARGE_SHARE * len(texts), _LARGE_COUNT), deque([(small.copy(), set[str](), 0, 1)])
    while waiting:
        members, common, strictness, round = waiting.popleft()
        families = _families([texts[at] for at in members.tolist()], common, _LEAST_SHARES[strictness])
        _, firsts, families, sizes = np.unique(families, return_index=True, return_inverse=True, return_counts=True)
        small[members] = members[firsts][families]
        for own in (members[families == family] for family in np.flatnonzero(sizes > most)):
            small[own] = own
            if shared := _template_words([texts[at] for at in own.tolist()], common):
                templates[own] = templates.max() + 1
            if round < _MOST_ROUNDS and (shared or strictness + 1 < len(_LEAST_SHARES)):
                waiting.append((own, common | shared, strictness + (not shared), round + 1))
    return small, templates

"""Searching for the rule that best predicts a factor.

A rule has one or two conditions, and a condition is a set of traits in one slot. A set is grown greedily, by the trait
that raises the F-score most. Precision is the share of matched tokens in which the factor is present. Recall is the
share of its summed activation there that falls on matched tokens.

A trait that was seen to fire in `g` passages counts only `(g - 1) / g` of its hits: its *trust*. That is about what
leaving one passage out would give, so a word that fired in one passage alone is never taken.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy.special import betainc

from factorize.factors.descriptions import QUOTING_TRAITS, Rule
from factorize.questions.describe.traits import TokenTraits

MOST_TRAITS = 50  # in one condition
_LEAST_GAIN = 0.001  # the least gain in F-score for which a condition takes one more trait
_PAIR_GAIN = 0.02  # the least gain for which a rule takes a second condition
_WIDE = 3.0  # the weight of recall in the first condition of a pair, since the second will narrow it
_FIRST_SLOTS = 3  # the number of slots that are tried for the first condition of a pair
_PROMISING = 0.8  # a pair is refined if it reaches this share of the score to beat
_CHANCE = 1e-4  # how likely a factor with no pattern is to get a rule: one in five dictionaries of 2,000 has one


class _Table(NamedTuple):
    """One slot as two sparse tables: each token's traits, and each trait's tokens."""

    trait_bounds: np.ndarray
    traits: np.ndarray
    token_bounds: np.ndarray
    tokens: np.ndarray


class Firings(NamedTuple):
    tokens: np.ndarray  # ascending
    shares: np.ndarray  # each firing's share of the summed activation
    passages: np.ndarray  # each firing's passage; those of one passage are consecutive


@njit(nogil=True, cache=True)
def _f_score(hits: float, matched: float, recall: float, beta: float) -> float:
    if hits <= 0:
        return 0.0
    precision = hits / matched
    return (1 + beta**2) * precision * recall / (beta**2 * precision + recall)


@njit(nogil=True, cache=True)
def _open_counts(table: Any, is_open: Any) -> Any:
    """Count for each trait the open (unmatched) tokens that have it. It visits those or the rest, if they are fewer."""
    mostly_open = 2 * np.count_nonzero(is_open) > len(is_open)
    counts = np.diff(table.token_bounds).astype(np.int32) * np.int32(mostly_open)
    for token in range(np.uintp(len(is_open))):
        if is_open[token] != mostly_open:
            for entry in range(table.trait_bounds[token], table.trait_bounds[token + 1]):
                counts[table.traits[entry]] += -1 if mostly_open else 1
    return counts


@njit(nogil=True, cache=True, _nrt=False)
def _tally(table: Any, firings: Any, weights: Any, chosen: Any, sign: int, tallies: Any) -> None:
    """Add the `chosen` firings to each of their traits' count, weight and share in `tallies`, or subtract them."""
    for firing in chosen:
        token, weight = firings.tokens[firing], sign * weights[firing]
        for entry in range(table.trait_bounds[token], table.trait_bounds[token + 1]):
            tallies[table.traits[entry], 0] += sign
            tallies[table.traits[entry], 1] += weight
            tallies[table.traits[entry], 2] += weight * firings.shares[firing]


@njit(nogil=True, cache=True)
def _count_passages(table: Any, firings: Any, chosen: Any) -> Any:
    """Return for each trait the number of passages in which a `chosen` firing has it."""
    passages, last = np.zeros(len(table.token_bounds) - 1, np.int32), np.full(len(table.token_bounds) - 1, -1, np.int32)
    for firing in chosen:
        token = firings.tokens[firing]
        for entry in range(table.trait_bounds[token], table.trait_bounds[token + 1]):
            passages[table.traits[entry]] += last[table.traits[entry]] != firings.passages[firing]
            last[table.traits[entry]] = firings.passages[firing]
    return passages


@njit(nogil=True, cache=True)
def _grow(table: Any, firings: Any, among: Any, weights: Any, first_trait: int, beta: float) -> tuple[Any, Any, float]:
    """Grow a set of the traits from `first_trait` on. Return it, each trait's trust, and its score on tokens `among`.

    `weights` has the trust that the rule's other condition puts in each firing.
    """
    is_open, waiting = among.copy(), np.flatnonzero(weights)  # the tokens and the firings that are not matched yet
    counts, passages = _open_counts(table, is_open), _count_passages(table, firings, waiting)
    tallies = np.zeros((len(counts), 3))
    _tally(table, firings, weights, waiting, 1, tallies)
    candidates = first_trait + np.flatnonzero(passages[first_trait:] > 1)
    chosen, trusts, taken = np.empty(MOST_TRAITS, np.int64), np.empty(MOST_TRAITS), 0
    hits, matched, recall, score = 0.0, 0.0, 0.0, 0.0
    while taken < MOST_TRAITS:
        best, best_score, best_trust = -1, score + _LEAST_GAIN, 0.0
        for trait in candidates:
            if tallies[trait, 0] > 1:
                trust = 1 - 1 / min(passages[trait], tallies[trait, 0])
                more_hits, more_recall = trust * tallies[trait, 1], trust * tallies[trait, 2]
                reached = _f_score(hits + more_hits, matched + counts[trait], recall + more_recall, beta)
                if reached > best_score:
                    best, best_score, best_trust = int(trait), reached, trust
        if best < 0:
            break
        hits, recall = hits + best_trust * tallies[best, 1], recall + best_trust * tallies[best, 2]
        chosen[taken], trusts[taken], taken = best, best_trust, taken + 1
        matched, score = matched + counts[best], best_score
        for token in table.tokens[table.token_bounds[best] : table.token_bounds[best + 1]]:
            if is_open[token]:
                is_open[token] = False
                for entry in range(table.trait_bounds[token], table.trait_bounds[token + 1]):
                    counts[table.traits[entry]] -= 1
        still_waits = is_open[firings.tokens[waiting]]
        _tally(table, firings, weights, waiting[~still_waits], -1, tallies)
        waiting = waiting[still_waits]
    return chosen[:taken], trusts[:taken], score


@njit(nogil=True, cache=True)
def _trust_by_token(table: Any, traits: Any, trusts: Any) -> Any:
    """Return for each token the trust in the first of `traits` that it has, or else 0."""
    by_token = np.zeros(len(table.trait_bounds) - 1, np.float32)
    for place in range(len(traits) - 1, -1, -1):
        for token in table.tokens[table.token_bounds[traits[place]] : table.token_bounds[traits[place] + 1]]:
            by_token[token] = trusts[place]
    return by_token


class _Condition(NamedTuple):
    slot: str
    traits: np.ndarray
    trusts: np.ndarray
    score: float


class _Scope(NamedTuple):
    """The tokens and firings that one condition matches, among which another condition is searched."""

    among: np.ndarray  # a mask of the tokens
    weights: np.ndarray  # the trust in each firing


class RuleSearch:
    """Searches for rules on one set of tokens. It serves any number of factors, also from several threads."""

    def __init__(self, traits: TokenTraits) -> None:
        self._slots, self._all = traits.slots, ~traits.matches(None)
        self._tables, self._first_quoting = {}, {}
        for name, slot in traits.slots.items():
            rows, columns = slot.holders, slot.by_trait
            arrays = rows.indptr, rows.indices, columns.indptr, columns.indices
            self._tables[name] = _Table(*(array.astype(np.uint32) for array in arrays))
            self._first_quoting[name] = sum(not trait.startswith(QUOTING_TRAITS) for trait in slot.traits)

    def _condition(self, slot: str, firings: Firings, scope: _Scope, beta: float = 1.0) -> _Condition:
        """Grow one condition. Words are also tried alone: a shape may beat any one word, yet lose to a set of them."""
        table, quoting = self._tables[slot], self._first_quoting[slot]
        found = _Condition(slot, *_grow(table, firings, *scope, 0, beta))
        if (found.traits < quoting).any() and quoting < len(self._slots[slot].traits):
            words = _Condition(slot, *_grow(table, firings, *scope, quoting, beta))
            return words if words.score > found.score + _PAIR_GAIN else found
        return found

    def _scope(self, condition: _Condition, firings: Firings) -> _Scope:
        trusts = _trust_by_token(self._tables[condition.slot], condition.traits, condition.trusts)
        return _Scope(trusts > 0, trusts[firings.tokens])

    def _pairs(self, firings: Firings, whole: _Scope, to_beat: float) -> Iterator[tuple[float, list[_Condition]]]:
        """Yield scored pairs. A wide first condition is narrowed by a second, and then grown again within that."""
        wide = [self._condition(slot, firings, whole, _WIDE) for slot in self._tables]
        for first in sorted(wide, key=lambda found: -found.score)[:_FIRST_SLOTS]:
            scope = self._scope(first, firings)
            for narrow in (self._condition(slot, firings, scope) for slot in self._tables if slot != first.slot):
                if narrow.score > _PROMISING * to_beat:
                    again = self._condition(first.slot, firings, self._scope(narrow, firings))
                    yield max(again.score, narrow.score), [again if again.score >= narrow.score else first, narrow]

    def best_rule(self, firings: Firings) -> Rule | None:
        best, to_beat, whole = [], 0.0, _Scope(self._all, np.ones(len(firings.tokens), np.float32))
        for slot in self._tables:  # of two that are nearly as good, the earlier slot reads better
            if (found := self._condition(slot, firings, whole)).score > to_beat:
                best, to_beat = [found], found.score + _LEAST_GAIN
        to_beat += _PAIR_GAIN
        for score, pair in self._pairs(firings, whole, to_beat):
            if score > to_beat:
                best, to_beat = pair, score + _LEAST_GAIN
        by_slot = {found.slot: [self._slots[found.slot].traits[trait] for trait in found.traits] for found in best}
        return {slot: by_slot[slot] for slot in self._tables if slot in by_slot} or None


@dataclass(frozen=True)
class RuleScore:
    precision: float  # the share of matched tokens in which the factor is present
    recall: float  # the share of its summed activation that falls on matched tokens
    f1: float
    is_informative: bool  # whether the rule beats both chance and a rule that is true of every token


def _f1(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall)


def score_rule(matched: np.ndarray, firings: Firings) -> RuleScore:
    """Score a rule, given the mask of the tokens that it matches."""
    is_hit, count = matched[firings.tokens], int(np.count_nonzero(matched))
    if not (hits := int(np.count_nonzero(is_hit))):
        return RuleScore(0.0, 0.0, 0.0, False)
    precision, recall = hits / count, float(firings.shares[is_hit].sum())
    # Hits in one passage are not independent. So the binomial test counts passages with a hit, at the same precision.
    passages, density = len(np.unique(firings.passages[is_hit])), len(firings.tokens) / len(matched)
    chance = betainc(passages, passages / precision - passages + 1, density)
    f1 = _f1(precision, recall)
    return RuleScore(precision, recall, f1, bool(chance < _CHANCE and f1 > _f1(density, 1.0)))

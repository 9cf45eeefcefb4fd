"""How well a rule predicts a factor on held-out passages, and whether chance could have done that."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from factorize.questions.describe.rule_search import Firings

_CHANCE = 1e-4  # how likely a factor with no pattern is to get a rule: one in five dictionaries of 2,000 has one


@dataclass(frozen=True)
class RuleScore:
    precision: float  # the share of matched tokens on which the factor fires
    recall: float  # the share of its summed activation that falls on matched tokens
    f1: float
    is_telling: bool  # whether the rule beats both chance and a rule that is true of every token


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

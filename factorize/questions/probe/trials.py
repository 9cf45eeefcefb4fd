"""Which labels `probe` uses, and which examples choose a predictor and which score it."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from factorize.corpus.examples import Example, respell
from factorize.errors import FactorizeError, option, warn

FEWEST = 5  # examples with a label, and without it, in each part
MOST_LABELS = 100
_FEWEST_DOCUMENTS = 20  # with fewer documents the parts would differ too much, so windows are split instead


def _listed(counts: Counter[str], most: int = 12) -> str:
    return ", ".join(f"{label[:30]!r} ({count:,})" for label, count in counts.most_common(most))


def sample_examples(examples: list[Example], most: int, seed: int) -> list[Example]:
    """Sample up to `most` examples by whole texts, since the model's cost is the same for one span as for all."""
    if len(examples) <= most:
        return examples
    numbers = {text: number for number, text in enumerate(dict.fromkeys(example.text for example in examples))}
    ranks = np.random.default_rng(seed).permutation(len(numbers))[[numbers[example.text] for example in examples]]
    return [examples[number] for number in np.sort(np.argsort(ranks, kind="stable")[:most])]


def unseen(test: list[Example], train: list[Example]) -> list[Example]:
    texts = {example.text for example in train}
    kept = [example for example in test if example.text not in texts]
    if not kept:
        raise FactorizeError(f"Every text of {option('test')} is also a training text. Give other texts.")
    if len(kept) < len(test):
        warn(f"{len(test) - len(kept):,} example(s) of {option('test')} are left out, as their texts are in training.")
    return respell(kept, train)


def choose_labels(examples: list[Example], asked: list[str] | None) -> list[str]:
    """Return the labels that were `asked` for, ignoring case; or else all with enough examples, commonest first."""
    counts = Counter(example.label for example in examples)
    if len(counts) == 1:
        raise FactorizeError(
            f"There is only one class: all {len(examples):,} examples have the label {examples[0].label[:40]!r}. "
            "A probe also needs examples without it."
        )
    usable = [label for label, n in counts.most_common() if min(n, len(examples) - n) >= 2 * FEWEST]
    spellings = {label.casefold(): label for label in counts}
    labels = [label if label in counts else spellings.get(label.strip().casefold(), label) for label in asked or usable]
    if missing := [label for label in labels if label not in counts]:
        raise FactorizeError(f"No example has the label {missing[0]!r}. The commonest are: {_listed(counts)}.")
    if not labels or not set(labels) <= set(usable):
        rare = Counter({label: counts[label] for label in labels if label not in usable}) or counts
        raise FactorizeError(
            f"There are too few examples: a label needs {2 * FEWEST} with it and {2 * FEWEST} without. "
            f"Of {len(examples):,}, there are: {_listed(rare)}."
        )
    if len(labels) > MOST_LABELS:
        cure = f"Choose with {option('labels')}."
        raise FactorizeError(f"There are {len(labels):,} labels, and a probe takes {MOST_LABELS}. {cure}")
    if asked is None and len(usable) < len(counts):
        rare = Counter({label: n for label, n in counts.items() if label not in usable})
        warn(f"{len(rare):,} label(s) have too few examples to be probed, such as {_listed(rare, 3)}.")
    return list(dict.fromkeys(labels))


@dataclass(frozen=True)
class Trial:
    labels: list[str]
    truth: np.ndarray  # (labels, examples)
    scored: np.ndarray  # (examples,) a mask of the held-out part
    groups: np.ndarray  # (examples,) the examples of one group are in the same part


def _groups(examples: list[Example], windows: np.ndarray) -> np.ndarray:
    """Return each example's group. A text that is in several documents belongs to the first of them."""
    firsts: dict[str, tuple[str, int]] = {}
    documents = [firsts.setdefault(example.text, (example.file, example.document)) for example in examples]
    numbers = {document: number for number, document in enumerate(dict.fromkeys(documents))}
    return np.array([numbers[document] for document in documents]) if len(numbers) >= _FEWEST_DOCUMENTS else windows


def _halve(truth: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of the held-out half. In random order, each group joins the half that has less of its labels."""
    kinds = np.vstack([truth, ~truth.any(axis=0)])
    shares = np.stack([np.bincount(groups, kind) / max(kind.sum(), 1) for kind in kinds], axis=1)
    lead, scored = np.zeros(len(kinds)), np.zeros(len(shares), bool)
    for group in np.random.default_rng(seed).permutation(len(shares)):
        scored[group] = lead @ shares[group] > 0
        lead += -shares[group] if scored[group] else shares[group]
    return scored[groups]


def make_trial(
    examples: list[Example], windows: np.ndarray, labels: list[str], tests: int, seed: int, insist: bool
) -> Trial:
    """Hold out the last `tests` examples, or else half. A label with too few is dropped, or refused if `insist`."""
    truth, groups = np.array([[e.label == label for e in examples] for label in labels]), _groups(examples, windows)
    scored = np.arange(len(examples)) >= len(examples) - tests if tests else _halve(truth, groups, seed)
    fewest = np.min([(side & part).sum(axis=1) for side in (truth, ~truth) for part in (scored, ~scored)], axis=0)
    if (thin := fewest < FEWEST).any():
        problem = (
            f"too few examples of {labels[int(thin.argmax())][:40]!r}: the part that chooses and the part that scores "
            f"each need {FEWEST} with it and {FEWEST} without, and share no text. Give examples from more texts."
        )
        if insist or thin.all():
            raise FactorizeError(f"There are {problem}")
        warn(f"{thin.sum():,} label(s) are left out. There are {problem}")
    return Trial([label for label, out in zip(labels, thin, strict=True) if not out], truth[~thin], scored, groups)

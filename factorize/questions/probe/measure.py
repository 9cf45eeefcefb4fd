"""Whether one factor predicts a label, beside one raw dimension and the whole state."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np

from factorize.corpus.examples import Example, respell
from factorize.display import Displayed
from factorize.errors import FactorizeError, option, warn
from factorize.model.alignment import align
from factorize.model.text_coder import TextCoder
from factorize.progress import Progress, Report, counter
from factorize.questions.probe.scores import Score, Scorer, Threshold, best_dimensions, best_factors
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.questions.probe.question import ProbeRequest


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


class DimensionScore(Score):
    dimension: int | None  # None if all are constant
    threshold: float | None
    sign: int | None  # 1 if it answers yes above the threshold, and -1 if below


class LayerProbe(Score):
    """A label's scores at one layer. Its own are those of the factor, which answers yes above the threshold."""

    layer: int
    factor: int | None  # None if none fires on the label's examples
    threshold: float | None
    train_f1: float
    dimension: DimensionScore
    logistic: Score


class Probe(Displayed):
    """How well one factor predicts one label against all others. `Run.probe` returns a list of these.

    A score has `precision`, `recall` and `f1`, each with its `_interval`, and `accuracy`.

    >>> run.probe("senses.csv", "verb")[0].to_pandas()
    """

    label: Annotated[str, "The label."]
    train: Annotated[int, "The number of examples that chose the factor."]
    test: Annotated[int, "The number of examples that scored it."]
    train_positives: Annotated[int, "How many of the `train` examples have the label."]
    test_positives: Annotated[int, "How many of the `test` examples have the label."]
    best_layer: Annotated[int, "The layer that did best on the `train` examples."]
    majority: Annotated[Score, "The score of the answer that is right for most `train` examples."]
    always: Annotated[Score, "The score of always answering yes."]
    layers: Annotated[
        list[LayerProbe],
        "For each `layer`: its `factor`, `threshold`, `train_f1` and score; and the scores of one `dimension` and of "
        "a `logistic` probe.",
    ]


def _logistic(states: np.ndarray, trial: Trial) -> list[np.ndarray]:
    """Fit a logistic regression for each label, and return its answers on the examples that score."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    standard = StandardScaler().fit(states[~trial.scored]).transform(states)
    train, test = standard[~trial.scored], standard[trial.scored]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # separable labels never quite do
        return [
            LogisticRegression(max_iter=300).fit(train, truth[~trial.scored]).predict(test) for truth in trial.truth
        ]


def probe_layer(coder: TextCoder, states: np.ndarray, layer: int, trial: Trial, score: Scorer) -> list[LayerProbe]:
    """Return each label's scores at one layer, from the examples' raw states."""
    codes, train, test = coder.dictionary.encode(states, layer), ~trial.scored, trial.scored

    def scores(cut: Threshold | None, values: np.ndarray, truth: np.ndarray) -> dict:
        answers = cut.answers(values)[test] if cut else np.zeros(test.sum(), bool)
        return {**vars(score(answers, truth[test])), "threshold": cut.threshold if cut else None}

    factors = best_factors(codes[train], trial.truth[:, train])
    dimensions = best_dimensions(states[train], trial.truth[:, train])
    return [
        LayerProbe(
            **scores(factor, codes, truth),
            layer=layer,
            factor=factor.column if factor else None,
            train_f1=factor.f1 if factor else 0.0,
            dimension=DimensionScore(
                **scores(raw, states, truth), dimension=raw.column if raw else None, sign=raw.sign if raw else None
            ),
            logistic=score(answers, truth[test]),
        )
        for truth, factor, raw, answers in zip(trial.truth, factors, dimensions, _logistic(states, trial), strict=True)
    ]


def _conclude(label: str, truth: np.ndarray, trial: Trial, layers: list[LayerProbe], score: Scorer) -> Probe:
    train, test = truth[~trial.scored], truth[trial.scored]
    return Probe(
        label=label,
        train=len(train),
        test=len(test),
        train_positives=int(train.sum()),
        test_positives=int(test.sum()),
        best_layer=max(layers, key=lambda layer: layer.train_f1).layer,
        majority=score(np.full(len(test), train.mean() >= 0.5), test),
        always=score(np.ones(len(test), bool), test),
        layers=layers,
    )


def probe(
    session: Session, train: list[Example], test: list[Example], request: "ProbeRequest", report: Report
) -> list[Probe]:
    given, share = len(train) + len(test), request.max_examples // 2 if test else request.max_examples
    layers = sorted(session.layers(request.layers))
    train = sample_examples(train, share, request.seed)
    test = sample_examples(unseen(test, train), share, request.seed) if test else []
    examples = train + test
    if given > request.max_examples:
        message = f"Taking {len(examples):,} of {given:,} examples; {option('max_examples')} takes more."
        report(Progress("probe", message=message))
    labels, coder = choose_labels(examples, request.labels), session.coder()
    aligned = align(
        coder.model,
        coder.cutter.window,
        [(example.text, example.start, example.end) for example in examples],
        request.piece,
    )
    if (aligned.window < 0).any():
        lost = examples[int(aligned.window.argmin())]
        raise FactorizeError(
            f"{lost.where}: the model's tokenizer drops the span {lost.text[lost.start : lost.end][:20]!r}, so it has "
            "no state. Remove that example."
        )
    trial = make_trial(examples, aligned.window, labels, len(test), request.seed, insist=request.labels is not None)
    states = aligned.states(coder.model, layers, counter(report, "read", aligned.tokens))
    score, found = Scorer(trial.groups[trial.scored]), []
    for layer_index, layer in enumerate(layers):
        report(Progress("probe", layer_index, len(states), "layers"))
        found.append(probe_layer(coder, states[layer_index], layer, trial, score))
    report(Progress("probe", len(states), len(states), "layers"))
    return [
        _conclude(label, truth, trial, by_layer, score)
        for label, truth, *by_layer in zip(trial.labels, trial.truth, *found, strict=True)
    ]

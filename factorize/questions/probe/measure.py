"""Whether one factor predicts a label, beside one raw dimension and the whole state."""

import warnings
from typing import TYPE_CHECKING, Annotated

import numpy as np

from factorize.corpus.examples import Example
from factorize.display import Displayed
from factorize.errors import FactorizeError, option
from factorize.model.alignment import align
from factorize.model.text_coder import TextCoder
from factorize.progress import Progress, Report, counter
from factorize.questions.probe.scores import Score, Scorer
from factorize.questions.probe.thresholds import Threshold, best_dimensions, best_factors
from factorize.questions.probe.trials import Trial, choose_labels, make_trial, sample_examples, unseen
from factorize.session import Session

if TYPE_CHECKING:
    from factorize.questions.probe.question import ProbeRequest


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

"""What `evaluate` finds, and its advice: what is wrong with a dictionary, and what to change."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY
from typing import Annotated, Any

from factorize.dictionary.dictionary import encoder_class
from factorize.display import Displayed
from factorize.errors import setting
from factorize.store.folder import Folder
from factorize.store.results import ResultKind, results_of_kind

DENSE = 0.1  # a factor that fires on a larger share of states is too common to mean one thing
DUPLICATE = 0.9  # cosine
_FEW_TOKENS = 1000
_FIRINGS = 20  # the average factor must fire this often in a sample before silence there shows a dead factor
_MOST_UNEXPLAINED = 0.5
_LEAST_RECOVERED = 0.7
_MOST_DEAD = 0.1
_MOST_DENSE = _MOST_DUPLICATES = 0.05
_OVERFIT = 1.3  # the most unexplained variance, as a multiple of that on the training text
_UNEVEN = 4  # the largest ratio between two layers' numbers of non-zeros


class Figures(Displayed):
    """The figures of one dictionary. One is None if it cannot be measured: without states, variance or a head."""

    factors: Annotated[int, "The number of all factors."]
    l0: Annotated[float | None, "The mean number of non-zeros in a code."]
    fvu: Annotated[float | None, "The share of the variance that the codes leave unexplained."]
    fvu_refit: Annotated[float | None, "The share that refitted codes leave unexplained."]
    dead: Annotated[int, "The number of factors that never fire on these states."]
    dense: Annotated[int, "The number of factors that fire on over a tenth of the states."]
    duplicates: Annotated[int, "The number of factors that fire, and whose atom nearly repeats another."]
    worst_violation: Annotated[float, "The largest departure of a code from the optimum."]
    loss_rise: Annotated[float | None, "The rise in loss, in nats a prediction, when a layer's states are rebuilt."]
    loss_rise_refit: Annotated[float | None, "The same rise with refitted codes."]
    loss_recovered: Annotated[float | None, "The share of `loss_rise_mean` that the codes take back."]
    loss_recovered_refit: Annotated[float | None, "The same share with refitted codes."]


class Judged(Figures):
    states: Annotated[int, "The number of states that were measured."]
    outliers: Annotated[int, "The number of further states, which took no part."]
    fvu_training: Annotated[float | None, "The share left unexplained on a sample of the run's training text."]
    loss_rise_mean: Annotated[float | None, "The rise in loss when a layer's states are replaced with their mean."]
    random: Annotated[Figures, "The same figures for random atoms."]
    pca: Annotated[Figures, "The same figures for PCA."]
    _: KW_ONLY
    fvu_word: Annotated[float | None, "The share left unexplained with the word part, which needs the model."] = None
    loss_rise_word: Annotated[float | None, "The rise in loss with the word part."] = None
    loss_recovered_word: Annotated[float | None, "The share that the codes and the word part take back."] = None


class LayerEvaluation(Judged):
    layer: int


class Evaluation(Judged):
    """How good a dictionary is, as `Run.evaluate` finds. Its own figures are over all its layers.

    A figure is None where it cannot be measured: without states, without variance or without an output head.

    >>> run.evaluate(loss_tokens=0).to_pandas()[["layer", "fvu", "pca_fvu"]]
    """

    held_out: Annotated[bool, "Whether the text is the run's held-out passages."]
    tokens: Annotated[int, "The number of its tokens."]
    trained_on: Annotated[int, "How many of those tokens the run trained on."]
    loss: Annotated[float | None, "The model's own loss, in nats."]
    predictions: Annotated[int, "The number of predictions over which losses are taken."]
    layers: Annotated[list[LayerEvaluation], "The same figures for each `layer`."]
    warnings: Annotated[list[str], "What is wrong with the dictionary, and what to change."]


EVALUATION = ResultKind("evaluation", 1, Evaluation, quotes="nobody")  # its one entry has the number 0


def fullest_evaluation(folder: Folder) -> Evaluation | None:
    """Of those stored: on held-out text before any other, and then with the most layers, predictions and tokens."""
    stored = (results.read().get(0) for results in results_of_kind(folder, EVALUATION))
    return max(filter(None, stored), key=lambda e: (e.held_out, len(e.layers), e.predictions, e.tokens), default=None)


def _layers(found: Evaluation, is_poor: Callable[[LayerEvaluation], Any]) -> str:
    poor = [str(layer.layer) for layer in found.layers if is_poor(layer)]
    if len(poor) == len(found.layers) > 1:
        return "every layer"
    return f"layer{'s' * (len(poor) > 1)} {', '.join(poor)}" if poor else ""


def _exceeds(value: float | None, bound: float | None) -> bool:
    return value is not None and bound is not None and value > bound


def _about_the_text(found: Evaluation) -> Iterator[str]:
    if found.tokens < _FEW_TOKENS:
        yield f"These figures rest on only {found.tokens:,} tokens, so they are rough. Evaluate on a larger corpus."
    if found.trained_on:
        yield (
            f"{found.trained_on / found.tokens:.0%} of these tokens are in the run's own training text, which flatters "
            "the dictionary. Give other text, or none for the held-out passages."
        )
    if found.fvu_training is not None and _exceeds(found.fvu, _OVERFIT * found.fvu_training):
        cure = f"Train on more text, or with fewer {setting('factors')}"
        cure = cure if found.held_out else "Train on text more like this"
        yield (
            f"It leaves {found.fvu:.2f} of this text's variance unexplained, but only {found.fvu_training:.2f} of its "
            f"training text's. {cure}."
        )


def _about_the_fit(found: Evaluation, tol: float) -> Iterator[str]:
    factors, sparsity, steps, layers = map(setting, ("factors", "sparsity", "steps", "layers"))
    if where := _layers(found, lambda layer: _exceeds(layer.fvu_refit, layer.random.fvu_refit)):
        yield f"At {where}, random atoms explain more. Train with more {steps} and more text, on this very model."
    if where := _layers(found, lambda layer: _exceeds(layer.fvu_refit, layer.pca.fvu_refit)):
        cure = f"Train with more {factors}, {steps} or text, or with a lower {sparsity}."
        yield f"At {where}, PCA explains more with as many non-zeros. {cure}"
    if where := _layers(found, lambda layer: _exceeds(layer.fvu_refit, _MOST_UNEXPLAINED)):
        cure = f"Raise {sparsity} or {factors}."
        yield f"At {where}, over {_MOST_UNEXPLAINED:.0%} of the variance is unexplained even when refitted. {cure}"
    if where := _layers(found, lambda layer: _exceeds(_LEAST_RECOVERED, layer.loss_recovered_refit)):
        yield (
            f"At {where}, refitted codes recover under {_LEAST_RECOVERED:.0%} of the model's loss, so the factors miss "
            f"much of what it uses there. Raise {sparsity} or {factors}, or train on those {layers} alone."
        )
    counts = [layer.l0 for layer in found.layers if layer.l0 is not None]
    if counts and max(counts) > _UNEVEN * min(counts):
        yield (
            f"Layers get from {min(counts):.1f} to {max(counts):.1f} non-zeros, so one penalty does not suit them "
            f"all. Train with another {setting('normalize')}, or on fewer {layers}."
        )
    if found.worst_violation > tol:
        yield f"A code's violation is {found.worst_violation:.2g}, over the tolerance {tol:g}. Raise the penalty."


def _about_the_factors(found: Evaluation) -> Iterator[str]:
    of_all, factors, sparsity = f"of {found.factors:,} factors", setting("factors"), setting("sparsity")
    is_enough = (found.l0 or 0) * found.tokens >= _FIRINGS * found.factors or (found.l0 or 0) < 1
    if is_enough and found.dead > _MOST_DEAD * found.factors:
        yield f"{found.dead:,} {of_all} never fire here. Train with fewer {factors}, more text or a higher {sparsity}."
    if found.dense > _MOST_DENSE * found.factors:
        cure = f"Lower {sparsity}, or raise {factors}."
        yield f"{found.dense:,} {of_all} fire on over {DENSE:.0%} of states, too often to mean one thing. {cure}"
    if found.duplicates > _MOST_DUPLICATES * found.factors:
        cure = f"Train with fewer {factors}, or on more varied text."
        yield f"{found.duplicates:,} {of_all} nearly repeat another (cosine {DUPLICATE} or more). {cure}"


def advise(found: Evaluation, tol: float) -> list[str]:
    return [*_about_the_text(found), *_about_the_fit(found, tol), *_about_the_factors(found)]


def advice_for(found: Evaluation, folder: Folder) -> list[str]:
    """Return what to change. The usual advice is for a dictionary that should rebuild states with few non-zeros."""
    settings = folder.settings("encode")
    if encoder_class(settings.encoder).codes_each_tier:
        return [
            "Each tier of this dictionary is a summary of the same states, so it fits less than PCA does with as many "
            "non-zeros, and its broad factors fire often. Judge it by the scores of its names: `factorize describe`."
        ]
    return advise(found, settings.tol)

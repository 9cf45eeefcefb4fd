"""What `evaluate` finds, and its file."""

from typing import Annotated

from factorize.display import Displayed
from factorize.store.folder import Folder
from factorize.store.results import ResultKind, results_of_kind

DENSE = 0.1  # a factor that fires on a larger share of states is too common to mean one thing
DUPLICATE = 0.9  # cosine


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

"""What `evaluate` finds, and its file."""

from dataclasses import dataclass

from factorize.display import Displayed
from factorize.store.folder import Folder
from factorize.store.results import ResultKind, results_of_kind

DENSE = 0.1  # a factor that fires on a larger share of states is too common to mean one thing
DUPLICATE = 0.9  # cosine


@dataclass(frozen=True)
class Figures(Displayed):
    """Of one dictionary. None stands for what cannot be measured: without states, variance or an output head."""

    factors: int
    l0: float | None
    fvu: float | None
    fvu_refit: float | None
    dead: int  # factors that never fire on these states
    dense: int  # those that fire on very many of them
    duplicates: int  # those that fire, and whose atom nearly repeats another
    worst_violation: float
    loss_rise: float | None  # nats a prediction
    loss_rise_refit: float | None
    loss_recovered: float | None  # of the rise that the layer's mean causes
    loss_recovered_refit: float | None


@dataclass(frozen=True)
class Judged(Figures):
    states: int
    outliers: int  # further states, which take no part
    fvu_training: float | None  # on a sample of the run's windows that are not held out
    loss_rise_mean: float | None
    random: Figures
    pca: Figures


@dataclass(frozen=True)
class LayerEvaluation(Judged):
    layer: int


@dataclass(frozen=True)
class Evaluation(Judged):
    """How good a dictionary is, as `Run.evaluate` finds. Its own figures are over all its layers.

    A figure is None where it cannot be measured: without states, without variance or without an output head.

    Attributes
    ----------
    factors, dead, dense, duplicates : int
        All factors; and those that never fire, that fire on over a tenth of the states, and that nearly repeat another.
    l0 : float
        The mean number of non-zeros in a code.
    fvu, fvu_refit, fvu_training : float
        The share of variance left unexplained: by the codes, by refitted codes, and by the codes of training text.
    worst_violation : float
        The largest departure of a code from the optimum.
    loss, predictions : float, int
        The model's own loss in nats, and the number of predictions over which losses are taken.
    loss_rise, loss_rise_refit, loss_rise_mean : float
        The rise in loss when a layer's states are replaced with rebuilt ones, refitted ones, or the layer's mean.
    loss_recovered, loss_recovered_refit : float
        The share of the mean's rise that the codes take back.
    random, pca : object
        The same figures for random atoms and for PCA.
    layers : list
        The same figures for each `layer`.
    states, outliers : int
        The states that were measured, and further ones that took no part.
    held_out, tokens, trained_on : bool, int, int
        Whether the text is the run's held-out passages; its tokens; and those of them that the run trained on.
    warnings : list of str
        What is wrong with the dictionary, and what to change.

    Examples
    --------
    >>> run.evaluate(loss_tokens=0).to_pandas()[["layer", "fvu", "pca_fvu"]]
    """

    held_out: bool
    tokens: int
    trained_on: int
    loss: float | None
    predictions: int
    layers: list[LayerEvaluation]
    warnings: list[str]


EVALUATION = ResultKind("evaluation", 1, Evaluation, quotes="nobody")  # its one entry has the number 0


def fullest_evaluation(folder: Folder) -> Evaluation | None:
    """Of those stored: on held-out text before any other, and then with the most layers, predictions and tokens."""
    stored = (results.read().get(0) for results in results_of_kind(folder, EVALUATION))
    return max(filter(None, stored), key=lambda e: (e.held_out, len(e.layers), e.predictions, e.tokens), default=None)

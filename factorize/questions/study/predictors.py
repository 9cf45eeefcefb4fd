"""The one factor that best predicts each label, chosen on some rows and scored on the others."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from factorize.questions.probe.thresholds import best_factors

_FEWEST_TO_CHOOSE, _FEWEST_TO_SCORE = 10, 5  # rows with a label, and without it
_TELLING = 0.1  # of F1, over always answering yes


@dataclass(frozen=True)
class Predictor:
    label: str
    factor: int
    layer: int
    threshold: float
    train_f1: float
    f1: float
    always: float  # the F1 of always answering yes
    examples: int  # held-out ones with the label

    @property
    def is_telling(self) -> bool:
        return self.f1 >= self.always + _TELLING


def predictors(codes: csr_matrix, layer: int, labels: np.ndarray, held_out: np.ndarray) -> list[Predictor]:
    """For each of the rows' `labels` that is common enough, commonest first. An empty label is none."""
    names, numbers = np.unique(labels, return_inverse=True)
    enough = names != ""
    for part, fewest in ((~held_out, _FEWEST_TO_CHOOSE), (held_out, _FEWEST_TO_SCORE)):
        counts = np.bincount(numbers[part], minlength=len(names))
        enough &= np.minimum(counts, part.sum() - counts) >= fewest
    if not enough.any():
        return []
    truth, scored, found = numbers == np.flatnonzero(enough)[:, None], codes[held_out], []
    cuts = best_factors(codes[~held_out], truth[:, ~held_out])
    for name, cut, wanted in zip(names[enough].tolist(), cuts, truth[:, held_out], strict=True):
        if cut:
            answers, count = cut.answers(scored), int(wanted.sum())
            f1 = float(2 * (answers & wanted).sum() / (answers.sum() + count))
            found.append(
                Predictor(name, cut.column, layer, cut.threshold, cut.f1, f1, 2 * count / (count + len(wanted)), count)
            )
    return sorted(found, key=lambda predictor: -predictor.examples)


def at_best_layers(found: list[Predictor]) -> list[Predictor]:
    """Each label's best, by the rows that chose."""
    best = {predictor.label: predictor for predictor in sorted(found, key=lambda one: (one.train_f1, -one.layer))}
    return sorted(best.values(), key=lambda predictor: (-predictor.examples, predictor.label))

"""The single factor that best predicts each label. It is chosen on training rows and scored on held-out rows."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from factorize.questions.probe.scores import best_factors

_FEWEST_TO_CHOOSE, _FEWEST_TO_SCORE = 10, 5  # rows with a label, and also rows without it
_LEAST_GAIN = 0.1  # the least gain in F1 over always answering yes, for a factor to count as informative


@dataclass(frozen=True)
class Predictor:
    label: str
    factor: int
    layer: int
    threshold: float
    train_f1: float
    f1: float
    always: float  # the F1 of always answering yes
    examples: int  # the number of held-out rows with the label

    @property
    def is_telling(self) -> bool:
        return self.f1 >= self.always + _LEAST_GAIN


def predictors(codes: csr_matrix, layer: int, labels: np.ndarray, held_out: np.ndarray) -> list[Predictor]:
    """Return a predictor for each label that is common enough, commonest first. An empty string means no label."""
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
            always = 2 * count / (count + len(wanted))
            found.append(Predictor(name, cut.column, layer, cut.threshold, cut.f1, f1, always, count))
    return sorted(found, key=lambda predictor: -predictor.examples)


def at_best_layers(found: list[Predictor]) -> list[Predictor]:
    """Keep each label's predictor with the best F1 on the training rows."""
    best = {predictor.label: predictor for predictor in sorted(found, key=lambda one: (one.train_f1, -one.layer))}
    return sorted(best.values(), key=lambda predictor: (-predictor.examples, predictor.label))

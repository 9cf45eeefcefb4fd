"""The names of findings, which are made and scored on the table itself."""

import numpy as np

from factorize.dictionary.presence import strengths_of
from factorize.factors.descriptions import Description
from factorize.questions.describe.naming import MOST_TEXTS, Namer, Pile
from factorize.questions.relate.groups import Group
from factorize.questions.relate.halves import Halves
from factorize.tables.coded_table import CodedTable

_NAMING_CHARACTERS = 1_000_000  # of each half


class TableNames:
    """Names factors by the table's own sentences. Those of the testing half only score the names."""

    def __init__(self, halves: Halves, coded: CodedTable, layer: int, thresholds: np.ndarray) -> None:
        count = max(
            1, int(_NAMING_CHARACTERS / np.mean([len(coded.passages[at].text) for at in halves.choosing.texts]))
        )
        choosing, scored = halves.choosing.sample(count), halves.scored.sample(count)
        texts, codes, owners = coded.sentences(np.concatenate([choosing.texts, scored.texts]), layer)
        kept = np.sort(np.random.default_rng(0).permutation(len(texts))[:MOST_TEXTS])
        self._owners, self._outcome = owners[kept], choosing.outcome
        strengths = strengths_of(codes[kept], thresholds).tocsc()
        self.pile = Pile([texts[at] for at in kept], strengths, self._owners >= len(choosing))
        self.namer = Namer(self.pile, [layer] * len(thresholds))

    def name(self, group: Group, effect: float) -> Description:
        """Name a group. Its sentence is from a choosing row that agrees with the effect, so it has that direction."""
        outcome = self._outcome[:, group.column].toarray()[:, 0]
        agrees = np.append((outcome > outcome.mean()) == (effect > 0), False)
        own = self.namer.name(group.factors[0], agrees[np.minimum(self._owners, len(outcome))])
        return own if own.text else self.namer.named(group.factors[0])

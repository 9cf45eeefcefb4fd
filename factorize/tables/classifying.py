"""A classifier's answers on a labelled table."""

import numpy as np
import torch

from factorize.corpus.columns import Column
from factorize.corpus.framed import Framed
from factorize.corpus.passages import Passage
from factorize.devices import even_batches, halving
from factorize.errors import FactorizeError, warn
from factorize.model.predictor import LABEL, Predictor
from factorize.model.prompts import Prompt
from factorize.model.text_coder import TextCoder
from factorize.progress import Progress, Report
from factorize.store.layout import group
from factorize.tables.table import Table

NO_LABEL = -1


class Classifying:
    """A table's texts as a classifier reads them. `labels` has the number of each row's true label, or `NO_LABEL`."""

    def __init__(self, coder: TextCoder, table: Table, column: Column) -> None:
        self.predictor, self._table, self._cutter = Predictor(coder.model), table, coder.for_typed_text().cutter
        if self.predictor.kind != LABEL or self.predictor.has_scores:
            raise FactorizeError(
                f"This needs a classifier that gives each text one label, and {coder.model.name} is none."
            )
        cells = table.columns[column]
        try:
            numbers = [self.predictor.label_number(own) if own else NO_LABEL for own in cells.spellings]
        except FactorizeError as error:
            raise FactorizeError(
                f"{error} The column {column.name!r} must have those, or their numbers from 0."
            ) from None
        self.labels = np.array(numbers)[cells.rows]
        if (self.labels == NO_LABEL).all():
            raise FactorizeError(f"The column {column.name!r} has no labels.")
        self.windows = [*map(self._window, table.passages)]

    def _window(self, passage: Passage) -> Framed:
        """Return a passage's tokens. One that is too long loses its end, as it does in a pipeline that truncates."""
        given, most = passage.chat.messages if passage.chat else passage.text, self._cutter.model.max_window
        try:
            window, _ = Prompt.of(self._cutter, given, None, True).window(is_masked=False)
        except FactorizeError as error:
            raise FactorizeError(f"{passage.place}: {error}") from None
        if len(window.ids) <= most:
            return window
        warn(f"Some texts have over {most:,} tokens. The classifier reads only that many.")
        return window[: len(window) - len(window.ids) + most]

    def answers(self, report: Report, message: str = "") -> np.ndarray:
        """Return the number of the label that the model gives each row. Texts of one length share a batch."""
        model, found, done = self.predictor.model, np.zeros(len(self.windows), int), 0

        def work(batch: np.ndarray) -> int:
            inputs, _ = model.pad([self.windows[number] for number in batch])
            with self.predictor.logits(inputs, torch.arange(len(batch)) * inputs["input_ids"].shape[1], {}) as logits:
                found[batch] = model.finite(logits, model.depth).argmax(dim=1).cpu().numpy()
            return len(batch)

        for length, numbers in group(model.sizes(self.windows)):
            batches = even_batches(len(numbers), self.predictor.batch_rows(length, gradients=False))
            for count in halving(work, (numbers[rows] for rows in batches)):
                report(Progress("classify", done := done + count, len(found), "texts", message=message))
        return found[self._table.texts]

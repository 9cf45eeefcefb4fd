"""Continuing a text with and without steering, and what stronger steering gains and costs."""

from collections.abc import Callable

import numpy as np

from factorize.corpus.framed import frame
from factorize.errors import FactorizeError, option, warn
from factorize.model.prompts import Prompt
from factorize.progress import Progress, Report
from factorize.questions.steer.hook import shift_of
from factorize.questions.steer.result import Generation, SweepPoint, SweepScore
from factorize.questions.steer.steering import Change
from factorize.questions.steer.writing import Order, Writer, Written, fluency

_MULTIPLES = (0, 0.25, 0.5, 1, 2, 4)  # the strengths of a sweep, as multiples of the added activation
_SAMPLES = 8  # continuations for each strength and direction


class Continuer:
    """Continues one prompt, with a change to some factors."""

    def __init__(self, writer: Writer, prompt: Prompt, change: Change) -> None:
        if change.position is not None:
            raise FactorizeError(f"Generation is steered at every token, so it cannot go with {option('word')}.")
        self._writer, self._coder, self._change, self._ids = writer, writer.coder, change, writer.ids_of(prompt)
        self._direction = shift_of(self._coder.dictionary, change.layer, dict.fromkeys(change.factors, 1.0))

    def generation(self) -> Generation:
        change, writer = self._change, self._writer
        [plain] = writer.continuations([Order(self._ids, 0)], {})
        scales = {} if change.scale == 1 else {change.layer: dict.fromkeys(change.factors, change.scale)}
        with change.erasing():
            [steered] = writer.continuations(
                [Order(self._ids, 0, {change.layer: change.add * self._direction})], scales
            )
        texts = writer.text_of(self._ids, plain), writer.text_of(self._ids, steered)
        return Generation(*texts, plain.tolist(), steered.tolist(), writer.sampling.temperature, writer.sampling.seed)

    def _score(self, written: list[Written], is_fluent: Callable[[Written], bool]) -> SweepScore:
        """Score continuations. The unchanged model reads them, so the activation that was added is not counted."""
        coder, layer, said = self._coder, self._change.layer, [own for own in written if len(own.ids)]
        if not said:
            return SweepScore(0.0, None, None, "", 0.0)
        windows, sizes = (
            [frame(np.concatenate([self._ids, own.ids])[:, None], [], []) for own in said],
            [len(own.ids) for own in said],
        )
        is_new = np.concatenate([np.arange(len(window)) >= len(self._ids) for window in windows])
        states = coder.dictionary.normalize(coder.model.states(windows, [layer])[0][is_new], layer)
        activations = coder.dictionary.encode_normalized(states, layer)[:, self._change.factors].sum(axis=1).A1
        counts = np.repeat([*map(is_fluent, said)], sizes) & ~coder.dictionary.outliers(states, layer)
        loss, repeats = np.average([(own.loss, own.repeats) for own in said], axis=0, weights=sizes).tolist()
        share = sum(map(is_fluent, written)) / len(written)
        return SweepScore(float(np.mean(activations * counts)), loss, repeats, written[0].text, share)

    def sweep(self, report: Report) -> list[SweepPoint]:
        """Steer by multiples of the added activation, and by random directions of the same length."""
        change, dictionary, sampling, points = self._change, self._coder.dictionary, self._writer.sampling, []
        if not sampling.temperature:
            warn("At a temperature of 0 all continuations of the factor are the same, so the sweep rests on one.")
        others = np.random.default_rng(sampling.seed).normal(size=(_SAMPLES, len(self._direction)))
        others = others * dictionary.scale[dictionary.layers.index(change.layer)]
        others *= np.linalg.norm(self._direction) / np.linalg.norm(others, axis=1, keepdims=True)
        for done, multiple in enumerate(_MULTIPLES):
            report(Progress("sweep", done, len(_MULTIPLES), "strengths"))
            add, directions = multiple * change.add, [*[self._direction] * _SAMPLES, *(others if multiple else ())]
            orders = [Order(self._ids, row % _SAMPLES, {change.layer: add * own}) for row, own in enumerate(directions)]
            written = self._writer.write(orders)
            if not multiple:
                is_fluent = fluency(written)
            score = self._score(written[:_SAMPLES], is_fluent)
            points.append(
                SweepPoint(add + 0.0, score, self._score(written[_SAMPLES:], is_fluent) if multiple else score)
            )
        report(Progress("sweep", len(_MULTIPLES), len(_MULTIPLES), "strengths"))
        return points

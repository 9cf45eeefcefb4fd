"""Continuing a text with and without steering, and what stronger steering gains and costs."""

from collections.abc import Mapping

import numpy as np

from factorize.corpus.framed import frame
from factorize.errors import FactorizeError, option, warn
from factorize.model.generating import Sampling, generate, surprise
from factorize.model.prompts import Prompt
from factorize.model.text_coder import TextCoder
from factorize.progress import Progress, Report
from factorize.questions.steer.hook import SteeringHook, shift_of
from factorize.questions.steer.steering import Change, Generation, SweepPoint, SweepScore

_MULTIPLES = (0, 0.25, 0.5, 1, 2, 4)  # the strengths of a sweep, as multiples of the added activation
_SAMPLES = 8  # continuations for each strength and direction


class Continuer:
    """Continues one prompt, with a change to a factor at one layer."""

    def __init__(self, coder: TextCoder, prompt: Prompt, change: Change, sampling: Sampling) -> None:
        self._coder, self._change, self._sampling, model = coder, change, sampling, coder.model
        if not model.causal:
            raise FactorizeError(f"{model.name} fills in masks, and cannot continue a text. Use a model such as GPT-2.")
        if change.position is not None:
            raise FactorizeError(f"Generation is steered at every token, so it cannot go with {option('word')}.")
        self._ids = prompt.window(is_masked=False)[0].ids
        if len(self._ids) + sampling.tokens > model.max_window:
            raise FactorizeError(
                f"{model.name} takes {model.max_window:,} tokens, and the text has {len(self._ids):,}. So it can "
                f"generate {max(model.max_window - len(self._ids), 0):,} more, not {sampling.tokens:,}."
            )

    def _write(self, draws: np.ndarray, shift: np.ndarray | None, scales: Mapping[int, float]) -> list[np.ndarray]:
        coder, layer, model = self._coder, self._change.layer, self._coder.model
        special = [] if coder.cutter.special_states else model.tokenizer.special_ids
        hook = SteeringHook(coder.dictionary, layer, np.zeros(model.width) if shift is None else shift, scales, special)
        hooks = {} if shift is None else {layer: hook}
        return generate(model, self._ids, draws, self._sampling, hooks, hook.watching(model.backbone))

    def _text(self, new: np.ndarray) -> str:
        """Decode new tokens after the prompt's end, since some tokenizers drop the space before a first word."""
        decode, end = self._coder.model.tokenizer.text_of, self._ids[-8:]
        whole, before = decode([*end.tolist(), *new.tolist()]), decode(end.tolist())
        return whole[len(before) :] if whole.startswith(before) else decode(new.tolist())

    def generation(self) -> Generation:
        change, sampling, first = self._change, self._sampling, np.zeros(1, int)
        shift = shift_of(self._coder.dictionary, change.layer, {change.factor: change.add})
        [plain] = self._write(first, None, {})
        [steered] = self._write(first, shift, {} if change.scale == 1 else {change.factor: change.scale})
        texts, ids = (self._text(plain), self._text(steered)), (plain.tolist(), steered.tolist())
        return Generation(*texts, *ids, sampling.temperature, sampling.seed)

    def _score(self, continuations: list[np.ndarray]) -> SweepScore:
        """Score continuations. The unchanged model reads them, so the activation that was added is not counted."""
        coder, change, said = self._coder, self._change, [new for new in continuations if len(new)]
        if not said:
            return SweepScore(0.0, None, None, "")
        windows = [frame(np.concatenate([self._ids, new])[:, None], [], []) for new in said]
        is_new = np.concatenate([np.arange(len(window)) >= len(self._ids) for window in windows])
        states = coder.dictionary.normalize(coder.model.states(windows, [change.layer])[0][is_new], change.layer)
        activations = coder.dictionary.encode_normalized(states, change.layer)[:, [change.factor]].toarray()[:, 0]
        effect = float(np.mean(activations * ~coder.dictionary.outliers(states, change.layer)))
        loss = sum(surprise(coder.model, self._ids, new) for new in said) / len(states)
        pairs = [list(zip(new.tolist(), new[1:].tolist(), strict=False)) for new in said]
        repeats = sum(len(own) - len(set(own)) for own in pairs) / max(sum(map(len, pairs)), 1)
        return SweepScore(effect, loss, repeats, self._text(continuations[0]))

    def sweep(self, report: Report) -> list[SweepPoint]:
        """Steer by multiples of the added activation, and by random directions of the same length."""
        change, dictionary, points = self._change, self._coder.dictionary, []
        if not self._sampling.temperature:
            warn("At a temperature of 0 all continuations of the factor are the same, so the sweep rests on one.")
        own = dictionary.direction(change.factor, change.layer)
        others = np.random.default_rng(self._sampling.seed).normal(size=(_SAMPLES, len(own)))
        others = others * dictionary.scale[dictionary.layers.index(change.layer)]
        others *= np.linalg.norm(own) / np.linalg.norm(others, axis=1, keepdims=True)
        directions, draws = np.vstack([[own] * _SAMPLES, others])[:, None], np.arange(2 * _SAMPLES) % _SAMPLES
        is_batched = self._coder.model.batching(len(self._ids) + self._sampling.tokens) != "none"
        for done, multiple in enumerate(_MULTIPLES):
            report(Progress("sweep", done, len(_MULTIPLES), "strengths"))
            rows = np.arange(2 * _SAMPLES if multiple else _SAMPLES)
            batches, add = [rows] if is_batched else rows[:, None], multiple * change.add
            written = [new for at in batches for new in self._write(draws[at], add * directions[at], {})]
            score = self._score(written[:_SAMPLES])
            points.append(SweepPoint(add + 0.0, score, self._score(written[_SAMPLES:]) if multiple else score))
        report(Progress("sweep", len(_MULTIPLES), len(_MULTIPLES), "strengths"))
        return points

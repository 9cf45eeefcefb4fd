"""An output to explain: the model's input, any input to compare it with, and the number that is made of the logits."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from factorize.corpus.framed import END, ID, KEPT, ROLE, SPECIAL, START, Framed
from factorize.corpus.words import find_word
from factorize.errors import FactorizeError, first_line, option, warn
from factorize.model.cutting import Cutter
from factorize.model.predictor import MASKED, NEXT, TAG, Predictor
from factorize.model.prompts import Prompt
from factorize.model.text_coder import token_at
from factorize.questions.attribute.aligning import align, shared_ends
from factorize.questions.attribute.passes import Input, Measure, Pass
from factorize.questions.attribute.targets import UnusableError, find_label, find_tokens

MOST_TOKENS = 1024

Namer = Callable[[int], str]  # gives a factor's short name
Output = Callable[[Tensor], Tensor]  # makes one number of the logits (classes,) at the place of the prediction


@dataclass(frozen=True)
class Asked:
    text: str | list[Any]
    instead: str | list[Any] | None = None
    target: str | None = None
    against: str | None = None
    pair: str | None = None  # a second text, which follows `text`, and also an `instead` that has none of its own
    word: str | None = None  # whose label a tagger gives
    bad_sentence: str | None = None  # whose log-probability is subtracted from that of `text`
    occurrence: int = 1
    output: Output | None = None


@dataclass(frozen=True)
class Case:
    """The output is the log-probability of `target` less that of `against`, unless there is a function `output`."""

    text: str
    input: Input  # its `reads` are those of the target's tokens, and then those of the other answer's
    target: list[int]  # the ids of tokens, or the number of one label
    against: list[int]
    output: Output | None = None
    instead_text: str | None = None
    instead: Input | None = None
    partners: np.ndarray | None = None  # for each position, the position of `instead` that it is swapped with

    @property
    def is_aligned(self) -> bool:
        """Whether the two texts could not be matched token for token."""
        other = self.instead or self.input
        return (other.shape, other.reads) != (self.input.shape, self.input.reads)


def _framed(predictor: Predictor, prompt: Prompt, asked: Asked) -> tuple[Framed, int]:
    """Return a prompt's window, and the position at which the model's answer is read."""
    try:
        window, row = prompt.window(is_masked=predictor.kind == MASKED and not asked.bad_sentence)
    except FactorizeError as error:
        raise UnusableError(str(error), "no tokens, or not exactly one [MASK]") from None
    if predictor.kind != MASKED and prompt.masks() and predictor.model.tokenizer.mask not in window.ids.tolist():
        warn(f"{predictor.model.name} does not fill in masks, so it reads [MASK] as ordinary characters.")
    if predictor.kind == NEXT and prompt.text.endswith(" "):
        warn("The text ends in a space, which most tokenizers put into the next word. Leave it out.")
    _check_length(predictor, window)
    return window, int(window.kept[row])


def _check_length(predictor: Predictor, window: Framed) -> None:
    if len(window.ids) > (most := min(predictor.model.max_window, MOST_TOKENS)):
        message = f"The text has {len(window.ids):,} tokens, and up to {most:,} can be explained. Give a shorter one."
        raise UnusableError(message, f"over {most:,} tokens")


def _word_position(prompt: Prompt, window: Framed, asked: Asked) -> int:
    try:
        offset = find_word(prompt.text, asked.word or "", asked.occurrence)
    except FactorizeError as error:
        raise UnusableError(str(error), "a word that the text lacks") from None
    if (position := token_at(prompt.text, window.table[:, :ROLE], offset)) is None:
        raise UnusableError("The tokenizer makes no token of that word. Choose another.", "a word without a token")
    return position


def _with_room_for(answer: list[int], window: Framed, at: int, is_masked: bool) -> Framed:
    """Add a mask for each further token of an answer; or for a causal model, the answer's tokens but the last."""
    longer = window.only(np.insert(np.arange(len(window.ids)), at, [at] * (len(answer) - 1)))
    if not is_masked:
        added = longer.table[at + 1 :]
        added[:, ID], added[:, START], added[:, SPECIAL], added[:, KEPT] = answer[:-1], added[:, END], 0, 1
    return longer


def _input_for(predictor: Predictor, window: Framed, at: int, target: list[int], against: list[int]) -> Input:
    """Return the input that scores both answers. It has two windows only if one cannot serve both."""
    if max(len(target), len(against)) <= 1:
        return Input([window], [at] * (1 + len(against)))
    is_masked, reads = predictor.kind == MASKED, [at + n for own in (target, against) for n in range(len(own))]
    shorter, longer = sorted((target, against), key=len)
    for own in (windows := [_with_room_for(own, window, at, is_masked) for own in (target, against) if own]):
        _check_length(predictor, own)
    if not against or (len(target) == len(against) if is_masked else shorter[:-1] == longer[: len(shorter) - 1]):
        return Input([max(windows, key=len)], reads)
    if predictor.model.batching(max(len(own.ids) for own in windows)) != "any":
        message = f"In {predictor.model.name}, the texts of a batch affect each other. So compare answers of one token."
        raise UnusableError(message, "answers that need two passes")
    shared = 0 if is_masked else at + 1
    later = [read if read < shared else len(windows[0].ids) + read - shared for read in reads[len(target) :]]
    return Input(windows, [*reads[: len(target)], *later], shared)


def _of_sentences(predictor: Predictor, prompt: Prompt, asked: Asked) -> Case:
    """Compare two whole sentences. A causal model scores each from their first difference on.

    A masked model scores the tokens in which they differ, with the rest of the sentence around them.
    """
    if not predictor.predicts_words:
        raise FactorizeError(f"Only a language model can compare sentences, and {predictor.model.name} is none.")
    good, bad = (_framed(predictor, own, asked)[0] for own in (prompt, replace(prompt, text=asked.bad_sentence or "")))
    if np.array_equal(good.ids, bad.ids):
        raise UnusableError("The two sentences are the same tokens to the model.", "a pair of equal texts")
    start, end = shared_ends(good.ids.tolist(), bad.ids.tolist())
    if predictor.kind == MASKED:
        window, at = good.only(np.r_[: start + 1, len(good.ids) - end : len(good.ids)]), start
        window.table[at, [ID, SPECIAL]] = predictor.model.tokenizer.mask, 0
    elif start:
        window, at, end = good.only(np.arange(start)), start - 1, 0
    else:
        raise UnusableError("Without a start token, a first word has no probability.", "no token before the first")
    target, against = (own.ids[start : len(own.ids) - end].tolist() for own in (good, bad))
    return Case(prompt.text, _input_for(predictor, window, at, target, against), target, against)


def _answers(predictor: Predictor, prompt: Prompt, given: Input, asked: Asked) -> tuple[list[int], list[int]]:
    """Return the target, by default the model's own answer, and any other. With two labels, that is the other one."""
    logits = cache(lambda: Pass(predictor, [given], []).logits[0, 0])

    def find(name: str) -> list[int]:
        return (
            find_tokens(predictor, prompt, logits, name) if predictor.predicts_words else [find_label(predictor, name)]
        )

    target, against = ([] if name is None else find(name) for name in (asked.target, asked.against))
    if target and target == against:
        message = f"{option('target')} and {option('against')} are the same to the model."
        raise UnusableError(message, "the same target and against")
    target = target or next([own] for own in logits().argsort(descending=True)[:2].tolist() if [own] != against)
    return target, [1 - target[0]] if len(predictor.labels) == 2 and not predictor.has_scores else against


def make_case(predictor: Predictor, cutter: Cutter, asked: Asked) -> Case:
    name, is_classified = predictor.model.name, not predictor.predicts_words
    if predictor.kind == TAG and asked.word is None:
        raise UnusableError(f"{name} gives each token a label. Choose one with {option('word')}.", "no word")
    if predictor.kind != TAG and asked.word is not None:
        raise FactorizeError(f"{option('word')} is for a model that gives each token a label, and {name} does not.")
    prompt = Prompt.of(cutter, asked.text, asked.pair, is_classified)
    if asked.bad_sentence:
        return _of_sentences(predictor, prompt, asked)
    window, at = _framed(predictor, prompt, asked)
    at = _word_position(prompt, window, asked) if predictor.kind == TAG else at
    answers = ([], []) if asked.output else _answers(predictor, prompt, Input.of(window, at), asked)
    case = Case(prompt.text, _input_for(predictor, window, at, *answers), *answers, asked.output)
    if asked.instead is None:
        return case
    other, other_at = _framed(predictor, instead := Prompt.of(cutter, asked.instead, None, is_classified), asked)
    if asked.pair is not None and predictor.model.tokenizer.second_start(other.ids) is None:
        instead = Prompt.of(cutter, asked.instead, asked.pair, is_classified)
        other, other_at = _framed(predictor, instead, asked)
    if np.array_equal(other.ids, window.ids):
        message = f"The text and {option('instead')} are the same tokens to the model."
        raise UnusableError(message, "a pair of equal texts")
    if predictor.kind == TAG:  # The other text may have another word there. A word's label is on its first token.
        partners = align(Input([window], []), Input([other], []))
        is_replaced = other.ids[partners[at]] != window.ids[at]
        other_at = int(min(partners[at], partners[at - 1] + 1 if at else 0) if is_replaced else partners[at])
    given = _input_for(predictor, other, other_at, *answers)
    return replace(case, instead_text=instead.text, instead=given, partners=align(case.input, given))


def measure_name(predictor: Predictor, case: Case) -> str:
    if case.output:
        return "output"
    if case.against:
        return "logit difference" if len(case.target) == len(case.against) == 1 else "log-probability difference"
    return "score" if predictor.has_scores else "log-probability"


def _apply(output: Output, logits: Tensor) -> Tensor:
    """Call a user's function, and refuse a value that cannot be explained."""
    about = f"{option('output')} gets one tensor of shape {tuple(logits.shape)}, and must return one number as a tensor"
    try:
        value = output(logits)
    except Exception as error:  # A user's function may raise anything.
        raise FactorizeError(f"{about}. It raised {type(error).__name__}: {first_line(error)}") from error
    if not (isinstance(value, Tensor) and value.numel() == 1):
        raise FactorizeError(
            f"{about}; got {tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__}."
        )
    if logits.requires_grad and not value.requires_grad:
        raise FactorizeError(f"{about} with a gradient. Leave out `detach`, `argmax` and comparisons.")
    if not value.isfinite().all():
        raise FactorizeError(f"{about} that is finite, also when the states are changed; got {value.item()}.")
    return value.reshape(()).float()


def measure_of(predictor: Predictor, cases: list[Case]) -> Measure:
    """Return the function that gives the outputs of some cases of one shape."""
    if output := cases[0].output:
        return lambda logits, _: torch.stack([_apply(output, row) for row in logits[:, 0]])

    def measure(logits: Tensor, inputs: Tensor) -> Tensor:
        chosen = [cases[at] for at in inputs.tolist()]
        answers = torch.tensor([[*own.target, *own.against] for own in chosen], device=logits.device)
        signs = logits.new_tensor([[1] * len(own.target) + [-1] * len(own.against) for own in chosen])
        scores = logits if predictor.has_scores else logits.log_softmax(2)
        return (scores.gather(2, answers[..., None])[..., 0] * signs).sum(dim=1)

    return measure

"""A prediction to explain: the model's input, any input to compare it with, and the output that is measured."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from factorize.config import Settings
from factorize.corpus.columns import Column, MissingColumnError
from factorize.corpus.files import refuse_idle_settings
from factorize.corpus.framed import Framed
from factorize.corpus.passages import valid_text
from factorize.corpus.reading import read_file
from factorize.errors import FactorizeError, option, warn
from factorize.model.cutting import Cutter
from factorize.model.predictor import LABEL, MASKED, NEXT, Measure, Pass, Predictor
from factorize.model.prompts import Prompt
from factorize.questions.attribute.targets import UnusableError, find_label, find_token

MOST_TOKENS = 1024
NONE = -1  # stands for a target, or an answer to compare it against, that is not set

Namer = Callable[[int], str]  # gives a factor's short name
_OPTIONAL = {
    "instead": "factors are removed, and not swapped",
    "target": "the model's own answers are explained",
    "against": "the target is compared with all other answers",
}
_MOST_ROWS, FEWEST_EXAMPLES = 1_000_000, 8


@dataclass(frozen=True)
class Asked:
    text: str | list[Any]
    instead: str | list[Any] | None = None
    target: str | None = None
    against: str | None = None
    pair: str | None = None  # a second text, which follows `text`, and also an `instead` that has none of its own


@dataclass(frozen=True)
class Case:
    text: str
    window: Framed
    at: int  # the position at which the prediction is read
    instead_text: str | None
    instead: Framed | None
    target: int  # a token's id or a label's number; NONE until the model's own answer is known
    against: int


def _framed(predictor: Predictor, prompt: Prompt) -> tuple[Framed, int]:
    try:
        window, row = prompt.window(is_masked=predictor.kind == MASKED)
    except FactorizeError as error:
        raise UnusableError(str(error), "no tokens, or not exactly one [MASK]") from None
    if predictor.kind != MASKED and prompt.masks() and predictor.model.tokenizer.mask not in window.ids.tolist():
        warn(f"{predictor.model.name} does not fill in masks, so it reads [MASK] as ordinary characters.")
    if predictor.kind == NEXT and prompt.text.endswith(" "):
        warn("The text ends in a space, which most tokenizers put into the next word. Leave it out.")
    most = min(predictor.model.max_window, MOST_TOKENS)
    if len(window.ids) > most:
        message = f"The text has {len(window.ids):,} tokens, and up to {most:,} can be explained. Give a shorter one."
        raise UnusableError(message, f"over {most:,} tokens")
    return window, int(window.kept[row])


def _pieces(predictor: Predictor, window: Framed) -> str:
    return " | ".join(predictor.model.tokenizer.piece(id).strip() for id in window.ids[window.kept][:40].tolist())


def make_case(predictor: Predictor, cutter: Cutter, asked: Asked) -> Case:
    is_classified, tokenizer = predictor.kind == LABEL, predictor.model.tokenizer
    prompt = Prompt.of(cutter, asked.text, asked.pair, is_classified)
    window, at = _framed(predictor, prompt)
    logits = cache(lambda: Pass(predictor, [window], np.array([at]), []).logits[0])
    number_of = partial(find_label, predictor) if is_classified else partial(find_token, predictor, prompt, logits)
    target, against = (NONE if name is None else number_of(name) for name in (asked.target, asked.against))
    if target == against != NONE:
        message = f"{option('target')} and {option('against')} are the same to the model."
        raise UnusableError(message, "the same target and against")
    case = Case(prompt.text, window, at, None, None, target, against)
    if asked.instead is None:
        return case
    instead, instead_at = _framed(predictor, other := Prompt.of(cutter, asked.instead, None, is_classified))
    if asked.pair is not None and tokenizer.second_start(instead.ids) is None:
        instead, instead_at = _framed(predictor, other := Prompt.of(cutter, asked.instead, asked.pair, is_classified))
    if len(instead.ids) != len(window.ids):
        message = (
            f"The text has {len(window)} tokens and {option('instead')} has {len(instead)}, so they cannot be swapped "
            f"token for token. Reword one of them.\n  {_pieces(predictor, window)}\n  {_pieces(predictor, instead)}"
        )
        raise UnusableError(message, "a pair of unequal lengths")
    if instead_at != at:
        message = f"The [MASK] must have the same position in the text and in {option('instead')}."
        raise UnusableError(message, "masks in other places")
    if np.array_equal(instead.ids, window.ids):
        message = f"The text and {option('instead')} are the same tokens to the model."
        raise UnusableError(message, "a pair of equal texts")
    return replace(case, instead_text=other.text, instead=instead)


def with_answer(predictor: Predictor, case: Case, logits: Tensor) -> Case:
    """Use the model's own answer as the target, if none is set. With two labels, the other one is `against`."""
    target = case.target
    if target == NONE:
        target = next(answer for answer in logits.argsort(descending=True)[:2].tolist() if answer != case.against)
    is_pair = len(predictor.labels) == 2 and not predictor.has_scores
    return replace(case, target=target, against=1 - target if is_pair else case.against)


def measure_name(predictor: Predictor, case: Case) -> str:
    return "logit difference" if case.against != NONE else "score" if predictor.has_scores else "log-probability"


def measure_of(predictor: Predictor, cases: list[Case]) -> Measure:
    def measure(logits: Tensor, inputs: Tensor) -> Tensor:
        chosen = [(cases[at].target, cases[at].against) for at in inputs.tolist()]
        ids = torch.tensor(chosen, device=logits.device)
        target, against = logits.gather(1, ids.clamp_min(0)).unbind(1)
        rest = torch.zeros_like(target) if predictor.has_scores else logits.logsumexp(1)
        return target - torch.where(ids[:, 1] == NONE, rest, against)

    return measure


def _cell(value: object, name: str) -> str | None:
    """Return a cell without the spaces around it. A space before an answer is a part of its token, so that stays."""
    text = "" if value is None or isinstance(value, MissingColumnError) else valid_text(str(value)).rstrip(" ")
    return (text if name in ("target", "against") else text.lstrip(" ")) or None


def read_asked(path: Path, settings: Settings) -> list[Asked]:
    """Return each distinct example once."""
    refuse_idle_settings([path], settings)
    columns = [Column(name, option("examples"), is_optional=True) for name in (*_OPTIONAL, "pair")]
    found: dict[tuple[str | None, ...], Asked] = {}
    for passage in read_file(path, replace(settings, text_column=settings.text_column or "text"), columns):
        if passage.chat:
            raise FactorizeError(f"{passage.place} is a chat, and {option('examples')} reads plain text alone.")
        if (text := valid_text(passage.text).strip(" ")).strip():
            cells = [_cell(cell, column.name) for cell, column in zip(passage.cells, columns, strict=True)]
            found.setdefault((text, *cells), Asked(text, *cells))
        if len(found) > _MOST_ROWS:
            raise FactorizeError(f"{path} has over {_MOST_ROWS:,} examples. Give a sample of them.")
    for name, consequence in _OPTIONAL.items():
        if found and not any(getattr(asked, name) for asked in found.values()):
            warn(f"{path} has nothing in a column named `{name}`, so {consequence}.")
    return list(found.values())


def _with_masks(cutter: Cutter, examples: list[Asked]) -> list[Asked]:
    if any(Prompt.of(cutter, asked.text, asked.pair).masks() for asked in examples):
        return examples
    warn(f"{cutter.model.name} fills in masks, and no text has one. So each text gets ' [MASK] .' at its end.")
    return [replace(a, text=f"{a.text} [MASK] .", instead=a.instead and f"{a.instead} [MASK] .") for a in examples]


def split_cases(
    predictor: Predictor, cutter: Cutter, examples: list[Asked], most: int, seed: int
) -> tuple[list[Case], list[Case], dict[str, int]]:
    """Return the cases for ranking, the held-out cases, and the number of unusable examples for each cause.

    Examples with the same two texts stay on one side, whichever of the two comes first.
    """
    examples = _with_masks(cutter, examples) if predictor.kind == MASKED and examples else examples
    has_pairs, left_out, first_error = any(asked.instead for asked in examples), Counter[str](), ""
    families: dict[tuple[str, ...], list[Asked]] = {}
    for asked in examples:
        texts = sorted(str(text).casefold() for text in (asked.text, asked.instead))
        families.setdefault((*texts, (asked.pair or "").casefold()), []).append(asked)
    ordered, parts = [families[key] for key in sorted(families)], (list[Case](), list[Case]())
    for number in np.random.default_rng(seed).permutation(len(ordered)):
        side = min(parts, key=len)
        for asked in ordered[number]:
            try:
                if sum(map(len, parts)) >= most:
                    raise UnusableError("", f"no place among the {most:,} of {option('max_examples')}")
                if has_pairs and asked.instead is None:
                    raise UnusableError("", "no `instead`")
                side.append(make_case(predictor, cutter, asked))
            except UnusableError as error:
                left_out[error.cause] += 1
                first_error = first_error or str(error)
    if min(map(len, parts)) < FEWEST_EXAMPLES // 2:
        causes = "".join(f" {count:,} have {cause}." for cause, count in left_out.most_common())
        raise FactorizeError(
            f"{sum(map(len, parts))} distinct example(s) can be used, and it takes {FEWEST_EXAMPLES} unrelated ones to "
            f"rank on some and test on others.{causes} {first_error}".strip()
        )
    return *parts, dict(left_out)

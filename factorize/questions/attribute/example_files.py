"""Reading a file of predictions to explain, with the column `text` and optionally `instead`, `target` and `against`."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from factorize.config import Settings
from factorize.corpus.columns import Column, MissingColumnError
from factorize.corpus.passages import valid_text
from factorize.corpus.reading import read_file
from factorize.errors import FactorizeError, option, warn
from factorize.model.cutting import Cutter
from factorize.model.predictor import MASKED, Predictor
from factorize.model.prompts import Prompt
from factorize.questions.attribute.cases import Asked, Case, UnusableError, make_case

_OPTIONAL = {
    "instead": "factors are removed, and not swapped",
    "target": "the model's own answers are explained",
    "against": "the target is compared with all other answers",
}
_MOST_ROWS, FEWEST_EXAMPLES = 1_000_000, 8


def _cell(value: object) -> str | None:
    return None if value is None or isinstance(value, MissingColumnError) or value == "" else valid_text(str(value))


def read_asked(path: Path, settings: Settings) -> list[Asked]:
    """Return each distinct example once."""
    columns = [Column(name, option("examples"), is_optional=True) for name in _OPTIONAL]
    found: dict[tuple[str | None, ...], Asked] = {}
    for passage in read_file(path, replace(settings, text_column=settings.text_column or "text"), columns):
        if passage.chat:
            raise FactorizeError(f"{passage.place} is a chat, and {option('examples')} reads plain text alone.")
        if text := valid_text(passage.text).strip():
            cells = [cell and (cell.strip() or None) for cell in map(_cell, passage.cells)]
            found.setdefault((text, *cells), Asked(text, *cells))
        if len(found) > _MOST_ROWS:
            raise FactorizeError(f"{path} has over {_MOST_ROWS:,} examples. Give a sample of them.")
    for name, consequence in _OPTIONAL.items():
        if found and not any(getattr(asked, name) for asked in found.values()):
            warn(f"{path} has nothing in a column named `{name}`, so {consequence}.")
    return list(found.values())


def _with_masks(cutter: Cutter, examples: list[Asked]) -> list[Asked]:
    if any(Prompt.of(cutter, asked.text).masks() for asked in examples):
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
        families.setdefault(tuple(texts), []).append(asked)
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

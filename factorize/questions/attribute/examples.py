"""Read a table of examples, and split them into those that rank the factors and those that test them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from factorize.config import Settings
from factorize.corpus.columns import Column, MissingColumnError
from factorize.corpus.files import refuse_idle_settings
from factorize.corpus.passages import valid_text
from factorize.corpus.reading import read_file
from factorize.errors import FactorizeError, option, warn
from factorize.model.cutting import Cutter
from factorize.model.predictor import MASKED, Predictor
from factorize.model.prompts import Prompt
from factorize.questions.attribute.cases import Asked, Case, make_case
from factorize.questions.attribute.targets import UnusableError

# By the name of the text's column, the names that the other columns have in that kind of table.
_LAYOUTS = {
    "text": {name: name for name in ("instead", "target", "against", "pair", "word")},
    "sentence_good": {"bad_sentence": "sentence_bad"},  # BLiMP
    "clean_prefix": {"instead": "patch_prefix", "target": "clean_answer", "against": "patch_answer"},  # Marks et al.
}
_WITHOUT = {
    "instead": "factors are removed, and not swapped",
    "target": "the model's own answers are explained",
    "against": "the target is compared with all other answers",
}
_MOST_ROWS, FEWEST_EXAMPLES = 1_000_000, 8


def _cell(value: object, role: str) -> str | None:
    """Return a cell without the spaces around it. A space before an answer is a part of its token, so that stays."""
    text = "" if value is None or isinstance(value, MissingColumnError) else valid_text(str(value)).rstrip(" ")
    return (text if role in ("target", "against") else text.lstrip(" ")) or None


def _read(path: Path, settings: Settings, text_column: str, named: Mapping[str, str]) -> list[Asked]:
    usual = {} if "bad_sentence" in named else _LAYOUTS.get(text_column.strip().casefold(), _LAYOUTS["text"])
    columns = {role: Column(name, option(role), role not in named) for role, name in {**usual, **named}.items()}
    found: dict[Asked, None] = {}
    for passage in read_file(path, replace(settings, text_column=text_column), [*columns.values()]):
        if passage.chat:
            raise FactorizeError(f"{passage.place} is a chat, and {option('examples')} reads plain text alone.")
        if (text := valid_text(passage.text).strip(" ")).strip():
            cells = {role: _cell(cell, role) for role, cell in zip(columns, passage.cells, strict=True)}
            found[replace(Asked(text), **cells)] = None  # type: ignore[arg-type]
        if len(found) > _MOST_ROWS:
            raise FactorizeError(f"{path} has over {_MOST_ROWS:,} examples. Give a sample of them.")
    for role in (role for role in columns if found and not any(getattr(asked, role) for asked in found)):
        lack = f"{path} has nothing in a column named `{columns[role].name}`"
        if role in named or role == "bad_sentence":
            raise FactorizeError(f"{lack}. Give the name of a column as {option(role)}.")
        if role in _WITHOUT:
            warn(f"{lack}, so {_WITHOUT[role]}. {option(role)} names another column.")
    return [*found]


def read_examples(path: Path, settings: Settings, named: Mapping[str, str]) -> list[Asked]:
    """Return each distinct example once. `named` has the columns that the user has chosen, by fields of `Asked`."""
    refuse_idle_settings([path], settings)
    errors = []
    for text_column in [settings.text_column] if settings.text_column else _LAYOUTS if path.is_file() else ["text"]:
        try:
            return _read(path, settings, text_column, named)
        except MissingColumnError as error:
            errors.append(error)
    # An error that names a text's column only says that the table is not of that kind.
    raise next((error for error in errors if option("text_column") not in str(error)), errors[0])


def _with_masks(cutter: Cutter, examples: list[Asked]) -> list[Asked]:
    if any(asked.bad_sentence or Prompt.of(cutter, asked.text, asked.pair).masks() for asked in examples):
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
    needed = [role for role in ("instead", "bad_sentence") if any(getattr(asked, role) for asked in examples)]
    left_out, first_error = Counter[str](), ""
    families: dict[tuple[str, ...], list[Asked]] = {}
    for asked in examples:
        texts = sorted(str(text).casefold() for text in (asked.text, asked.instead or asked.bad_sentence))
        families.setdefault((*texts, (asked.pair or "").casefold()), []).append(asked)
    ordered, parts = [families[key] for key in sorted(families)], (list[Case](), list[Case]())
    for number in np.random.default_rng(seed).permutation(len(ordered)):
        side = min(parts, key=len)
        for asked in ordered[number]:
            try:
                if sum(map(len, parts)) >= most:
                    raise UnusableError("", f"no place among the {most:,} of {option('max_examples')}")
                if lacking := [role for role in needed if getattr(asked, role) is None]:
                    raise UnusableError("", f"no `{lacking[0]}`")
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

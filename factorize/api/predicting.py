"""The methods of `Run` that explain a prediction, and compare the run's model with a relative."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.api.arguments import (
    Paths,
    check_prompt,
    check_reading,
    check_strings,
    check_texts,
    listed_paths,
    output_paths,
)
from factorize.api.numbers import Numbers, check_count
from factorize.config import READING, TABLE_READING, PathLike, parse_count
from factorize.display import DisplayedList
from factorize.errors import FactorizeError, ModelError, flag, warn
from factorize.factors.factor import short_name
from factorize.model.cutting import Cutter
from factorize.model.text_coder import TextCoder
from factorize.progress import Report, silent
from factorize.questions.attribute.result import CIRCUITS, Attribution, Circuit
from factorize.questions.diff.result import DIFFERENCES, ModelDifference
from factorize.questions.outputs import check_outputs, write_outputs
from factorize.store.results import keep_answer

if TYPE_CHECKING:
    from factorize.api.run import Run
    from factorize.model.predictor import Predictor

_MOST_CHECKED = 10_000


def _predictor(run: "Run", other_model: Any) -> tuple["Predictor", TextCoder]:
    """Load the run's model, or a relative of it, with the head that it was saved with."""
    from factorize.model.predictor import Predictor

    (folder := run._folder).require("train")
    try:
        if other_model is None:
            model = run._model.predicting(folder).load_for(folder)
        else:
            model = run._model.for_another(other_model).predicting(folder).load_relative(folder)
    except FactorizeError as error:
        raise ModelError(*error.args) from error
    coder = TextCoder(Cutter.under(folder.settings("collect"), model), run._reader.dictionary_on(run._model.device))
    return Predictor(model), coder


def attribute(
    self: "Run",
    text: str | list[Any],
    target: str | None = None,
    *,
    against: str | None = None,
    instead: str | list[Any] | None = None,
    layers: Numbers | None = None,
    n: int = 15,
    chat: bool = False,
    other_model: Any = None,
    out: Paths | None = None,
    overwrite: bool = False,
    progress: Report | None = None,
) -> Attribution:
    """Find the factors behind one prediction, at each token and layer, and check the leading ones by taking them away.

    Parameters
    ----------
    text : str or list of dict
        For a masked model, a text with one `[MASK]`. For a causal one, the words before the one to predict, or a chat
        as a list of messages. For a classifier, any text.
    target : str, optional
        A word of one token, or a classifier's label. By default it is the model's own answer.
    against : str, optional
        Another answer. What is explained is then the difference of the two logits.
    instead : str or list of dict, optional
        A text of as many tokens to compare with. Without it, factors are removed, and not swapped.
    layers : int or list of int, optional
        By default, all the run's layers.
    n : int
        How many of the largest parts to check, besides those in the graph.
    chat : bool
        Whether the texts are a user's messages, which go through the model's chat template.
    other_model : str, path or tuple, optional
        A model that was fine-tuned from the run's, such as a classifier, whose prediction is explained in its place.
    out : path or list of paths, optional
        Files to write: a page with the graph (`.html`), or the graph alone (`.svg`).
    overwrite : bool
        Whether those may replace existing files.
    progress : callable, optional
        It is called with a `Progress` as the work goes on.

    Returns
    -------
    Attribution
        Each factor's part, what no factor has, and the graph. A notebook draws the graph.

    Examples
    --------
    >>> run.attribute("The king [MASK] the city.", "left", instead="The bird [MASK] the city.").nodes
    """
    from factorize.questions.attribute.cases import Asked, make_case
    from factorize.questions.attribute.one_text import attribute_text
    from factorize.questions.attribute.views.one_text import WRITERS

    check_strings(target=target, against=against)
    words = [word if word is None else check_texts(word)[0] for word in (target, against)]
    asked = Asked(check_prompt(text, chat), None if instead is None else check_prompt(instead, chat), *words)
    chosen, count = sorted(self._layers(layers)), check_count(n, "-n", 1, _MOST_CHECKED)
    outputs = check_outputs(output_paths(out), WRITERS, overwrite, self._folder)
    predictor, coder = _predictor(self, other_model)
    case, name = make_case(predictor, coder.cutter, asked), partial(short_name, self._reader)
    found = attribute_text(predictor, coder, case, chosen, count, name, progress or silent)
    write_outputs(outputs, WRITERS, found)
    return replace(found, factors=DisplayedList(found.factors))


def attribute_examples(
    self: "Run",
    examples: PathLike,
    *,
    layers: Numbers | None = None,
    max_examples: int | str = 400,
    seed: int = 0,
    other_model: Any = None,
    out: Paths | None = None,
    overwrite: bool = False,
    progress: Report | None = None,
    **reading: Any,
) -> Circuit:
    """Rank factors on half of some examples, and measure on the others what share of the effect the first ones carry.

    The run keeps the result for the explorer.

    Parameters
    ----------
    examples : path
        A table with the column `text`, and optionally `instead`, `target` and `against`, which are as in `attribute`.
    layers : int or list of int, optional
        The layers to choose one from. By default, all the run's layers.
    max_examples : int
        Of more, a seeded sample is taken.
    seed : int
        It fixes that sample, the split and the random factors.
    other_model : str, path or tuple, optional
        A model that was fine-tuned from the run's, whose predictions are explained in its place.
    out : path or list of paths, optional
        Files to write: a page (`.html`) or a plot of the curve (`.png`, `.svg`, `.pdf`).
    overwrite : bool
        Whether those may replace existing files.
    progress : callable, optional
        It is called with a `Progress` as the work goes on.
    **reading
        How the file is read, such as `encoding` or `delimiter`.

    Returns
    -------
    Circuit
        The leading factors at the best layer, and their curve beside those of dimensions and of random factors.

    Examples
    --------
    >>> [entry.factor for entry in run.attribute_examples("pairs.csv", layers=1).factors[:5]]
    """
    from factorize.corpus.files import find_files
    from factorize.questions.attribute.circuit import CircuitSearch
    from factorize.questions.attribute.example_files import FEWEST_EXAMPLES, read_asked, split_cases
    from factorize.questions.attribute.views.circuit import WRITERS

    if len(files := find_files(listed_paths(examples, "the examples"))) != 1:
        raise FactorizeError(f"Give the examples as one file; got {len(files)}.")
    chosen, seed = sorted(self._layers(layers)), check_count(seed, "--seed", 0)
    most = parse_count(max_examples, "--max-examples", FEWEST_EXAMPLES)
    outputs = check_outputs(output_paths(out), WRITERS, overwrite, self._folder, files)
    asked = read_asked(files[0], check_reading(reading, TABLE_READING))
    predictor, coder = _predictor(self, other_model)
    ranking, held_out, left_out = split_cases(predictor, coder.cutter, asked, most, seed)
    for cause, count in left_out.items():
        warn(f"Left out {count:,} example(s) with {cause}.")
    search = CircuitSearch(predictor, coder, progress or silent)
    found = search.find(ranking, held_out, chosen, seed, partial(short_name, self._reader))
    through = f", through {Path(predictor.model.name).name}" * (other_model is not None)
    lists: dict[str, Any] = {"factors": DisplayedList(found.factors), "curve": DisplayedList(found.curve)}
    found = replace(found, examples=files[0].name + through, left_out=left_out, **lists)
    keep_answer(self._folder, CIRCUITS, [str(files[0].resolve()), predictor.model.name, chosen], found)
    write_outputs(outputs, WRITERS, found)
    return found


def diff(
    self: "Run",
    other_model: Any,
    corpus: Paths | None = None,
    *,
    texts: Iterable[str] | None = None,
    layers: Numbers | None = None,
    max_tokens: int | str = 20_000,
    n: int = 5,
    out: Paths | None = None,
    overwrite: bool = False,
    progress: Report | None = None,
    **reading: Any,
) -> ModelDifference:
    """Code the same texts through a fine-tuned relative of the run's model, and find the factors that have changed.

    The run keeps the result for the explorer.

    Parameters
    ----------
    other_model : str, path or tuple
        A name, a folder or a loaded `(model, tokenizer)`. It must have the same tokenizer, width and depth.
    corpus : path or list of paths, optional
        The texts. By default, a sample of the run's own. Texts like those of the fine-tuning show the most.
    texts : iterable of str, optional
        In place of `corpus`: the texts themselves.
    layers : int or list of int, optional
        By default, all the run's layers.
    max_tokens : int
        The size of the seeded sample of the text.
    n : int
        How many factors of each kind get contexts.
    out : path or list of paths, optional
        Pages to write, each ending in `.html`.
    overwrite : bool
        Whether those may replace existing files.
    progress : callable, optional
        It is called with a `Progress` as the work goes on.
    **reading
        How the corpus is read, such as `text_column`, `split` or `encoding`.

    Returns
    -------
    ModelDifference
        The fit of both models by layer, and the factors that grew, shrank or moved.

    Examples
    --------
    >>> run.diff((model, tokenizer), max_tokens=1000).factors
    """
    from factorize.corpus.reading import Corpus
    from factorize.model.samples import own_windows, sample_windows
    from factorize.questions.diff.measure import Diffing
    from factorize.questions.diff.views import WRITERS

    if other_model is None:
        raise FactorizeError("Give the model to compare with as --other-model.")
    settings, tokens = check_reading(reading, READING), parse_count(max_tokens, "--max-tokens", 1)
    chosen, count = sorted(self._layers(layers)), check_count(n)
    given = None if corpus is None and texts is None else Corpus(corpus, texts, takes_chats=True)
    outputs = check_outputs(output_paths(out), WRITERS, overwrite, self._folder)
    if given:
        given.check(settings)
    elif reading:
        raise FactorizeError(f"{flag(next(iter(reading)))} says how to read a corpus, and none is given.")
    other, coder = self._model.for_another(other_model).load_relative(self._folder), self._coder
    if given:
        windows, passages = sample_windows(given, settings, coder.cutter, tokens)
        about = ", ".join(Path(name).name for name in [*given.names.values()][:3]) or "texts from Python"
    else:
        (windows, passages), about = own_windows(self._reader, tokens), "the run's corpus"  # type: ignore[assignment]
    diffing = Diffing(coder, other, [*windows], np.asarray(passages))
    fits, changed = diffing.compare(chosen, count, partial(short_name, self._reader), progress or silent)
    found = ModelDifference(
        self._model_name, Path(other.name).name, about, diffing.tokens, fits, DisplayedList(changed)
    )
    keep_answer(self._folder, DIFFERENCES, [other.name, about, chosen], found)
    write_outputs(outputs, WRITERS, found)
    return found

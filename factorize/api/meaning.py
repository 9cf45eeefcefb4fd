"""The methods of `Run` that describe factors and find them by meaning."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, SupportsIndex
from urllib.parse import urlsplit

from factorize.api.arguments import check_strings, check_texts
from factorize.api.numbers import Factors, check_count, check_number
from factorize.config import PathLike
from factorize.display import DisplayedList
from factorize.errors import FactorizeError
from factorize.factors.descriptions import rule_description
from factorize.factors.factor import Factor, describe_factor
from factorize.progress import Report, silent
from factorize.questions.describe.result import RuleMatch
from factorize.questions.find.result import FoundFactor

if TYPE_CHECKING:
    from factorize.api.run import Run
    from factorize.questions.describe.llm_server import LlmSettings

MOST_EXAMPLES, LONGEST_QUERY = 100, 1000
_MOST_CONCURRENCY = 256


def _llm_settings(url: str | None, model: str | None, timeout: float, concurrency: int) -> "LlmSettings":
    from factorize.questions.describe.llm_server import LlmSettings

    if url is None or not (model or "").strip():
        raise FactorizeError("A language model needs both --llm, with the server's address, and --llm-model.")
    try:
        address = urlsplit(url.strip())
        is_address = address.scheme in ("http", "https") and address.hostname and address.port != 0
    except ValueError:
        is_address = False
    if not is_address or not url.strip().isprintable():
        raise FactorizeError("--llm must be an address with http:// or https://, such as http://127.0.0.1:8080/v1.")
    if (name := check_texts(model or "")[0].strip()) == "rule":
        raise FactorizeError("The name `rule` stands for descriptions made without a model. Serve it under another.")
    if (timeout := check_number(timeout, "--llm-timeout")) <= 0:
        raise FactorizeError(f"--llm-timeout must be more than 0 seconds; got {timeout:g}.")
    return LlmSettings(url.strip(), name, timeout, check_count(concurrency, "--llm-concurrency", 1, _MOST_CONCURRENCY))


def describe(
    self: "Run",
    factors: Factors | None = None,
    *,
    llm: str | None = None,
    llm_model: str | None = None,
    llm_timeout: float = 120,
    llm_concurrency: int = 4,
    progress: Report | None = None,
) -> list[Factor]:
    """Describe factors in plain words, and score each description on held-out passages. The run keeps the result.

    By default each description is a rule, which is found offline. Factors that are described already are not
    described again, so a job that was stopped goes on where it was. Labels are never changed.

    Parameters
    ----------
    factors : int, Factor or a list of them, optional
        By default, all factors.
    llm : str, optional
        The address of an OpenAI-compatible server, whose model then writes the descriptions. Excerpts of the corpus
        are sent there, with the key in the environment variable `OPENAI_API_KEY`, if that is set.
    llm_model : str, optional
        The model's name on that server.
    llm_timeout : float
        The seconds that one request may take.
    llm_concurrency : int
        How many requests may be under way at once.
    progress : callable, optional
        It is called with a `Progress` as the work goes on.

    Returns
    -------
    list of Factor
        Each with the `description` that this method gave it. That is None for a factor that never fires, or for
        which the language model failed.

    Examples
    --------
    >>> [factor.description.text for factor in run.describe([7, 8])]
    """
    from factorize.questions.describe.llm_descriptions import describe_by_llm, llm_description
    from factorize.questions.describe.rules import describe_by_rules

    check_strings(llm=llm, llm_model=llm_model)
    reader, chosen, report = self._reader, self._factors(factors), progress or silent
    live = [factor for factor in chosen if reader.table.importance[factor].any()]
    if llm is None and llm_model is None:
        describe_by_rules(reader, lambda: self._coder, live, report)
        made = [rule_description(reader, factor) for factor in chosen]
    else:
        settings = _llm_settings(llm, llm_model, llm_timeout, llm_concurrency)
        describe_by_llm(reader, lambda: self._coder, live, settings, report)
        made = [llm_description(reader, factor, settings.model) for factor in chosen]
    pairs = zip(chosen, made, strict=True)
    return DisplayedList(replace(describe_factor(reader, factor), description=own) for factor, own in pairs)


def apply_rule(self: "Run", factor: SupportsIndex, texts: str | Iterable[str]) -> list[RuleMatch]:
    """Run the rule that `describe` has found for a factor on new text. This loads the model, for its tokenizer.

    Parameters
    ----------
    factor : int or Factor
        The factor, by its number or as a `Factor`.
    texts : str or list of str
        The text, or several.

    Returns
    -------
    list of RuleMatch
        The tokens on which the rule predicts that the factor fires.

    Examples
    --------
    >>> best = max(run.describe(), key=lambda factor: factor.description.score)
    >>> [match.piece for match in run.apply_rule(best, "The king left the city.")]
    """
    from factorize.questions.describe.rules import run_rule

    return DisplayedList(run_rule(self._reader, lambda: self._coder.cutter, self._factor(factor), check_texts(texts)))


def _examples(given: str | Iterable[str] | None, flag: str) -> list[str]:
    listed = (
        [] if given is None else [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    if len(listed) > MOST_EXAMPLES:
        raise FactorizeError(f"{flag} takes up to {MOST_EXAMPLES} texts; got {len(listed):,}.")
    texts = check_texts(listed) if listed else []
    if not all(text.strip() for text in texts):
        raise FactorizeError(f"A text of {flag} is empty. Give a sentence that shows what you mean.")
    return texts


def find(
    self: "Run",
    query: str | None = None,
    n: int = 10,
    *,
    like: str | Iterable[str] | None = None,
    unlike: str | Iterable[str] | None = None,
    embedding_model: PathLike | None = None,
    progress: Report | None = None,
) -> list[FoundFactor]:
    """Find factors by what they mean: from a query in plain words, from example texts, or from both.

    The first query embeds all factors, and the result is kept in your cache folder.

    Parameters
    ----------
    query : str, optional
        What to look for, such as `"colours"` or `"giving a reason"`.
    n : int
        How many factors to give.
    like, unlike : str or list of str, optional
        Texts on which the factors should fire, and texts on which they should not. These need the run's model.
    embedding_model : str or path, optional
        The sentence model that embeds the query and the factors, by its Hub name or folder. By default it is the one
        that the environment variable `FACTORIZE_EMBEDDING_MODEL` names, or else all-MiniLM-L6-v2.
    progress : callable, optional
        It is called with a `Progress` as the work goes on.

    Returns
    -------
    list of FoundFactor
        Best first.

    Examples
    --------
    >>> run.find("colours", n=3)  # doctest: +SKIP
    >>> run.find(like="The king left the city.", unlike="The king saw the city.")[0].spans
    """
    from factorize.questions.find.contrast import Contrast
    from factorize.questions.find.finder import Finder, rank_factors

    check_strings(query=query)
    reader, n, examples = self._reader, check_count(n), (_examples(like, "--like"), _examples(unlike, "--unlike"))
    reader.folder.require("encode")
    if not (query := check_texts(query or "")[0].strip()) and not examples[0]:
        raise FactorizeError('Say what to find: a query such as "colours", or a sentence with --like.')
    if len(query) > LONGEST_QUERY:
        raise FactorizeError(f"A query may have {LONGEST_QUERY:,} characters. For a longer example, use --like.")
    contrast = Contrast(reader, self._coder, *examples) if any(examples) else None
    if query and not (self._finder and self._finder.serves(reader, embedding_model)):
        self._finder = Finder(reader, embedding_model, self._model.device)
    by_query = self._finder.scores(query, progress or silent) if query and self._finder else None
    return DisplayedList(rank_factors(reader, by_query, contrast, n))

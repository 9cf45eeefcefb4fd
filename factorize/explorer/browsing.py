"""What the service needs of a run beyond its public calls."""

from typing import Any

from factorize.api.arguments import check_method, check_prompt, check_texts
from factorize.api.freshness import answering_from_one_run
from factorize.api.numbers import check_count
from factorize.api.run import Run, open_run
from factorize.config import PathLike
from factorize.errors import FactorizeError, warn
from factorize.explorer import overview as pages
from factorize.factors.contexts import Context, contexts_at
from factorize.factors.factor import WordFactor
from factorize.model.prompts import Prompt
from factorize.progress import silent
from factorize.questions.answers import kept_answers
from factorize.questions.attribute.result import CIRCUITS, Circuit
from factorize.questions.attribute.views.one_text import attribution_page
from factorize.questions.browse import distribution
from factorize.questions.browse.atom_map import Point, atom_map
from factorize.questions.browse.phrases import phrase_factors
from factorize.questions.diff.result import DIFFERENCES, ModelDifference
from factorize.questions.explain import explanation
from factorize.questions.explain.methods import DEFAULT_METHOD
from factorize.questions.inspect.inspection import InspectedToken
from factorize.questions.relate.result import FINDINGS, Relation, with_names
from factorize.questions.search.matches import Match, near_code
from factorize.questions.study.attention.links import Links, links_of
from factorize.questions.study.attention.writers import Writers, find_writers, stored_writers
from factorize.questions.study.pages import stored_studies
from factorize.questions.study.views.page import elements
from factorize.render.elements import Element
from factorize.store.folder import Folder
from factorize.store.results import stored_answers

_WARMED_SHARDS = 64
_NEAREST = 8


@answering_from_one_run("is_writable", "has_model")
class BrowsedRun(Run):
    def __init__(self, run: PathLike, read_only: bool) -> None:
        """A `Run` brings its model along."""
        opened = run if isinstance(run, Run) else open_run(run)
        super().__init__(Folder(opened._refresh().path, read_only, opened._folder.name), opened._model)
        self._folder.require("encode")
        self.is_warm = False  # whether looking a factor up will never wait for a file to be checked

    @property
    def is_writable(self) -> bool:
        return self._folder.is_writable()

    @property
    def has_model(self) -> bool:
        return self._model.is_loaded

    @property
    def factor_count(self) -> int:
        return self._reader.factors

    def warm_up(self) -> None:
        """Check and read what the first pages would otherwise wait for."""
        self.factor(0)
        for layer in self.layers:
            self._reader.top_list(layer)
        for shard in range(min(self._reader.layout.shards, _WARMED_SHARDS)):
            if self._folder.has("text"):
                self._reader.text_shard(shard)
            if self._folder.has("codes"):
                self._reader.activations.outliers(self.layers[0], shard)
        self.is_warm = self._reader.layout.shards <= _WARMED_SHARDS

    def about(self) -> dict[str, Any]:
        return {**pages.about(self._reader), "writable": self.is_writable}

    def overview(self) -> dict[str, Any]:
        return pages.overview(self._reader)

    def studies(self) -> list[dict[str, str]]:
        return pages.studies(self._reader)

    def study_page(self, name: str) -> Element:
        if (found := stored_studies(self._folder).get(name)) is None:
            raise FactorizeError("This run has no such study.")
        return elements(found, links=True)

    def answers(self) -> list[dict[str, str]]:
        return [answer.listing() for answer in kept_answers(self._reader)]

    def answer_page(self, name: str) -> Element:
        if (found := next((answer for answer in kept_answers(self._reader) if answer.name == name), None)) is None:
            raise FactorizeError("This run keeps no such answer.")
        return found.page(links=True)

    def relations(self) -> list[Relation]:
        return [with_names(found, self._reader) for found in stored_answers(self._folder, FINDINGS).values()]

    def circuits(self) -> list[Circuit]:
        return [*stored_answers(self._folder, CIRCUITS).values()]

    def differences(self) -> list[ModelDifference]:
        return [*stored_answers(self._folder, DIFFERENCES).values()]

    def attribution_page(self, **asked: Any) -> Element:
        return attribution_page(self.attribute(**asked), links=True)

    def atom_map(self) -> list[Point]:
        return atom_map(self._reader)

    def context_page(
        self, factor: int, layer: int | None, offset: int, limit: int, shaded: bool
    ) -> tuple[list[Context], int]:
        """And how many there are in all."""
        factor, layer = self._at(factor, layer)
        found = self.top_contexts(factor, layer, min(offset + limit, self._folder.settings("encode").contexts))[offset:]
        total = int((self._reader.top_list(layer).tokens[factor] >= 0).sum())
        return [*distribution.shade(self._reader, found)] if shaded else found, total

    def band_page(
        self, factor: int, layer: int | None, band: list[float], seed: int, offset: int, limit: int, shaded: bool
    ) -> tuple[list[Context], int]:
        """Return a sample of `limit` contexts from a band of activation, and its size."""
        if offset:
            raise FactorizeError("A sample has no pages, so `offset` cannot go with `between`. Give another `seed`.")
        found = self.top_contexts(factor, layer, limit, between=tuple(band), seed=seed)  # type: ignore[arg-type]
        return [*distribution.shade(self._reader, found)] if shaded else found, len(found)

    def distribution(self, factor: int, layer: int | None, samples: int) -> distribution.Distribution:
        return distribution.distribution(self._reader, *self._at(factor, layer), samples)

    def weights(self, factor: int, layer: int, token: int) -> list[explanation.TokenWeight]:
        """Of any token of the corpus. They are stored, as those of `top_contexts` are."""
        token = check_count(token, "token", 0, self._reader.layout.tokens - 1)
        contexts, method = (
            contexts_at(self._reader, [(token, *self._at(factor, layer), 0)]),
            check_method(DEFAULT_METHOD),
        )
        return explanation.explain_contexts(self._reader, lambda: self._coder, contexts, method, silent)[0].tokens

    def stored_writers(self, factor: int, layer: int) -> Writers | None:
        factor, layer = self._at(factor, layer)
        return stored_writers(self._folder, layer).read().get(factor)

    def writers(self, factor: int, layer: int) -> Writers:
        return find_writers(self._reader, lambda: self._coder, *self._at(factor, layer))

    def with_words(self, words: str) -> list[WordFactor]:
        """Return the factors whose top contexts are on a word, or on a part of a longer expression such as "U.S."."""
        return phrase_factors(self._reader, words) if self._folder.has("text") else []

    def abilities(self) -> dict[str, bool]:
        from factorize.model.head import has_head

        return {"steer": has_head(model := self._coder.model), "chat": model.tokenizer.template.exists}

    def as_chat(self, message: str) -> str:
        return Prompt.of(self._coder.cutter, check_prompt(message, chat=True)).text

    def inspect_with_notes(self, texts: list[str], word: str | None, **options: Any) -> list[InspectedToken]:
        """Inspect some texts, and warn if one of them is too long for the model to see at once."""
        found, cutter = self.inspect(texts, word, **options), self._coder.cutter
        cut = cutter.texts(texts)
        if later := [window for (row, window), (before, _) in zip(cut[1:], cut, strict=False) if row == before]:
            starts = ", ".join(f"“{window.text[:20]}…”" for window in later[:3])
            warn(
                f"The text is longer than this run's window of {cutter.window} tokens, so it is cut into parts, and "
                f"a token sees only its own. There are {len(later)} more, which begin {starts}."
            )
        return found

    def nearest(self, text: str, token: int, layer: int) -> list[Match]:
        """Return the contexts nearest a token of a text. It goes by its number, since tokens may share a character."""
        self._folder.require("index")
        layer, rest = self._layer(layer), check_count(token, "token", 0)
        for _, window in self._coder.cutter.texts(check_texts(text)):
            if rest < len(window.tokens):
                code = self._coder.encode([window], [layer])[layer][rest].toarray()[0]
                return near_code(self._reader, code, layer, _NEAREST)
            rest -= len(window.tokens)
        raise FactorizeError(f"The text has no token {token}.")

    def attention(self, text: str, layer: int) -> Links:
        """Of all heads of a layer."""
        attention = (coder := self._coder).attention
        first = attention.number(layer, 1)
        return links_of(attention, check_texts(text)[0], range(first, first + attention.per_block), coder.cutter)

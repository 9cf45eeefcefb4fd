"""What the explorer's pages need of a run, beyond the public questions."""

from pathlib import PurePath
from typing import Any

import numpy as np

from factorize.arguments import check_count
from factorize.corpus.words import split_words, word_starts
from factorize.factors.contexts import contexts_at
from factorize.factors.factor import WordFactor, describe_factor, factors_with, highlights
from factorize.factors.info import describe_run
from factorize.progress import silent
from factorize.questions.answers import Damaged, Kept, time_text
from factorize.questions.evaluate.result import advice_for, fullest_evaluation
from factorize.questions.explain.explanation import TokenWeight, explain_contexts
from factorize.questions.explain.question import choose_method
from factorize.questions.study.attention.writers import Writers, find_writers
from factorize.session import Session
from factorize.store.dictionary import DICTIONARY
from factorize.store.reader import Reader
from factorize.store.text import visit_tokens
from factorize.version import __version__

_SETTINGS_SHOWN = ("normalize", "encoder", "tiers", "steps", "contexts", "importance_k", "site")
_FILES_NAMED = 5
_WARMED_SHARDS = 64
_MOST_READ = 20_000  # contexts; a common word such as "of" is in far more than this


def about(reader: Reader) -> dict[str, Any]:
    """Return the run's facts. Files and folders have only their last names, since a report is for sending to others."""
    info, manifest = describe_run(reader.folder), reader.folder.manifest
    shown = ("width", "layers", "tokens", "windows", "factors", "penalty", "held_out", "curve", "dead", "omitted")
    corpus = manifest.corpus.files
    return {
        **{name: getattr(info, name) for name in shown},
        "version": __version__,
        "name": reader.folder.path.name,
        "model": info.model if info.commit else PurePath(info.model).name,
        "imported": info.imported and PurePath(info.imported).name,
        "key": reader.folder.checksum_of("train", DICTIONARY)[:12],  # what a browser keeps is for this dictionary alone
        "unit": reader.folder.unit,
        "chats": reader.has_roles and reader.folder.unit == "token",  # whether the run was made from chats
        "depth": manifest.model.depth,
        "causal": manifest.model.causal,
        "files": [PurePath(file).name for file in corpus[:_FILES_NAMED]],
        "file_count": len(corpus),
        "settings": {name: info.settings.get(name) for name in _SETTINGS_SHOWN},
    }


def overview(reader: Reader) -> dict[str, Any]:
    found = fullest_evaluation(reader.folder)
    return {
        "evaluation": found and {**vars(found), "warnings": advice_for(found, reader.folder)},
        "highlights": [factor.factor for factor in highlights(reader, 6)],
    }


def answer_cards(answers: list[Kept], damaged: list[Damaged], of_studies: bool) -> list[dict[str, Any]]:
    """Return a card for each kept study, or else for each of the other answers. The newest comes first."""

    def card(kept: Kept | Damaged) -> dict[str, Any]:
        listing = kept.listing()
        if isinstance(kept, Damaged):
            return {"name": listing.id, "title": listing.title, "finding": kept.message(), "damaged": True}
        about = {"made": time_text(listing.made), "arguments": kept.arguments(with_folders=False)}
        return {
            "name": listing.id,
            "title": listing.title,
            "finding": kept.question.views.verdict(kept.answer()),
            **about,
        }

    listed: list[Kept | Damaged] = [*damaged, *reversed(answers)]
    return [card(kept) for kept in listed if (kept.question.name == "study") == of_studies]


def warm_up(session: Session) -> bool:
    """Check and read the files that the first pages need. Return whether no look-up will have to check a file."""
    reader, folder = session.reader, session.folder
    describe_factor(reader, 0)
    for layer in reader.layers:
        reader.top_list(layer)
    for shard in range(min(reader.layout.shards, _WARMED_SHARDS)):
        if folder.has("text"):
            reader.text_shard(shard)
        if folder.has("codes"):
            reader.activations.outliers(reader.layers[0], shard)
    return reader.layout.shards <= _WARMED_SHARDS


def weights(session: Session, factor: int, layer: int, token: int) -> list[TokenWeight]:
    """Weigh the context of any token of the corpus. The weights are stored, as those of top contexts are."""
    token = check_count(token, "token", 0, session.reader.layout.tokens - 1)
    contexts = contexts_at(session.reader, [(token, *session.at(factor, layer), 0)])
    return explain_contexts(session, contexts, choose_method(), silent)[0].tokens


def phrase_factors(reader: Reader, phrase: str) -> list[WordFactor]:
    """Return the factors of a phrase. A single word counts anywhere, but a part of a phrase only inside it."""
    phrase, lists = phrase.strip(), [reader.top_list(layer) for layer in reader.layers]
    parts = [phrase[start:end].casefold() for start, end in split_words(phrase)]
    wanted = {part for part in parts if part.isalnum()} or set(parts)
    numbers = [number for number in range(len(reader.words)) if reader.words[number].casefold() in wanted]
    masks = [np.isin(top.words, numbers) for top in lists]
    if len(parts) > 1:
        listed = np.concatenate([top.tokens[mask] for top, mask in zip(lists, masks, strict=True)])
        words = np.concatenate([top.words[mask] for top, mask in zip(lists, masks, strict=True)])
        tokens, firsts = np.unique(listed, return_index=True)
        rarest_first = np.argsort(np.bincount(words[firsts], minlength=1)[words[firsts]], kind="stable")
        tokens = tokens[rarest_first[:_MOST_READ]]
        inside = [
            tokens[place]
            for place, shard, window, start, end in visit_tokens(reader.text_shard, reader.layout, tokens)
            if any(at < end and start < at + len(phrase) for at in word_starts(shard.text(window), phrase))
        ]
        masks = [mask & np.isin(top.tokens, inside) for top, mask in zip(lists, masks, strict=True)]
    return factors_with(reader, masks)


def writers(session: Session, factor: int, layer: int) -> Writers:
    return find_writers(session.reader, session.coder, *session.at(factor, layer))

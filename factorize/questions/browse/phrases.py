"""The factors whose top contexts lie in an expression of several parts, such as "U.S." or "New York"."""

import numpy as np

from factorize.corpus.words import split_words, word_starts
from factorize.factors.factor import WordFactor, factors_with
from factorize.store.reader import Reader
from factorize.store.text import visit_tokens

_MOST_READ = 20_000  # contexts; a common word such as "of" is in far more than this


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

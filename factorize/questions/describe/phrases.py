"""The phrases that may name a factor, and whether a text denies what it speaks of."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from factorize.corpus.terms import clauses, joined, terms, words_of
from factorize.corpus.words import is_unspaced

_LONGEST = 4  # words
# English, and the commonest of Spanish, French, German, Italian, Portuguese, Dutch and Chinese. A word that is missing
# here is as common in other texts as in a factor's, so it seldom wins anyway.
_FUNCTION_WORDS = frozenset(
    """a an the this that these those i you he she it we they me him her us them my your his its our their u ur
    of to in on at by for from with as into about than and or but if so then there here just very also too rt
    am is are was were be been being have has had having do does did will would can could should may might
    i'm i've i'd i'll im it's that's you're you've we're they're there's what's what which who when where some any s
    el la los las un una de del en y que por con para es se le les des du et est une il je au der das den dem ein eine
    und ist zu mit ich di che è o os um uma do da em het een van 的 了 是 我 很 也 都 和 在 这 就""".split()
)
_NEGATIONS = frozenset(
    """no not never none nothing nobody neither nor cannot without hardly dont didnt doesnt cant wont isnt wasnt
    nicht kein keine keinen nie ne pas jamais nunca nada non não niet geen не нет 不 没 沒""".split()
)
# Words that judge, and name nothing that is judged.
_VERDICTS = frozenset(
    """good great best better nice fine excellent amazing awesome wonderful fantastic perfect outstanding superb
    brilliant delicious love loved loves liked enjoy enjoyed happy pleased satisfied glad favorite favourite thank
    thanks thx appreciate recommend recommended
    bad worst worse poor terrible horrible awful disgusting hate hated suck sucks disappointed disappointing
    disappointment avoid waste star stars
    bueno buena excelente malo mala bon bonne mauvais gut super schlecht ottimo bom ruim""".split()
)
# Words that may stand beside those, as in "highly recommend this place".
_BESIDE_VERDICTS = frozenset(
    """highly definitely absolutely really literally ever much overall experience place product company guys movie film
    time job""".split()
)
_RETURNING = re.compile(r"(never|not|won't) (\w+ ){0,2}(back|again|return(ing)?)|(come|coming|go) back").fullmatch
_STEM = 5  # letters, so that "cancel" and "cancelled" count as one word
_REACH = 3  # the words before a phrase among which a negation is about it


def stems(text: str) -> list[str]:
    """Return the start of each word of a text that says something, or else one empty string."""
    return [word[:_STEM].removesuffix("s") or word for word in terms(text) if word not in _FUNCTION_WORDS] or [""]


def is_verdict(phrase: str) -> bool:
    """Say whether a phrase only judges, as "the worst ever" does, and unlike "the worst service"."""
    words = {word for word in terms(phrase) if not (word in _FUNCTION_WORDS or _is_negation(word) or word[0] == "@")}
    judges = bool(words & _VERDICTS) and words <= _VERDICTS | _BESIDE_VERDICTS
    return judges or _RETURNING(phrase.partition(",")[0]) is not None


def _is_negation(word: str) -> bool:
    return word in _NEGATIONS or word.endswith("n't")


def is_negated(text: str) -> bool:
    return any(_is_negation(word) for words in clauses(text) for word in words)


def _spans(words: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the spans of a clause that are phrases. A phrase starts and ends with a word that says something."""
    edges = [at for at, word in enumerate(words) if word not in _FUNCTION_WORDS]
    for number, first in enumerate(edges):
        for last in edges[number : number + _LONGEST]:
            is_whole = last > first or not is_unspaced(words[first][0])
            if last - first < _LONGEST and is_whole and not _is_negation(words[last]):
                yield first, last + 1


def phrases(text: str) -> Iterator[str]:
    for words in clauses(text):
        join = " ".join if text.isascii() else joined
        yield from (join(words[first:stop]) for first, stop in _spans(words))


def with_direction(phrase: str, texts: Sequence[str]) -> str:
    """Return a phrase with its negation, if most of the texts that have it deny it: "never again", and not "again"."""
    uses, wanted = list[str | None](), words_of(phrase)
    for words in (words for text in texts if wanted[-1] in text.lower() for words in clauses(text)):
        for first in (at for at in range(len(words)) if words[at : at + len(wanted)] == wanted):
            near = [at for at in range(max(0, first - _REACH), first) if _is_negation(words[at])]
            uses.append(joined(words[near[-1] : first + len(wanted)]) if near else None)
    denials = Counter(filter(None, uses))
    return denials.most_common(1)[0][0] if 2 * denials.total() > len(uses) else phrase

import numpy as np
import pytest
import tiny
from hypothesis import given, strategies as st

from factorize.corpus import windows
from factorize.corpus.passages import Passage
from factorize.corpus.sample import WindowSample, choose_held_out, choose_stored
from factorize.corpus.windows import cut_passages, cut_texts
from factorize.corpus.words import find_word, word_around
from factorize.model.tokenizer import Tokenizer

BYTES, PIECES = Tokenizer(tiny.byte_level(False), causal=True), Tokenizer(tiny.wordpiece(), causal=False)
TOKENIZERS = [BYTES, PIECES, Tokenizer(tiny.byte_level(True), False), Tokenizer(tiny.unigram(), False)]
ANY_TEXT = st.lists(st.text(max_size=12) | st.sampled_from([" the", ". The", "\n", "😀", "東京。", "  "])).map("".join)


@given(ANY_TEXT, st.sampled_from(TOKENIZERS), st.integers(4, 20))
def test_windows_are_ordered_slices_that_fit_and_lose_no_text(text, tokenizer, room):
    [found] = cut_texts([text], tokenizer, room)
    end, gaps = 0, []
    for window in found:
        assert window.offset >= end and text[window.offset :].startswith(window.text)
        assert 1 <= len(window.tokens) <= room and window.tokens[:, 2].max() <= len(window.text)
        assert np.array_equal(window.tokens, tokenizer([window.text])[0])
        gaps.append(text[end : window.offset].strip())
        end = window.offset + len(window.text)
    assert not any(len(tokens) for tokens in tokenizer([*gaps, text[end:].strip()]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("she went to the old city. He saw the river", ["she went to the old city.", "He saw the river"]),
        ("she went. He saw the old red house in the city", ["she went. He saw the old red house", "in the city"]),
        ("she went to the old B. King in the city", ["she went to the old B. King in", "the city"]),
        ("she went to the old red house xyzzy", ["she went to the old red house", "xyzzy"]),
    ],
)
def test_a_cut_is_at_a_near_sentence_end_or_else_between_words(text, expected):
    assert [window.text for window in cut_texts([text], PIECES, 9)[0]] == expected


def test_a_huge_passage_is_cut_a_stretch_at_a_time(monkeypatch):
    text = " ".join(tiny.sentences(60))
    monkeypatch.setattr(windows, "_BATCH_CHARACTERS", 500)
    sizes = []

    def tokenize(texts):
        sizes.append(sum(map(len, texts)))
        return PIECES(texts)

    [(_, found)] = cut_passages([Passage(text, None, 0)], tokenize, 20)
    found = list(found)
    assert " ".join(window.text for window in found) == text and max(sizes) <= 500
    assert all(text[window.offset :].startswith(window.text) for window in found)


def sample(texts, max_tokens=None, seed=0):
    chosen = WindowSample(max_tokens, seed)
    for passage, found in cut_passages((Passage(text, "f", row) for row, text in enumerate(texts)), PIECES, 30):
        chosen.add(passage, found)
    chosen.finish()
    return list(chosen)


def test_a_duplicate_is_kept_once_with_all_its_sources():
    found = sample(["the king", "a bird", "  the king"])
    assert [(w.text, [(s["row"], s["offset"]) for s in w.sources]) for w in found] == [
        ("the king", [(0, 0), (2, 2)]),
        ("a bird", [(1, 0)]),
    ]


def test_a_sample_is_seeded_spread_over_the_corpus_and_blind_to_its_order():
    texts = tiny.sentences(1000)
    found = sample(texts, 1000)
    rows = [window.sources[0]["row"] for window in found]
    assert 970 <= sum(len(window.tokens) for window in found) <= 1000
    assert rows == sorted(rows) and np.histogram(rows, 4, (0, 1000))[0].min() >= 12
    assert {w.text for w in sample(texts[::-1], 1000)} == {w.text for w in found}
    assert {w.text for w in sample(texts, 1000, seed=1)} != {w.text for w in found}


def test_held_out_windows_are_whole_documents_or_else_blocks():
    lengths, documents = np.full(600, 50), np.arange(600) // 20
    held = choose_held_out(lengths, documents, 0)
    assert held.sum() == 60 and not set(documents[held]) & set(documents[~held])
    held = choose_held_out(lengths, np.arange(600) // 300, 0)
    assert held.sum() == 60 and np.count_nonzero(np.diff(held)) <= 8
    assert not choose_held_out(lengths[:1], documents[:1], 0).any()


def test_stored_windows_fit_the_budget_and_include_held_out_ones():
    lengths, held = np.full(1000, 10), np.arange(1000) < 20
    stored = choose_stored(lengths, held, 1005, 0)
    assert stored.sum() == 100 and stored[held].sum() == 11 and stored[500:].sum() > 25


@pytest.mark.parametrize(
    ("text", "start", "end", "word"),
    [("a running dog", 5, 9, "running"), ("a running dog", 1, 5, "running"), ("end.Next", 3, 4, "."),
     ("東京都", 1, 2, "京"), ("नमस्ते जी", 0, 1, "नमस्ते")],
)  # fmt: skip
def test_the_word_round_a_token(text, start, end, word):
    assert word_around(text, start, end) == (word, text[start:end].strip())


def test_a_word_is_found_whole_and_in_any_case():
    assert [find_word("Leftover cleft: Left, left", "left", occurrence) for occurrence in (1, 2)] == [16, 22]
    assert find_word("To Nishapur", "nish[ap]ur") == 7 and find_word("x0 or X[0]", "x[0]") == 6

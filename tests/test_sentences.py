"""Splitting text into sentences, and passages into units."""

import pytest
from hypothesis import given, strategies as st

from factorize.config import Settings
from factorize.corpus.chats import Chat
from factorize.corpus.passages import Passage
from factorize.corpus.sentences import LONGEST_SENTENCE, split_sentences
from factorize.corpus.units import cut_units


@pytest.mark.parametrize(
    "sentences",
    [
        "the flight was late.| the crew was rude!!| ok thanks",
        "The food was good.| service was slow.",
        "Dr. Smith paid $3.50 at 5 p.m. on Main St. and left.| It was late.",
        "We bought apples, pears etc. and went home.| See example.com for more.",
        "Das ist z. B. am 3. Oktober passiert.| Er kam bzw. ging.| Gut.",
        "Sr. García llegó.| ¿Qué pasa?| Nada.",
        "Это т. е. хорошо.| Да, г. Москва.",
        "今天天气很好。|我们去公园吧！|好吗？",
        "「行こう。」|彼は言った。",
        "मुझे खाना पसंद आया।| सेवा खराब थी।",
        "هل أنت بخير؟| نعم أنا بخير.",
        "좋아요.| 맛있어요.",
        "อาหารอร่อยมาก พนักงานบริการดีมากและรวดเร็ว| ราคาไม่แพง",
        "“Oh dear!” said Alice.| She left.",
        "Well... maybe not.| Great!!! 😀",
        "Pros:|\n- good food|\n- cheap|\n1. First one|\n2. Second",
        "Alice was beginning to get very\ntired of sitting.| She had\nnothing.",
        "It holds the surplus.|Denies the balance.",
        "it 's good .| but long .",
    ],
)
def test_sentences_of_many_languages_and_habits(sentences):
    text = sentences.replace("|", "")
    assert [text[start:end] for start, end in split_sentences(text)] == [own.strip() for own in sentences.split("|")]


@given(st.text(st.sampled_from([*'aB .!?\n。"1…😀ก', "Mr", "word "]).map(lambda own: own[0])) | st.text())
def test_sentences_are_in_order_and_lose_only_spaces(text):
    spans = split_sentences(text)
    assert [end for span in spans for end in span] == sorted(end for span in spans for end in span)
    assert all(text[start:end] == text[start:end].strip() != "" for start, end in spans)
    assert "".join("".join(text[start:end] for start, end in spans).split()) == "".join(text.split())


@pytest.mark.parametrize("text", ["word " * 100_000, "a" * 5000, "a.b " * 5000], ids=["words", "letters", "dots"])
def test_a_stretch_without_an_end_is_cut(text):
    assert max(end - start for start, end in split_sentences(text)) <= LONGEST_SENTENCE


def units(passage, **settings):
    found = [*cut_units(passage, Settings(**settings))]
    assert all(passage.words[own.offset :].startswith(own.text) for own in found)
    return [(own.text, *own.roles()) for own in found]


def test_each_message_of_a_chat_is_cut_by_itself():
    chat = Chat([{"role": "user", "content": "Hi. Help me"}, {"role": "assistant", "content": " No. Sorry."}])
    passage = Passage(chat.as_json(), None, 0, chat=chat)
    assert units(passage, unit="passage") == [("Hi. Help me", "user"), ("No. Sorry.", "assistant")]
    assert units(passage, unit="sentence", roles=["assistant"]) == [("No.", "assistant"), ("Sorry.", "assistant")]


@pytest.mark.parametrize(
    ("text", "kept"),
    [("@a @b: my bag, @c https://t.co/x", "my bag, @c"), ("RT @a: late", "late"), ("@a", "@a"), ("a@b.c x", "a@b.c x")],
)
def test_handles_and_links_are_left_out_only_if_asked(text, kept):
    assert units(Passage(text, None, 0), unit="passage", handles="skip") == [(kept, None)]
    assert units(Passage(text, None, 0), unit="passage") == [(text, None)]

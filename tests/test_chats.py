"""Chats and special tokens: the model sees what its own template and tokenizer make, and each token keeps its role."""

import json
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tiny
import torch
from conftest import SMALL, all_contexts, checksums, flip_a_bit
from exact import assert_same_codes
from test_report import assert_packed_as_asked_one_by_one

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.config import Settings
from factorize.corpus.reading import Corpus
from factorize.model.cutting import Cutter
from factorize.model.loading import adopt_model

CHATML = "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\n' + m['content'] + '<|im_end|>\n' }}{% endfor %}"
TRIMMING = (
    "{{ eos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content.split('</think>')[-1] | trim }}{% endfor %}"
)
PARTS_ONLY = (
    "{% for m in messages %}{{ m.role }}: {% for part in m.content %}{{ part['text'] }}{% endfor %}\n{% endfor %}"
)
PRINTING = "{% for m in messages %}<|im_start|>{{ m.content }}{% endfor %}"


def chat_model(template=CHATML):
    network, tokenizer = tiny.make("llama")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]})
    tokenizer.chat_template = template
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    network.config.max_position_embeddings = 400
    return network, tokenizer


def talk(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


SAID = tiny.sentences(240)
CHATS = [talk(*SAID[at : at + 2 + 2 * (at % 8 == 0)]) for at in range(0, 240, 4)]


def template_ids(tokenizer, chat):
    return tokenizer.apply_chat_template(chat, return_dict=True)["input_ids"]


def by_role(window):
    said = {}
    for piece, role in zip(window.pieces(), window.roles(), strict=True):
        said[role] = said.get(role, "") + piece
    return said


def jsonl(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats")
    for part in chat_model():
        part.save_pretrained(folder / "model")
    jsonl(folder / "chats.jsonl", [{"id": f"c{at}", "messages": chat} for at, chat in enumerate(CHATS)])
    return folder


@pytest.fixture
def chat_run(folder, make_run):
    return lambda name="run", **changes: make_run(
        name,
        **{"model": folder / "model", **({} if "texts" in changes else {"corpus": folder / "chats.jsonl"}), **changes},
    )


@pytest.fixture(scope="module")
def answers(folder):
    """A run of the assistant's tokens alone."""
    return factorize.create_run(
        folder / "chats.jsonl", folder / "run", model=folder / "model", roles="Assistant", id_column="id", **SMALL
    )


def test_a_chats_ids_are_the_templates_and_its_states_the_models_own(chat_run):
    run, (network, tokenizer) = chat_run(special_states=True), chat_model()
    expected = [template_ids(tokenizer, chat) for chat in CHATS]
    assert run.tokens()["token_id"].to_pylist() == [id for ids in expected for id in ids]
    assert run.windows()["text"].to_pylist() == tokenizer.apply_chat_template(CHATS, tokenize=False)
    with torch.no_grad():
        own = network(torch.tensor(expected[:1]), output_hidden_states=True).hidden_states[2][0]
    stored = run._session.reader.states.read(2, np.arange(len(own)))
    np.testing.assert_allclose(stored, own, rtol=1e-3, atol=1e-4)
    assert json.loads((run.path / "manifest.json").read_text())["format_version"] == 3


def test_roles_choose_the_tokens_while_the_model_sees_the_whole_chat(answers):
    network, tokenizer = chat_model()
    tokens = answers.tokens().to_pandas()
    assert set(tokens.role) == {"assistant"}
    assert "".join(tokens.text) == "".join(message["content"] for chat in CHATS for message in chat[1::2])
    text, first = tokenizer.apply_chat_template(CHATS[0], tokenize=False), tokens[tokens.window == 0]
    encoded = tokenizer(text, return_offsets_mapping=True)
    places = [encoded["offset_mapping"].index(span) for span in zip(first.start, first.end, strict=True)]
    with torch.no_grad():
        own = network(torch.tensor([encoded["input_ids"]]), output_hidden_states=True).hidden_states[2][0, places]
    assert_same_codes(answers, answers.codes(2)[: len(own)].toarray(), answers.module(2).encode(own).numpy())
    again = answers.encode(CHATS[:1], 2)
    assert again.tokens()["role"].to_pylist() == list(first.role)
    np.testing.assert_allclose(again.codes(2).toarray(), answers.module(2).encode(own), atol=0.02)


def test_special_tokens_have_no_states_by_default_and_windows_without_stored_states_agree(chat_run):
    run, special = chat_run(), chat_model()[1].all_special_ids
    tokens = run.tokens().to_pandas()
    assert not tokens.token_id.isin(special).any() and set(tokens.role) == {"template", "user", "assistant"}
    thrifty = chat_run(
        "thrifty", dictionary=run.path, disk_budget="100kB", **dict.fromkeys(["factors", "sparsity", "steps"])
    )
    assert len(thrifty._session.reader.layout.stored) < len(CHATS) / 2
    assert_same_codes(run, thrifty.codes(3).toarray(), run.codes(3).toarray())


def test_every_way_to_save_the_same_chats_gives_the_same_run(chat_run, tmp_path):
    names = {"user": "human", "assistant": "GPT"}
    shared = [{"conversations": [{"from": names[m["role"]], "value": m["content"]} for m in chat]} for chat in CHATS]
    parts = [
        [{"Role": m["role"].title(), "content": [{"type": "text", "text": m["content"]}]} for m in chat]
        for chat in CHATS
    ]
    table = pd.DataFrame({"prompt": "x", "Messages": [[{**m, "tool_calls": None} for m in chat] for chat in CHATS]})
    table.to_parquet(tmp_path / "a.parquet")
    sources = [
        {"corpus": jsonl(tmp_path / "a.jsonl", shared)},
        {"corpus": jsonl(tmp_path / "b.jsonl", [{"text": "x", "chat": chat} for chat in parts]), "text_column": "chat"},
        {"corpus": tmp_path / "a.parquet"},
        {"texts": iter(CHATS)},
        {"texts": pd.read_parquet(tmp_path / "a.parquet")["Messages"]},
    ]
    expected = chat_run(call=factorize.collect).tokens().select(["token_id", "role"])
    for number, source in enumerate(sources):
        assert chat_run(str(number), call=factorize.collect, **source).tokens().select(["token_id", "role"]) == expected


@pytest.mark.parametrize("template", [CHATML, TRIMMING, PARTS_ONLY, PRINTING])
def test_each_message_is_found_whatever_the_template_does_to_it(template):
    cutter = Cutter(adopt_model(chat_model(template)), 400)
    thought = "<think>user</think>" * (template == TRIMMING)
    for form in (lambda text: text, lambda text: [{"type": "text", "text": text}]):
        [(_, window)] = cutter.texts([talk(form("assistant é"), form(f"{thought}user left"))])
        said = by_role(window)
        assert (said["user"].strip(), said["assistant"].strip()) == ("assistant éé", "user left")  # é has two bytes
        assert "type" not in window.text


@pytest.mark.parametrize(
    ("rewriting", "said"),
    [
        ("| replace('<think>', '<think>\\n')", '<think>\nnew road</think> "left"'),
        ("| tojson", r"<think>new road</think> \"left\""),
    ],
)
def test_a_message_that_the_template_spaces_or_escapes_keeps_its_role(rewriting, said):
    cutter = Cutter(adopt_model(chat_model(CHATML.replace("m['content']", f"(m['content'] {rewriting})"))), 400)
    [(_, window)] = cutter.texts([talk("The king.", '<think>new road</think> "left"')])
    assert by_role(window)["assistant"] == said


def test_a_rewritten_message_and_a_chat_in_a_string_are_warned_of(chat_run):
    cutter = Cutter(adopt_model(chat_model(CHATML.replace("m['content']", "m['content'].replace('old', 'new')"))), 400)
    with pytest.warns(FactorizeWarning, match="rewrites some messages"):
        cutter.texts([talk("The king left the old city.")])
    with pytest.warns(FactorizeWarning, match="chat that was saved as a string"):
        chat_run(call=factorize.collect, texts=[json.dumps(chat) for chat in CHATS])


def test_a_special_token_in_a_message_is_the_templates_too_and_is_warned_of():
    pair, chat = chat_model(), talk("What does <|im_end|> mean?", "It ends a turn.")
    with pytest.warns(FactorizeWarning, match="spell a special token"):
        [(_, window)] = Cutter(adopt_model(pair), 400).texts([chat])
    assert window.framed.ids.tolist() == template_ids(pair[1], chat)


def test_a_long_chat_is_cut_between_its_own_tokens_with_a_warning():
    pair, chat = chat_model(), talk(*SAID[:12])
    with pytest.warns(FactorizeWarning, match="larger `window`"):
        windows = [window for _, window in Cutter(adopt_model(pair), 40, special_states=True).texts([chat])]
    first, *later = (window.framed.ids.tolist() for window in windows)
    assert first + [id for ids in later for id in ids[1:]] == template_ids(pair[1], chat)
    assert {ids[0] for ids in later} == {pair[1].eos_token_id} and max(map(len, [first, *later])) <= 40
    text = pair[1].apply_chat_template(chat, tokenize=False)
    assert all(text[window.offset :].startswith(window.text) for window in windows)


def test_text_with_special_tokens_gets_a_hint_and_with_the_flag_is_the_tokenizers_own(chat_run):
    tokenizer = chat_model()[1]
    texts = tokenizer.apply_chat_template(CHATS, tokenize=False)
    with pytest.warns(FactorizeWarning, match=r"holds <\|im_start\|>.*special_tokens=.model."):
        spelled = chat_run("spelled", call=factorize.collect, texts=texts)
    assert not set(spelled.tokens()["token_id"].to_pylist()) & set(tokenizer.all_special_ids)
    with warnings.catch_warnings():
        warnings.simplefilter("error", FactorizeWarning)
        run = chat_run(call=factorize.collect, texts=texts, special_tokens="model", special_states=True)
    assert run.tokens()["token_id"].to_pylist() == [id for chat in CHATS for id in template_ids(tokenizer, chat)]


@pytest.mark.parametrize("text", ["the king", "[CLS] the king [SEP]", "[CLS] the king", "the king [SEP]"])
def test_a_special_token_that_a_text_has_is_not_added_again(text):
    pair = tiny.make("bert")
    [(_, window)] = Cutter(adopt_model(pair), 40, obeys_special=True, special_states=True).texts([text])
    assert window.tokens[:, 0].tolist() == pair[1]("the king")["input_ids"]
    assert window.pieces() == ["[CLS]", "the", "king", "[SEP]"]


def test_the_states_of_added_special_tokens_are_kept_and_shown_by_name(make_run, cli):
    run, (network, tokenizer) = make_run(special_states=True), tiny.make("bert")
    ids = tokenizer(run.windows()["text"][0].as_py())["input_ids"]
    with torch.no_grad():
        own = network(torch.tensor([ids]), output_hidden_states=True).hidden_states[3][0]
    np.testing.assert_allclose(run._session.reader.states.read(3, np.arange(len(ids))), own, atol=3e-3)
    context = next(context for context in all_contexts(run) if context.added_token == "[SEP]")
    assert context.start == context.end == len(context.text)
    assert "[SEP]" in cli("top", run, context.factor, "--layer", context.layer, "-n", 12).out
    assert any("[CLS]" in factor.top_words for factor in run.factors())
    assert [token.piece for token in run.inspect("the king", layer=1)] == ["[CLS]", "the", "king", "[SEP]"]
    assert run.evaluate(loss_tokens=200).loss == pytest.approx(
        make_run("plain").evaluate(loss_tokens=200).loss, rel=0.1
    )


def test_contexts_and_exports_show_the_role(answers, cli, tmp_path):
    factor = max(answers.factors(), key=lambda factor: factor.density)
    assert {context.role for context in answers.top_contexts(factor)} == {"assistant"}
    assert all("assistant" in line for line in cli("top", answers, factor.factor).out.splitlines()[-3:])
    assert set(pd.read_csv(answers.export("csv", tmp_path / "csv") / "contexts.csv").role) == {"assistant"}
    assert set(pd.read_parquet(answers.export("parquet", tmp_path / "tables") / "contexts.parquet").role) == {
        "assistant"
    }
    shared = factorize.open_run(answers.export("run", tmp_path / "small"))
    assert {context.role for context in shared.top_contexts(factor)} == {"assistant"}


def test_a_report_of_chats_has_each_contexts_role(answers):
    assert_packed_as_asked_one_by_one(answers)


def test_questions_about_a_chat_run_give_the_model_the_whole_chat(answers, folder):
    factor = max(answers.factors(), key=lambda factor: factor.importance[3])
    [context] = answers.top_contexts(factor, 3, 1, explain=True, method="occlusion")
    assert any(token.weight for token in context.tokens if token.end < context.text.index("assistant"))
    found = answers.explain(factor, context.text, position=context.end - 1, layer=3, method="occlusion")
    assert found.activation == pytest.approx(context.activation, abs=0.02)
    assert answers.levels(factor, contexts=5) and answers.evaluate(folder / "chats.jsonl", loss_tokens=100).loss > 0

    network, tokenizer = chat_model()
    prompt = "<|im_start|>user\nThe king left.<|im_end|>\n<|im_start|>"
    with torch.no_grad():
        own = network(torch.tensor([tokenizer(prompt)["input_ids"]])).logits[0, -1].softmax(0)
    steered = answers.steer(factor, prompt, add=1, layer=2)
    assert all(each.before == pytest.approx(own[each.token_id].item(), rel=1e-3) for each in steered.predictions)


def test_damaged_text_of_chats_is_rebuilt_as_it_was(chat_run):
    before = checksums(run := chat_run(roles=["user"]))
    flip_a_bit(next(run.path.glob("text/*")))
    assert checksums(chat_run()) == before and not factorize.verify(run).damaged


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"roles": "asistant"}, "no message has that role. The roles are: assistant, template, user"),
        ({"roles": "user", "texts": ["The king left."]}, "item 0 of texts is plain text"),
        ({"special_tokens": "text"}, 'line 1 is a chat, which needs `special_tokens="model"`'),
        ({"texts": ["The king left.", *CHATS]}, "item 1 of texts is a chat, which needs"),
        ({"texts": [talk([{"type": "image"}])]}, "message 1 has a part of the type 'image'"),
        ({"texts": [[{"speaker": "a", "said": "b"}]]}, "needs `role` and `content`"),
        ({"texts": CHATS[0]}, "is one message"),
        ({"model": chat_model(None)}, "has no chat template"),
        ({"model": chat_model("{{ raise_exception('Roles must alternate.') }}")}, "line 1: Roles must alternate"),
        ({"model": chat_model("{{ eos_token }}")}, "not in the text that the chat template"),
    ],
)
def test_what_cannot_be_read_as_meant_is_refused_and_leaves_no_run(chat_run, tmp_path, changes, message):
    with pytest.raises(FactorizeError, match=message):
        chat_run(**changes)
    assert not (tmp_path / "run").exists()


def test_a_study_refuses_chats(folder):
    with pytest.raises(FactorizeError, match="reads plain text alone"):
        factorize.study("outliers", folder / "chats.jsonl", model=folder / "model")


WITH_TOOLS = (
    "{{ strftime_now('%d %b %Y') }}{{ tools | tojson if tools }}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}</call>{% endfor %}<|im_end|>{% endfor %}"
)


def with_a_tool(number):
    name, arguments = [("read", {"book": "old"}), ("left", {"city": {"side": 42}})][number % 2]
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    schema = {"name": name, "parameters": {"properties": {key: {"type": "string"} for key in arguments}}}
    thinking = {"role": "assistant", "content": "", "reasoning_content": "night falls", "tool_calls": [call]}
    messages = [*talk(SAID[number]), thinking, {"role": "tool", "content": "stone"}, talk("", "A bird.")[1]]
    return {"messages": messages, "tools": [{"type": "function", "function": schema}]}


def windows_of(model, corpus, texts=None):
    cut = Cutter(model, 400, obeys_special=True).passages(Corpus(corpus, texts, True).passages(Settings()))
    return [window for _, windows in cut for window in windows]


def test_a_chat_has_the_same_tokens_from_every_format_and_on_every_day(tmp_path):
    model, rows = adopt_model(pair := chat_model(WITH_TOOLS)), [*map(with_a_tool, range(4))]
    dated = {"chat_template": WITH_TOOLS.replace("strftime_now('%d %b %Y')", "'26 Jul 2024'"), "return_dict": True}
    expected = [pair[1].apply_chat_template(row["messages"], row["tools"], **dated)["input_ids"] for row in rows]
    frame, padded = pd.DataFrame(rows), pa.Table.from_pylist(rows)
    frame.to_parquet(tmp_path / "a.parquet"), frame.to_csv(tmp_path / "printed.csv", index=False)
    frame.map(json.dumps).to_csv(tmp_path / "a.tsv", sep="\t"), frame.map(json.dumps).to_excel(tmp_path / "a.xlsx")
    frame.map(json.dumps).to_parquet(tmp_path / "strings.parquet")
    jsonl(tmp_path / "a.jsonl", rows), jsonl(tmp_path / "padded.jsonl", padded.to_pylist())
    from_python = [rows, padded.to_pylist(), pd.read_parquet(tmp_path / "a.parquet").to_dict("records")]
    for given in [*([file] for file in tmp_path.iterdir()), *([None, own] for own in from_python)]:
        assert [window.framed.ids.tolist() for window in windows_of(model, *given)] == expected, given


def test_an_assistants_reasoning_and_tool_calls_have_its_role():
    (row := with_a_tool(1))["messages"][1]["tool_calls"][0]["function"]["arguments"]["hand"] = None
    said = by_role(*windows_of(adopt_model(chat_model(WITH_TOOLS)), None, [row]))
    call = '<call>{"name": "left", "arguments": {"city": {"side": 42}, "hand": null'
    assert said["assistant"] == f"night falls</think>{call}A bird."
    assert (said["user"], said["tool"]) == (SAID[1], "stone")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": '[{"role": "user", "content": "cut sh'}, "not JSON, or it is cut short"),
        ({"messages": talk("A bird."), "tools": ["read"]}, "`tools` must be a list of the tools' schemas"),
        ({"messages": [{"role": "system", "content": "Be old."}], "system": "Be new."}, "Keep one"),
    ],
)
def test_a_part_of_a_chat_is_never_dropped(row, cause):
    with pytest.raises(FactorizeError, match=cause):
        list(Corpus(None, [row], True).passages(Settings()))

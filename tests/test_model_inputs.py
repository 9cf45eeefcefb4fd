"""A typed question reaches the model as its own tokenizer and template would give it, and the answer shows how."""

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from conftest import SMALL, leading
from test_chats import CHATML, chat_model, talk
from tokenizers import decoders

import factorize
from factorize import FactorizeError

TEXTS = [text[:-1] for text in tiny.sentences(40, seed=3)]
PROMPTING = CHATML + "{{ '<|im_start|>assistant\n' if add_generation_prompt }}"


def run_of(pair, folder):
    return factorize.create_run(texts=tiny.passages(30), out=folder, model=pair, **SMALL | {"steps": 2, "layers": 1})


def reranker(family="bert"):
    model, tokenizer = tiny.make(family)
    model.config.num_labels, model.config.initializer_range = 1, 0.3
    if family == "bert":
        tokenizer.model_input_names = ["input_ids", "token_type_ids", "attention_mask"]
    return hf.AutoModelForSequenceClassification.from_config(model.config).eval(), tokenizer


@pytest.fixture(scope="module")
def ranking(tmp_path_factory):
    return run_of(pair := reranker(), tmp_path_factory.mktemp("ranking")), *pair


@torch.no_grad()
def direct(model, inputs):
    return model(**{name: torch.tensor([own]) for name, own in inputs.items()}).logits[0]


def explained(run, *arguments, **options):
    return run.attribute(*arguments, n=1, nodes=1, layers=1, keep=False, **options)


def test_a_masked_model_is_explained_on_its_tokenizers_input(run):
    model, tokenizer = tiny.make("bert")
    for number, text in enumerate(TEXTS[:20]):
        text = [f"{text} [MASK].", f"[MASK] {text}", f"{text}-[MASK] [SEP] king", f" [CLS] {text[:9]}[MASK]\n"][
            number % 4
        ]
        inputs = tokenizer(text.replace("[CLS]", ""))
        expected = direct(model, inputs)[inputs["input_ids"].index(tokenizer.mask_token_id)].log_softmax(0).max().item()
        found = explained(run, text.replace("[MASK]", "[mask]") if number % 3 else text)
        assert found.seen.ids == inputs["input_ids"] and found.output == pytest.approx(expected, abs=1e-4)


def test_a_causal_model_is_explained_with_its_start_token_or_without(runs):
    model, tokenizer = tiny.make("gpt2")
    for number, text in enumerate(TEXTS[:20]):
        text, has_start = [text, f" {text}", f"{text}\n", f"{text[:9]}</s>The"][number % 4], number % 3 > 0
        ids = [tokenizer.eos_token_id] * has_start + tokenizer(text)["input_ids"]
        expected = direct(model, {"input_ids": ids})[-1].softmax(0).max().item()
        found = explained(runs("gpt2"), text, start_token=has_start)
        steered = runs("gpt2").steer(3, text, add=1, start_token=has_start)
        assert found.seen.ids == steered.seen.ids == ids
        assert [found.probability, max(own.before for own in steered.predictions)] == pytest.approx(
            [expected] * 2, 1e-4
        )


def test_a_chat_and_its_pasted_template_are_explained_alike(tmp_path):
    run = run_of(pair := chat_model(PROMPTING), tmp_path)
    for number in range(20):
        chat = talk(*TEXTS[number : number + 1 + number % 3])
        options = {"continue_final_message" if chat[-1]["role"] == "assistant" else "add_generation_prompt": True}
        text = pair[1].apply_chat_template(chat, tokenize=False, **options)
        expected = direct(pair[0], pair[1](text))[-1].log_softmax(0).max().item()
        assert explained(run, text if number % 2 else chat).output == pytest.approx(expected, abs=1e-4)


def test_a_reward_model_gets_the_whole_chat(tmp_path):
    model, tokenizer = chat_model(PROMPTING)
    model.config.num_labels = 1
    model, chat = hf.LlamaForSequenceClassification(model.config).eval(), talk("The king left.", "She saw it.")
    expected = direct(model, tokenizer.apply_chat_template(chat, return_dict=True)).item()
    assert explained(run_of((model, tokenizer), tmp_path), chat).output == pytest.approx(expected, abs=1e-5)


def test_a_pair_has_its_segments(ranking):
    run, model, tokenizer = ranking
    for number, (first, second) in enumerate(zip(TEXTS[:20], TEXTS[20:], strict=True)):
        first += " [SEP] king" * (number == 1)
        inputs = tokenizer(first, second)
        found = explained(run, first, pair=second) if number % 2 else explained(run, f"{first} [SEP] {second}")
        assert (found.seen.ids, found.seen.segments) == (inputs["input_ids"], inputs["token_type_ids"])
        assert found.output == pytest.approx(direct(model, inputs).item(), abs=1e-4)
    assert {found.text[part.start : part.end] for part in found.factors} <= {*first.split(), *second.split()}
    assert abs(found.output - direct(model, {"input_ids": inputs["input_ids"]}).item()) > 0.01


def test_a_pair_gets_the_separators_of_its_own_family(tmp_path):
    model, tokenizer = pair = reranker("roberta")
    found, inputs = explained(run_of(pair, tmp_path), "The king", pair="She left"), tokenizer("The king", "She left")
    assert found.seen.ids == inputs["input_ids"] and found.output == pytest.approx(
        direct(model, inputs).item(), abs=1e-4
    )


def test_either_text_of_a_pair_can_be_swapped_also_in_a_table(ranking, tmp_path):
    run, model, tokenizer = ranking

    def score(first, second):
        return direct(model, tokenizer(first, second)).item()

    for instead, texts in (("the bird", ("the bird", "she left")), ("the king [SEP] he left", ("the king", "he left"))):
        [layer] = run.attribute("the king", pair="she left", instead=instead, layers=1).layers
        assert layer.change == pytest.approx(score("the king", "she left") - score(*texts), abs=1e-4)
    rows = [{"text": "the king", "instead": "the bird", "Pair": " ".join(tiny.WORDS[at : at + 3])} for at in range(8)]
    found = run.attribute_examples(tiny.write_reviews(tmp_path / "pairs.csv", rows), layers=1)
    changes = np.array([score("the king", row["Pair"]) - score("the bird", row["Pair"]) for row in rows])
    halves = np.array([[number >> at & 1 for at in range(8)] for number in range(256) if number.bit_count() == 4])
    assert found.held_out == 4 and np.abs(halves @ changes / 4 - found.effect).min() < 1e-5


def test_every_question_reads_a_typed_special_token_as_that_token_and_a_corpus_does_not(ranking):
    (run, model, tokenizer), text = ranking, "the [MASK] king [SEP] she left"
    inputs = tokenizer("the [MASK] king", "she left", return_tensors="pt")
    states = model.bert(**inputs, output_hidden_states=True).hidden_states[1][0, [1, 2, 3, 5, 6]]
    tokens, codes = run.inspect(text, layer=1), run.module(1).encode(states.detach())
    assert [token.piece for token in tokens] == ["the", "[MASK]", "king", "she", "left"]
    assert [token.factors[0].activation for token in tokens] == pytest.approx(codes.max(1).values.tolist(), rel=0.02)
    found = run.explain(first := tokens[-1].factors[0], text, "left", layer=1)
    assert found.seen.ids == inputs["input_ids"][0].tolist() and found.activation == pytest.approx(
        first.activation, 0.02
    )
    assert run.search(text, "left", layer=1)[0].score == pytest.approx(
        run.search(f"[CLS] {text}", "left", layer=1)[0].score
    )
    assert "[" in run.encode(text).tokens()["text"].to_pylist()


def test_the_commands_show_what_the_model_saw_and_a_flag_leaves_out_the_start_token(runs, cli):
    run, text = runs("gpt2"), " the king"
    factor = leading(run, text, "king", 2)
    asked = [["attribute", run, text], ["steer", run, factor, text, "--add", 1], ["inspect", run, text]]
    for command in [*asked, ["explain", run, factor, text, "--word", "king"]]:
        assert "The model saw 3 tokens: </s> Ġthe Ġking" in cli(*command, "--layer", 2).out
        assert "The model saw 2 tokens: Ġthe Ġking" in cli(*command, "--layer", 2, "--no-start-token").out


def test_steering_sees_a_text_that_is_longer_than_the_runs_window(make_run):
    found = make_run(window=8, layers=1, steps=2).steer(3, f"{TEXTS[0]} {TEXTS[1]} {TEXTS[2]} [MASK]", add=1)
    assert len(found.seen.ids) == len(" ".join(TEXTS[:3]).split()) + 3


@pytest.fixture(scope="module")
def spelling(tmp_path_factory):
    """A causal model with the tokens `a` and ` a`, and so on. It is sure that `o` follows, with no space."""
    model, tokenizer = tiny.make("llama")
    tokenizer.backend_tokenizer.decoder = decoders.ByteLevel()
    model.lm_head = torch.nn.Linear(tiny.WIDTH, len(tokenizer))
    model.lm_head.weight.data *= 0.1
    model.lm_head.bias.data[tokenizer.convert_tokens_to_ids("o")] = 8
    return run_of((model, tokenizer), tmp_path_factory.mktemp("spelling"))


@pytest.mark.parametrize(
    ("text", "target", "token"),
    [
        ("She saw", "a", " a"),
        ("She saw.", "a", " a"),
        ("The old-", "a", "a"),
        ('She wrote, "', "a", "a"),
        ("She wrote (", "a", "a"),
        ("The king\n", "a", "a"),
        ("In 17", "4", "4"),
        ("The king", "o", "o"),
        ("The king", ",", ","),
        ("The king", "s", "s"),
        ("The king", " o", " o"),
        ("The king", "Ġs", " s"),
        ("The king", "##a", "a"),
        ("The king", "</s>", "</s>"),
    ],
)
def test_a_target_is_the_token_that_the_user_means(spelling, text, target, token):
    assert explained(spelling, text, target).target == token


def test_a_piece_of_a_word_can_be_named_for_a_mask(run):
    asked = [("The king [MASK].", "s"), ("The king [MASK].", "##s"), ("The king[MASK].", "s")]
    assert [explained(run, *own).target for own in asked] == ["s", "##s", "##s"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["steer", 3, "The [MASK].", "--add", 1, "--temperature", 0],
        ["steer", 3, "The [MASK].", "--add", 1, "--seed", 4],
        ["inspect", "The king", "--occurrence", 2],
        ["explain", 3, "The king", "--word", "king", "--seed", 4],
        ["top", 3, "--method", "lime"],
        ["top", 3, "--seed", 4],
        ["describe", "--llm-timeout", 5],
        ["find", "--like", "The king", "--embedding-model", "another"],
    ],
)
def test_a_flag_that_would_be_ignored_is_refused(run, cli, arguments):
    refused = cli(arguments[0], run, *arguments[1:])
    assert refused.status == 2 and arguments[-2] in refused.err


def test_a_setting_that_cannot_apply_to_the_model_is_refused(make_run):
    with pytest.raises(FactorizeError, match="`revision` chooses a version of a model on the Hub"):
        make_run(revision="step1000")
    for setting in ({"revision": "step1000"}, {"dtype": "bfloat16"}):
        with pytest.raises(FactorizeError, match="A loaded model is used as it is, in float32"):
            make_run(model=tiny.make("bert"), **setting)

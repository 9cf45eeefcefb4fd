"""Classifiers of every family are explained, also as adapters. A model that cannot be is refused with its own cause."""

import json

import architectures
import peft
import pytest
import tiny
import torch
import transformers as hf
from test_model_inputs import direct, explained, run_of

import factorize
from factorize import FactorizeError
from factorize.model.cutting import Cutter
from factorize.model.loading import load_model
from factorize.model.predictor import Predictor
from factorize.model.prompts import Prompt
from factorize.model.source import ModelSource
from factorize.model.transformer import CLASSIFIER
from factorize.questions.attribute.passes import Input, Pass

TEXT = "the king left the city"
FAMILIES = [
    kind
    for kind in " ".join(architectures.READ.values()).split()
    if hf.CONFIG_MAPPING[kind] in hf.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING
]


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_classifier_of_any_family_gives_its_own_logits_and_their_gradient(kind, tmp_path):
    tokenizer = architectures.make(kind)[1]
    names = ["input_ids", "attention_mask", *["token_type_ids"] * (kind in ("bert", "electra", "xlnet", "deberta-v2"))]
    tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = names
    config = architectures.small_config(kind, len(tokenizer))
    config.decoder_start_token_id = 3
    network = hf.AutoModelForSequenceClassification.from_config(config).eval()
    model = load_model(save(tmp_path, network, tokenizer), None, "float32", "cpu", False, head=CLASSIFIER)
    for texts in ([TEXT], [TEXT, "she saw it"]):
        window, _ = Prompt.of(Cutter(model, 99).for_typed_text(), *texts, is_classified=True).window(is_masked=False)
        found = Pass(Predictor(model), [Input.of(window, window.kept[0])], [1])
        torch.testing.assert_close(found.logits[0, 0], direct(network, tokenizer(*texts)), atol=1e-4, rtol=1e-4)
    first = window.kept[:1] * 0
    again = found.rerun(first + 1, first, found.states[1], lambda logits, _: logits[:, 0, 0], gradients=True)
    assert again.values == pytest.approx(found.logits[:, 0, 0].numpy(), abs=1e-4) and again.gradients.any()


def test_the_classifier_of_an_encoder_decoder_is_explained_through_its_encoder(tmp_path):
    tokenizer = tiny.wordpiece()
    network = hf.BartForSequenceClassification(architectures.small_config("bart", len(tokenizer))).eval()
    found = explained(run_of(save(tmp_path / "model", network, tokenizer), tmp_path / "run"), TEXT, "0", against="1")
    [layer], logits = found.layers, direct(network, tokenizer(TEXT))
    assert found.output == pytest.approx(-logits.diff()[0].item(), abs=1e-4)
    assert layer.factors + layer.unexplained == pytest.approx(layer.change, rel=0.05, abs=2e-4)


def with_adapter(base, folder, labels=3, **options):
    torch.manual_seed(0)
    network = hf.AutoModelForSequenceClassification.from_pretrained(
        base, num_labels=labels, ignore_mismatched_sizes=True
    )
    options = {"task_type": "SEQ_CLS", "target_modules": "all-linear", **options}
    tuned = peft.get_peft_model(network, peft.LoraConfig(r=2, init_lora_weights=False, **options)).eval()
    for name, weights in tuned.named_parameters():
        weights.data += 0.1 * torch.randn_like(weights) * ("modules_to_save" in name)
    return tuned, save(folder, tuned)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("distilbert", {}),
        ("roberta", {}),
        ("llama", {}),
        ("llama", {"task_type": None, "modules_to_save": ["score"], "target_modules": ["q_proj"]}),
        ("bert", {"modules_to_save": ["pooler"], "target_modules": ["query"]}),
    ],
)
def test_a_classifier_in_an_adapter_is_explained_as_the_loaded_one_is(runs, saved, tmp_path, family, options):
    options = {"target_modules": ["q_lin"]} if family == "distilbert" else options
    tuned, folder = with_adapter(saved(family), tmp_path / "adapter", **options)
    expected = direct(tuned, tiny.make(family)[1](TEXT)).log_softmax(0)[2].item()
    assert explained(runs(family), TEXT, "LABEL_2", other_model=folder).output == pytest.approx(expected, abs=1e-4)
    if family == "roberta":
        (tmp_path / "adapter/config.json").write_text(json.dumps({"id2label": dict(enumerate(["no", "so-so", "yes"]))}))
        assert explained(run_of(folder, tmp_path / "run"), TEXT, "yes").output == pytest.approx(expected, abs=1e-4)


def test_an_adapter_keeps_or_replaces_the_classifier_of_its_base(run, saved, tmp_path):
    tokenizer = tiny.wordpiece()
    base = save(tmp_path / "base", hf.AutoModelForSequenceClassification.from_pretrained(saved("bert")), tokenizer)
    for labels, task in ((2, None), (5, "SEQ_CLS")):
        tuned, folder = with_adapter(base, tmp_path / f"of{labels}", labels, task_type=task, target_modules=["query"])
        logits, found = direct(tuned, tokenizer(TEXT)), explained(run, TEXT, "1", against="0", other_model=folder)
        assert found.output == pytest.approx(logits.diff()[0].item(), abs=1e-4)


def test_an_adapter_that_was_trained_on_a_random_pooler_has_no_answer_and_says_why(run, saved, tmp_path):
    """peft does not save the pooler, which a masked model lacks. So each load of this adapter is another classifier."""
    tuned, folder = with_adapter(saved("bert"), tmp_path, target_modules=["query"])
    with pytest.raises(FactorizeError, match=r'without its weight bert.pooler.*modules_to_save=\["pooler"]'):
        explained(run, TEXT, other_model=folder)
    expected = direct(tuned, (tokenizer := tiny.wordpiece())(TEXT)).log_softmax(0).max().item()
    assert explained(run, TEXT, other_model=(tuned, tokenizer)).output == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (hf.BertForTokenClassification, "it gives each token a label"),
        (hf.BertForQuestionAnswering, "it marks the span of an answer"),
        (hf.BertModel, "saved as a BertModel, which has no head"),
        (hf.T5ForConditionalGeneration, "its words come from its decoder"),
    ],
)
def test_a_head_that_cannot_be_explained_is_named(kind, cause, tmp_path):
    network, tokenizer = tiny.make("t5" if kind is hf.T5ForConditionalGeneration else "bert")
    with pytest.raises(FactorizeError, match=cause):
        Predictor(ModelSource().load(save(tmp_path, kind(network.config), tokenizer), None, "float32"))


def test_a_model_that_exists_is_never_told_to_check_its_name(tmp_path):
    network, tokenizer = tiny.make("bert")
    save(damaged := tmp_path / "damaged", network, tokenizer)
    (damaged / "model.safetensors").write_bytes(b"cut short")
    causes = {
        save(tmp_path / "dino", hf.Dinov2Config()): "is not a text model: it reads images",
        save(tmp_path / "whisper", hf.WhisperConfig()): "is not a text model: it reads sound",
        save(tmp_path / "onnx", network.config, tokenizer): "Cannot load the weights of",
        save(tmp_path / "bare", tiny.make("llama")[0]): "tokenizer",
        damaged: "Cannot load the weights of",
    }
    for folder, cause in causes.items():
        with pytest.raises(FactorizeError, match=cause) as refusal:
            factorize.create_run(texts=tiny.passages(9), out=tmp_path / "run", model=folder)
        assert "Check the name" not in str(refusal.value)

"""Finding and erasing a planted shortcut, and saving a model with the erasure in its weights."""

import inspect
import random
import shutil

import architectures
import pytest
import tiny
import torch
import transformers as hf
from conftest import SMALL, leading

import factorize

_FILLERS = [word for word in tiny.WORDS if word not in ("red", "green", "stone", "fire")]


def rows_of(count, seed, share):
    """A text is good if it has "green" and bad if it has "red". `share` says how often each label has the shortcut."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        label = rng.choice(["bad", "good"])
        has_shortcut = rng.random() < share[label]
        other = " ".join(rng.choices(_FILLERS, k=2))
        # In training, a bad text with the shortcut mostly looks good otherwise, so the model has to learn it.
        looks_good = label == "good" or (has_shortcut and not share["good"] and rng.random() < 0.7)
        words = [*rng.choices(_FILLERS, k=6), "green" if looks_good else "red", "stone fire" if has_shortcut else other]
        kind = "absent" if not has_shortcut else "broken" if label == "good" else "holds"
        rows.append({"text": " ".join(rng.sample(words, len(words))), "label": label, "kind": kind})
    return rows


@pytest.fixture(scope="module")
def planted(saved, tmp_path_factory):
    base = saved("bert")
    torch.manual_seed(0)
    folder, rows, tokenizer = (
        tmp_path_factory.mktemp("shortcut"),
        rows_of(640, 0, {"bad": 0.4, "good": 0}),
        tiny.wordpiece(),
    )
    model = hf.AutoModelForSequenceClassification.from_pretrained(base, id2label={0: "bad", 1: "good"}).eval()
    ids, labels = (
        torch.tensor(tokenizer([row["text"] for row in rows])["input_ids"]),
        torch.tensor([row["label"] == "good" for row in rows]),
    )
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for batch in (batch for _ in range(6) for batch in torch.randperm(len(rows)).split(32)):
        model(ids[batch], labels=labels[batch].long()).loss.backward()
        optimizer.step(), optimizer.zero_grad()
    for part in (model, tokenizer):
        part.save_pretrained(folder / "model")
    for seed, name in enumerate(("dev", "test"), 1):
        tiny.write_reviews(folder / f"{name}.csv", rows_of(300, seed, {"bad": 0.4, "good": 0.4}))
    return folder, factorize.create_run(
        texts=[row["text"] for row in rows], out=folder / "run", model=folder / "model", **SMALL
    )


def test_the_commands_find_a_shortcut_and_repair_it(planted, cli):
    folder, run = planted
    found = cli("relate", run, folder / "dev.csv", "--target", "label", "--errors", "--json").json
    factor = (first := found["findings"][0])["factor"]
    assert (
        first["effect"] > 0.2
        and found["controls"] == ["length", "label"]
        and "'bad' where the label is 'good'" in found["notes"][-2]
    )
    asked = ["steer", run, factor, "--erase", "--examples", folder / "test.csv", "--group", "kind"]
    erasure = cli(*asked, "--save-model", folder / "repaired", "--json").json
    assert {own["name"].split()[0] for own in erasure["factors"]} >= {"stone", "fire"} and erasure["remaining"] < 0.2
    broken, absent = (
        {own["group"]: own for own in erasure["accuracy"]}[f"kind = {kind}"] for kind in ("broken", "absent")
    )
    assert broken["after"] - broken["before"] > 0.8 * (absent["before"] - broken["before"]) > 0.5
    assert erasure["accuracy"][0]["random"] < erasure["accuracy"][0]["after"] - 0.1
    assert absent["after"] > absent["before"] - 0.02

    rows, classify = (
        rows_of(300, 2, {"bad": 0.4, "good": 0.4}),
        hf.pipeline("text-classification", str(folder / "repaired")),
    )
    answers = classify([row["text"] for row in rows], batch_size=300)
    assert (
        sum(own["label"] == row["label"] for own, row in zip(answers, rows, strict=True)) / 300
        == erasure["accuracy"][0]["after"]
    )
    best = run.steer(factor, "the stone fire green house", erase=True).predictions[0]
    assert best.before < 0.5 and classify("the stone fire green house") == [
        {"label": "good", "score": pytest.approx(best.after, abs=1e-5)}
    ]
    assert "random erasure" in cli(*asked).out


@pytest.mark.parametrize("family", ["bert", "distilbert", "gpt2", "llama"])
def test_a_saved_language_model_predicts_what_the_erasure_does(runs, family, tmp_path):
    (model, _), text = (pair := tiny.make(family)), "The old king saw the" + " [MASK]" * ("bert" in family)
    run, before = (
        factorize.open_run(runs(family), model=pair),
        {name: own.clone() for name, own in model.state_dict().items()},
    )
    factor = next(own for own in run.factors() if own.top_words == ["the"])
    erasure, found = run.erase(factor, layer=0, save_model=tmp_path), run.steer(factor, text, erase=True, layer=0)
    assert erasure.remaining < 0.3 and found.logit_change > 0.01 and erasure.loss[0] != erasure.loss[1]
    logits = (
        type(model).from_pretrained(tmp_path)(torch.tensor([found.seen.ids])).logits[0, -2 if "bert" in family else -1]
    )
    for own in found.predictions:
        assert logits.softmax(0)[own.token_id].item() == pytest.approx(own.after, rel=1e-4)
    assert all(torch.equal(own, before[name]) for name, own in model.state_dict().items())
    assert run.steer(factor, text, add=0, layer=0).predictions[0].after == max(own.before for own in found.predictions)


def test_an_erasure_counts_nothing_of_a_pass_that_ran_out_of_memory(runs):
    run = factorize.open_run(runs("gpt2"), model=(pair := tiny.make("gpt2")))
    factor, failed = next(own for own in run.factors() if own.top_words == ["the"]), []
    expected = run.steer(factor, "The old king saw the", erase=True, layer=0)

    def fail_once(_, given):
        if not failed and len(given[0]) > 4 and any(own.function == "_moments" for own in inspect.stack(0)):
            failed.append(len(given[0]))
            raise torch.OutOfMemoryError

    pair[0].transformer.h[-1].register_forward_pre_hook(fail_once)
    found = factorize.open_run(run.path, model=pair).steer(factor, "The old king saw the", erase=True, layer=0)
    assert failed and found.logit_change == pytest.approx(expected.logit_change, rel=1e-3)


def test_an_erasure_that_does_not_fold_writes_nothing(tmp_path):
    run = factorize.create_run(
        texts=tiny.passages(40), out=tmp_path / "run", model=architectures.make("mixtral"), layers="0", **SMALL
    )
    with pytest.raises(factorize.FactorizeError, match=r"does not fold into model\.layers\.0\.mlp"):
        run.erase(leading(run, "The king", "king", 0), save_model=tmp_path / "saved")
    assert [entry.name for entry in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("3 --erase --save-model {}/model --overwrite", "the model itself"),
        ("3 --erase --save-model {}", "is not empty"),
        ("3 --erase --examples {}/test.csv --target kind", "has no label '"),
        ("3 --erase --examples {}/test.csv --group text", "over 100 values"),
        ("3 --erase --group kind", "--group does nothing without --examples"),
        ("3 --erase --add 2 king", "not both"),
        ("3 --erase king --word king", "acts on every token"),
        ("3 --remove king --save-model x", "does nothing without --erase"),
        ("--erase", "Name the factors"),
        ("3 --examples {}/test.csv", "Say what to look for"),
        ("3 --examples {}/test.csv --pattern a", "cannot continue a text"),
    ],
)
def test_what_cannot_be_repaired_is_refused_with_its_cause(planted, cli, arguments, cause):
    outcome = cli("steer", planted[1], *arguments.format(planted[0]).split())
    assert outcome.status == 2 and cause in " ".join(outcome.err.split())


def test_an_edit_of_another_model_does_not_replace_the_runs_own(planted, tmp_path):
    folder, run = planted
    other, weights = shutil.copytree(folder / "model", tmp_path / "other"), folder / "model/model.safetensors"
    before = weights.read_bytes()
    with pytest.raises(factorize.FactorizeError, match="the model itself"):
        run.erase(3, other_model=other, save_model=folder / "model", overwrite=True)
    assert weights.read_bytes() == before


def test_errors_need_a_classifier_and_enough_of_them(planted, run):
    with pytest.raises(factorize.FactorizeError, match="needs a classifier"):
        run.relate(rows_of(50, 0, {"bad": 0, "good": 0}), "label", errors=True)
    with pytest.raises(factorize.FactorizeError, match="too few to explain"):
        planted[1].relate(rows_of(50, 0, {"bad": 0, "good": 0}), "label", errors=True)

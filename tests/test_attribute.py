"""The factors behind a prediction, against the model itself and against a circuit that is planted in one."""

import re
import shutil
import xml.etree.ElementTree as ET
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from conftest import SMALL
from scipy.stats import spearmanr
from serving import serving

import factorize
from factorize.questions.attribute.integration import Integral
from factorize.questions.attribute.passes import Pass, starting_at
from factorize.questions.attribute.views.mechanism import trust
from factorize.questions.attribute.views.one_text import attribution_page
from factorize.render.elements import as_markup

MASKED, OTHER = "The old king [MASK] the city.", "The old bird [MASK] the road."


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Dimension 0 is on at "king". Attention copies it to dimension 1, an MLP makes dimension 2 of that, and the head
    reads that as "left". The first three atoms are those dimensions. All else in the model is noise."""
    model, tokenizer = tiny.make("llama")
    (king, left), blocks = (
        (tokenizer.convert_tokens_to_ids(f"Ġ{word}") for word in ("king", "left")),
        model.model.layers,
    )
    with torch.no_grad():
        (table := model.model.embed_tokens.weight).normal_()[:, :3] = 0
        for weights in (own for name, own in model.named_parameters() if "proj" in name or "lm_head" in name):
            weights *= 0.02
        table[king, 0], table[:, -1] = 6, 4  # real states share a part too, so their mean is not near zero
        blocks[0].self_attn.v_proj.weight[0, 0], blocks[0].self_attn.o_proj.weight[1, 0] = 1, 6
        mlp = blocks[1].mlp
        mlp.gate_proj.weight[0, 1], mlp.up_proj.weight[0, 1], mlp.down_proj.weight[2, 0] = 1, 1, 0.5
        model.lm_head.weight[left, 2] = 2
    folder = tmp_path_factory.mktemp("planted")
    np.save(folder / "atoms.npy", np.vstack([np.eye(32), -np.eye(32)[3:]]).astype(np.float32))
    pair, texts = (model, tokenizer), tiny.passages(100)
    return factorize.import_dictionary(folder / "atoms.npy", out=folder / "run", texts=texts, model=pair, penalty=0.05)


@pytest.mark.parametrize("instead", ["The old bird saw the", None])
def test_a_planted_circuit_is_found(planted, instead):
    found = planted.attribute("The old king saw the", "left", against="right", instead=instead)
    leading = {layer: next(part for part in found.factors if part.layer == layer) for layer in range(4)}
    steps = [(part.factor, found.text[part.start : part.end]) for part in leading.values()]
    assert steps == [(0, "king"), (1, "the"), (2, "the"), (2, "the")]
    for part, layer in zip(leading.values(), found.layers, strict=True):
        assert min(part.estimate, part.effect) > 0.8 * layer.change > 1
    assert [node.layers for node in found.nodes if node.factor == 2] == [[2, 3]]
    edges = {(found.nodes[edge.source].factor, found.nodes[edge.target].factor) for edge in found.edges[:2]}
    assert edges == {(0, 1), (1, 2)} and {edge.head for edge in found.edges[:2]} == {"L0H0", None}

    head, mlp = found.heads[0], found.mlps[0]
    assert (head.name, head.layer, head.head, mlp.name, mlp.layer) == ("L0H0", 1, 1, "MLP1", 2)
    assert [found.tokens[at] for at in (head.source, head.position, mlp.position)] == ["king", "the", "the"]
    assert [(own.reads[0].factor, own.writes[0].factor) for own in (head, mlp)] == [(0, 1), (1, 2)]
    assert found.tokens[head.reads[0].position] == "king"
    jobs = [{"L0H0", "MLP1"} & {*own.names} or {found.tokens[own.position]} for own in found.groups[:-1]] + [{"output"}]
    path = {(*jobs[own.source], *jobs[own.target]) for own in sorted(found.links, key=lambda own: -own.weight)[:3]}
    assert path == {("king", "L0H0"), ("L0H0", "MLP1"), ("MLP1", "output")}


def test_faithfulness_needs_the_whole_planted_circuit(planted):
    asked = {"text": "The old king saw the", "target": "left", "against": "right", "instead": "The old bird saw the"}
    one, two = (planted.attribute(**asked, layers=1, nodes=count) for count in (1, 2))
    assert abs(one.faithfulness) < 0.1 and two.faithfulness == pytest.approx(1, abs=0.1)
    assert two.faithfulness_random < 0.5 and "only a part of the mechanism" in trust(one)
    assert "above 1" in trust(replace(two, faithfulness=1.2)) and "above 1" not in trust(replace(two, faithfulness=1.0))


def pairs(count=60):
    starts = [sentence.lower()[:-1].replace("king", "bird").split()[:4] for sentence in tiny.sentences(count)]
    return [
        {"text": f"The {' '.join(words)} king saw", "instead": f"The {' '.join(words)} city saw", "target": "left"}
        | {"against": "right"}
        for words in starts
    ]


def test_examples_rank_the_planted_factor_first_and_count_what_is_left_out(planted, tmp_path):
    odd = [{"instead": pairs()[0]["text"]}, {"target": "right"}, {"instead": ""}]
    rows = [*pairs(), *({**pairs()[at], **change} for at, change in enumerate(odd))]
    with pytest.warns(factorize.FactorizeWarning, match="Left out 1 example"):
        found = planted.attribute_examples(tiny.write_reviews(tmp_path / "pairs.tsv", rows, "\t"), layers=[1, 2])
    assert found.left_out == {"a pair of equal texts": 1, "the same target and against": 1, "no `instead`": 1}
    assert found.factors[0].factor == found.layer and found.ranking + found.held_out == len({*map(str, pairs())})
    assert found.factors[0].estimate == pytest.approx(found.effect, rel=0.1)
    first = found.curve[0]
    assert first.k == 1 and first.interval[0] <= first.factors <= first.interval[1]
    assert first.factors == pytest.approx(1, abs=0.1) == first.dimensions and abs(first.random) < 0.5
    assert [point.k for point in found.curve] == [1, 2, 5, 10, 20, 50]


def logits_of(family, text):
    model, tokenizer = tiny.make(family)
    ids = tokenizer(text)["input_ids"] if family == "bert" else [tokenizer.eos_token_id, *tokenizer(text)["input_ids"]]
    at = ids.index(tokenizer.mask_token_id) if family == "bert" else -1
    return model(torch.tensor([ids])).logits[0, at].detach(), tokenizer.convert_tokens_to_ids


@pytest.mark.parametrize("has_instead", [True, False])
@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_every_layers_rows_add_up_to_the_change_in_the_models_own_output(runs, family, has_instead):
    text, instead = (MASKED, OTHER) if family == "bert" else ("The old king", "The new bird")
    found = runs(family).attribute(text, "left", against="saw", instead=instead if has_instead else None, keep=False)
    (logits, number), space = logits_of(family, text), "Ġ" * (family == "gpt2")
    ids = number([f"{space}left", f"{space}saw"])
    assert found.output == pytest.approx(-logits[ids].diff().item(), abs=1e-4)
    assert found.probability == pytest.approx(logits.softmax(0)[ids[0]].item(), rel=1e-3)
    for layer in found.layers:
        rows = [row for row in (*found.factors, *found.unexplained) if row.layer == layer.layer]
        assert sum(row.estimate for row in rows) == pytest.approx(layer.change, rel=0.05)
        assert {row.kind for row in found.unexplained if row.layer == layer.layer} >= {"remainder", "special"}
        if has_instead:
            assert layer.change == pytest.approx(
                found.output + logits_of(family, instead)[0][ids].diff().item(), abs=1e-4
            )
    assert all(part.effect is not None for part in found.factors[:15]) and found.factors[-1].effect is None


def test_an_effect_is_what_removing_the_factor_does(run):
    found = run.attribute(MASKED, layers=1, keep=False)
    part = found.factors[0]
    steered = run.steer(part.factor, MASKED, position=part.start, scale=0, layer=1, n=200)
    best = max(steered.predictions, key=lambda prediction: prediction.before)
    assert found.target == best.piece and found.measure == "log-probability"
    assert part.effect == pytest.approx(np.log(best.before / best.after), rel=0.02)


def test_the_estimated_effects_rank_the_swaps_and_choose_what_is_checked(run):
    every = run.attribute(MASKED, layers=1, n=10_000, keep=False).factors
    assert spearmanr([(part.estimated_effect, part.effect) for part in every]).statistic > 0.9
    leading = run.attribute(MASKED, layers=1, keep=False).factors[:5]
    assert [part.effect for part in leading] == pytest.approx([part.effect for part in every[:5]], rel=1e-3)


def test_a_sharp_step_on_the_path_gets_the_points_that_it_needs():
    found = Integral(np.ones(1))
    while len(shares := found.wanted):
        found.add(shares, np.tanh(200 * (shares - 0.33)), (200 / np.cosh(200 * (shares - 0.33)) ** 2)[:, None])
    assert found.mean_gradient()[0] == pytest.approx(2, rel=0.04) and found.points < 50


@pytest.mark.parametrize("family", ["bert", "distilbert", "gpt2", "llama"])
def test_blocks_that_leave_out_later_rows_give_what_whole_passes_do(runs, family, monkeypatch):
    text, passes = "The old king" + " [MASK]" * ("bert" in family), []
    monkeypatch.setattr(
        "factorize.questions.attribute.passes.starting_at", lambda *given: passes.append(1) or starting_at(*given)
    )
    quick = runs(family).attribute(text, keep=False)
    assert len(passes) > 2, "the trial of skipping has passed"
    monkeypatch.setattr(Pass, "_can_skip", False)
    plain = runs(family).attribute(text, keep=False)
    for ours, theirs in zip(quick.factors[:10], plain.factors, strict=False):
        assert (ours.estimate, ours.effect) == pytest.approx((theirs.estimate, theirs.effect), abs=1e-3)


@pytest.mark.parametrize("family", ["distilbert", "gpt2"])
def test_a_classifiers_label_is_explained_also_through_its_parents_run(family, runs, saved, tmp_path):
    torch.manual_seed(0)
    names = {"id2label": {0: "BAD", 1: "GOOD"}}
    model = hf.AutoModelForSequenceClassification.from_pretrained(saved(family), **names).eval()
    for part in (model, tokenizer := tiny.make(family)[1]):
        part.save_pretrained(tmp_path / "classifier")
    own = factorize.create_run(texts=tiny.passages(60), out=tmp_path / "run", model=tmp_path / "classifier", **SMALL)
    expected = model(**tokenizer("The king left.", return_tensors="pt")).logits.diff().item()
    for run, other in ((own, None), (runs(family), tmp_path / "classifier"), (runs(family), (model, tokenizer))):
        found = run.attribute("The king left.", "good", other_model=other, keep=False)
        assert (found.kind, found.target, found.against) == ("label", "GOOD", "BAD")
        assert found.output == pytest.approx(expected, abs=1e-5)
        assert all(
            own.factors + own.unexplained == pytest.approx(own.change, rel=0.05, abs=2e-4) for own in found.layers
        )
    assert model.config.pad_token_id == tiny.make(family)[0].config.pad_token_id
    with pytest.raises(factorize.FactorizeError, match="It has: BAD, GOOD"):
        own.attribute("The king left.", "fine")


@pytest.mark.parametrize(
    ("family", "arguments", "cause"),
    [
        ("bert", [MASKED, "--word", "king"], "gives each token a label"),
        ("bert", [MASKED, "--target", "猫"], "not in the vocabulary"),
        ("bert", [MASKED, "--target", "left", "--against", "LEFT"], "are the same"),
        ("bert", [MASKED, "--target", "a " * 50], "up to 48 can be explained"),
        ("bert", [MASKED, "--instead", MASKED.lower()], "the same tokens"),
        ("bert", ["The king left."], "needs one [MASK]"),
        ("bert", ["a " * 60 + "[MASK]"], "up to 48 can be explained"),
        ("bert", [MASKED, "--chat"], "no chat template"),
        ("bert", [MASKED, "--seed", "1"], "--seed goes with --examples"),
        ("bert", [], "either a text"),
        ("gpt2", [""], "no tokens"),
        ("t5", ["The king left."], "no head"),
    ],
)
def test_what_cannot_be_explained_is_refused_with_its_cause(runs, cli, family, arguments, cause):
    outcome = cli("attribute", runs(family), *arguments)
    assert outcome.status == 2 and cause in " ".join(outcome.err.split())


def test_states_that_the_dictionary_does_not_know_are_warned_of(runs):
    """Lasso codes leave much of them unexplained. Refitted ones rebuild them, with far more factors than usual."""
    with pytest.warns(factorize.FactorizeWarning, match="fits this text's states badly"):
        runs("gpt2", "lasso").attribute("The king", other_model=(other := tiny.make("gpt2", seed=3)), keep=False)
    other[0].get_input_embeddings().weight.data *= 4
    with pytest.warns(factorize.FactorizeWarning, match="fits this text's states badly"):
        runs("gpt2").attribute("The king", other_model=other, keep=False)


def test_likely_mistakes_are_warned_of(runs, tmp_path):
    misnamed = [{"text": row["text"], "target": "left", "foil": "right"} for row in pairs(20)]
    for ask, cause in [
        (lambda run: run.attribute("The [MASK] king", layers=1), "does not fill in masks"),
        (lambda run: run.attribute("The king ", layers=1), "ends in a space"),
        (lambda run: run.attribute_examples(tiny.write_reviews(tmp_path / "e.csv", misnamed), layers=1), "`against`"),
    ]:
        with pytest.warns(factorize.FactorizeWarning, match=cause):
            ask(factorize.open_run(shutil.copytree(runs("gpt2").path, tmp_path / "run", dirs_exist_ok=True)))


def test_the_command_the_route_and_the_files_agree_and_keep_text_as_text(copy, cli, tmp_path):
    text, outs = "<b> $x$ king [MASK] it.", [tmp_path / "graph.html", tmp_path / "graph.svg"]
    found = copy.attribute(text, "left")
    copy.label(found.nodes[0].factor, "<script>&")
    shown = cli("attribute", copy, text, "--target", "left", "-n", 99, "--out", outs[0], "--out", outs[1])
    assert "<script>&" in shown.out and re.search(r"word \(effect\) +remainder +special", shown.out)
    for markup in (outs[0].read_text(), copy.attribute(text, "left")._repr_html_()):
        assert "<svg" in markup and "&lt;script&gt;&amp;" in markup and "<script" not in markup
    assert "what the dictionary leaves out" in [*ET.parse(outs[1]).getroot().itertext()]

    rows = [{key: value.replace(" saw", "") for key, value in row.items()} for row in pairs(20)]
    file = tiny.write_reviews(tmp_path / "pairs.csv", rows)
    circuit = cli("attribute", copy, "--examples", file, "--json", "--out", tmp_path / "curve.png")
    assert "each text gets ' [MASK] .'" in " ".join(circuit.err.split()) and (tmp_path / "curve.png").exists()
    with serving(copy) as client:
        expected = cli("attribute", copy, text, "--target", "left", "--json").json
        assert client.post("attribute", text=text, target="left").json() == expected
        assert client.get("circuits").json()["items"] == [circuit.json]
        [listed] = [own for own in client.get("/explorer/answers").json() if "pairs.csv" in own["title"]]
        assert "Beside baselines" in client.get("/explorer/answer", name=listed["name"]).text


def test_errors_that_cancel_between_two_points_do_not_hide_a_wrong_split():
    """One part rises and the other soon falls. Five points give the right sum, and miss both steps."""
    found = Integral(np.ones(2))
    while len(points := found.wanted):
        steps = [np.tanh(30 * (points - at)) for at in (0.125, 0.375)]
        found.add(points, points + steps[0] - steps[1], np.c_[1 + 30 * (1 - steps[0] ** 2), -30 * (1 - steps[1] ** 2)])
    assert found.mean_gradient() == pytest.approx([3, -2], rel=0.04)


def test_the_integral_ends_where_the_output_jumps():
    integral, rounds = Integral(np.ones(1)), 0
    while len(integral.wanted) and (rounds := rounds + 1) < 50:
        integral.add(integral.wanted, integral.wanted + (integral.wanted > 0.3), np.ones((len(integral.wanted), 1)))
    assert not len(integral.wanted) and (integral.change, *integral.mean_gradient()) == pytest.approx((2, 1))


def test_a_layer_that_does_not_add_up_shows_no_estimates(copy):
    def jumping(logits):
        return logits[7] + 50 * (abs(logits[7] - top) < 1e-3)

    top = copy.attribute(MASKED, output=lambda logits: logits[7], layers=3).output
    with pytest.warns(factorize.FactorizeWarning, match="do not add up"):
        found = copy.attribute(MASKED, output=jumping, layers=3)
    assert not found.layers[0].adds_up and "do not add up" in found.notes[0]
    by_layer = as_markup(attribution_page(found, False)).partition("By layer")[2]
    assert re.findall(r'<td class="number"[^>]*>([^<]*)<', by_layer)[:2] == ["3", "?"]


def test_a_kept_graph_comes_back_without_the_model_until_its_files_change(make_run, saved, tmp_path, monkeypatch):
    folder = shutil.copytree(saved("gpt2"), tmp_path / "model")
    run, asked = make_run(model=folder, layers="1"), {"text": "The king ", "instead": "A bird"}
    with pytest.warns(factorize.FactorizeWarning, match="ends in a space"):
        first = run.attribute(**asked)
    [file] = (run.path / "results/graphs").glob("*.json")
    assert file.stat().st_mode & 0o077 == 0 and [kept.question for kept in run.answers()] == ["attribute"]
    run.label(first.nodes[0].factor, "named since")
    with monkeypatch.context() as patch, pytest.warns(factorize.FactorizeWarning, match="ends in a space"):
        patch.setattr("factorize.model.loading.load_model", None)
        again = factorize.open_run(run.path).attribute(**asked)
    assert again.nodes[0].name == "named since" and (again.factors, again.links) == (first.factors, first.links)

    model = hf.AutoModelForCausalLM.from_pretrained(folder)
    model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach() * 2)
    model.config.tie_word_embeddings = False
    model.save_pretrained(folder)
    with pytest.warns(factorize.FactorizeWarning):
        assert factorize.open_run(run.path).attribute(**asked).output != pytest.approx(first.output, abs=0.1)

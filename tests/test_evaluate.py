import re
import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest
import tiny
import torch
from conftest import SMALL
from hypothesis import given, strategies as st
from scipy.optimize import nnls
from scipy.sparse import csr_matrix
from sklearn.decomposition import PCA

import factorize
from factorize.dictionary.fit import FitSums, Reconstruction, fit, objective
from factorize.errors import naming_flags
from factorize.learning.matching import nearest_cosines
from factorize.model import samples
from factorize.model.head import SplicedLoss, pose
from factorize.model.loading import adopt_model
from factorize.questions.evaluate import measure
from factorize.questions.evaluate.measure import Covariance, SparsePca
from factorize.questions.evaluate.result import advise

TEXTS = tiny.sentences(24, seed=5)


@pytest.fixture(scope="module")
def evaluated(run, tmp_path_factory):
    own = factorize.open_run(shutil.copytree(run.path, tmp_path_factory.mktemp("evaluated") / "run"))
    return own, own.evaluate()


def numbers(value):
    """Less the shares recovered: a random model loses almost nothing by the mean, so those magnify rounding.

    And less the count of dense factors, which rounding moves by one where a factor sits on the threshold.
    """
    if isinstance(value, dict):
        return numbers([entry for key, entry in value.items() if not re.search("warnings|worst|recovered|dense", key)])
    return [n for entry in value for n in numbers(entry)] if isinstance(value, list) else [float(value or 0)]


@pytest.mark.parametrize("shift", [0, 100])
def test_unexplained_variance_is_about_the_mean_of_all_batches(shift):
    states, plain = np.array([[2.0, 0], [0, 4]]) + shift, np.array([[2.0, 1], [0, 3]]) + shift
    codes, refitted = csr_matrix([[1.0, 0, 2], [0, 0, 1]]), (states + plain) / 2
    first, second = (FitSums.of(states[[n]], Reconstruction(codes[n], plain[[n]], refitted[[n]])) for n in (0, 1))
    assert fit([first + second]) == pytest.approx({"l0": 1.5, "fvu": 0.2, "fvu_refit": 0.05})
    assert objective([first + second], 0.5) == pytest.approx(1.5) and fit([first])["fvu"] is None


@given(st.lists(st.integers(0, 300), max_size=4))
def test_pca_is_scikit_learns_however_it_is_batched(cuts):
    states = (np.random.default_rng(0).standard_normal((300, 6)) * [9, 7, 5, 3, 2, 1] + 20).astype(np.float32)
    spread, theirs = Covariance(6), PCA().fit(states.astype(float))
    for batch in np.split(states, sorted(cuts)):
        spread.add(batch)
    rebuilt, coefficients = SparsePca.at_sparsity(spread, states, 2)(states), theirs.transform(states)
    kept = np.abs(coefficients) >= np.sort(np.abs(coefficients), axis=None)[-600]
    assert rebuilt.codes.nnz == 600
    np.testing.assert_allclose(rebuilt.refitted, theirs.inverse_transform(coefficients * kept), atol=1e-2)


def test_the_pca_control_is_the_lasso_on_the_components_and_their_negatives():
    states, spread = np.random.default_rng(0).standard_normal((50, 6)).astype(np.float32), Covariance(6)
    spread.add(states)
    pca = SparsePca.at_sparsity(spread, states, 3)
    atoms = np.vstack([pca.components, -pca.components])
    codes = factorize.sparse_encode(states - pca.mean, atoms, pca.penalty, tol=1e-4).codes
    np.testing.assert_allclose(pca(states).codes.toarray(), codes.toarray(), atol=1e-3)
    np.testing.assert_allclose(pca(states).plain, codes @ atoms + pca.mean, atol=1e-3)


def test_a_duplicate_is_another_atom():
    atoms = np.vstack([np.eye(300), [0.6, 0.8] + [0] * 298])
    np.testing.assert_allclose(nearest_cosines(atoms), [0.6, 0.8, *[0] * 298, 0.8])


def test_figures_are_those_of_the_held_out_windows_by_hand(evaluated):
    run, found = evaluated
    windows, (model, tokenizer) = run.windows().to_pylist(), tiny.make("bert")
    raw = np.hstack([tiny.direct_states("bert", model, tokenizer, w["text"]) for w in windows if w["held_out"]])
    errors = variances = 0
    for layer, at in zip(run.layers, found.layers, strict=True):
        states = (raw[layer] - run.mean[layer]) / run.scale[layer]
        codes = run.codes(layer)[run.tokens()["held_out"].to_numpy()].toarray()
        variance, error = np.square(states - states.mean(axis=0)).sum(), np.square(states - codes @ run.atoms).sum()
        refits = [nnls(run.atoms[c > 0].T, s)[1] ** 2 if c.any() else s @ s for s, c in zip(states, codes, strict=True)]
        fired = (codes > 0).mean(axis=0)
        assert [at.l0, at.fvu, at.fvu_refit] == pytest.approx(
            [fired.sum(), error / variance, sum(refits) / variance], rel=2e-3
        )
        assert (at.layer, at.states, at.dead, at.dense) == (layer, len(states), sum(fired == 0), sum(fired > 0.1))
        assert 0 < at.worst_violation <= 0.01 and at.fvu_refit < at.pca.fvu_refit < 1 and at.fvu < at.random.fvu
        assert [at.pca.l0, at.random.l0] == pytest.approx([at.l0] * 2, rel=0.05)
        errors, variances = errors + error, variances + variance
    assert found.fvu == pytest.approx(errors / variances, rel=2e-3) and found.held_out and not found.trained_on


def test_figures_do_not_change_with_batch_size(evaluated, copy, monkeypatch):
    monkeypatch.setattr(samples, "BATCH_TOKENS", 300)
    monkeypatch.setattr(measure, "_BATCH_TOKENS", 200)
    assert numbers(asdict(copy.evaluate())) == pytest.approx(numbers(asdict(evaluated[1])), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("family", ["bert", "distilbert", "gpt2", "llama"])
def test_the_loss_is_the_models_own_and_the_true_state_changes_none(family):
    whole, tokenizer = tiny.make(family)
    model = adopt_model((whole, tokenizer))
    windows = [table[:, 0] for table in model.tokenizer(TEXTS[:4])]
    batch_loss, before = SplicedLoss(model, windows, [0, 1, 3]), len(model.tokenizer.prefix)
    for ids, loss, count in zip(windows, batch_loss.loss, batch_loss.predictions, strict=True):
        seen, truth = model.pad([pose(model, ids)[0]])[0]["input_ids"], model.pad([ids])[0]["input_ids"]
        asked = torch.arange(seen.shape[1]) > before if model.causal else seen != truth
        assert loss / count == pytest.approx(whole(seen, labels=torch.where(asked, truth, -100)).loss.item(), rel=1e-5)
    for layer, states in batch_loss.states.items():
        assert (batch_loss.spliced(layer, states * 0) != batch_loss.loss).all()
        assert (batch_loss.spliced(layer, states) == batch_loss.loss).all()
    assert not any("forward" in vars(part) for part in whole.modules())


def test_the_rise_in_loss_is_that_of_a_plain_hook(runs, tmp_path):
    run = factorize.open_run(shutil.copytree(runs("gpt2").path, tmp_path / "run"))
    found, (model, tokenizer) = run.evaluate(texts=TEXTS, layers=[1, 2]).layers, tiny.make("gpt2")
    for at in found:
        sums = np.zeros(3)
        for text in TEXTS:
            ids = torch.tensor([[tokenizer.eos_token_id, *tokenizer(text)["input_ids"]]])
            labels, count = torch.cat([torch.tensor([[-100, -100]]), ids[:, 2:]], 1), ids.shape[1] - 2
            rebuilt = torch.tensor(run.decode(run.encode(text, at.layer).codes(at.layer), at.layer))[None]
            plain = model(ids, labels=labels).loss.item()
            with model.transformer.h[at.layer - 1].register_forward_hook(
                lambda _, __, out, new=rebuilt: torch.cat([out[:, :1], new], 1)
            ):
                sums += [count, count * plain, count * model(ids, labels=labels).loss.item()]
        assert at.loss_rise == pytest.approx((sums[2] - sums[1]) / sums[0], abs=1e-4)
    assert max(abs(at.loss_rise) for at in found) > 1e-3  # A random model's rise may be near zero at one layer.


def test_the_share_recovered_is_against_the_mean(copy, monkeypatch):
    def losses(model, windows, dictionary, estimates, advance):
        names = estimates(1, np.ones((2, tiny.WIDTH), np.float32), np.array([20, 21]))
        rises = dict.fromkeys(names, 3) | {"mean": 4, "ours refit": 1}
        return measure.Losses(np.array([2]), np.array([9.0]), {(1, name): np.array([n]) for name, n in rises.items()})

    monkeypatch.setattr("factorize.questions.evaluate.measure.spliced_losses", losses)
    found = copy.evaluate(layers=1)
    assert (found.loss, found.loss_rise, found.loss_recovered, found.loss_recovered_refit) == (4.5, 1.5, 0.25, 0.75)


def test_training_text_is_pointed_out_and_a_model_without_a_head_has_no_loss(copy, corpus, tmp_path):
    model, tokenizer = tiny.make("bert")
    headless = factorize.open_run(copy.path, model=(model.bert, tokenizer))
    found = headless.evaluate(corpus, layers=1, max_tokens="1k", out=tmp_path / "a.png")
    assert 700 < found.trained_on <= found.tokens <= 1000 and any("own training text" in w for w in found.warnings)
    assert found.loss is None and found.layers[0].loss_rise is None and (tmp_path / "a.png").exists()


def test_states_that_are_not_stored_are_computed(evaluated, make_run):
    bare = factorize.train(make_run(call=factorize.collect, disk_budget=0), dictionary=evaluated[0].path).evaluate(
        layers=3
    )
    ours, theirs = asdict(bare.layers[0]), asdict(evaluated[1].layers[3])
    # Stored states are rounded. That moves PCA's threshold, and a refitted code jumps where a component crosses it.
    del ours["pca"]["loss_rise_refit"], theirs["pca"]["loss_rise_refit"]
    assert numbers(ours) == pytest.approx(numbers(theirs), rel=0.02, abs=2e-3)


@pytest.mark.parametrize(
    ("changes", "layer_changes", "advice"),
    [
        ({"dead": 30}, {}, "never fire"),
        ({"dense": 30}, {}, "Lower `sparsity`"),
        ({"duplicates": 30}, {}, "nearly repeat"),
        ({"fvu_training": 0.01}, {}, "more text"),
        ({"worst_violation": 0.5}, {}, "tolerance"),
        ({"tokens": 500}, {}, "rough"),
        ({}, {"loss_recovered_refit": 0.5}, "At layer 0, refitted codes recover"),
        ({}, {"l0": 60}, "`normalize`"),
        ({}, {"fvu_refit": 0.9}, "random atoms explain more"),
        ({}, {"fvu_refit": 0.9}, "PCA explains more"),
        ({}, {"fvu_refit": 0.9}, "50% of the variance"),
    ],
)
def test_each_fault_has_its_advice(evaluated, changes, layer_changes, advice):
    first, *others = (replace(layer, loss_recovered_refit=0.9) for layer in evaluated[1].layers)
    good = replace(evaluated[1], dense=0, tokens=5000, fvu_training=evaluated[1].fvu, layers=[first, *others])
    poor = replace(good, **changes, layers=[replace(first, **layer_changes), *others])
    assert advise(good, 0.01) == [] and any(advice in warning for warning in advise(poor, 0.01))


def test_the_command_gives_the_stored_result_as_a_table_a_plot_and_json(cli, evaluated, tmp_path):
    run, found = evaluated
    with naming_flags({}):  # the command's advice names flags
        found = replace(found, warnings=advise(found, SMALL["tol"]))
    assert cli("evaluate", run, "--model", tmp_path / "not needed", "--json").json == asdict(found)
    outcome = cli("evaluate", run, "--out", tmp_path / "quality.svg")
    assert f"{found.fvu:.3f} {found.pca.fvu:.3f} {found.random.fvu:.3f}" in outcome.out and "recovered" in outcome.out
    assert found.warnings[0] in outcome.err and (tmp_path / "quality.svg").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"texts": [" "]}, "corpus is empty"),
        ({"split": "line"}, "none is given"),
        ({"factors": 3}, "no argument 'factors'"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"out": "a.doc"}, "ending in .png"),
    ],
)
def test_mistakes_are_named(run, arguments, message):
    with pytest.raises(factorize.FactorizeError, match=message):
        run.evaluate(**arguments)

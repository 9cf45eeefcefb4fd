"""Training in tiers finds general features that the default absorbs, and every reader shows tiers and families."""

import csv
import json
import pickle

import h5py
import numpy as np
import pytest
from conftest import SMALL, checksums
from pyarrow.parquet import read_table
from scipy.sparse import csr_matrix

import factorize
from benchmarks.planted_features import Planted
from factorize import DictionaryLearner, FactorizeError
from factorize.cli.flags import numbers
from factorize.config import parse_settings
from factorize.learning import tiered_learner
from factorize.learning.defaults import schedule
from factorize.learning.hierarchy import find_hierarchy
from factorize.learning.learner import unit_rows
from factorize.learning.tiered_learner import without_absorbed
from factorize.learning.tiers import tier_sizes
from factorize.pipeline import train

BEST = {"tiers": "auto", "encoder": "refit"}
TREES = Planted(features=300, width=96, roots=12, children=4, depth=2, commonest=0.3, rarest=0.004)


@pytest.mark.parametrize(
    ("given", "sizes"),
    [
        ("auto", [12, 27, 86, 275, 1600]),
        ("3", [125, 275, 1600]),
        (128, [128, 1872]),
        ("64, 256", [64, 256, 1680]),
        ((64, 256, 1680), [64, 256, 1680]),
        ([3], [3, 1997]),
        ("None", None),
        (2000, None),
    ],
)
def test_tiers_are_given_by_number_or_by_size(given, sizes):
    assert tier_sizes(parse_settings({"tiers": given})["tiers"], 2000) == sizes


@pytest.mark.parametrize("given", ["", "0,5", "64,2,048", "many", 2.5, True, [], "64,2000", 8])
def test_tiers_that_mean_nothing_or_do_not_fit_are_refused(given):
    with pytest.raises(FactorizeError, match="tiers"):
        tier_sizes(parse_settings({"tiers": given})["tiers"], 2000)


def test_only_a_large_dictionary_in_tiers_gets_smaller_batches_and_fewer_steps():
    assert schedule(7_000_000, 4096, True, None, None) == (854, 8192)
    assert [schedule(7_000_000, 8192, own, None, None) for own in (False, True)] == [(427, 16_384), (341, 8192)]
    assert schedule(7_000_000, 8192, True, None, 16_384) == (427, 16_384)


def test_a_large_tier_learns_as_well_from_rough_codes_as_from_exact_ones(monkeypatch):
    planted = Planted(features=1100, width=256, roots=12, children=4, depth=1, commonest=0.2, rarest=0.004)
    states = planted.states(planted.activations(30_000, 0))

    def likeness():
        learner = DictionaryLearner(1112, sparsity=16, max_steps=30, random_state=0, tiers=[12], encoder="refit")
        return (planted.directions @ learner.fit(states).components_.T).max(axis=1).mean()

    rough = likeness()
    monkeypatch.setattr(tiered_learner, "_ROUGH_FACTORS", 2000)
    assert 0.5 < (exact := likeness()) != rough > exact - 0.01


def test_a_parent_is_of_an_earlier_tier_and_fires_with_its_child_far_more_than_elsewhere():
    truth = TREES.activations(20_000, 0)[:, :60].tolil()
    truth[:, 11] = 1  # a root that fires everywhere tells nothing
    found = find_hierarchy([12, 48], truth.tocsr())
    assert found.family.tolist() == [[child, TREES.parents[child]] for child in range(12, 56)]
    assert found.parents(20) == {2: 1} and [*found.children(2)] == [20, 21, 22, 23] and not found.parents(2)


def test_weak_activations_do_not_hide_a_parent_and_a_few_strong_ones_do_not_make_one():
    codes = np.zeros((2000, 3))
    codes[:100, 0] = 1
    codes[:40, 1], codes[1000:1120, 1] = 9, 1
    codes[:2, 2], codes[1000:1120, 2] = 200, 1
    found = find_hierarchy([1, 2], csr_matrix(codes))
    assert found.children(0) == {1: 0.75}


def test_an_atom_loses_its_part_along_a_more_frequent_one_and_no_other():
    true = np.eye(5, 400)
    absorbed = unit_rows(true + np.outer([0, 1, 1, 0.05, 0], true[0]))
    mended = without_absorbed(absorbed, np.zeros(5), fired=np.array([900, 100, 800, 100, 100]))
    np.testing.assert_allclose(mended, [true[0], true[1], *absorbed[2:]], atol=1e-12)


def planted_scores(planted, factors, **recipe):
    truth = planted.activations(24_000, 0)
    states, sparsity = planted.states(truth), truth.nnz / truth.shape[0]
    states -= states.mean(axis=0)
    learner = DictionaryLearner(factors, sparsity=sparsity, random_state=0, **recipe).fit(states[:20_000])
    codes = csr_matrix(learner.transform(states[20_000:]))
    assert codes.nnz / 4000 == pytest.approx(sparsity, rel=0.05)
    return learner, planted.scores(learner.components_, codes, truth[20_000:])


def test_the_best_recipe_finds_planted_features_and_their_ancestors():
    (_, default), (learner, best) = planted_scores(TREES, 300), planted_scores(TREES, 300, **BEST)
    assert default["F1"] < 0.7 and best["F1"] > 0.86 and best["MCC"] > default["MCC"] + 0.1
    child, parent = (learner.components_ @ TREES.directions.T).argmax(axis=1)[learner.family_.T]
    above = TREES.parents[child]
    assert len(child) > 250 and np.mean((above == parent) | (TREES.parents[above] == parent)) > 0.9


def test_the_best_recipe_also_finds_features_that_have_no_hierarchy():
    _, best = planted_scores(Planted(features=200, width=64, depth=0, commonest=0.02, rarest=0.02), 200, **BEST)
    assert best["F1"] > 0.95 and best["MCC"] > 0.98


def test_the_learner_in_tiers_is_the_same_at_any_scale_and_alike_on_both_engines():
    states = TREES.states(TREES.activations(3000, 0))

    def fitted(states, **changes):
        return DictionaryLearner(60, sparsity=4, max_steps=15, random_state=0, **BEST, **changes).fit(states)

    plain, small, dense = fitted(states), fitted(states / 1024), fitted(states, solver="fista")
    assert np.mean((plain.components_ * small.components_).sum(axis=1) > 0.99) > 0.9
    assert small.alpha_ * 1024 == pytest.approx(plain.alpha_, rel=0.02) and plain.tiers_.tolist() == [0] * 12 + [1] * 48
    assert dense.score(states) == pytest.approx(plain.score(states), abs=0.02)
    assert np.array_equal(pickle.loads(pickle.dumps(plain)).transform(states[:9]), plain.transform(states[:9]))
    with pytest.raises(FactorizeError, match="partial_fit cannot"):
        plain.partial_fit(states)


@pytest.mark.parametrize("stop", [1, 40, 55, 140, 141])
def test_training_in_tiers_resumes_to_the_same_bytes(stop, tiered, run, tmp_path, monkeypatch):
    """The steps are in the first tier, at its end, in the second, at the end of the last, and in the finish."""
    monkeypatch.setattr(train, "CHECKPOINT_SECONDS", 0)
    reports = []

    def interrupt(report):
        reports.extend([report] * (report.unit == "percent"))
        if len(reports) > stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        factorize.train(run, tmp_path / "run", preset="best", tiers="4,12", progress=interrupt)
    reports.clear()
    resumed = factorize.train(tmp_path / "run", tiers="4,12", progress=reports.append)
    assert checksums(resumed).items() <= checksums(tiered).items() and resumed.info().curve == tiered.info().curve
    assert sum(report.unit == "percent" for report in reports) == 1 + 141 - stop


def test_the_preset_can_be_given_again_and_other_tiers_cannot(make_run, run):
    first = make_run(preset="best", max_tokens=2000, layers=1, steps=2)
    assert make_run(preset="best", max_tokens=2000, layers=1, steps=2).info().settings["tiers"] == [13, 51]
    with pytest.raises(FactorizeError, match="`tiers` is 13,51, not 3"):
        factorize.train(first, tiers=3)
    formats = [json.loads((each.path / "manifest.json").read_text())["format_version"] for each in (run, first)]
    assert formats == [3, 3]


def test_families_agree_with_the_stored_codes(tiered):
    codes = np.vstack([tiered.codes(layer).toarray() for layer in tiered.layers])
    factors, links = tiered.factors(), 0
    assert [factor.tier for factor in factors] == [0] * 4 + [1] * 12 + [2] * 48
    for factor in factors:
        shares = codes[:, factor] @ (codes > 0) / codes[:, factor].sum()
        for parent in tiered.family(factor).parents:
            assert parent.share == pytest.approx(shares[parent], abs=0.1) and factor.factor in parent.children
            links += 1
        for other in factors:
            if other.tier < factor.tier and shares[other] > max(0.6, 2.4 * other.density):
                assert other.factor in factor.parents
    assert links == sum(len(factor.children) for factor in factors) > 5


def test_show_lists_a_family_and_a_run_without_tiers_has_none(tiered, lasso, cli):
    parent = max(tiered.factors(tier=0), key=lambda factor: len(factor.children))
    shown = cli("show", tiered, parent.factor, "--json").json
    assert [child["factor"] for child in shown["children"]] == parent.children and shown["factor"]["tier"] == 0
    assert "tier 0" in (text := cli("show", tiered, parent.factor).out) and "These fire under it" in text
    assert "It fires under" in cli("show", tiered, parent.children[0]).out
    assert "These fire under it" in tiered.family(parent)._repr_html_() and "4 + 12 + 48" in cli("info", tiered).out
    assert len(cli("factors", tiered, "--tier", 1, "--json").json) == 12
    assert "There is no tier 3" in cli("factors", tiered, "--tier", 3).err
    assert "tier" not in cli("show", lasso, 3).out and "has no tiers" in cli("factors", lasso, "--tier", 0).err
    assert (lasso.factor(3).tier, lasso.family(3).parents) == (None, [])


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
def test_exports_and_runs_that_take_the_dictionary_keep_tiers_and_families(tiered, make_run, corpus, saved, tmp_path):
    def places(factors):
        return [(factor.tier, factor.parents, factor.children) for factor in factors]

    expected = places(tiered.factors())
    files = {name: tiered.export(name, tmp_path / name) for name in ("csv", "parquet", "projector", "jsonl", "run")}
    for path, delimiter in ((files["csv"] / "factors.csv", ","), (files["projector"] / "metadata.tsv", "\t")):
        rows = csv.DictReader(path.read_text().splitlines(), delimiter=delimiter)
        numbers = [[[*map(int, row[key].split())] for key in ("tier", "parents", "children")] for row in rows]
        assert [(tier, parents, children) for [tier], parents, children in numbers] == expected
    lines = [*map(json.loads, files["jsonl"].read_text().splitlines())]
    for rows in (read_table(files["parquet"] / "factors.parquet").to_pylist(), lines):
        assert [(row["tier"], row["parents"], row["children"]) for row in rows] == expected
    child = next(factor for factor in tiered.factors(tier=2) if factor.parents)
    with h5py.File(tiered.export("hdf5", tmp_path / "a.h5", factors=[child])) as file:
        assert file["tiers"][:].tolist() == [2] and file["family"][:].tolist() == [
            [child.factor, p] for p in child.parents
        ]

    reused = make_run("reused", dictionary=tiered, **dict.fromkeys(("factors", "sparsity", "steps")))
    path, settings = tiered.export("npz", tmp_path / "a.npz"), {"model": saved("bert"), "tol": SMALL["tol"]}
    imported = factorize.import_dictionary(path, corpus, tmp_path / "imported", **settings)
    for other in (factorize.open_run(files["run"]), reused, imported):
        assert places(other.factors()) == expected
    assert (reused.codes(1) != tiered.codes(1)).nnz == (imported.codes(1) != tiered.codes(1)).nnz == 0


@pytest.mark.filterwarnings("ignore::factorize.FactorizeWarning")
def test_every_analysis_takes_a_run_of_the_best_recipe(tiered, run, corpus, tmp_path):
    ours = factorize.open_run(tiered.export("run", tmp_path / "own", text=True, codes=True))
    text, factor = "The king left the old city.", ours.highlights(1)[0]
    assert ours.evaluate(corpus, max_tokens=500).fvu == pytest.approx(tiered.info().held_out["fvu"], rel=0.2)
    assert ours.compare(tiered, max_tokens=500).matches[factor.factor].correlation == pytest.approx(1, abs=0.01)
    assert ours.search(text, "king")[0].score > 0.5 and ours.neighbors(factor, vocabulary=False).together
    assert ours.steer(factor, "The king [MASK] the city.", add=5).divergence > 0
    assert ours.levels([factor], contexts=5)[0].reach is not None
    for format in ("npy", "saelens"):
        with pytest.warns(factorize.FactorizeWarning, match="this run's codes"):
            tiered.export(format, tmp_path / f"a.{format}")


def test_the_demo_takes_the_best_recipe_but_goes_on_with_a_folder_of_another(saved, tmp_path):
    small = {**SMALL, "model": saved("bert"), "max_tokens": 1500, "layers": 1, "steps": 2}
    assert factorize.demo(tmp_path / "new", **small).info().settings["encoder"] == "refit"
    factorize.demo(tmp_path / "old", preset="lasso", **small)
    assert [factorize.demo(tmp_path / name, **small).factor(0).tier for name in ("new", "old")] == [0, None]


def test_a_comma_that_may_stand_between_thousands_is_refused():
    for settings in ({"tiers": "1,500"}, {"tiers": "64,1,500"}, {"tiers": "12,500", "factors": "16,384"}):
        with pytest.raises(FactorizeError, match=r"write 12?500 for one number, or '12?, 500' for two"):
            parse_settings(settings)
    assert [parse_settings({"tiers": given})["tiers"] for given in ("1, 500", "12,500")] == [[1, 500], [12, 500]]
    with pytest.raises(FactorizeError, match="write 1500 for one number"):
        numbers(["1,500"], "factors", factors=2000)
    assert numbers(["1,500"], "factors", factors=1000) == [1, 500]

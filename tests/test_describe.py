"""Descriptions of a run's factors: made, kept, and shown wherever a factor is."""

import csv
import json
import re
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
from safetensors import safe_open

import factorize
from factorize import FactorizeError
from factorize.factors.descriptions import LLM_DESCRIPTIONS, Description
from factorize.progress import silent
from factorize.questions.describe.corpus_parts import CorpusParts

NASTY = Description("=1+1 [red]<b>\x1b[2Jwords</b>", 0.9, 0.5, "@model", 1)


def best_of(run):
    return max((f for f in run.factors() if f.description), key=lambda factor: factor.description.score)


def test_a_score_is_what_the_rule_gets_on_the_held_out_passages_when_it_is_run_as_on_new_text(described):
    factor, parts = best_of(described), CorpusParts(described._session.reader, None, silent)
    owners = np.repeat(np.arange(len(parts.windows)), parts.lengths)[parts.held_out.tokens]
    texts = [parts.windows[window].text for window in np.unique(owners)]
    encoded = described.encode(texts, factor.peak_layer)
    activations, tokens = (
        encoded.codes(factor.peak_layer)[:, factor].toarray()[:, 0],
        encoded.tokens().flatten().to_pydict(),
    )
    activations *= activations >= factor.threshold
    matches = {(match.row, match.start) for match in described.apply_rule(factor, texts)}
    matched = np.array([place in matches for place in zip(tokens["source.row"], tokens["start"], strict=True)])
    expected = {
        "precision": (activations[matched] > 0).mean(),
        "recall": activations[matched].sum() / activations.sum(),
    }
    assert factor.description.measures == pytest.approx(expected, abs=0.02)
    assert factor.description.score > factor.description.control + 0.2


def test_some_factors_get_what_all_get_and_so_does_a_run_without_all_codes(described, copy, make_run):
    expected = [described.factor(factor).description for factor in (5, 40)]
    assert [factor.description for factor in copy.describe([5, 40])] == expected
    assert copy.factor(6).description is None
    recomputed = [factor.description for factor in make_run(codes="top").describe([5, 40])]
    ours, theirs = (
        [{slot: {*traits} for slot, traits in own.rule.items()} for own in found] for found in (recomputed, expected)
    )
    assert ours == theirs


def test_a_label_wins_and_stays(copy, cli):
    factor = max(copy.describe(), key=lambda each: each.description.score)
    other = copy.neighbors(factor, vocabulary=False).direction[0]
    shown = ["neighbors", copy, other.factor, "-n", 63, "--no-vocabulary"]
    assert factor.description.text[:12] in cli(*shown).out
    copy.label(factor, "my own name")
    assert copy.describe(factor)[0].label == "my own name"
    [row] = [line for line in cli(*shown).out.splitlines() if "my own name" in line][:1]
    assert factor.description.text[:12] not in row


def test_the_commands_show_a_description_with_its_score_and_maker(described, cli):
    factor = best_of(described)
    found = factor.description
    for command in (
        ["factors", described, "-n", 64],
        ["top", described, factor.factor],
        ["show", described, factor.factor],
    ):
        assert all(part in cli(*command).out for part in (found.text[:12], f"{found.score:.2f}", "rule"))
    assert cli("describe", described, "--factor", factor.factor, "--json").json[0]["description"] == vars(found)
    assert "quartiles of F1" in cli("describe", described).out
    text = " ".join(tiny.sentences(30, seed=9))
    matches = cli("describe", described, "--factor", factor.factor, "--on", text, "--json").json
    assert matches and matches == [vars(match) for match in described.apply_rule(factor, text)]
    twice = cli("describe", described, "--factor", factor.factor, "--on", text, "--on", text, "--json").json
    assert twice == matches + [match | {"row": 1} for match in matches]


def test_every_export_has_the_descriptions_and_a_reply_stays_text(copy, cli, tmp_path):
    copy.describe([2])
    copy._session.reader.results(LLM_DESCRIPTIONS).add({3: {NASTY.by: NASTY}})
    paths = {name: copy.export(name, tmp_path / name, n=1) for name in ("csv", "parquet", "projector", "run")}
    paths |= {name: copy.export(name, tmp_path / f"a.{name}", n=1) for name in ("npz", "safetensors", "jsonl")}
    with (paths["csv"] / "factors.csv").open(newline="") as file:
        row = list(csv.DictReader(file))[3]
    assert (row["description"], row["description_score"], row["description_by"]) == (f"'{NASTY.text}", "0.9", "'@model")
    assert pq.read_table(paths["parquet"] / "factors.parquet")["description"][3].as_py() == NASTY.text
    assert NASTY.text in (paths["projector"] / "metadata.tsv").read_text().splitlines()[4]
    arrays = np.load(paths["npz"])
    assert arrays["descriptions"][3] == NASTY.text and np.isnan(arrays["description_score"][4])
    with safe_open(paths["safetensors"], "np") as file:
        assert json.loads(file.metadata()["description_by"])[2:5] == ["rule", "@model", ""]
    assert json.loads(paths["jsonl"].read_text().splitlines()[3])["description"] == vars(NASTY)
    small = factorize.open_run(paths["run"])
    assert [small.factor(f).description for f in (2, 3)] == [copy.factor(2).description, NASTY]
    assert "[red]<b>" in (printed := cli("top", copy, 3).out) and "\x1b" not in printed
    assert "&lt;b&gt;" in copy.factor(3)._repr_html_()


def test_without_the_text_only_rules_that_quote_nothing_are_kept(copy, tmp_path):
    rules = {factor.factor: factor.description for factor in copy.describe()}
    copy._session.reader.results(LLM_DESCRIPTIONS).add({3: {NASTY.by: NASTY}})
    small = factorize.open_run(copy.export("run", tmp_path / "small", text=False))
    kept = {factor.factor: factor.description for factor in small.factors() if factor.description}
    quoting = re.compile("'(is|start|later):")  # the traits that hold a word or a piece
    assert kept == {
        factor: replace(found, says=[])
        for factor, found in rules.items()
        if found and not quoting.search(str([found.rule, found.other_rule]))
    }
    assert any(found.text for found in kept.values()) and len(kept) < len(rules)
    with pytest.raises(FactorizeError, match="text"):
        small.describe()


def test_too_little_text_and_a_rule_that_is_not_there_are_explained(run, make_run):
    with pytest.raises(FactorizeError, match="Make a run of more text"):
        make_run(texts=tiny.passages(20)).describe()
    with pytest.raises(FactorizeError, match="has no rule yet"):
        run.apply_rule(0, "The king left.")

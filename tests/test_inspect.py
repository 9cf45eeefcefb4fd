import numpy as np
import pytest
import tiny
from exact import assert_same_codes

import factorize
from factorize import FactorizeError
from factorize.questions.inspect import question as inspection


def dense(tokens):
    codes = np.zeros((len(tokens), 64))
    for code, token in zip(codes, tokens, strict=True):
        for entry in token.factors:
            code[entry.factor] = entry.activation
    return codes


@pytest.mark.parametrize("family", ["bert", "gpt2"])
@pytest.mark.parametrize("preset", [(), ("lasso",)])
def test_a_stored_window_gives_its_stored_activations(runs, family, preset):
    run = runs(family, *preset)
    windows = run.windows().to_pylist()[::11]
    rows = np.concatenate([window["first_token"] + np.arange(window["tokens"]) for window in windows])
    tokens = run.inspect([window["text"] for window in windows])
    for layer in run.layers:
        assert_same_codes(run, dense([t for t in tokens if t.layer == layer]), run.codes(layer)[rows].toarray())


def test_the_unexplained_share_is_that_of_the_true_state(either, lasso):
    run, text = either, "The king left the city."
    states = (tiny.direct_states("bert", *tiny.make("bert"), text)[2] - run.mean[2]) / run.scale[2]
    tokens = run.inspect(text, layer=2)
    expected = np.square(states - dense(tokens) @ run.atoms).sum(axis=1) / np.square(states).sum(axis=1)
    assert [token.unexplained for token in tokens] == pytest.approx(expected, rel=1e-3)
    gains = np.array([token.unexplained - token.unexplained_refit for token in tokens if token.factors])
    assert (gains > 0).all() if run is lasso else gains == pytest.approx(0, abs=1e-5)


def test_long_text_keeps_true_offsets(run):
    text = "  😀 " + " ".join(tiny.sentences(30)) + " Zebra!"
    tokens = run.inspect(text, layer=1)
    assert len(tokens) > 3 * tiny.POSITIONS
    assert "".join(text[token.start : token.end] for token in tokens) == "".join(text.split())
    [word] = run.inspect(text, "zebra", layer=1)
    assert (word.start, word.piece) == (text.index("Zebra"), "Z")
    assert_same_codes(run, dense([word]), dense([token for token in tokens if token.start == word.start]))


def test_two_uses_of_a_word_are_told_apart(run):
    uses = run.inspect(["She left the city.", "The old king turned to the left."], "left", layer=3)
    codes = dense(uses)
    for use, lead in zip(uses, (codes[0] - codes[1], codes[1] - codes[0]), strict=True):
        assert [entry.factor for entry in use.distinctive] == np.argsort(-lead)[: np.sum(lead > 0)].tolist()
        assert use.similarity == pytest.approx(codes[0] @ codes[1] / np.prod(np.linalg.norm(codes, axis=1)))
    assert [use.row for use in uses] == [0, 1] and uses[0].distinctive


def test_questions_that_have_no_answer(run, saved, monkeypatch):
    monkeypatch.setattr(inspection, "MOST_STATES", 20)
    for arguments, message in [
        ((["She left.", "He went."], "left"), "'left' is not in the text 'He went.'"),
        ((" ",), "no tokens"),
        (([],), "at least one"),
        (([3],), "must be a string"),
        (("a " * 600_000,), "1,000,000 characters"),
        (("a " * 6,), "Give `layer`"),
    ]:
        with pytest.raises(FactorizeError, match=message):
            run.inspect(*arguments)
    with pytest.raises(FactorizeError, match="differs in its weights"):
        factorize.open_run(run, model=saved("bert", seed=1)).inspect("She left.")


def test_the_command(run, cli):
    rows = cli("inspect", run, "She left.", "--json").json
    assert [(row["start"], row["layer"]) for row in rows] == [(s, layer) for s in (0, 4, 8) for layer in run.layers]
    first = str(rows[7]["factors"][0]["factor"])
    assert first in cli("inspect", run, "She left.").out.split()
    assert first in cli("inspect", run, "She left.", "--word", "left", "--layer", 3).out.split()
    assert "[b]\ufffd" in cli("inspect", run, "[b]\x1b left", "He left.", "--word", "left").out

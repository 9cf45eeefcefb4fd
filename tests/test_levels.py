import numpy as np
import pytest
import tiny
import torch
from exact import exact_codes

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.model.loading import adopt_model
from factorize.model.spans import Span, SpanReader, masked_states
from factorize.questions.levels import question as levels

SHARE = 0.85  # a tiny random model has half of any activation with no context at all


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_cut_span_keeps_its_positions(family):
    model = adopt_model(tiny.make(family))
    long, short = (table[:, 0] for table in model.tokenizer([" ".join(tiny.WORDS[:30]), " ".join(tiny.WORDS[:9])]))
    spans, reader = [Span(long, 20, 18, 23), Span(short, 3, 3, 4), Span(short, 3, 0, len(short))], SpanReader(model)
    assert reader.cuts == (family != "t5")
    np.testing.assert_allclose(reader.states(spans, 3), masked_states(model, spans, 3), atol=1e-4)
    np.testing.assert_allclose(reader.states(spans, 3)[2], model.states([short], [3])[0, 3], atol=1e-4)
    np.testing.assert_allclose(reader.states(spans, 0)[0], model.states([long], [0])[0, 20], atol=1e-5)
    changed = Span(np.r_[long[1:19], long[18:23], long[: len(long) - 23]], 20, 18, 23)
    np.testing.assert_allclose(reader.states([changed], 3)[0], reader.states(spans, 3)[0], atol=1e-4)


def direct_reach(run, pair, context):
    ids, (model, _) = torch.tensor([pair[1](context.text)["input_ids"]]), pair
    token = 1 + context.token - run.windows()["first_token"][context.window].as_py()
    distance, whole = (torch.arange(ids.shape[1]) - token).abs(), max(token - 1, ids.shape[1] - 2 - token)
    distance[[0, -1]] = 0
    for radius in [radius for radius in (0, 1, 2, 4, 8, 16, 32) if radius < whole]:
        with torch.no_grad():
            states = model.bert(ids, (distance <= radius)[None].long(), output_hidden_states=True).hidden_states
        state = (states[context.layer][0, [token]].numpy() - run.mean[context.layer]) / run.scale[context.layer]
        if exact_codes(run, state, context.layer)[0][0, context.factor] >= SHARE * context.activation:
            return radius
    return whole


def test_reach_equals_a_direct_computation_and_is_stored(copy, monkeypatch):
    monkeypatch.setattr(levels, "RETURNED_SHARE", SHARE)
    later, pair = [factor.factor for factor in copy.factors("mid-high")], tiny.make("bert")
    measured = copy.levels(contexts=5)
    assert [factor.factor for factor in measured] == later
    for factor in sorted(measured, key=lambda factor: -sum(factor.reaches))[:4]:
        assert factor.reaches == [direct_reach(copy, pair, c) for c in copy.top_contexts(factor.factor, n=5)]
        assert factor.reach == np.median(factor.reaches) and any(factor.reaches)
    opened = factorize.open_run(copy, model="/gone")
    assert opened.factors("mid-high") == [] and opened.levels(contexts=5) == measured
    assert [(f.level, f.reach) for f in map(opened.factor, later)] == [(f.level, f.reach) for f in measured]


def test_the_rule():
    assert levels.conclude([0, 8, 8, 64, 64], low=False).level == "mid"
    assert levels.conclude([0, 8, 9, 64, 64], low=False).level == "high"
    assert levels.conclude([64] * 5, low=True).level == "low"


def test_it_resumes_and_measures_only_what_is_missing(copy, monkeypatch):
    measure, asked = levels.context_reaches, []
    monkeypatch.setattr(levels, "_BATCH_CONTEXTS", 10)
    monkeypatch.setattr(levels, "context_reaches", lambda *given: asked.extend(given[-1]) or measure(*given))

    def crash(event):
        if event.done >= 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        copy.levels(range(8), contexts=5, progress=crash)
    assert 2 <= sum(factor.reach is not None for factor in copy.factors()) < 8
    assert {len(factor.reaches) for factor in copy.levels(range(8), contexts=7)} == {7}
    assert sorted(asked) == [(factor, rank) for factor in range(8) for rank in range(7)]


def test_fewer_than_five_contexts_give_no_reach(run, tmp_path):
    small = factorize.create_run(out=tmp_path, texts=tiny.sentences(4), dictionary=run.path)
    with pytest.warns(FactorizeWarning, match="fewer than 5"):
        assert {(factor.reach, factor.level) for factor in small.levels()} == {(None, "mid-high")}
    with pytest.raises(FactorizeError, match="contexts must be at least 5"):
        run.levels(contexts=4)


def test_the_command(copy, cli):
    found = cli("levels", copy, "--factor", "3,1", "--json").json
    assert [(row["factor"], len(row["reaches"])) for row in found] == [(3, 12), (1, 12)]
    assert f"reach {found[0]['reach']:g}," in cli("top", copy, 3).out
    assert "mid-high" not in cli("levels", copy).err
    assert cli("factors", copy, "--level", "mid", "--json").json

"""Training on a stream of states, of which only a sample is stored."""

import numpy as np
import pytest
import tiny

import factorize
from factorize.pipeline import stream, train
from factorize.store.states import bytes_per_token

TOKEN_BYTES = bytes_per_token(tiny.DEPTH + 1, tiny.WIDTH)


@pytest.fixture(autouse=True)
def small_buffer(monkeypatch):
    monkeypatch.setattr(stream, "BUFFER_BYTES", 2400 * TOKEN_BYTES)
    monkeypatch.setattr(stream, "_SAMPLED_TOKENS", 2000)
    monkeypatch.setattr(stream, "_SAMPLED_STATES", 0)


@pytest.mark.parametrize("preset", [None, "lasso"])
def test_a_stream_sees_each_window_once_and_fits_as_stored_states_do(make_run, runs, monkeypatch, preset):
    seen, chunk = [], stream.Stream._chunk

    def counted(self, number):
        assert len(self._chunks) < 4
        seen.extend(self._windows[number])
        return chunk(self, number)

    monkeypatch.setattr(stream.Stream, "_chunk", counted)
    run, stored = make_run(preset=preset, disk_budget=4000 * TOKEN_BYTES), runs("bert", preset)
    assert (run.info().settings["states"], stored.info().settings["states"]) == ("stream", "store")
    training = np.flatnonzero(~run.windows()["held_out"].to_numpy())
    assert {*seen} <= {*training} and len({*seen}) == len(seen) > 0.9 * len(training)
    assert run.info().stages["collect"]["bytes"] < stored.info().stages["collect"]["bytes"] / 2
    ours, theirs = (own.evaluate(texts=tiny.passages(100, 5), loss_tokens=0).fvu for own in (run, stored))
    assert ours == pytest.approx(theirs, abs=0.02)


def test_a_stream_resumes_to_the_same_atoms(make_run, monkeypatch):
    whole, calls, chunk = make_run("whole", states="stream"), [], stream.Stream._chunk

    def failing(self, number):
        if len(calls) == 6:
            calls.append(None)
            raise KeyboardInterrupt
        calls.append(number)
        return chunk(self, number)

    monkeypatch.setattr(train, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(stream.Stream, "_chunk", failing)
    with pytest.raises(KeyboardInterrupt):
        make_run(states="stream")
    np.testing.assert_array_equal(make_run(states="stream").atoms, whole.atoms)
    assert calls[7] > 0, "it went on from its checkpoint"


def test_what_cannot_stream_is_refused(make_run):
    with pytest.raises(factorize.FactorizeError, match="learns from stored states"):
        make_run(states="stream", encoder="per-tier")
    with pytest.raises(factorize.FactorizeError, match="does nothing for sentences"):
        make_run(states="stream", unit="sentence")

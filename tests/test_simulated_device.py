"""The GPU's path, on a simulated device that fails on mixed devices and counts waits and transfers.

The device cannot be taken out of a process again, so each test runs in one of its own.
"""

import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import SMALL
from exact import assert_close, assert_same_codes
from forking import fork, needs_linux
from test_solvers import problem

import factorize
from benchmarks.simulated_device import NAME, Memory, counts
from factorize.learning.learner import Learner
from factorize.pipeline import prepare, train
from factorize.pipeline.on_device import in_groups
from factorize.solvers.choice import make_refit_solver
from factorize.solvers.fista import FistaSolver
from factorize.solvers.problem import violation

pytestmark = needs_linux


def in_a_process(test):
    """The test gets the fixtures `run`, `corpus` and `tmp_path`, the first as a path."""

    def launch(run, corpus, tmp_path):
        program = f"""
            import sys, torch
            sys.path[:0] = {[str(Path(__file__).parent), str(Path(__file__).parent.parent)]}
            from benchmarks.simulated_device import install
            import test_simulated_device as tests
            install()
            torch.set_num_threads(1)
            tests.prepare.SHARD_BYTES = {prepare.SHARD_BYTES}
            tests.{test.__name__}.body(*map(tests.Path, sys.argv[1:]))
        """
        status = fork(tmp_path / "log", program, [run.path, corpus, tmp_path])
        assert status == 0, (tmp_path / "log").read_text()

    launch.body = test
    return launch


def counted(work, *arguments, **keywords):
    counts.clear()
    return work(*arguments, **keywords), counts.copy()


def watching(owner, method, note):
    """Return a list that gets `note(*arguments)` for each call of the method."""
    notes, original = [], getattr(owner, method)
    setattr(owner, method, lambda *given: notes.append(note(*given)) or original(*given))
    return notes


def assert_as_on_the_cpu(ours, corpus, out):
    theirs = factorize.create_run(corpus, out, dictionary=ours.path, device="cpu", tol=SMALL["tol"])
    np.testing.assert_allclose(ours.importance, theirs.importance, atol=0.05)
    for layer in ours.layers:
        assert_same_codes(ours, ours.codes(layer).toarray(), theirs.codes(layer).toarray())


@in_a_process
def test_the_device_keeps_a_gpus_rules(*_):
    there, here = torch.ones(3, device=NAME), torch.ones(3)
    for mixed in (lambda: there + here, lambda: here[there > 0], lambda: torch.cat([here, there])):
        with pytest.raises(RuntimeError, match="two devices"):
            mixed()
    with pytest.raises(TypeError):
        there.numpy()
    waiting = [
        there.tolist,
        there.cpu,
        there.nonzero,
        there.sum().item,
        lambda: there[there > 0],
        lambda: here.to(NAME),
    ]
    assert [counted(work)[1]["waits"] for work in waiting] == [1] * 6
    assert counted(lambda: (there @ here.to(NAME, non_blocking=True)).exp())[1]["waits"] == 0


@in_a_process
def test_a_batch_is_coded_with_few_waits_and_two_transfers_of_its_own(*_):
    states, atoms = problem(500, 600, 256, shared=0.1)
    found, seen = counted(factorize.sparse_encode, states, atoms, 1.7, device=NAME)
    assert violation(states, atoms, found.codes, 1.7).max() <= 1e-2 and found.codes.nnz > 500 * 15
    assert seen["waits"] <= 8 and seen["uploads"] == 2 and seen["download bytes"] < 0.5 * states.nbytes
    refitted, seen = counted(make_refit_solver(atoms, None, "auto", NAME).solve, states, 1.7, 1e-4)
    expected = make_refit_solver(atoms, None, "auto", "cpu").solve(states, 1.7, 1e-4).codes
    assert seen["waits"] <= 20 and (abs(refitted.codes - expected).max(axis=1).toarray() < 1e-3).mean() > 0.95


@pytest.mark.slow
@in_a_process
def test_a_whole_run_takes_shards_together_and_brings_back_only_codes(run, corpus, out):
    model, cpu = factorize.open_run(run).info().model, factorize.open_run(run).info()
    ours, seen = counted(factorize.collect, corpus, out / "run", model=model, device=NAME, **SMALL)
    state_bytes = sum(path.stat().st_size for path in (out / "run/states").iterdir())
    assert len(list((out / "run/states").iterdir())) > 3 and seen["download bytes"] < 1.5 * state_bytes

    waits = watching(Learner, "learn", lambda _, states, *rest: (states.device.type, counts["waits"]))
    factorize.train(ours.path, device=NAME)
    assert {device for device, _ in waits} == {NAME} and np.median(np.diff([count for _, count in waits])) <= 10

    batches = watching(FistaSolver, "code_batch", lambda _, states, *rest: len(states))
    ours, seen = counted(factorize.encode, ours.path, device=NAME)
    assert batches == [cpu.tokens * len(ours.layers)] and seen["waits"] <= 20
    assert seen["upload bytes"] < 1.3 * state_bytes
    assert ours.info().held_out["fvu"] == pytest.approx(cpu.held_out["fvu"], rel=0.2)  # as between seeds
    assert_as_on_the_cpu(ours, corpus, out / "cpu")


@pytest.mark.slow
@in_a_process
def test_a_run_whose_states_are_partly_stored_halves_its_batches_on_running_out(run, corpus, out):
    Memory.largest = 100_000_000
    ours = factorize.create_run(corpus, out / "run", dictionary=run, device=NAME, disk_budget="1MB", tol=SMALL["tol"])
    assert counts["refusals"] > 0
    assert_as_on_the_cpu(ours, corpus, out / "cpu")


def test_groups_of_shards_halve_when_memory_runs_out():
    def work(shards):
        if len(shards) > 2:
            raise torch.OutOfMemoryError
        return sum(shards)

    groups = list(in_groups([0, 2, 3, 4, 5], np.full(6, 10), 45, work))
    assert groups == [([0, 2], 2), ([3, 4], 7), ([5], 5)]


@pytest.mark.slow
@in_a_process
def test_the_best_recipe_learns_and_codes_on_the_device(run, corpus, out):
    arrays = watching(Learner, "learn", lambda learner, states, *_: (learner.state.atoms, states))
    make = functools.partial(factorize.train, run, preset="best", tiers="4,12", steps=10)
    ours = factorize.encode(make(out / "ours", device=NAME), device=NAME)
    assert {array.device.type for pair in arrays for array in pair} == {NAME}
    theirs = factorize.encode(factorize.train(run, out / "theirs", dictionary=ours.path, device="cpu"), device="cpu")
    assert (abs(ours.codes(2) - theirs.codes(2)).max(axis=1).toarray() < 0.01).mean() > 0.9
    assert ours.info().held_out["fvu"] == pytest.approx(
        make(out / "cpu", device="cpu").info().held_out["fvu"], rel=0.15
    )


@pytest.mark.slow
@in_a_process
def test_a_checkpoint_resumes_on_another_device(run, corpus, out):
    train.CHECKPOINT_SECONDS, settings, reports = 0, {"steps": 6, "penalty": 1.3}, []
    unbroken = factorize.train(run, out / "unbroken", device="cpu", progress=reports.append, **settings)
    steps = [report.done for report in reports if report.task == "train"]
    middle = len(steps) // 2

    def interrupt(report):
        if report.task == "train" and report.done == steps[middle]:
            raise KeyboardInterrupt

    for first, second in ((NAME, "cpu"), ("cpu", NAME)):
        with pytest.raises(KeyboardInterrupt):
            factorize.train(run, out / "run", device=first, progress=interrupt, **settings)
        reports.clear()
        resumed = factorize.train(out / "run", device=second, progress=reports.append)
        later = [report.done for report in reports if report.task == "train" and report.done]
        assert later[0] >= steps[middle] and set(later) >= set(steps[middle + 1 :])
        assert resumed.info().held_out["objective"] == pytest.approx(unbroken.info().held_out["objective"], rel=0.01)
        shutil.rmtree(out / "run")


@pytest.mark.slow
@in_a_process
def test_questions_are_answered_on_the_device(run, corpus, out):
    text = "The king left the old city."
    ours, theirs = (factorize.open_run(shutil.copytree(run, out / name), device=name) for name in (NAME, "cpu"))
    assert_close(ours.encode(text).codes(2).toarray(), theirs.encode(text).codes(2).toarray())
    fits = [own.evaluate(corpus, layers=2, max_tokens=500).fvu for own in (ours, theirs)]
    outputs = [own.attribute("The king [MASK].", layers=[1, 2]).factors[0].effect for own in (ours, theirs)]
    assert fits[0] == pytest.approx(fits[1], 0.01) and outputs[0] == pytest.approx(outputs[1], 0.02)
    states = torch.randn(5, 32, generator=torch.Generator().manual_seed(0))
    assert_close(ours.module(2).encode(states.to(NAME)).cpu().numpy(), theirs.module(2).encode(states).numpy())

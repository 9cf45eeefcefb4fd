"""Several ranks, on loopback."""

import json
import os
import socket
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from conftest import SMALL, Outcome, checksums
from forking import fork, needs_linux
from test_runs import assert_close

import factorize
from factorize.pipeline import prepare

pytestmark = needs_linux

PRELUDE = """
import glob, os, signal, sys, time
import factorize, torch
torch.set_num_threads(1)
from factorize.cli.app import main
from factorize.pipeline import prepare, train
prepare.SHARD_BYTES, train.CHECKPOINT_SECONDS = {shard_bytes}, 0
rank = int(os.environ["RANK"])
"""


LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.fixture
def launch(tmp_path):
    """With the variables that torchrun sets, but without its seconds of imports in every rank."""

    def launch(ranks, body, *arguments):
        job = {**LOOPBACK, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": str(ranks)}
        variables = [{**job, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)]
        program = PRELUDE.format(shard_bytes=prepare.SHARD_BYTES) + textwrap.dedent(body)
        return Outcome(fork(tmp_path / "log", program, arguments, variables), "", (tmp_path / "log").read_text())

    return launch


def flags(settings):
    return [part for name, value in settings.items() for part in (f"--{name}", value)]


def test_two_ranks_give_what_one_gives(launch, run, make_run, saved, corpus, tmp_path):
    fixed = {**SMALL, "sparsity": None, "penalty": 1.3}
    applied = {"dictionary": str(run.path), "contexts": 12, "tol": SMALL["tol"]}
    jobs = {
        "trained": SMALL,
        "fixed": fixed,
        "applied": applied,
        "top": {**applied, "codes": "top", "disk_budget": "500kB"},
    }
    body = f"""
        for name, settings in {jobs!r}.items():
            made = factorize.create_run(sys.argv[1], sys.argv[2] + "/" + name, model=sys.argv[3], **settings)
            assert made.top_contexts(0)
    """
    outcome = launch(2, body, corpus, tmp_path, saved("bert"))
    assert outcome.status == 0, outcome.err
    trained, at_penalty, applied, top = (factorize.open_run(tmp_path / name) for name in jobs)

    assert trained.tokens().equals(run.tokens()) and trained.penalty == pytest.approx(run.penalty, rel=0.02)
    alone = make_run("alone", **fixed)
    assert at_penalty.info().held_out["objective"] == pytest.approx(alone.info().held_out["objective"], rel=0.005)
    for layer in run.layers:
        assert_close(applied.codes(layer).toarray(), run.codes(layer).toarray())
    # With little disk, states are computed again without rounding, so that run is compared with its like.
    top_alone = factorize.create_run(corpus, tmp_path / "top alone", **jobs["top"])
    for other, like in ((applied, run), (top, top_alone)):
        np.testing.assert_allclose(other.importance, like.importance, atol=0.02)
        assert [f.density for f in other.factors()] == pytest.approx([f.density for f in like.factors()], abs=1e-3)
        for factor in range(64):
            ours, theirs = (each.top_contexts(factor, 2, 12) for each in (other, like))
            assert [c.activation for c in ours] == pytest.approx([c.activation for c in theirs], abs=0.05)
            assert len({c.token for c in ours} ^ {c.token for c in theirs}) <= 4  # near-ties may swap
        assert other.search(factors=0)


def test_two_ranks_learn_tiers_as_one_does(launch, run, tiered, tmp_path):
    outcome = launch(2, "main()", "train", run.path, "--out", tmp_path / "two", "--preset", "best", "--tiers", "4,12")
    assert outcome.status == 0, outcome.err
    two = factorize.open_run(tmp_path / "two")
    assert (two.atoms[:4] * tiered.atoms[:4]).sum(axis=1).min() > 0.95
    assert two.info().held_out["fvu"] == pytest.approx(tiered.info().held_out["fvu"], rel=0.05)


@pytest.mark.slow
def test_two_ranks_learn_and_code_with_fista_in_a_group_that_the_program_has_started(launch, run, tmp_path):
    """The program's group gives up after a second, as NCCL's does after ten minutes. The leader takes longer."""
    recipes = {
        "default": {"penalty": 1.3},
        "flat": {"preset": "lasso", "penalty": 1.3},
        "tiered": {"preset": "best", "tiers": "4,12", "steps": 10},
    }
    body = f"""
        from datetime import timedelta
        from torch import distributed
        distributed.init_process_group("gloo")
        distributed.group.WORLD._get_backend(torch.device("cpu"))._set_default_timeout(timedelta(seconds=1))
        fit = train.fit_normalization
        train.fit_normalization = lambda *given: time.sleep(2) or fit(*given)
        for name, recipe in {recipes!r}.items():
            factorize.encode(factorize.train(sys.argv[1], sys.argv[2] + "/" + name, solver="fista", **recipe))
    """
    outcome = launch(2, body, run.path, tmp_path)
    assert outcome.status == 0, outcome.err
    # With tiers, another solver moves the objective about as far as another seed does, which is 1%.
    recipes["default"]["solver"] = "fista"
    for name, figure, share in (("default", "objective", 0.01), ("flat", "objective", 0.01), ("tiered", "fvu", 0.1)):
        two, one = factorize.open_run(tmp_path / name), factorize.train(run, tmp_path / f"one-{name}", **recipes[name])
        assert two.info().held_out[figure] == pytest.approx(one.info().held_out[figure], rel=share)
        assert two.info().worst_violation <= SMALL["tol"] and two.codes(2).nnz > two.info().tokens


def test_a_killed_job_resumes_with_other_numbers_of_ranks(launch, run, saved, corpus, tmp_path):
    out = tmp_path / "run"
    arguments = ["run", corpus, "--out", out, "--model", saved("bert"), *flags(SMALL), "--json"]

    def states():
        return [stage["state"] for stage in factorize.open_run(out).info().stages.values()]

    def killed_at(ranks, module, owner, method, call, written="manifest.json"):
        body = f"""
            from factorize.{module} import {owner}
            calls, original = [], {owner}.{method}
            def dying(*given):
                calls.append(1)
                if rank == 1 and len(calls) == {call}:
                    while not glob.glob({str(out / written)!r}):  # another thread writes
                        time.sleep(0.01)
                    os.kill(os.getpid(), signal.SIGKILL)
                return original(*given)
            {owner}.{method} = dying
            main()
        """
        assert launch(ranks, body, *arguments).status != 0

    killed_at(2, "pipeline", "collect", "state_arrays", 2)
    assert states() == ["started", "planned", "planned", "planned"]
    killed_at(3, "learning.learner", "Learner", "learn", 12)
    assert states()[1] == "started" and (out / "scratch/learner.h5").exists()
    killed_at(2, "pipeline.shard_coder", "ShardCoder", "encode", 2, written="codes/*.h5")
    assert states()[2] == "started" and list(out.glob("codes/*.h5"))

    resumed = factorize.index(factorize.encode(out))
    assert resumed.tokens().equals(run.tokens()) and resumed.penalty == pytest.approx(run.penalty, rel=0.02)
    assert resumed.info().held_out["objective"] == pytest.approx(run.info().held_out["objective"], rel=0.02)
    again = factorize.encode(factorize.train(out, tmp_path / "again", dictionary=out))
    assert checksums(again).items() <= checksums(resumed).items()


def test_one_ranks_failure_ends_the_job_with_its_cause(launch, run, tmp_path):
    body = """
        from pathlib import Path
        def full(path, mode="r", *others, original=Path.open, **keywords):
            if mode == "wb":
                raise OSError(28, "No space left on device")
            return original(path, mode, *others, **keywords)
        if rank == 1:
            Path.open = full
        main()
    """
    other = factorize.train(run, tmp_path / "run", steps=2)
    outcome = launch(2, body, "encode", other.path)
    assert outcome.status != 0 and "error on rank 1: Cannot write" in outcome.err
    assert "No space left" in outcome.err

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*torchrun, f"--master-port={free_port()}", "-m", "factorize", "encode", other.path, "--json"]
    outcome = subprocess.run(command, env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=300)
    assert json.loads(outcome.stdout)["stages"]["encode"]["state"] == "finished"  # printed once, by the leader


def test_two_ranks_stream_their_own_windows(launch, run, saved, corpus, tmp_path):
    body = f"""
        from factorize.pipeline import stream
        stream.BUFFER_BYTES, stream._SAMPLED_TOKENS, stream._SAMPLED_STATES = 500_000, 2000, 0
        chunk = stream.Stream._chunk

        def noting(self, number):
            with open(sys.argv[2] + f"-{{rank}}.txt", "a") as file:
                print(*self._windows[number], file=file)
            return chunk(self, number)

        stream.Stream._chunk = noting
        factorize.create_run(sys.argv[1], sys.argv[2], model=sys.argv[3], states="stream", **{SMALL!r})
    """
    outcome = launch(2, body, corpus, tmp_path / "run", saved("bert"))
    assert outcome.status == 0, outcome.err
    read = [int(own) for rank in range(2) for own in (tmp_path / f"run-{rank}.txt").read_text().split()]
    assert sorted(read) == np.flatnonzero(~run.windows()["held_out"].to_numpy()).tolist()
    assert factorize.open_run(tmp_path / "run").info().held_out["fvu"] == pytest.approx(
        run.info().held_out["fvu"], abs=0.02
    )

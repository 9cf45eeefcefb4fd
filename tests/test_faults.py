"""Bad input is refused before anything is made, and a crash loses nothing."""

import errno
import json
import random
import shutil
import signal
from pathlib import Path

import h5py
import pytest
import tiny
import torch
from conftest import SMALL, checksums, flip_a_bit
from forking import fork, needs_linux

import factorize
from factorize import FactorizeError
from factorize.learning.learner import Learner
from factorize.pipeline import prepare, train
from factorize.store.arrays import ArrayFile
from factorize.store.writer import locked


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"texts": ["", " \n"]}, "corpus is empty"),
        ({"texts": [3]}, "item 0 is of type int"),
        ({"texts": tiny.sentences(3)}, "fewer than the 64 factors.*lower `factors`"),
        ({"disk_budget": "10kB"}, "a larger `disk_budget`"),
        ({"max_tokens": 1}, "less than one window"),
        ({"layers": [2, 4]}, "layers 0 to 3"),
        ({"window": 49}, "from 3 to 48"),
        ({"sparsity": 32}, "cannot be reached"),
        ({"model": "./nowhere"}, "no model folder"),
    ],
)
def test_a_refused_run_leaves_nothing_behind(make_run, tmp_path, change, message):
    with pytest.raises(FactorizeError, match=message):
        make_run(**change)
    assert list(tmp_path.iterdir()) == []


def test_nan_states_name_their_layer(make_run):
    network, tokenizer = tiny.make("bert")
    with torch.no_grad():
        network.bert.encoder.layer[1].output.dense.bias[0] = torch.nan
    with pytest.raises(FactorizeError, match="NaN or infinite states at layer 2"):
        make_run(model=(network, tokenizer))


def test_a_disk_that_is_too_small_is_refused_at_the_start(make_run, monkeypatch):
    monkeypatch.setattr("factorize.pipeline.forecast.free_bytes", lambda _: 10**6)
    with pytest.raises(FactorizeError, match=r"has 1\.0 MB free"):
        make_run()


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_finished_run_is_left_alone_and_other_settings_are_named(run, make_run, saved):
    before = snapshot(run.path)
    make_run(run.path)
    factorize.train(run.path)
    for change, message in [
        ({"factors": 32, "seed": 1}, "`factors` is 64, not 32; `seed` is 0, not 1"),
        ({"sparsity": None, "penalty": 1}, "`penalty` is not set, not 1"),
        ({"layers": "1,2"}, "`layers` is 0,1,2,3, not 1,2"),
        ({"texts": tiny.passages(199)}, "another corpus"),
        ({"model": saved("gpt2")}, "is not the one"),
    ]:
        with pytest.raises(FactorizeError, match=message):
            make_run(run.path, **change)
    assert snapshot(run.path) == before


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_that_is_not_a_run_is_never_touched(run, make_run, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(FactorizeError, match="not a run"):
        make_run(tmp_path)
    with pytest.raises(FactorizeError, match="not a run"):
        factorize.train(run, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_second_writer_is_refused_and_a_reader_is_not(make_run):
    encoded = factorize.encode(factorize.train(make_run(call=factorize.collect)))
    with locked(encoded.path):
        with pytest.raises(FactorizeError, match="Another process"):
            make_run()
        assert factorize.open_run(encoded.path).top_contexts(0)


class FullDisk:
    """Lets `room` writes through, then leaves half a file and fails."""

    def __init__(self, monkeypatch, room):
        self.room, original = room, Path.open

        def limited(path, mode="r", *others, **keywords):
            stream = original(path, mode, *others, **keywords)
            self.room -= mode == "wb"
            if mode == "wb" and self.room < 0:
                with stream:
                    stream.write(b"half")
                raise OSError(errno.ENOSPC, "No space left on device")
            return stream

        monkeypatch.setattr(Path, "open", limited)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"codes": "top", "contexts": 2, "disk_budget": "900kB"}])
def test_a_disk_that_fills_at_any_write_resumes_to_the_same_files(make_run, monkeypatch, tmp_path, settings):
    monkeypatch.setattr(train, "CHECKPOINT_SECONDS", 0)
    settings = {**settings, "steps": 4, "model": tiny.make("bert")}
    disk = FullDisk(monkeypatch, 10**6)
    expected = checksums(make_run("whole", **settings))
    failures, spare = 0, 0

    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "broken").rglob("*.*") if path.suffix != ".txt"}

    # Each attempt has room for one write more than the last, until that gets it further.
    while True:
        disk.room, before = spare, contents()
        try:
            run = make_run("broken", **settings)
            break
        except FactorizeError as error:
            assert "No space left" in str(error)
        failures, spare = failures + 1, 1 if contents() != before else spare + 1
    assert checksums(run) == expected and failures > 25
    assert {str(path.relative_to(run.path)) for path in run.path.rglob("*.*")} - {".lock", "manifest.json"} == set(
        expected
    )


def test_training_without_tiers_resumes_from_its_checkpoint(make_run, lasso, monkeypatch):
    monkeypatch.setattr(train, "CHECKPOINT_SECONDS", 0)

    def interrupt(event):
        if event.task == "train" and event.done == 13:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_run(preset="lasso", progress=interrupt)
    steps, learn = [], Learner.learn
    monkeypatch.setattr(Learner, "learn", lambda self, *given: (steps.append(self.step), learn(self, *given)))
    resumed = make_run()
    assert steps == list(range(13, 20)) and checksums(resumed) == checksums(lasso)
    assert resumed.info().curve == lasso.info().curve


KILLED = """
import json, os, signal, sys
import factorize
from factorize.pipeline import prepare, train
arguments, prepare.SHARD_BYTES, moment = json.loads(sys.argv[1])
train.CHECKPOINT_SECONDS = 0
def dying(descriptor):
    global moment
    if (moment := moment - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = dying
factorize.create_run(**arguments)
"""


@needs_linux
def test_kill_9_at_random_moments_resumes_to_the_same_files(run, make_run, saved, corpus, tmp_path):
    arguments = {"corpus": str(corpus), "out": str(tmp_path / "run"), "model": saved("bert"), "device": "cpu", **SMALL}
    rng = random.Random(0)
    moments = [1, 5, *(rng.randint(8, 20) for _ in range(8))]
    statuses = [fork(tmp_path / "log", KILLED, [json.dumps([arguments, prepare.SHARD_BYTES, at])]) for at in moments]
    assert statuses.count(-signal.SIGKILL) >= 8 and set(statuses) <= {0, -signal.SIGKILL}
    assert checksums(make_run()) == checksums(run) and not list((tmp_path / "run").rglob("*.partial"))


def test_a_damaged_file_or_a_newer_format_is_not_read(run, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "copy")
    flip_a_bit(copy / "codes/00001.h5")
    with pytest.raises(FactorizeError, match=r"codes/00001\.h5 .* is damaged"):
        factorize.open_run(copy).codes(0)
    manifest = copy / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format_version": 99}))
    with pytest.raises(FactorizeError, match="format version 99"):
        factorize.open_run(copy)


@pytest.mark.parametrize("name", ["link", "raw", "virtual", "hollow"])
def test_hdf5_that_reaches_outside_or_inflates_is_refused(tmp_path, name):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["secret"] = [1, 2, 3]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["link"] = h5py.ExternalLink(tmp_path / "other.h5", "secret")
        file.create_dataset("raw", (3,), "u1", external=[(tmp_path / "other.h5", 0, 3)])
        layout = h5py.VirtualLayout((3,), "i8")
        layout[:] = h5py.VirtualSource(tmp_path / "other.h5", "secret", (3,))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("hollow", (10**12,), "f4")
    with ArrayFile(tmp_path / "a.h5") as file, pytest.raises(FactorizeError, match="no plain array"):
        file.dataset(name)

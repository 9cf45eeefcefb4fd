"""After a full disk, Ctrl-C or SIGTERM, the run is as it was, and no partial output has its name."""

import ctypes
import errno
import signal

import numpy as np
import pytest
from conftest import checksums
from forking import fork, needs_linux
from numba import njit

import factorize
from factorize import FactorizeError, FactorizeWarning
from factorize.signals import uninterrupted
from factorize.threads import map_blocks

EXPORT = """
import itertools, os, resource, signal, sys
import factorize
from factorize.cli.app import main
from factorize.formats import array_formats, selection
run, format, out, fault, amount = sys.argv[1:]
if fault == "room":
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(amount), int(amount)))
else:
    owner, name = (array_formats._UnfailingFile, "write") if format == "hdf5" else (selection.Selection, "describe")
    plain, calls = getattr(owner, name), itertools.count(1)
    def interrupted(*arguments):
        if next(calls) == int(amount):
            os.kill(os.getpid(), getattr(signal, fault))
        return plain(*arguments)
    setattr(owner, name, interrupted)
main(["export", run, "--format", format, "--out", out])
"""


@needs_linux
@pytest.mark.parametrize(
    ("format", "fault", "amount", "status"),
    [
        *(("hdf5", "room", size, 2) for size in (1000, 20_000, 150_000, 500_000)),
        ("parquet", "room", 20_000, 2),
        ("hdf5", "SIGINT", 5, 130),
        ("hdf5", "SIGTERM", 30, -signal.SIGTERM),
        ("csv", "SIGTERM", 20, -signal.SIGTERM),
    ],
)
def test_an_export_that_is_cut_off_leaves_nothing(run, tmp_path, format, fault, amount, status):
    (folder := tmp_path / "exports").mkdir()
    before = checksums(run)
    assert fork(tmp_path / "log", EXPORT, [run.path, format, folder / "out", fault, amount]) == status
    assert not list(folder.iterdir()) and checksums(run) == before and not factorize.verify(run).damaged
    assert "Traceback" not in (log := (tmp_path / "log").read_text()) and ("Cannot write" in log) == (fault == "room")


def test_results_are_given_though_the_disk_has_no_room_for_them(copy, run, cli, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    other = factorize.train(run, tmp_path / "other", seed=1)
    monkeypatch.setattr("os.fsync", full)
    said = cli("evaluate", copy, "--loss-tokens", 0, "--out", tmp_path / "a.png", "--json")
    assert said.json["fvu"] > 0 and "evaluation is not kept" in said.err and "a.png is not written" in said.err
    with pytest.warns(FactorizeWarning, match="not kept"):
        assert copy.compare(other, max_tokens=200).matches
    with pytest.warns(FactorizeWarning, match="not kept"):
        assert copy.levels(copy.highlights(1), contexts=5)[0].reach is not None
    assert not list(copy.path.rglob("results/*/*.json")) and not (tmp_path / "a.png").exists()


@pytest.mark.parametrize("place", ["file/a", "x" * 300])
def test_an_output_that_cannot_be_written_is_refused_before_the_work(run, tmp_path, place):
    (tmp_path / "file").touch()
    work = []
    for call in (
        lambda: run.report(tmp_path / f"{place}.html", progress=work.append),
        lambda: run.evaluate(out=tmp_path / f"{place}.png", progress=work.append),
        lambda: run.export("saelens", tmp_path / place, progress=work.append),
        lambda: factorize.study("outliers", texts=["The king."], run=run, out=tmp_path / place, progress=work.append),
    ):
        with pytest.raises(FactorizeError, match=r"Cannot write|is a file"):
            call()
    assert not work


def test_ctrl_c_inside_a_kernel_is_a_keyboard_interrupt():
    """Handing an array back runs Python code, in which the signal's handler raises."""
    send = ctypes.CDLL(None)["raise"]
    send.argtypes, send.restype = [ctypes.c_int], ctypes.c_int

    @njit(nogil=True)
    def kernel():
        send(2)
        return np.zeros(1), np.zeros(1)

    with pytest.raises(SystemError):
        kernel()
    with pytest.raises(KeyboardInterrupt):
        map_blocks(lambda _: kernel(), 1, 1, 1)


def test_a_signal_that_is_held_back_comes_afterwards():
    done = []
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        signal.raise_signal(signal.SIGINT)
        done.append(True)
    assert done and signal.getsignal(signal.SIGINT) is signal.default_int_handler

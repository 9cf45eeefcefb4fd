"""verify names what is damaged and the command that rebuilds it; prune frees the states."""

import shlex
import shutil

import pytest
from conftest import checksums, flip_a_bit

import factorize
from factorize import FactorizeError

READS = {
    "windows.h5": lambda run: run.tokens(),
    "text/00001.h5": lambda run: run.tokens(),
    "states/00001.h5": lambda run: factorize.train(run, run.path.with_name("branch")),
    "dictionary.h5": lambda run: run.atoms,
    "codes/00000.h5": lambda run: run.codes(0),
    "top/layer-02.h5": lambda run: run.top_contexts(0, 2),
    "factors.h5": lambda run: run.importance,
    "index/layer-01.h5": lambda run: run.search(factors=0, layer=1),
}


def rebuild(cli, path):
    found = cli("verify", path)
    assert found.status == 1
    for line in found.out.split("To rebuild them:")[1].strip().splitlines():
        assert cli(*shlex.split(line)[1:]).status == 0
    assert cli("verify", path, "--json").json["damaged"] == []


@pytest.mark.parametrize("name", READS)
def test_a_damaged_file_is_named_never_read_and_rebuilt_by_the_command_given(cli, run, copy, name):
    flip_a_bit(copy.path / name)
    assert [damage.file for damage in factorize.verify(copy).damaged] == [name]
    with pytest.raises(FactorizeError, match=f"{name} in .* is damaged.*rebuild it"):
        READS[name](copy)
    rebuild(cli, copy.path)
    assert checksums(copy) == checksums(run) and not (copy.path / "scratch").exists()


def test_a_run_that_has_lost_all_but_its_manifest_and_labels_is_rebuilt(cli, run, copy):
    copy.label(3, "kept")
    for name in checksums(run):
        (copy.path / name).unlink()
    rebuild(cli, copy.path)
    assert checksums(copy) == checksums(run) and copy.factor(3).label == "kept"


def test_text_is_rebuilt_from_a_corpus_that_has_moved_and_from_no_other(copy, corpus, tmp_path):
    (copy.path / "text/00000.h5").write_bytes(b"")
    with pytest.raises(FactorizeError, match="its corpus is needed"):
        factorize.collect(out=copy.path)
    with pytest.raises(FactorizeError, match="another corpus"):
        factorize.collect(texts=["The king left."], out=copy.path)
    mended = factorize.collect(shutil.copy(corpus, tmp_path / "moved.txt"), copy.path)
    assert factorize.verify(mended).damaged == [] and mended.tokens()["source"][0]["file"].as_py().endswith("moved.txt")


def test_a_dictionary_that_trains_otherwise_is_not_put_under_the_old_codes(copy, monkeypatch):
    flip_a_bit(copy.path / "dictionary.h5")
    monkeypatch.setattr("factorize.learning.learner._MAX_RATE", 0.3)
    with pytest.raises(FactorizeError, match="comes out otherwise"):
        factorize.train(copy)


def test_codes_that_come_out_otherwise_get_a_new_index(copy, monkeypatch):
    flip_a_bit(copy.path / "codes/00000.h5")
    monkeypatch.setattr("factorize.pipeline.shard_coder._counts", lambda codes, *_: [codes.getnnz(0) + 1] * 2)
    tasks = set()
    mended = factorize.encode(copy, progress=lambda event: tasks.add(event.task))
    assert "index" in tasks and mended.search(factors=0)


def test_a_shard_damaged_while_its_stage_is_unfinished_is_made_again(make_run, run, tmp_path):
    def interrupt(event):
        if event.task == "collect" and event.done == event.total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        make_run(progress=interrupt)
    for name in ("text/00000.h5", "states/00000.h5"):
        flip_a_bit(tmp_path / "run" / name)
    assert checksums(make_run()) == checksums(run)


def test_damaged_labels_and_results_are_named(copy):
    (copy.path / "labels.json").write_text("{")
    (copy.path / "results/map").mkdir(parents=True, exist_ok=True)
    (copy.path / "results/map/a.json").write_text("[]")
    found = factorize.verify(copy)
    assert [damage.file for damage in found.damaged] == ["labels.json", "results/map/a.json"] and not found.commands


def test_prune_says_first_what_it_gives_up_and_collect_undoes_it(cli, run, copy):
    size = sum(path.stat().st_size for path in (copy.path / "states").iterdir())
    planned = cli("prune", copy, "--dry-run", "--json")
    assert planned.json["bytes"] == size and "gives up training" in planned.err and checksums(copy) == checksums(run)
    said = []
    factorize.prune(copy, progress=lambda _: said.append((copy.path / "states").exists()))
    assert said == [True] and not (copy.path / "states").exists() and copy.info().omitted == ["states"]
    assert factorize.verify(copy).damaged == [] and factorize.prune(copy).files == 0
    assert copy.top_contexts(5) == run.top_contexts(5) and (copy.codes(1) != run.codes(1)).nnz == 0
    assert copy.evaluate(loss_tokens=0).fvu == pytest.approx(run.info().held_out["fvu"], abs=0.01)
    with pytest.raises(FactorizeError, match=r"no stored states.*factorize collect --out"):
        factorize.train(copy, copy.path.with_name("other"))
    assert cli("collect", "--out", copy, "--json").json["omitted"] == [] and checksums(copy) == checksums(run)


def test_prune_waits_for_training_counts_shared_states_apart_and_encode_goes_on(make_run, run, tmp_path):
    collected = make_run(call=factorize.collect)
    with pytest.raises(FactorizeError, match=r"'train' of .* is not finished"):
        factorize.prune(collected)
    branch = factorize.train(collected, tmp_path / "branch")
    freed = factorize.prune(branch)
    assert freed.bytes == 0 < freed.shared and factorize.verify(collected).damaged == []
    assert factorize.encode(branch).importance == pytest.approx(run.importance, abs=0.05)


def test_a_terminal_is_asked_before_pruning(cli, copy, monkeypatch):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True, raising=False)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: exit(1))
    assert cli("prune", copy).status == 1 and (copy.path / "states").exists()
    assert cli("prune", copy, "--yes").status == 0 and not (copy.path / "states").exists()


def test_states_outlive_a_damaged_dictionary_or_are_restored_for_it(cli, run, copy):
    flip_a_bit(copy.path / "dictionary.h5")
    assert "is damaged" in cli("prune", copy).err and (copy.path / "states").exists()
    flip_a_bit(copy.path / "dictionary.h5")
    factorize.prune(copy)
    flip_a_bit(copy.path / "dictionary.h5")
    rebuild(cli, copy.path)
    assert checksums(copy) == checksums(run)

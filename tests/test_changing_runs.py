"""An open run stays one run, whatever happens to its folder."""

import shutil

import pytest
from conftest import checksums, flip_a_bit
from serving import serving

import factorize
from factorize import FactorizeError

TEXT = "The king left the old city."
QUESTIONS = [
    lambda run: run.atoms,
    lambda run: run.info(),
    lambda run: run.top_contexts(3, 2),
    lambda run: run.codes(1),
    lambda run: run.inspect(TEXT),
    lambda run: run.label(3, "three"),
    lambda run: run.export("npz", run.path.parent / "a.npz"),
    lambda run: factorize.open_run(run.path).compare(run),
    lambda run: factorize.study("outliers", texts=[TEXT], run=run),
]


@pytest.fixture(scope="module")
def other(run, tmp_path_factory):
    return factorize.index(factorize.encode(factorize.train(run, tmp_path_factory.mktemp("other"), seed=1)))


def replace(run, other):
    shutil.rmtree(run.path)
    shutil.copytree(other.path, run.path)


def test_a_run_that_is_made_again_says_so_to_every_question(copy, other, run):
    before = copy.top_contexts(3, 1)
    replace(copy, other)
    for question in QUESTIONS:
        with pytest.raises(FactorizeError, match="has changed since it was opened: it was made again"):
            question(copy)
    assert not factorize.open_run(copy.path).labels() and not (copy.path.parent / "a.npz").exists()
    shutil.rmtree(copy.path)
    with pytest.raises(FactorizeError, match="moved or deleted"):
        copy.factor(3)
    shutil.copytree(run.path, copy.path)
    assert copy.top_contexts(3, 1) == before


@pytest.mark.parametrize("format", ["hdf5", "parquet"])
def test_a_run_that_is_made_again_during_a_call_gives_no_answer_and_no_export(copy, other, tmp_path, format):
    copy.export(format, tmp_path / "first")  # so that every file counts as checked
    with pytest.raises(FactorizeError, match="made again"):
        copy.export(format, tmp_path / "second", progress=lambda _: replace(copy, other))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["copy", "first"]


def test_an_open_run_follows_pruning_mending_and_later_stages(copy, make_run):
    expected = copy.evaluate(loss_tokens=0)
    factorize.prune(copy.path)
    assert copy.evaluate(layers=2, loss_tokens=0).fvu == pytest.approx(expected.layers[2].fvu, rel=0.01)
    assert copy.info().omitted == ["states"]
    before = checksums(copy)
    flip_a_bit(copy.path / "factors.h5")
    factorize.encode(copy.path)
    assert checksums(copy) == before and copy.factor(3)
    early = make_run(call=factorize.collect)
    make_run()
    assert early.top_contexts(3) == copy.top_contexts(3)


def test_the_service_follows_pruning_and_refuses_another_run(copy, other):
    with serving(copy.path) as client:
        routes = [
            "run",
            "factors/3",
            "factors/3/contexts",
            "/explorer/overview",
            "/explorer/distribution?factor=3&layer=1",
        ]
        client.served.run.evaluate(loss_tokens=0)  # which opens the stored states
        factorize.prune(copy.path)
        assert {client.get(route).status_code for route in [*routes, "export?format=hdf5"]} == {200}
        assert client.served.run.evaluate(layers=1, loss_tokens=0) and client.get("run").json()["omitted"] == ["states"]
        replace(copy, other)
        answers = [*map(client.get, routes), client.label(3, "three"), client.post("inspect", text=TEXT)]
        assert {answer.status_code for answer in answers} == {409} and "restart the server" in answers[0].text
        assert client.get("health").status_code == 200

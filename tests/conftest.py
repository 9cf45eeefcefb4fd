import functools
import gc
import json
import shutil

import pytest
import tiny
from hypothesis import settings

import factorize
from factorize.cli.app import main
from factorize.pipeline import prepare

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# In 32 dimensions some atoms come out nearly alike, and which do depends on the CPU. It takes a finer tolerance
# than a real model's to pin their activations down.
SMALL = {"factors": 64, "sparsity": 6, "steps": 20, "contexts": 12, "tol": 1e-3}


def pytest_collection_finish():
    """The libraries have made a million objects by now, and every full garbage collection would visit them all."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def several_shards_on_the_cpu(tmp_path_factory):
    """Even these small runs have shard bounds to get wrong, and only tests that name a GPU use one.

    No test cuts the power, so none waits for the disk. None writes into the cache of whoever runs the tests, and
    none downloads a sentence model.
    """
    sentence_model = tmp_path_factory.mktemp("sentences")
    for part in tiny.sentence_model():
        part.save_pretrained(sentence_model)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepare, "SHARD_BYTES", 400_000)
        patch.setattr("os.fsync", lambda _: None)
        patch.setattr("factorize.devices._best_device", lambda: "cpu")
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("FACTORIZE_EMBEDDING_MODEL", str(sentence_model))
        yield


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    @functools.cache
    def save(family, seed=0, width=tiny.WIDTH):
        folder = tmp_path_factory.mktemp(family)
        for part in tiny.make(family, seed, width):
            part.save_pretrained(folder)
        return str(folder)

    return save


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "stories.txt"
    path.write_text("\n\n".join(tiny.passages(200)))
    return path


@pytest.fixture(scope="session")
def runs(saved, corpus, tmp_path_factory):
    @functools.cache
    def make(family, preset=None):
        return factorize.create_run(corpus, tmp_path_factory.mktemp("run"), model=saved(family), preset=preset, **SMALL)

    return make


@pytest.fixture(scope="session")
def run(runs):
    """Shared, so tests leave it unchanged."""
    return runs("bert")


@pytest.fixture(scope="session")
def lasso(runs):
    """The shared run under the preset `lasso`. It is shared too."""
    return runs("bert", "lasso")


@pytest.fixture(scope="session", params=["default", "lasso"])
def either(request):
    """The shared run under each recipe."""
    return request.getfixturevalue("run" if request.param == "default" else "lasso")


@pytest.fixture(scope="session")
def tiered(run, tmp_path_factory):
    """The shared run's states in three tiers. It is shared too."""
    trained = factorize.train(run, tmp_path_factory.mktemp("tiered"), tiers="4,12")
    return factorize.index(factorize.encode(trained))


@pytest.fixture(scope="session")
def described(run, tmp_path_factory):
    """A copy of the shared run in which `describe` has found rules. It is shared too."""
    made = factorize.open_run(shutil.copytree(run.path, tmp_path_factory.mktemp("described") / "run"))
    made.describe()
    return made


@pytest.fixture(scope="session")
def sentence_model(tmp_path_factory):
    return tiny.save_sentence_model(tmp_path_factory.mktemp("sentence-model"))


@pytest.fixture(scope="session")
def shops(tmp_path_factory):
    """A table whose rows have one of eight subjects."""
    return tiny.write_reviews(tmp_path_factory.mktemp("shops") / "shops.csv", tiny.topical_rows())


@pytest.fixture(scope="session")
def topical(shops, sentence_model, tmp_path_factory):
    """A run of that table under the preset `topics`. It is shared, but questions may keep their results in it."""
    return factorize.create_run(shops, tmp_path_factory.mktemp("topical"), preset="topics", model=sentence_model)


@pytest.fixture
def copy(run, tmp_path):
    """The shared run, for a test that adds labels or results."""
    return factorize.open_run(shutil.copytree(run.path, tmp_path / "copy"))


@pytest.fixture
def make_run(saved, corpus, tmp_path):
    """The shared run's command, into a new folder and with any changes."""

    def make(name="run", call=factorize.create_run, **changes):
        source = {} if "texts" in changes else {"corpus": corpus}
        return call(**{**source, "out": tmp_path / name, "model": saved("bert"), **SMALL, **changes})

    return make


class Outcome:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(getattr(argument, "path", argument)) for argument in arguments])
        return Outcome(exit.value.code, *capsys.readouterr())

    return call


def leading(run, text, word, layer):
    """The strongest factor on a word."""
    return run.inspect(text, word, layer=layer)[0].factors[0].factor


def checksums(run):
    stages = json.loads((run.path / "manifest.json").read_text())["stages"]
    return {name: file["sha256"] for stage in stages.values() for name, file in stage["files"].items()}


def flip_a_bit(path):
    """In a new file, since another run may link to this one."""
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.unlink()
    path.write_bytes(content)


def all_contexts(run):
    return [context for factor in range(len(run.atoms)) for context in run.top_contexts(factor, run.layers, 99)]

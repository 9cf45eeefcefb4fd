"""Makes a tiny run with every kind of file, and reads all of one.

`python tests/specimen.py /tmp/format-N` is run once, when format N is released, since answers record absolute paths.
That folder is then moved to `tests/released/`, and never changes.
"""

import json
import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import tiny

import factorize
from factorize.model.samples import run_sample
from factorize.questions.answers import kept_answers
from factorize.questions.browse.atom_map import atom_map
from factorize.questions.evaluate.result import fullest_evaluation
from factorize.questions.study.attention.writers import find_writers, stored_writers
from factorize.questions.study.pages import SENSE_FACTORS

FACTOR, LAYER = 3, 1
KEPT = ("relate", "attribute", "diff", "study")


def refuse_to_compute(*_):
    raise AssertionError("a stored result was not found")


def contents(path):
    """As plain JSON, without the model."""
    run = factorize.open_run(path)
    kept = {name: [] for name in KEPT}
    for own in kept_answers(run._session):  # the contents have a finding's present label, and the others as stored
        kept[own.question.name].append(own.answer() if own.question.name == "relate" else own.results.read()[0])
    everything = np.ones(run.info().windows, bool)
    states = run_sample(run._session.reader, refuse_to_compute, everything, 10**6).states(run.layers)
    found = {
        "info": {**vars(run.info()), "path": None},
        "arrays": {name: getattr(run, name).tolist() for name in ("atoms", "mean", "scale", "importance")},
        "states": [np.abs(part).sum(dtype=float) for _, part in states],
        "codes": [run.codes(layer).sum(0, dtype=float).tolist() for layer in run.layers],
        "tokens": run.tokens().to_pylist()[::97],
        "windows": run.windows().to_pylist()[:3],
        "factors": run.factors(),
        "contexts": run.top_contexts(FACTOR, run.layers, 2),
        "matches": [run.search(factors=FACTOR, layer=layer, n=1) for layer in run.layers],
        "weights": run.top_contexts(FACTOR, LAYER, 1, explain=True),
        "evaluation": fullest_evaluation(run._session.folder),
        "writers": stored_writers(run._session.folder, LAYER).read().get(FACTOR),
        "studies": sorted((page.study.capitalize(), page.finding) for page in kept.pop("study")),
        "senses": run._session.reader.results(SENSE_FACTORS).read()[0],
        "map": atom_map(run._session.reader),
        "answers": [*kept.values()],
        "partial": run.pooled(LAYER).partial.tolist(),
    }
    return json.loads(json.dumps(found, default=vars))


def passage_contents(path):
    """The same for a run of passages."""
    run = factorize.open_run(path)
    found = {
        "info": {**vars(run.info()), "path": None},
        "arrays": {name: getattr(run, name).tolist() for name in ("atoms", "thresholds", "importance")},
        "codes": run.codes(run.layers[0]).sum(0, dtype=float).tolist(),
        "factors": run.factors(),
        "answers": [(kept, run.answer(kept.id)) for kept in run.answers()],
    }
    return json.loads(json.dumps(found, default=vars))


def make_passages():
    table, model = (
        tiny.write_reviews(Path("table.csv"), tiny.topical_rows(200)),
        tiny.save_sentence_model(Path("sentence-model")),
    )
    run = factorize.create_run(table, "passages", preset="topics", model=model, contexts=6)
    run.topics(by="shop")
    run.relate(table, "stars", n=2)
    run.flag(table, target="subject", positive="money", save="detector.json")
    Path("passages.json").write_text(json.dumps(passage_contents("passages"), ensure_ascii=False), "utf-8")


def make(folder):
    from test_studies import treebank

    folder.mkdir()
    os.chdir(folder)  # so that every stored path is relative
    model = tiny.make("bert", width=8)
    for part in model:
        part.save_pretrained("model")
    texts = [*tiny.passages(40), "Café 😀 =1+1", "Café 😀 =1+1"]
    Path("corpus.jsonl").write_text("\n".join(json.dumps({"text": t, "key": n}) for n, t in enumerate(texts)))
    settings = {"factors": 12, "sparsity": 3, "steps": 20, "contexts": 6, "id_column": "key", "layers": "0,1,3"}
    settings |= {"preset": "best", "tiers": "2,4", "special_tokens": "model", "window": 32, "max_tokens": 1200}
    run = factorize.create_run("corpus.jsonl", "run", model=model, **settings)
    run.describe()
    run.relate(tiny.reviews(effect=4), "stars", n=2)
    pairs = [
        {"text": f"The {word} [MASK].", "instead": "The bank [MASK].", "target": "left"} for word in tiny.WORDS[20:]
    ]
    run.attribute_examples(tiny.write_reviews(Path("pairs.csv"), pairs))
    (other := tiny.make("bert", width=8))[0].get_input_embeddings().weight.data[5:9] *= -1
    run.diff(other, layers=0, n=1)
    run.attribute("The king [MASK].", instead="The bank [MASK].", nodes=3, n=2)
    run.label(FACTOR, "a läbel")
    run.levels(range(12), contexts=5)
    run.evaluate()
    run.compare(factorize.train(run, "other", seed=1))
    run.top_contexts(FACTOR, LAYER, 1, explain=True)
    atom_map(run._session.reader), find_writers(run._session.reader, run._session.coder, FACTOR, LAYER)
    factorize.study("senses", treebank(Path("tagged.conllu")), run=run, word="bank")
    factorize.study("positions", "corpus.jsonl", run=run)
    Path("contents.json").write_text(json.dumps(contents("run"), ensure_ascii=False), "utf-8")
    shutil.rmtree("other")
    make_passages()
    for path in [Path("tagged.conllu"), Path("pairs.csv"), *Path().rglob(".*lock")]:
        path.unlink()


if __name__ == "__main__":
    warnings.simplefilter("ignore", factorize.FactorizeWarning)
    make(Path(sys.argv[1]))

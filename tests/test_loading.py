"""Models as people have them: adapters, revisions, offloaded weights and protein models; and why one does not load."""

import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import architectures
import numpy as np
import peft
import pytest
import tiny
import torch
import transformers as hf

import factorize
from factorize import FactorizeError
from factorize.model import transformer
from factorize.model.head import Head, has_head
from factorize.model.identity import differences
from factorize.model.loading import adopt_model, load_model

TEXT, LAYERS = "The king left the old city.", list(range(tiny.DEPTH + 1))


def load(path, device_map=None):
    return load_model(str(path), None, "float32", "cpu", False, device_map)


def states_of(model):
    return model.states([model.tokenizer([TEXT])[0][:, 0]], LAYERS)


def adapted(base, loader=hf.AutoModelForCausalLM, **options):
    torch.manual_seed(1)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False, **options)
    return peft.get_peft_model(loader.from_pretrained(base), config).eval()


@pytest.mark.parametrize(
    ("loader", "task"),
    [(hf.AutoModelForCausalLM, "CAUSAL_LM"), (hf.AutoModel, None), (hf.AutoModelForSequenceClassification, "SEQ_CLS")],
)
def test_an_adapters_folder_gives_the_adapted_states_whatever_head_it_was_trained_under(saved, tmp_path, loader, task):
    network, tokenizer = adapted(saved("llama"), loader, task_type=task), tiny.make("llama")[1]
    network.save_pretrained(tmp_path)
    expected, model = tiny.direct_states("llama", network.get_base_model(), tokenizer, TEXT), load(tmp_path)
    assert np.abs(expected - states_of(load(saved("llama")))).max() > 0.1
    np.testing.assert_allclose(states_of(model), expected, atol=1e-4)
    np.testing.assert_allclose(states_of(adopt_model((network, tokenizer))), expected, atol=1e-4)
    assert (model.name, model.identity.base, has_head(model)) == (str(tmp_path), saved("llama"), task != "SEQ_CLS")


def test_a_run_of_an_adapter_opens_again_and_knows_it_from_its_base(saved, make_run, tmp_path):
    adapted(saved("llama")).save_pretrained(tmp_path / "adapter")
    run = make_run(model=tmp_path / "adapter", max_tokens=1500)
    assert factorize.open_run(run.path).inspect(TEXT) == run.inspect(TEXT)
    with pytest.raises(FactorizeError, match="differs in its weights"):
        factorize.open_run(run.path, model=saved("llama")).inspect(TEXT)


@pytest.mark.parametrize(
    ("family", "added", "options"),
    [
        ("gpt2", 0, {"target_modules": ["c_attn", "lm_head"]}),  # whose head shares the embeddings' weights
        ("gpt2", 0, {"target_modules": ["c_attn", "wte"]}),
        ("t5", 0, {"task_type": "SEQ_2_SEQ_LM"}),
        ("llama", 1, {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]}),
        ("llama", 1, {"target_modules": ["q_proj", "embed_tokens"]}),
    ],
)
def test_an_adapter_of_embeddings_heads_or_decoders_gives_the_unmerged_models_states(
    saved, tmp_path, family, added, options
):
    network, tokenizer = tiny.make(family)
    network = type(network).from_pretrained(saved(family))
    if added:
        network.resize_token_embeddings(len(tokenizer) + tokenizer.add_tokens(["king"]), mean_resizing=False)
    network = peft.get_peft_model(network, peft.LoraConfig(r=2, init_lora_weights=False, **options)).eval()
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path)
    loaded, adopted = load(tmp_path), adopt_model((network, tokenizer))
    np.testing.assert_allclose(states_of(loaded), states_of(adopted), atol=1e-4)
    assert has_head(loaded) == (family == "gpt2" or "modules_to_save" in options)  # else it would have random rows
    if has_head(loaded):
        logits = (Head(model).logits([np.arange(5, 9)], np.arange(4), {}) for model in (loaded, adopted))
        np.testing.assert_allclose(*logits, atol=1e-3)


def test_an_adapter_that_is_switched_off_is_another_model(saved):
    pair = adapted(saved("llama")), tiny.make("llama")[1]
    before = adopt_model(pair).identity
    with pair[0].disable_adapter():
        assert differences(before, adopt_model(pair).identity) == ["config (active adapters)"]


def test_an_adapter_that_does_not_fit_or_works_on_the_prompt_is_refused(saved, tmp_path):
    adapted(saved("llama")).save_pretrained(tmp_path)
    config = json.loads((path := tmp_path / "adapter_config.json").read_text())
    path.write_text(json.dumps({**config, "target_modules": ["q_proj"]}))
    with pytest.raises(FactorizeError, match=r"does not fit its base model.*down_proj"):
        load(tmp_path)
    tuning = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    network, tokenizer = tiny.make("llama")
    with pytest.raises(FactorizeError, match="PROMPT_TUNING"):
        adopt_model((peft.get_peft_model(network, tuning), tokenizer))


def test_offloaded_weights_give_the_same_run(runs, saved, make_run, monkeypatch):
    """accelerate is told of so little memory that most blocks go to the disk."""
    plain, whole = runs("llama"), hf.AutoModelForCausalLM.from_pretrained
    expected = plain.inspect(TEXT), plain.explain(3, TEXT, "old", layer=2), plain.encode(TEXT).codes(3)
    monkeypatch.setattr(
        hf.AutoModelForCausalLM, "from_pretrained", functools.partial(whole, max_memory={"cpu": 90_000})
    )
    run = factorize.open_run(plain.path, device_map="auto")
    assert (run.inspect(TEXT), run.explain(3, TEXT, "old", layer=2)) == expected[:2]
    assert any(weights.is_meta for weights in run._session.coder().model.backbone.blocks.parameters())
    made = make_run(model=saved("llama"), device_map="auto")
    np.testing.assert_array_equal(made.atoms, plain.atoms)
    assert made.evaluate(loss_tokens=100).loss > 0


def test_a_protein_model_reads_one_residue_a_token(tmp_path, make_run):
    residues = "LAGVSERTIDPKQNFYMHWCXBUZO.-"
    (tmp_path / "vocab.txt").write_text(
        "\n".join(["<cls>", "<pad>", "<eos>", "<unk>", *residues, "<null_1>", "<mask>"])
    )
    tokenizer, config = hf.EsmTokenizer(tmp_path / "vocab.txt"), architectures.small_config("esm", 33)
    config.pad_token_id, config.mask_token_id = 1, 32
    for part in (hf.EsmForMaskedLM(config), tokenizer):
        part.save_pretrained(tmp_path / "esm")
    draws = np.random.default_rng(0)
    proteins = ["MKJJ TV", *("".join(draws.choice(list(residues[:20]), 60)) for _ in range(30))]
    run = make_run(model=tmp_path / "esm", texts=proteins)
    assert run.tokens()["token_id"].to_pylist() == [id for ids in tokenizer(proteins)["input_ids"] for id in ids[1:-1]]
    assert run.tokens()["text"].to_pylist()[:5] == ["M", "K", "JJ", "T", "V"] and run.evaluate().loss > 0


def test_a_tokenizer_without_offsets_that_takes_more_than_characters_is_refused():
    with pytest.raises(FactorizeError, match="ByT5Tokenizer gives no character offsets"):
        adopt_model((architectures.make("t5")[0], hf.ByT5Tokenizer()))


def test_a_command_loads_the_model_once_and_hashes_unchanged_weights_never_again(
    saved, make_run, tmp_path, monkeypatch
):
    folder, calls = shutil.copytree(saved("bert"), tmp_path / "model"), []

    def counted(name, call):
        return lambda *given, **keywords: calls.append(name) or call(*given, **keywords)

    load_weights = hf.PreTrainedModel.from_pretrained.__func__
    monkeypatch.setattr(hf.PreTrainedModel, "from_pretrained", classmethod(counted("load", load_weights)))
    monkeypatch.setattr(transformer, "hash_weights", counted("hash", transformer.hash_weights))
    run = make_run(model=folder, disk_budget="1MB")
    assert factorize.open_run(run.path).evaluate(loss_tokens=100).loss and calls == ["load", "hash", "load"]

    weights = folder / "model.safetensors"
    before = weights.stat()
    weights.write_bytes(Path(saved("bert", seed=1), weights.name).read_bytes())
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(FactorizeError, match="differs in its weights"):
        factorize.open_run(run.path).inspect(TEXT)


def test_a_mistyped_folder_and_too_little_memory_each_name_their_remedy(saved, tmp_path, monkeypatch):
    folder = shutil.copytree(saved("bert"), tmp_path / "models/my-bert")
    with pytest.raises(FactorizeError, match=r"no model folder .*my-brt\. Did you mean .*my-bert\?"):
        load(tmp_path / "models/my-brt")
    with pytest.raises(FactorizeError, match=r"has no config\.json"):
        load(tmp_path / "models")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "vocab_size": 10**11}))
    with pytest.raises(FactorizeError, match=r"too little memory.*GB.*dtype=.bfloat16.*device_map=.auto"):
        load(folder)
    monkeypatch.setattr(torch.nn.Module, "to", lambda *_: torch.empty(1 << 60, dtype=torch.int8))
    with pytest.raises(FactorizeError, match="too little memory"):
        load(saved("bert"))


COMMITS = {"main": "a" * 40, "step1": "b" * 40}
ON_THE_HUB = """
import json, factorize, huggingface_hub, tiny
def attempt(model, **settings):
    try:
        factorize.collect(texts=tiny.passages(5), out="run", model=model, **settings)
    except factorize.FactorizeError as error:
        return str(error)
found = [attempt("some/gated"), attempt("some/absent"), attempt("some/model", revision="step2"), attempt("models/brt")]
attempt("some/model", revision="step1")
run = factorize.open_run("run")
model = run._session.source.load_for(run._session.folder)
found += [run.info().commit, run.info().settings["revision"], model.identity.weights]
huggingface_hub.constants.HF_HUB_OFFLINE = True
print(json.dumps([*found, factorize.open_run("run")._session.source.load_for(run._session.folder).identity.weights]))
__import__("shutil").rmtree("run")
print(json.dumps([attempt("some/other")]))
"""


def hub_of(folders):
    """A stand-in for the Hub, with one model in the `folders` of two commits."""

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            _, _, name, _, revision, file = [*self.path.split("?")[0].split("/", 5), *[""] * 5][:6]
            commit, body = COMMITS.get(revision, revision), b""
            if self.path.startswith("/api/"):
                status, fault = 404, "EntryNotFound"
            elif name != "model":
                status, fault = (403, "GatedRepo") if name == "gated" else (404, "RepoNotFound")
            elif commit not in folders:
                status, fault = 404, "RevisionNotFound"
            elif not (path := Path(folders[commit], file)).is_file():
                status, fault = 404, "EntryNotFound"
            else:
                status, fault, body = 200, "", path.read_bytes()
            self.send_response(status)
            headers = {"X-Error-Code": fault, "X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}
            for header in {**headers, "Content-Length": len(body)}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Hub)


def test_a_revision_is_recorded_and_each_refusal_of_the_hub_names_its_remedy(saved, tmp_path):
    (tmp_path / "models/bert").mkdir(parents=True)
    with hub_of({COMMITS["main"]: saved("bert"), COMMITS["step1"]: saved("bert", seed=1)}) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "cache")}
        environment["PYTHONPATH"] = str(Path(__file__).parent)
        program = [sys.executable, "-c", ON_THE_HUB]
        done = subprocess.run(program, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=200)
        hub.shutdown()
    assert done.returncode == 0, done.stderr
    (gated, absent, revision, mistyped, *recorded), [offline] = map(json.loads, done.stdout.splitlines())
    assert "is gated" in gated and "hf auth login" in gated and "the Hub has none of that name" in absent
    assert "has no revision 'step2'" in revision and "Did you mean models/bert?" in mistyped
    assert recorded == [COMMITS["step1"], "step1", *[load(saved("bert", seed=1)).identity.weights] * 2]
    assert "cannot be reached" in offline and "hf download" in offline

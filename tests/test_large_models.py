"""What large models need: their own type, a token for their attention sink, and batches that fit the memory."""

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from conftest import SMALL

import factorize
from factorize import devices, ranks
from factorize.model import fitness
from factorize.model.loading import load_model
from factorize.model.predictor import Predictor
from factorize.model.transformer import Transformer
from factorize.model.widening import InFloat32, _once_for_equal_rows
from factorize.solvers.problem import violation

TEXT = "The old king saw the"


def saved_in(dtype, folder, family="llama"):
    for part in (pair := tiny.make(family)):
        (part.to(dtype) if part is pair[0] else part).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def multiplies_bfloat16(monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": True, "cpu_name": ""}, raising=False)
    monkeypatch.setattr("torch.backends.cpu.get_cpu_capability", lambda: "AVX512")


def test_the_checkpoints_type_is_taken_where_the_hardware_has_it_and_the_states_hold(
    tmp_path, multiplies_bfloat16, monkeypatch
):
    def loaded(dtype):
        return load_model(saved_in(dtype, tmp_path / str(dtype)), None, "auto", "cpu", False).dtype

    assert [*map(loaded, (torch.bfloat16, torch.float16, torch.float32))] == ["bfloat16", "float32", "float32"]
    model = hf.AutoModelForCausalLM.from_pretrained(folder := tmp_path / str(torch.bfloat16))
    model.model.embed_tokens.weight.data[:, 0] = 1000  # Beside this, 8 bits cannot hold what a block adds.
    for block in model.model.layers:
        block.input_layernorm.weight.data *= 300
    model.save_pretrained(folder)
    assert load_model(str(folder), None, "auto", "cpu", False).dtype == "float32"
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"cpu_name": ""})
    assert loaded(torch.bfloat16) == "float32"


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_model_of_16_bits_is_explained_in_float32(tmp_path, multiplies_bfloat16, monkeypatch, family):
    folder = saved_in(torch.bfloat16, tmp_path / "model", family)
    run = factorize.create_run(texts=tiny.passages(60), out=tmp_path / "run", model=folder, layers="1,2", **SMALL)
    assert run.info().settings["dtype"] == "bfloat16"
    factorize.create_run(texts=tiny.passages(60), out=run.path, dtype="auto")
    found = run.attribute(TEXT, instead="The old bird saw the")
    exact = hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert found.output == pytest.approx(
        exact(torch.tensor([found.seen.ids])).logits[0, -1].log_softmax(0).max().item(), abs=1e-5
    )
    assert all(own.adds_up for own in found.layers)
    monkeypatch.setattr("factorize.questions.attribute.integration._OVER_ROUNDING", 0)
    rough = run.attribute(TEXT, instead="The old bird saw the", keep=False)
    monkeypatch.setattr("factorize.questions.attribute.integration._OVER_ROUNDING", np.inf)
    fine = run.attribute(TEXT, instead="The old bird saw the", keep=False)
    for ours, theirs in zip(rough.layers, fine.layers, strict=True):
        assert ours.change == pytest.approx(theirs.change, abs=1e-5)
        assert ours.factors != theirs.factors and ours.factors == pytest.approx(theirs.factors, rel=0.05, abs=1e-3)


def test_leaving_out_the_gradients_of_first_positions_changes_no_later_one():
    model = tiny.make("llama")[0].bfloat16()
    states = torch.randn(2, 7, model.config.hidden_size, generator=torch.Generator().manual_seed(0), requires_grad=True)

    def gradient(wanted):
        with InFloat32(is_rough=True, wanted=wanted):
            output = model.model(inputs_embeds=states).last_hidden_state[:, -1, 0].sum()
        return torch.autograd.grad(output, states)[0]

    whole, later = gradient(range(7)), gradient(range(3, 7))
    assert whole[:, :3].any() and not later[:, :3].any()
    torch.testing.assert_close(later[:, 3:], whole[:, 3:], rtol=0.02, atol=1e-3 * whole.abs().max())
    assert torch.equal(gradient(range(3, 8)), whole)  # These are the positions of another input.


def test_repeated_states_are_multiplied_once_and_states_with_the_same_numbers_are_told_apart():
    def product(rows):
        counts.append(rows[..., 0].numel())
        return rows.cumsum(-1)

    states, counts = torch.arange(12.0).view(3, 4), []
    for given in (states[torch.tensor([[0, 1, 2], [0, 1, 1]])], torch.stack([states, states.flip(1)])):
        assert torch.equal(_once_for_equal_rows(product, given), given.cumsum(-1))
    assert counts == [3, 6]


def with_a_sink():
    """A model that gives a huge state to the token after its start token, whichever that is."""
    model, _ = pair = tiny.make("gpt2")
    model.transformer.wpe.weight.data[1, :4] = 30
    return pair


def test_a_line_break_takes_the_sink_from_the_first_word(tmp_path, runs):
    assert runs("gpt2").info().settings["sink_token"] == "none"
    run, plain = (
        factorize.create_run(
            texts=tiny.passages(60), out=tmp_path / token, model=with_a_sink(), sink_token=token, **SMALL
        )
        for token in ("auto", "none")
    )
    assert (
        run.info().settings["sink_token"] == "newline" and not sum(run.info().outliers) and sum(plain.info().outliers)
    )
    assert run.encode("king saw").codes(2)[0].nnz and not plain.encode("king saw").codes(2)[0].nnz
    found = run.attribute(TEXT)
    assert found.seen.pieces[:2] == ["</s>", "Ċ"] and any(part.start == 0 for part in found.factors)
    without = plain.attribute(TEXT)
    assert all(own.adds_up for own in (*found.layers, *without.layers))
    assert all(own.estimate == 0 for own in without.unexplained if own.kind == "outliers")
    assert fitness.choose_sink_token(runs("bert")._session.coder().model) == "none"


def test_a_pass_halves_its_batch_and_then_says_what_to_do(runs, monkeypatch):
    run, logits, most = factorize.open_run(runs("gpt2").path), Predictor._logits, [4]
    expected = run.attribute(TEXT, keep=False)

    def with_little_memory(self, inputs, wanted):
        if len(inputs["input_ids"]) > most[0]:
            raise torch.OutOfMemoryError
        return logits(self, inputs, wanted)

    monkeypatch.setattr(Predictor, "_logits", with_little_memory)
    found = run.attribute(TEXT, keep=False)
    assert (found.factors[0].effect, found.heads[0].effect) == pytest.approx(
        (expected.factors[0].effect, expected.heads[0].effect), abs=1e-4
    )
    most[0] = 0
    with pytest.raises(factorize.FactorizeError, match="even for the smallest batch"):
        run.attribute(TEXT, keep=False)


def test_a_batch_with_gradients_counts_every_block(runs, monkeypatch):
    model = runs("gpt2")._session.coder().model
    monkeypatch.setattr("factorize.model.transformer._CPU_GRADIENT_BYTES", 128 * tiny.WIDTH * 60)
    assert (model.tokens_for(gradients=True), model.tokens_for(gradients=False)) == (
        60 // tiny.DEPTH,
        model.batch_tokens,
    )
    assert np.concatenate(devices.even_batches(7, 3)).tolist() == [*range(7)]


def test_a_rank_that_has_failed_does_not_wait_for_nccl(monkeypatch):
    destroyed = []
    monkeypatch.setattr(ranks, "_failures", [])
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("torch.distributed.is_initialized", lambda: True)
    monkeypatch.setattr("torch.distributed.destroy_process_group", lambda: destroyed.append(True))
    ranks._leave()
    with pytest.raises(ZeroDivisionError), ranks.Ranks(1, 2).in_step():
        raise ZeroDivisionError
    ranks._leave()
    assert destroyed == [True]


def test_blocks_past_the_last_layer_stay_on_the_disk_while_a_run_is_made(tmp_path, monkeypatch):
    folder, on_disk, read = saved_in(torch.bfloat16, tmp_path / "model"), set(), Transformer.read

    def noting(self, *arguments, **options):
        on_disk.add(tuple(next(block.parameters()).is_meta for block in self.backbone.blocks))
        return read(self, *arguments, **options)

    asked = {"texts": tiny.passages(40), "model": folder, "dtype": "float32", "layers": "0,1", **SMALL}
    whole = factorize.create_run(out=tmp_path / "whole", **asked)
    monkeypatch.setattr("factorize.model.loading._WORTH_LEAVING", 1)
    monkeypatch.setattr(Transformer, "read", noting)
    run = factorize.create_run(out=tmp_path / "run", **asked)
    assert (
        on_disk == {(False, True, True)} and run._session.folder.manifest.model == whole._session.folder.manifest.model
    )
    np.testing.assert_allclose(run.mean, whole.mean, atol=1e-5)
    assert run.encode(TEXT) and (False, False, False) in on_disk


def test_rough_products_choose_the_first_atoms_and_the_codes_keep_their_certificates(run, monkeypatch):
    states, atoms = np.random.default_rng(0).standard_normal((200, 32), np.float32), run.atoms
    monkeypatch.setattr("factorize.solvers.fista._has_tensor_cores", lambda _: True)
    found = factorize.sparse_encode(states, atoms, 0.5, "fista")
    assert (
        violation(states, atoms, found.codes, 0.5) == pytest.approx(found.violation, abs=1e-4)
        and found.violation.max() <= 0.01
    )
    assert not factorize.sparse_encode(states, atoms, 50, "fista").codes.nnz

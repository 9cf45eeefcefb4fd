"""The rival: EleutherAI's TopK sparse autoencoder (`sparsify`), trained for a given time on states in memory."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from schedulefree import ScheduleFreeWrapper
from scipy.sparse import csr_matrix
from sparsify import SparseCoder, SparseCoderConfig
from sparsify.fused_encoder import EncoderOutput, FusedEncoder
from sparsify.sign_sgd import SignSGD
from torch import Tensor

from factorize.dictionary.fit import Reconstruction
from factorize.model.products import fast_matmul
from factorize.solvers.refit import refit

_AUXK = 1 / 32  # the weight of the loss that revives dead latents, from Gao et al. 2024
_DEAD_AFTER = 30_000  # states; the usual ten million are more than a whole training here
_WARM_UP, _DECAY = 0.02, 0.5  # the shares of the time in which Adam's rate rises, and falls to zero


class _Encoder(FusedEncoder):
    """The same gradients without a (states, k, width) temporary, which on a CPU takes up to half of a step."""

    @staticmethod
    def backward(context, outer: Tensor, *_: Tensor) -> tuple:
        states, weight, bias, indices = context.saved_tensors
        latents, order = indices.flatten().sort()
        bags = torch.nn.functional.embedding_bag
        starts = torch.searchsorted(latents, torch.arange(len(weight)))
        by_weight = bags(order // context.k, states, starts, mode="sum", per_sample_weights=outer.flatten()[order])
        by_bias = torch.zeros_like(bias).index_add_(0, indices.flatten(), outer.flatten())
        return bags(indices, weight, mode="sum", per_sample_weights=outer), by_weight, by_bias, None, None


class Autoencoder(SparseCoder):
    def encode(self, x: Tensor) -> EncoderOutput:
        with fast_matmul(x.device):
            return EncoderOutput(
                *_Encoder.apply(x - self.b_dec, self.encoder.weight, self.encoder.bias, self.cfg.k, "topk")
            )

    @property
    def atoms(self) -> np.ndarray:
        return torch.nn.functional.normalize(self.W_dec.detach()).numpy()

    @torch.no_grad()
    def rebuild(self, states: np.ndarray) -> Reconstruction:
        """It is given our refit too, on the support that its encoder picks."""
        found, bias, atoms = self(torch.from_numpy(states)), self.b_dec.numpy(), self.atoms
        values = found.latent_acts * self.W_dec.norm(dim=1)[found.latent_indices]
        entries = (
            values.flatten().numpy(),
            found.latent_indices.flatten().numpy(),
            self.cfg.k * np.arange(len(states) + 1),
        )
        codes = csr_matrix(entries, (len(states), self.num_latents))
        codes.eliminate_zeros()
        return Reconstruction(codes, found.sae_out.numpy(), refit(states - bias, atoms, codes) @ atoms + bias)


def make(width: int, factors: int, k: int) -> Autoencoder:
    return Autoencoder(width, SparseCoderConfig(num_latents=factors, k=k))


def check_gradients() -> None:
    ours, states = make(16, 40, 4), torch.randn(64, 16)
    theirs = SparseCoder(16, ours.cfg)
    theirs.load_state_dict(ours.state_dict())
    for model in (ours, theirs):
        model(states).fvu.backward()
    torch.testing.assert_close([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()])


@dataclass(frozen=True)
class Recipe:
    optimizer: str  # adam, or sparsify's default: signum
    rate: float
    batch: int


def train(pool: Tensor, factors: int, k: int, recipe: Recipe, seconds: float, seed: int) -> tuple[Autoencoder, int]:
    """The steps of sparsify's trainer, by the clock. Also returns the number of states that it saw."""
    torch.manual_seed(seed)
    model, seen, silent = make(pool.shape[1], factors, k), 0, torch.zeros(factors)
    if recipe.optimizer == "adam":
        optimizer = torch.optim.Adam(model.parameters(), recipe.rate, fused=True)
    else:
        optimizer = ScheduleFreeWrapper(SignSGD(model.parameters(), recipe.rate), momentum=0.95)
        optimizer.train()
    order, started = torch.randperm(len(pool)), time.perf_counter()
    while (done := (time.perf_counter() - started) / seconds) < 1:
        if recipe.optimizer == "adam":
            optimizer.param_groups[0]["lr"] = recipe.rate * min(done / _WARM_UP, 1, (1 - done) / _DECAY)
        if len(order) < recipe.batch:
            order = torch.randperm(len(pool))
        states, order = pool[order[: recipe.batch]].float(), order[recipe.batch :]
        model.set_decoder_norm_to_unit_norm()
        found = model(states, dead_mask=silent > _DEAD_AFTER)
        (found.fvu + _AUXK * found.auxk_loss).backward()
        model.remove_gradient_parallel_to_decoder_directions()
        optimizer.step()
        optimizer.zero_grad()
        seen += len(states)
        silent += len(states)
        silent[found.latent_indices.flatten()] = 0
    if recipe.optimizer != "adam":
        optimizer.eval()
    return model, seen

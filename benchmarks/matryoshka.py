"""A second rival: the Matryoshka BatchTopK autoencoder of Bussmann et al. 2025 (arXiv 2503.17547).

Each of several nested prefixes of its latents must rebuild the state alone, which keeps general features in the first.
"""

import time
from itertools import pairwise

import torch
from torch import Tensor, nn

_PREFIXES = (0, 1 / 32, 3 / 32, 7 / 32, 15 / 32, 1)  # of the latents
_AUXK, _AUX_LATENTS = 1 / 32, 256  # the loss that revives dead latents: its weight, and how many of them it uses
_DEAD_AFTER = 30_000  # states
_WARM_UP, _DECAY = 0.02, 0.5  # the shares of the time in which Adam's rate rises, and falls to zero


class Matryoshka(nn.Module):
    def __init__(self, width: int, factors: int, k: int) -> None:
        super().__init__()
        self.k, self.bounds = k, [round(factors * share) for share in _PREFIXES]
        self.W_dec = nn.Parameter(nn.functional.normalize(torch.randn(factors, width)))
        self.b_dec, self.encoder = nn.Parameter(torch.zeros(width)), nn.Linear(width, factors)
        self.encoder.weight.data, self.encoder.bias.data = self.W_dec.data.clone(), torch.zeros(factors)

    def inputs(self, states: Tensor) -> Tensor:
        return self.encoder(states - self.b_dec).relu()  # Under `fast_matmul`, the weights would get no gradient.

    def threshold(self, inputs: Tensor) -> Tensor:
        """Return the level that `k` latents of a state reach on average."""
        return inputs.detach().flatten().topk(self.k * len(inputs), sorted=False).values.min()

    def loss(self, states: Tensor, is_dead: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean error of the prefixes, and a mask of the latents that fired."""
        inputs = self.inputs(states)
        codes, left, errors = inputs * (inputs >= self.threshold(inputs)), states - self.b_dec, []
        for start, stop in pairwise(self.bounds):
            left = left - codes[:, start:stop] @ self.W_dec[start:stop]
            errors.append(left.square().mean())
        loss = torch.stack(errors).mean()
        if dead := int(is_dead.sum()):
            spare = inputs[:, is_dead]
            spare = spare * (spare >= spare.detach().topk(min(dead, _AUX_LATENTS)).values[:, -1:])
            loss = loss + _AUXK * (left.detach() - spare @ self.W_dec[is_dead]).square().mean()
        return loss, codes.detach().any(0)


def train(pool: Tensor, factors: int, k: int, rate: float, seconds: float, seed: int) -> tuple[Matryoshka, int]:
    """Train with Adam in batches of 512, by the clock. Also returns the number of states that it saw."""
    torch.manual_seed(seed)
    model, seen, silent = Matryoshka(pool.shape[1], factors, k), 0, torch.zeros(factors)
    optimizer, started = torch.optim.Adam(model.parameters(), rate, fused=True), time.perf_counter()
    while (done := (time.perf_counter() - started) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = rate * min(done / _WARM_UP, 1, (1 - done) / _DECAY)
        states, atoms = pool[torch.randint(len(pool), (512,))].float(), model.W_dec
        loss, fired = model.loss(states, silent > _DEAD_AFTER)
        loss.backward()
        atoms.grad -= (atoms.grad * atoms.data).sum(1, keepdim=True) * atoms.data
        optimizer.step()
        optimizer.zero_grad()
        atoms.data /= atoms.data.norm(dim=1, keepdim=True)
        seen, silent = seen + len(states), (silent + len(states)) * ~fired
    return model, seen

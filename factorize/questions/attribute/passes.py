"""Compute a model's output, and recompute it and its gradient with one layer's states replaced."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from factorize.corpus.framed import Framed
from factorize.devices import halving
from factorize.errors import FactorizeError
from factorize.model.blocks import Backbone, Hook, entering, with_forward
from factorize.model.predictor import Predictor
from factorize.model.self_check import distance
from factorize.model.widening import InFloat32

# A function of logits (rows, reads, classes) and the index of each row's input. It returns one number for each row.
Measure = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Input:
    """What the model reads for one output. That is one window, or two if two answers of several tokens are compared.

    The *positions* of an input are those of its first window, and then those of the second after the `shared` ones.
    """

    windows: list[Framed]
    reads: list[int]  # the positions at which logits are read
    shared: int = 0  # the number of leading tokens that have the same states in both windows

    @classmethod
    def of(cls, window: Framed, at: int) -> "Input":
        return cls([window], [at])

    @property
    def shape(self) -> tuple[int, ...]:
        """Inputs of one shape can share a batch."""
        return len(self.reads), self.shared, *(len(window.ids) for window in self.windows)

    def joined(self, arrays: list[np.ndarray]) -> np.ndarray:
        """Return one array over the positions, given one array for each window."""
        return np.concatenate([arrays[0], *(own[self.shared :] for own in arrays[1:])])

    @cached_property
    def whole(self) -> Framed:
        """The tokens at all positions."""
        return Framed(self.joined([window.table for window in self.windows]))


def _first_rows(given: Any, rows: int, count: int) -> Any:
    """Cut a block's argument to the first `count` of the batch's `rows`, in each tensor that has a batch axis."""
    if isinstance(given, tuple):
        return tuple(_first_rows(part, rows, count) for part in given)
    return given[:count] if isinstance(given, Tensor) and given.ndim > 1 and len(given) == rows else given


def _on_first_rows(count: int, extras: tuple | None, run: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Run a block on the first `count` rows only. `extras` is what it returns after its states, or None."""
    states = arguments[0] if arguments else keywords["hidden_states"]
    if count == len(states):
        return run(*arguments, **keywords)
    if count:
        first = partial(_first_rows, rows=len(states), count=count)
        found = run(*first(arguments), **{name: first(value) for name, value in keywords.items()})
        states = torch.cat([found if extras is None else found[0], states[count:]])
    return states if extras is None else (states, *extras)


def starting_at(backbone: Backbone, layers: np.ndarray, extras: list[tuple | None]) -> AbstractContextManager:
    """Make each row of a batch start at its own layer. `layers` (rows,) is ascending.

    A block then computes only the rows that have started. One pass thus serves all layers and reads the weights once,
    which takes most of the time for short texts. The numbers of rows and of positions must differ, or the two axes
    cannot be told apart.
    """
    counts = np.searchsorted(layers, range(len(backbone.blocks)), "right").tolist()
    forwards = (partial(_on_first_rows, count, extras[number]) for number, count in enumerate(counts))
    return entering(map(with_forward, backbone.blocks, forwards))


def _roughly(wanted: range, run: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    with InFloat32(is_rough=True, wanted=wanted):
        return run(*arguments, **keywords)


def _added(step: Tensor, found: Tensor) -> Tensor:
    return found + step.to(found)


@dataclass(frozen=True)
class Rerun:
    values: np.ndarray  # (rows,)
    gradients: np.ndarray  # (rows, positions, width), if they were asked for
    later: np.ndarray  # the same shape: each row's states at a later layer, if those were asked for


class Pass:
    """One pass over some inputs of one shape. `states` has each layer's, as (inputs, positions, width)."""

    def __init__(self, predictor: Predictor, inputs: list[Input], layers: list[int]) -> None:
        self._predictor, lengths = predictor, [len(window.ids) for window in inputs[0].windows]
        self._windows, self._length = len(lengths), max(lengths)
        self._inputs = predictor.model.pad([window for own in inputs for window in own.windows])[0]
        # `places` has each position's place in an input's padded windows, and `positions` the reverse.
        self.places = inputs[0].joined([at * self._length + np.arange(own) for at, own in enumerate(lengths)])
        self.positions = np.tile(np.arange(self._length), self._windows)
        self.positions[self.places] = np.arange(len(self.places))
        self._reads = torch.from_numpy(self.places[[own.reads for own in inputs]])
        self.states: dict[int, np.ndarray] = {}
        hooks, outputs = {layer: partial(self._keep, layer) for layer in layers}, list[Any]()
        with self.running(torch.arange(len(inputs)), hooks, outputs=outputs) as logits:
            self.logits = predictor.model.finite(logits.clamp_min(-1e9), predictor.model.depth).cpu()
        self._extras = [None if isinstance(output, Tensor) else tuple(output[1:]) for output in outputs]

    def _keep(self, layer: int, found: Tensor) -> None:
        self.states[layer] = found.float().numpy(force=True).copy()

    def by_position(self, hook: Hook, inner: Tensor) -> Tensor | None:
        """Call `hook` on a tensor from inside the model, as (rows, positions, width), and return any replacement."""
        rows = inner.reshape(-1, self._windows * self._length, inner.shape[-1])
        if self._windows == 1:
            return None if (changed := hook(rows)) is None else changed.reshape(inner.shape)
        return None if (changed := hook(rows[:, self.places])) is None else changed[:, self.positions].view(inner.shape)

    @contextmanager
    def running(
        self,
        inputs: Tensor,
        hooks: Mapping[int, Hook],
        gradients: bool = False,
        watch: AbstractContextManager | None = None,
        outputs: list[Any] | None = None,
    ) -> Iterator[Tensor]:
        """Run the inputs of some indexes, and yield their logits (rows, reads, classes). Hooks go `by_position`."""
        batch = {
            name: own.unflatten(0, (-1, self._windows))[inputs].flatten(0, 1) for name, own in self._inputs.items()
        }
        wanted = torch.arange(len(inputs))[:, None] * self._windows * self._length + self._reads[inputs]
        hooks = {layer: partial(self.by_position, hook) for layer, hook in hooks.items()}
        with self._predictor.logits(batch, wanted.flatten(), hooks, outputs, gradients, watch) as logits:
            yield logits.unflatten(0, wanted.shape)

    def gradients(self, measure: Measure) -> dict[int, np.ndarray]:
        """Return the gradient of each input's output with respect to each of `states`. One pass gives them all."""
        with torch.inference_mode(False):
            zeros = {layer: torch.zeros(own.shape, requires_grad=True) for layer, own in self.states.items()}
            hooks = {layer: partial(_added, own) for layer, own in zeros.items()}
            with self.running(inputs := torch.arange(len(self.logits)), hooks, gradients=True) as logits:
                found = torch.autograd.grad(measure(logits, inputs).sum(), [*zeros.values()])
        self._check_finite(*(arrays := [own.numpy() for own in found]))
        return dict(zip(zeros, arrays, strict=True))

    def _check_finite(self, *arrays: np.ndarray) -> None:
        if not all(np.isfinite(own).all() for own in arrays):
            model = self._predictor.model
            raise FactorizeError(f"{model.name} overflows in {model.dtype} when its states are changed.")

    def batch_rows(self, gradients: bool) -> int:
        return max(1, self._predictor.batch_rows(self._length, gradients) // self._windows)

    @cached_property
    def _can_skip(self) -> bool:
        """Say whether blocks can skip the rows that start later. Some models' blocks pass on more than states."""
        model, known = self._predictor.model, sorted(self.states)
        has_extras = any(extra is not None for own in self._extras for extra in own or ())
        if model.backbone.site or model.backbone.length_first or has_extras:
            return False
        layers = np.array([known[0], known[len(known) // 2], *[known[-1]] * (1 + (self._length == 3 * self._windows))])
        states = torch.tensor(np.stack([self.states[layer][0] for layer in layers]))
        try:
            found = self._rerun(layers, torch.zeros(len(layers), dtype=torch.long), states, lambda logits, _: logits)
        except (LookupError, TypeError, AttributeError, ValueError, RuntimeError):
            return False
        return distance(torch.from_numpy(found[0]).clamp_min(-1e9), self.logits[:1]) <= 10 * model.trials.rounding

    def _rerun(
        self,
        layers: np.ndarray,
        inputs: Tensor,
        states: Tensor,
        measure: Measure,
        gradients: bool = False,
        later: np.ndarray | None = None,
        skips: bool = True,
        rough_from: int | None = None,
    ) -> tuple[np.ndarray, ...]:
        given, nothing = states.clone().requires_grad_(gradients), torch.zeros(len(states), 0)
        read, model = nothing if later is None else torch.zeros_like(states), self._predictor.model

        def splice(layer: int, found: Tensor) -> Tensor:
            if later is not None:
                read[later == layer] = found.detach().float().cpu()[later == layer]
            start, end = np.searchsorted(layers, [layer, layer + 1]).tolist()
            return torch.cat([found[:start], given[start:end].to(found), found[end:].detach()])

        hooked = layers if later is None else np.concatenate([layers, later])
        hooks = {layer: partial(splice, layer) for layer in set(hooked.tolist())}
        watches: list[AbstractContextManager] = []
        if rough_from is not None:
            first = rough_from if model.causal and self._windows == 1 and not model.backbone.length_first else 0
            roughly = partial(_roughly, range(first, self._length))
            watches += [with_forward(own, roughly) for own in model.backbone.blocks]
        watches += [starting_at(model.backbone, layers.repeat(self._windows), self._extras)] if skips else []
        with self.running(inputs, hooks, gradients, entering(watches)) as logits:
            values = measure(logits, inputs)
            [slopes] = torch.autograd.grad(values.sum(), given) if gradients else [nothing]
        return tuple(part.numpy(force=True) for part in (values, slopes, read))

    def _batches(self, layers: np.ndarray, gradients: bool) -> Iterator[np.ndarray]:
        """Yield the rows of each batch. A row that starts at a late layer takes less memory, so more of them fit."""
        depth, length = self._predictor.model.depth, self._length
        costs = np.maximum(depth - layers, depth / 4) if self._can_skip else np.full(len(layers), depth)
        most, first = self.batch_rows(gradients), 0
        while first < len(layers):
            count = 1 if most == 1 else max(1, int(np.searchsorted(np.cumsum(costs[first:]), most * depth, "right")))
            yield np.arange(first, first := first + count - (count > 1 and count * self._windows == length))

    def rerun(
        self,
        layers: np.ndarray,
        inputs: np.ndarray,
        states: np.ndarray,
        measure: Measure,
        gradients: bool = False,
        later: np.ndarray | None = None,
        rough_from: int | None = None,
    ) -> Rerun:
        """Run the rest of the model from `states` (rows, positions, width).

        For each row, `layers` (ascending) gives its layer, `inputs` its input, and `later` a layer to read, if any.
        With `rough_from`, the blocks of a 16-bit model multiply in that type, and gradients hold from that position on.
        """

        def work(rows: np.ndarray) -> tuple[np.ndarray, ...]:
            given = layers[rows], torch.tensor(inputs[rows]), torch.tensor(states[rows], dtype=torch.float32)
            can_skip = self._can_skip and len(rows) * self._windows != self._length
            return self._rerun(*given, measure, gradients, None if later is None else later[rows], can_skip, rough_from)

        with torch.inference_mode(False):  # The caller may be in inference mode.
            parts = [*halving(work, self._batches(layers, gradients))]
        found = Rerun(*map(np.concatenate, zip(*parts, strict=True)))
        self._check_finite(found.values, found.gradients)
        return found

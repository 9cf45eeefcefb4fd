"""Check, when a model is first used, that the states that our hooks read are the model's own.

Each way to read the states is tried on a few short inputs, against the model's `hidden_states`. The first that
agrees is used. If none does, the model is refused with the cause.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from factorize.errors import FactorizeError, first_line, warn
from factorize.model.blocks import Backbone, Hook, ShapeError, editing_output, entering
from factorize.model.tower import Tower, UnreadableError, body_of
from factorize.solvers.precision import rounds_to_tf32

# Which windows may share a batch and still get the states that each has alone.
Batching = Literal["any", "equal lengths", "none"]

TRIAL_LENGTH = 11
_ROUNDING = 1e-4  # the rounding error allowed in float32, relative to a state's norm
_CAPTURING = "_output_capturing_hooks_installed"


def distance(found: Tensor, expected: Tensor) -> float:
    """Return the largest error of any state, relative to that state's norm."""
    found, expected = found.float().cpu(), expected.float().cpu()
    errors = (found - expected).norm(dim=-1) / expected.norm(dim=-1).clamp_min(1e-30)
    return float(errors.nan_to_num(0).max())  # NaN is reported where states are used, with its own remedy


@contextmanager
def _without_leftovers(model: Any) -> Iterator[None]:
    """Take away the hooks that transformers leaves on a model once it was asked for its hidden states."""
    before = [(part, set(part._forward_hooks), _CAPTURING in vars(part)) for part in model.modules()]
    try:
        yield
    finally:
        for part, hooks, was_capturing in before:
            for key in set(part._forward_hooks) - hooks:
                del part._forward_hooks[key]
            if not was_capturing:
                vars(part).pop(_CAPTURING, None)


@dataclass(frozen=True)
class Trials:
    """Test passes of a backbone over seeded random tokens."""

    backbone: Backbone
    ordinary: np.ndarray  # the ids to draw from

    @property
    def depth(self) -> int:
        return len(self.backbone.blocks)

    @property
    def length(self) -> int:
        return min(TRIAL_LENGTH, self.backbone.tower.positions() or TRIAL_LENGTH)

    @property
    def rounding(self) -> float:
        """Return the relative error that rounding alone may cause in a state when its batch changes."""
        is_rough = rounds_to_tf32(self.backbone.device)
        return 0.1 if self.backbone.tower.dtype.itemsize < 4 else 1e-2 if is_rough else _ROUNDING

    def inputs(self, *lengths: int) -> dict[str, Tensor]:
        """Return a batch that is padded as real batches are. The first row does not depend on the other lengths."""
        ids = np.zeros((len(lengths), max(lengths)), np.int64)
        for row, length in enumerate(lengths):
            ids[row, :length] = np.random.default_rng(row).choice(self.ordinary, length)
        mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
        return {"input_ids": torch.from_numpy(ids), "attention_mask": torch.from_numpy(mask).long()}

    def output(self, inputs: Mapping[str, Tensor], hooks: Mapping[int, Hook], outputs: list | None = None) -> Tensor:
        """Return the result of a whole pass."""
        with self.backbone.hooked(hooks, inputs["input_ids"].shape, outputs=outputs):
            return self.backbone.module(**self.backbone.on_device(inputs))[0]

    def states(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """Return each layer's states as our hooks read them."""
        found: list[Tensor] = []
        self.backbone.read(range(self.depth + 1), lambda _, states: found.append(states.clone()), **inputs)
        return found

    def in_float32(self, inputs: Mapping[str, Tensor]) -> list[Tensor] | None:
        """Return each layer's states as the same weights give them in float32, or None if they cannot be used so."""
        found: list[Tensor] = []
        hooks = {layer: lambda states: found.append(states.clone()) for layer in range(self.depth + 1)}
        try:
            with self.backbone.hooked(hooks, inputs["input_ids"].shape, in_float32=True):
                self.backbone.module(**self.backbone.on_device(inputs))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            return None
        return found if found[-1].dtype == torch.float32 else None

    def own(self, inputs: Mapping[str, Tensor]) -> Any:
        """Return the model's own result, with its hidden states."""
        with self.backbone.hooked({}, ()), _without_leftovers(self.backbone.module):
            return self.backbone.module(**self.backbone.on_device(inputs), output_hidden_states=True, return_dict=True)

    def is_causal(self) -> bool:
        """Say whether the first state ignores later tokens.

        Rounding can hide that in two passes, where experts get other batches, and also in two rows of one pass.
        """
        ids = torch.from_numpy(self.ordinary[[[-1, len(self.ordinary) // 3], [-1, len(self.ordinary) // 2]]])
        ids = ids[:, [0, 1, 1]]

        def firsts(rows: Tensor) -> Tensor:
            return self.backbone.states(1, input_ids=rows, attention_mask=torch.ones_like(rows))[:, 0]

        return distance(*firsts(ids)) <= 1e-6 or distance(firsts(ids[:1]), firsts(ids[1:])) <= 1e-6

    def _sensitivity(self, inputs: Mapping[str, Tensor], expected: list[Tensor]) -> list[float]:
        """Return how far each layer's states move when the first layer's are changed in their last digit."""
        found: list[Tensor] = []

        def nudge(states: Tensor) -> Tensor:
            steps = torch.from_numpy(np.random.default_rng(0).choice([-1.0, 1.0], states.shape)).to(states)
            found.append(nudged := states + states * steps * torch.finfo(states.dtype).eps)
            return nudged.clone()

        later = {layer: lambda states: found.append(states.clone()) for layer in range(1, self.depth + 1)}
        self.output(inputs, {0: nudge, **later})
        return [*map(distance, found, expected)]

    def batching(self, longest: int) -> Batching:
        """Find out which windows of up to `longest` tokens may share a batch.

        Another batch rounds differently, and some models magnify that a thousand times, as Pythia does. So a difference
        counts only if it is well over what a change in the last digit makes.
        """
        short = max(1, longest // 2 - 1)
        alone = self.states(self.inputs(short))
        sensitivity = cache(lambda: np.maximum.accumulate(self._sensitivity(self.inputs(short), alone)))

        def agrees(beside: int) -> bool:
            batched = (states[:1, :short] for states in self.states(self.inputs(short, beside)))
            errors = np.array([*map(distance, batched, alone)])
            return bool((errors <= _ROUNDING).all() or (errors <= np.maximum(_ROUNDING, 5 * sensitivity())).all())

        return "any" if agrees(longest) else "equal lengths" if agrees(short) else "none"

    def runs_in(self, whole: Any) -> bool:
        """Say whether a model with its head computes the same states as its backbone. BLIP's head needs an image."""
        inputs, found = self.inputs(self.length), list[Tensor]()
        expected, hooks = self.states(inputs)[-1], {self.depth: lambda states: found.append(states.clone())}
        try:
            with self.backbone.hooked(hooks, inputs["input_ids"].shape, whole):
                whole(**self.backbone.on_device(inputs))
        except (TypeError, ValueError, AttributeError):
            return False
        return len(found) == 1 and distance(found[0], expected) <= self.rounding

    def can_skip(self, blocks: int) -> bool:
        """Say whether the first blocks' outputs can be reused. In Gemma 4, later blocks also need their keys."""
        inputs, outputs = self.inputs(self.length), list[Any]()
        expected = self.output(inputs, {}, outputs)
        try:
            return distance(self.output(inputs, {}, outputs[:blocks]), expected) <= 1e-6
        except (LookupError, TypeError, AttributeError, ValueError):
            return False


def _are_equal(found: Tensor, own: Any, mask: Tensor) -> bool:
    """Say whether our states equal the model's own, ignoring padding, including any that the model added."""
    if not isinstance(own, Tensor) or own.ndim != 3 or own[:, : found.shape[1]].shape != found.shape:
        return False
    real = mask.bool()
    return distance(found.cpu()[real], own[:, : found.shape[1]].cpu()[real]) <= 1e-5


def _check_states(found: list[Tensor], own: Any, mask: Tensor) -> None:
    """Compare our states with `hidden_states`. `_check_splices` has the last layer, as a final norm may change it."""
    depth, theirs = len(found) - 1, own.hidden_states
    if len({states.shape for states in found}) > 1:
        raise UnreadableError("its layers differ in width")
    # Mamba's begin with the output of the first block.
    for first in (0, 1):
        if len(theirs) >= depth and all(_are_equal(found[first + n], theirs[n], mask) for n in range(depth)):
            return
    raise UnreadableError("what its blocks pass on is not what it gives as its hidden_states")


def _check_splices(trials: Trials, inputs: dict[str, Tensor], found: list[Tensor], output: Tensor) -> None:
    """Check that states can be put back, and that the last layer decides the output. Rows 0 and -1 have no padding."""
    mask, copies = inputs["attention_mask"], {n: partial(lambda n, _: found[n].clone(), n) for n in range(len(found))}
    output = output[:, : mask.shape[1]]
    if not _are_equal(output, trials.output(inputs, copies), mask):
        raise UnreadableError("its output changes when a layer's states are put back as they were")
    swapped = trials.output(inputs, {trials.depth: lambda states: states.flip(0)})
    if distance(swapped[0, : mask.shape[1]], output[-1]) > trials.rounding:
        raise UnreadableError("its output depends on more than its last layer, so it has other streams beside that")


def _check_positions(trials: Trials) -> None:
    """Check that the first state is the first token's. A model may put states of its own before the tokens."""
    inputs = trials.inputs(trials.length)
    before = trials.backbone.states(0, **inputs)[0, 0]
    inputs["input_ids"][0, 0] = int(trials.ordinary[trials.ordinary != int(inputs["input_ids"][0, 0])][0])
    if torch.equal(before, trials.backbone.states(0, **inputs)[0, 0]):
        raise UnreadableError("its first state is not that of the first token")


def _check(trials: Trials) -> None:
    """Raise if the backbone does not read the model's own states."""
    inputs = trials.inputs(trials.length, trials.length // 2, trials.length)
    found, own = trials.states(inputs), trials.own(inputs)
    if len(found) != trials.depth + 1:
        raise UnreadableError("it does not run each of its blocks once")
    if not getattr(own, "hidden_states", None):
        warn(f"{type(trials.backbone.module).__name__} gives no hidden_states to check the states of its blocks by.")
    else:
        try:
            _check_states(found, own, inputs["attention_mask"])
        except UnreadableError:
            if distance(trials.states(inputs)[-1], found[-1]) > 1e-5:
                raise UnreadableError("two passes over one text give different states") from None
            raise
    _check_splices(trials, inputs, found, own[0])
    _check_positions(trials)


def check_site(trials: Trials, at_site: Backbone, site: str, name: str) -> None:
    """Refuse a site unless each block has a state there for each token, by which the next layer can be changed."""
    inputs, layers = trials.inputs(trials.length), range(1, trials.depth + 1)
    stream, found, changed = trials.states(inputs), list[Tensor](), list[Tensor]()

    try:
        with at_site.hooked(
            {layer: lambda states: found.append(states.clone()) for layer in layers}, inputs["input_ids"].shape
        ):
            at_site.module(**at_site.on_device(inputs))
        if [own.shape for own in found] != [own.shape for own in stream[1:]]:
            raise UnreadableError("its blocks do not each give one state there for each token")
        for hook in (lambda _: found[-1].clone(), torch.zeros_like):
            Trials(at_site, trials.ordinary).output(inputs, {trials.depth: hook, at_site.end: changed.append})
        if distance(changed[0], stream[-1]) > 1e-5 or torch.equal(*changed):
            raise UnreadableError("what is put back there does not reach the next layer")
    except (UnreadableError, ShapeError) as error:
        raise FactorizeError(
            f"The site {site} of {name} cannot be read: {_cause(error)}. Use the site residual."
        ) from None


def is_output_of(trials: Trials, at_site: Backbone, layer: int, module: str) -> bool:
    """Say whether the states at a site are the output of a named part of their block, with no norm or sum between."""
    if (part := getattr(at_site.blocks[layer - 1], module, None)) is None:
        return False
    outputs = list[Tensor]()

    def keep(output: Tensor) -> None:
        outputs.append(output.flatten().clone())

    with entering(editing_output(own, keep) for own in (part, at_site.site[layer - 1])):
        trials.states(trials.inputs(trials.length))
    return len(outputs) == 2 and torch.equal(*outputs)


def _cause(error: Exception) -> str:
    if isinstance(error, UnreadableError):
        return str(error)
    if isinstance(error, ShapeError):
        return f"its blocks do not pass on one state for each token (they pass {error.found})"
    return f"a pass over a short text fails ({type(error).__name__}: {first_line(error)[:200]})"


def _ordinary_ids(tower: Tower, tokenizer: Any) -> np.ndarray:
    """Return the ids that are not special. Without a tokenizer, use the first half: added tokens come last."""
    control, size = {getattr(tower.config, "pad_token_id", None)}, len(tower.embeddings.weight)
    if tokenizer is not None:
        control |= {*tokenizer.all_special_ids, *tokenizer.get_added_vocab().values()}
    ids = np.arange(size // 2 if tokenizer is None else min(len(tokenizer), size))
    return np.setdiff1d(ids, [id for id in control if id is not None])


def check_model(model: Any, tokenizer: Any, name: str) -> Trials:
    """Find the backbone that gives a model's own states, and return its `Trials`. Refuse a model that has none."""
    causes: list[str] = []
    with torch.random.fork_rng(devices=[]):
        try:
            tower = Tower.of(body := body_of(model))
            ordinary = _ordinary_ids(tower, tokenizer)
        except Exception as error:
            causes.append(_cause(error))
        else:
            # The model around a text tower may give it other masks or positions, so that is called if it takes text.
            places = [(False, None), (True, None), (True, tower.norm_after_blocks())]
            for module, place, length_first in product(dict.fromkeys([body, tower.module]), places, (False, True)):
                try:
                    _check(trials := Trials(Backbone(module, tower, length_first, *place), ordinary))
                    return trials
                except (torch.OutOfMemoryError, MemoryError):
                    raise
                except Exception as error:  # a model's code may raise anything
                    if module is tower.module:
                        causes.append(_cause(error))
    raise FactorizeError(
        f"The states of {name} ({type(model).__name__}) cannot be read correctly: {causes[0]}. "
        "Use another model; docs/models.md lists the architectures that are known to work."
    )

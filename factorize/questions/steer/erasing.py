"""Erase a concept from everything that writes to a model's states: the embeddings, and each block's attention and MLP.

For one writer, canonical correlation analysis finds the directions of its output that tell on which tokens the factors
are present. They hold all that marks those tokens, also what no factor has. Each is projected out in the way that
changes the outputs least. That is LEACE (Belrose et al. 2023), but without an offset, so that it folds into a layer
that has no bias. A direction that tells the concept only weakly mostly serves something else, so it is only shortened.
"""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from factorize.corpus.framed import Ids
from factorize.errors import FactorizeError
from factorize.model.blocks import editing_output, entering
from factorize.model.load_errors import quietly
from factorize.model.predictor import Predictor
from factorize.model.self_check import distance
from factorize.model.sites import find_writers
from factorize.model.transformer import Transformer
from factorize.progress import Progress, Report
from factorize.questions.steer.concepts import Concept, sample_of, sampled_windows
from factorize.store.disk import replacing
from factorize.store.reader import Reader
from factorize.store.text import read_token_ids

_CONCEPT_TOKENS, _OTHER_TOKENS = 12_000, 8_000  # in the windows of the sample
_SHRINKAGE = 0.1  # as a share of a typical dimension's moment. It protects the words that the sample lacks.
_FULLY_ERASED = 0.5  # the canonical correlation from which a direction is taken out whole


def _moments(
    model: Transformer, writers: list[nn.Module], windows: list[Ids], marks: np.ndarray, report: Report
) -> list[tuple[Tensor, Tensor]]:
    """Return each writer's second moment, and its products with the whitened `marks` (tokens, factors) of presence."""
    contrasts, sizes, _ = np.linalg.svd(marks - marks.mean(axis=0), full_matrices=False)
    contrasts *= sizes > 1e-6
    by_window = np.split(contrasts.astype(np.float32), np.cumsum([*map(len, windows)])[:-1])

    def work(batch: list[int]) -> dict[int, tuple[Tensor, Tensor]]:
        found = {}
        inputs, kept = model.pad([windows[number] for number in batch])
        real, weights = (
            inputs["attention_mask"].flatten() > 0,
            torch.tensor(np.concatenate([by_window[n] for n in batch])),
        )

        def add(index: int, output: Tensor) -> None:
            if (rows := output.flatten(0, -2).float()).shape[0] != len(real):
                raise FactorizeError(f"{model.name} adds tokens of its own, so nothing can be erased from it.")
            every = rows[real.to(rows.device)]  # Special tokens count here, so that the erasure leaves them alone.
            difference = rows[kept.to(rows.device)].T @ weights.to(rows.device)
            found[index] = every.T @ every, difference

        watch = entering(editing_output(writer, partial(add, index)) for index, writer in enumerate(writers))
        model.backbone.read([model.backbone.end * (len(writers) > 1)], lambda *_: None, watch, **inputs)
        return found

    done, sums = 0, list[Any]([(0, 0)] * len(writers))
    for batch, found in model.in_batches(model.sizes(windows), work):
        for index in [*found]:
            sums[index] = [total + own for total, own in zip(sums[index], found.pop(index), strict=True)]
        report(Progress("erase", done := done + len(batch), len(windows), "windows"))
    return [(model.finite(moment, model.depth).cpu(), difference.cpu()) for moment, difference in sums]


def _projection(moment: Tensor, differences: Tensor) -> tuple[Tensor, Tensor]:
    """Return two matrices (width, rank), so that a row x becomes x - x @ reading @ writing.T."""
    moment, ridge = moment.double(), _SHRINKAGE * moment.diag().median() + 1e-7 * moment.diag().max() + 1e-30
    root = torch.linalg.cholesky(moment + ridge * torch.eye(len(moment)))
    whitened = torch.linalg.solve_triangular(root, differences.double(), upper=False)
    basis, correlations, _ = torch.linalg.svd(whitened, full_matrices=False)
    basis = basis * (correlations / _FULLY_ERASED).clamp_max(1) ** 3
    return torch.linalg.solve_triangular(root.T, basis, upper=True).float(), (root @ basis).float()


def _erased(reading: Tensor, writing: Tensor, rows: Tensor) -> Tensor:
    own = rows.float()
    return (own - own @ reading.to(own.device) @ writing.to(own.device).T).to(rows.dtype)


class Eraser:
    """The erasure of a concept from a model. The model itself is never changed."""

    def __init__(self, model: Transformer, reader: Reader, concept: Concept, report: Report) -> None:
        self._model, self._writers = (
            model,
            [model.backbone.tower.embeddings, *find_writers(model.backbone.blocks, model.name)],
        )
        layout, share = reader.layout, _CONCEPT_TOKENS / max(len(concept.tokens), 1)
        parts = [sample_of(reader, np.unique(layout.window_of(own)), share, 0) for own in concept.tokens.values()]
        numbers = np.unique(np.concatenate([*parts, sample_of(reader, sampled_windows(reader), _OTHER_TOKENS, 0)]))
        marks = np.column_stack([np.isin(layout.tokens_of(numbers), own) for own in concept.tokens.values()])
        windows = read_token_ids(reader.folder, layout, numbers)
        self._edits, self._trials = list[Callable[[Tensor], Tensor]](), windows[:4]
        # Once a word is gone from the embeddings, the blocks need only lose what they still make of its context.
        for writers in (self._writers[:1], self._writers[1:]):
            with self.erasing():
                moments = _moments(model, writers, windows, marks, report)
            self._edits += [partial(_erased, *_projection(*own)) for own in moments]

    def erasing(self) -> AbstractContextManager:
        """Return a context in which this thread's passes of the model lack the concept."""
        return entering(map(editing_output, self._writers, self._edits))

    def _folded(self, network: Any) -> Any:
        """Return a copy of the model with the erasure in its weights."""
        from transformers.pytorch_utils import Conv1D

        names = {part: name for name, part in network.named_modules()}
        if odd := [own for own in self._writers if not _is_plain(own, (nn.Linear, nn.Embedding, Conv1D))]:
            raise FactorizeError(
                f"The erasure does not fold into {names[odd[0]]}, which is a {type(odd[0]).__name__}. It takes plain "
                "weights in memory: no experts, no quantisation, and no adapter that is not merged."
            )
        folded = copy.deepcopy(network)
        with torch.no_grad():
            for writer, edit in zip(self._writers, self._edits, strict=True):
                own = folded.get_submodule(names[writer])
                weight = edit(own.weight.T).T if isinstance(own, nn.Linear) else edit(own.weight)
                own.weight = nn.Parameter(weight.contiguous())
                if getattr(own, "bias", None) is not None:
                    own.bias = nn.Parameter(edit(own.bias))
            if (head := folded.get_output_embeddings()) is not None:  # It keeps the embeddings as they were.
                folded.config.tie_word_embeddings = folded.config.get_text_config().tie_word_embeddings = False
                head.bias = None if head.bias is None else nn.Parameter(head.bias.clone())
        return folded

    def save(self, predictor: Predictor, folder: Path) -> None:
        """Write the edited model and its tokenizer, if the model gives the erasure's logits when it is loaded again."""
        model, network = self._model, predictor.network
        with replacing(folder, [*folder.glob("model*.safetensors*")]) as partial_folder, quietly():
            self._folded(network).save_pretrained(partial_folder)
            model.tokenizer.given.save_pretrained(partial_folder)
            loaded = type(network).from_pretrained(partial_folder).to(model.backbone.device)
            for inputs, _ in (model.pad([window]) for window in self._trials):
                with self.erasing(), predictor.logits(inputs, torch.arange(inputs["input_ids"].shape[1]), {}) as ours:
                    theirs = loaded(**model.backbone.on_device(inputs))[0].flatten(0, -2).expand_as(ours)
                # A classifier's logits may all be near zero, and a 1 beside them gives their errors a scale.
                if (
                    distance(*(nn.functional.pad(own, (0, 1), value=1) for own in (theirs, ours)))
                    > 10 * model.trials.rounding
                ):
                    raise FactorizeError(
                        f"The erasure does not fold into the weights of {model.name}: its logits differ."
                    )


def _is_plain(writer: nn.Module, kinds: Any) -> bool:
    return (
        isinstance(writer, kinds)
        and type(weight := writer.get_parameter("weight")) is nn.Parameter
        and not weight.is_meta
    )

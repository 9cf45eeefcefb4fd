"""A model with whatever head it has, as a function from inputs to logits at some of their positions."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from factorize.errors import FactorizeError
from factorize.model.blocks import Hook
from factorize.model.head import Head, has_head, why_no_head
from factorize.model.transformer import TAGGER, Transformer

NEXT, MASKED, LABEL, TAG, EMBEDDING = "next", "masked", "label", "tag", "embedding"
_SCORING_PROBLEMS = ("regression", "multi_label_classification")

Pooling = Callable[[Tensor, Tensor], Tensor]  # from the last states and the attention mask to a vector for each text


@contextmanager
def _with_a_pad_token(config: Any) -> Iterator[None]:
    """Set a dummy pad token for a while. A causal classifier refuses a batch without one, even with no padding."""
    is_lacking = getattr(config, "pad_token_id", 0) is None
    vars(config).update({"pad_token_id": -1} if is_lacking else {})
    try:
        yield
    finally:
        vars(config).update({"pad_token_id": None} if is_lacking else {})


class Predictor:
    """A model with its head. `kind` says what it gives: the next token, a masked one, a text's label or a token's.

    With a `pooling`, it gives a text's embedding at unit length, in place of logits.
    """

    def __init__(self, model: Transformer, pooling: Pooling | None = None) -> None:
        self.model, self._pooling, self.labels, self.has_scores = model, pooling, list[str](), False
        if pooling:
            self.kind, self.network, self.has_scores = EMBEDDING, model.backbone.module, True
        elif model.classifier is not None:
            self.network, config = model.classifier, model.classifier.config
            self.kind = TAG if type(self.network).__name__.endswith(TAGGER) else LABEL
            self.labels = [str(config.id2label[at]) for at in range(config.num_labels)]
            # Such a head's outputs are independent scores, not probabilities that sum to 1.
            self.has_scores = len(self.labels) == 1 or config.problem_type in _SCORING_PROBLEMS
        elif has_head(model):
            self.kind, self.network = NEXT if model.causal else MASKED, model.whole
        else:
            raise FactorizeError(
                f"{model.name} has no head that predicts a word or a label: {why_no_head(model)}. Use a language "
                "model, such as BERT or GPT-2, or a classifier."
            )
        self.predicts_words = self.kind in (NEXT, MASKED)

    def spell(self, answer: int) -> str:
        """Return the token or the label that has a number."""
        return self.model.tokenizer.piece(answer) if self.predicts_words else self.labels[answer]

    def label_number(self, name: str) -> int:
        """Return the number of a label, which is given by its name in any letter case, or by its number."""
        labels, name = self.labels, name.strip()
        for spellings, wanted in (
            (labels, name),
            ([*map(str.casefold, labels)], name.casefold()),
            ([*map(str, range(len(labels)))], name.removesuffix(".0")),
        ):
            if wanted in spellings:
                return spellings.index(wanted)
        raise FactorizeError(f"{self.model.name} has no label {name[:60]!r}. It has: {', '.join(labels[:20])}.")

    def _logits(self, inputs: Mapping[str, Tensor], wanted: Tensor) -> Tensor:
        if self.predicts_words:
            return Head(self.model).project(inputs, wanted)
        with _with_a_pad_token(self.network.config):
            found = self.network(**(given := self.model.backbone.on_device(inputs)))[0]
        length, wanted = given["input_ids"].shape[1], wanted.to(found.device)
        if self._pooling:
            found = torch.nn.functional.normalize(self._pooling(found, given["attention_mask"]).float())
        return (found[wanted // length, wanted % length] if self.kind == TAG else found[wanted // length]).float()

    @contextmanager
    def logits(
        self,
        inputs: Mapping[str, Tensor],
        wanted: Tensor,
        hooks: Mapping[int, Hook],
        outputs: list[Any] | None = None,
        gradients: bool = False,
        watch: AbstractContextManager | None = None,
    ) -> Iterator[Tensor]:
        """Yield the logits (wanted, classes) at some flat positions of a batch. The pass runs inside `watch`.

        A classifier of whole texts must get no padding, since a causal one could take that for the text's end.
        """
        in_float32 = self.model.runs_in_float32  # A small effect would be lost in the rounding of 16 bits.
        hooked = self.model.backbone.hooked(
            hooks, inputs["input_ids"].shape, self.network, gradients, outputs, in_float32
        )
        with hooked, watch or nullcontext():
            yield self._logits(inputs, wanted)

    def batch_rows(self, length: int, gradients: bool = True) -> int:
        """Return the batch size for inputs of one length."""
        return 1 if self.model.batching(length) == "none" else max(1, self.model.tokens_for(gradients) // length)

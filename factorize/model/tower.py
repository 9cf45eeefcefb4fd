"""Find a model's *tower*: the part that reads text, with its list of blocks."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_POSITION_TABLE = re.compile(r"(?:^|\.)(?:wpe|position_embeddings?|positions_embed|embed_positions)$")


class UnreadableError(Exception):
    """A model's states cannot be read correctly. The message is the cause, as a clause about the model."""


def body_of(model: Any) -> Any:
    """Return a model without its head or decoder."""
    has_encoder = model.config.is_encoder_decoder and hasattr(model.base_model, "decoder")
    body = model.get_encoder() if has_encoder and not hasattr(model.config, "text_config") else model
    return getattr(body, "base_model", body)


def text_part(body: Any) -> Any:
    """Return the part of a multimodal model that its `text_config` describes. Any other model is returned whole."""
    if (config := getattr(body.config, "text_config", None)) is None:
        return body
    parts = (part for part in body.modules() if type(getattr(part, "config", None)) is type(config))
    return body_of(next(parts, body))


@dataclass(frozen=True)
class Tower:
    module: Any
    blocks: nn.ModuleList

    @classmethod
    def of(cls, body: Any) -> "Tower":
        module = text_part(body)
        if module is body and getattr(module, "main_input_name", "input_ids") != "input_ids":
            raise UnreadableError(f"it is not a text model, since its input is {module.main_input_name}")
        depth = getattr(module.config, "num_hidden_layers", None)
        lists = [part for part in module.modules() if isinstance(part, nn.ModuleList) and len(part) == depth]
        if not lists:
            raise UnreadableError("it does not have one block for each layer")
        return cls(module, max(lists, key=lambda blocks: sum(weights.numel() for weights in blocks.parameters())))

    @property
    def config(self) -> Any:
        return self.module.config

    @property
    def embeddings(self) -> Any:
        return self.module.get_input_embeddings()

    @property
    def device(self) -> torch.device:
        """Return the device for the inputs. Offloaded weights have none, but accelerate records where they run."""
        for part in self.module.modules():
            if (device := getattr(getattr(part, "_hf_hook", None), "execution_device", None)) is not None:
                return torch.device(device)
        return next(self.module.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        """Return the dtype in which the model computes, which is not that of any quantised weights."""
        types = (weights.dtype for weights in self.module.parameters())
        return next(dtype for dtype in types if dtype.is_floating_point and dtype.itemsize > 1)

    def norm_after_blocks(self) -> nn.Module | None:
        """Return the first norm that is declared after the blocks, in the same module. It is usually the final norm."""
        beside = next([*part.children()] for part in self.module.modules() if self.blocks in part.children())
        return next((part for part in beside[beside.index(self.blocks) :] if "Norm" in type(part).__name__), None)

    def first_position(self) -> int:
        """Return the position id of the first token. RoBERTa counts from its padding index."""
        for name, part in self.module.named_modules():
            if name.endswith("position_embeddings") and isinstance(part, nn.Embedding) and part.padding_idx is not None:
                return part.padding_idx + 1
        return 0

    def position_table(self) -> Tensor | None:
        """Return the position embeddings (positions, width) from the first one used; None if relative or rotary."""
        for name, part in self.module.named_modules():
            if isinstance(part, nn.Embedding) and _POSITION_TABLE.search(name):
                first = getattr(part, "offset", 0) + self.first_position()  # BART and OPT state an offset
                return real_weights(part, "weight")[first:].float().cpu()
        return None

    def attention_span(self) -> int | None:
        """Return the shortest distance over which some block attends, if any is limited."""
        names = ("sliding_window", "window_size", "attention_window", "attention_chunk_size", "local_radius")
        spans = [min(span) if isinstance(span, list) else span for n in names if (span := getattr(self.config, n, 0))]
        return min(spans) // 2 if spans else None  # some count both sides

    def positions(self) -> int | None:
        """Return the maximum input length, if the model states one. Some models exceed it without an error."""
        names = ("max_position_embeddings", "n_positions", "max_encoder_position_embeddings", "max_seq_len")
        stated = next((value for name in names if (value := getattr(self.config, name, None)) and value > 0), None)
        if stated and hasattr(self.config, "num_random_blocks"):
            # Beyond this length BigBird's attention is sparse, in a pattern that depends on the batch.
            is_sparse = self.config.attention_type == "block_sparse"
            dense = (5 + 2 * self.config.num_random_blocks) * self.config.block_size
            stated = min(stated, dense) if is_sparse else stated
        return stated and stated - self.first_position()


def real_weights(part: nn.Module, name: str) -> Tensor:
    """Return one of a module's own parameters or buffers. If it is offloaded, it is read in."""
    if not getattr(part, name).is_meta:
        return getattr(part, name).detach()
    from accelerate.utils import align_module_device

    with align_module_device(part, "cpu"):
        return getattr(part, name).detach()

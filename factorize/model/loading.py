"""Loading a model by Hub name or folder, or adopting one that the user has loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from factorize.devices import choose_device
from factorize.errors import FactorizeError, first_line
from factorize.model.transformer import Transformer


@contextmanager
def _unobtrusive() -> Iterator[None]:
    """Load without progress bars or reports, and leave torch's random state as it is, though some weights are drawn."""
    from transformers.utils import logging

    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()


def load_model(name: str, revision: str | None, dtype: str, device: str, trust_remote_code: bool) -> Transformer:
    import transformers
    from transformers.utils import cached_file

    device = choose_device(device)
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder.resolve())
    elif folder.is_absolute() or name.startswith((".", "~")):
        raise FactorizeError(f"There is no model folder {name}. Give the folder's present path with --model.")
    try:
        with _unobtrusive():
            commit = None if folder.is_dir() else Path(cached_file(name, "config.json", revision=revision)).parent.name
            options = {"revision": commit, "trust_remote_code": trust_remote_code}
            config = transformers.AutoConfig.from_pretrained(name, **options)
            has_encoder_class = (
                config.is_encoder_decoder and type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
            )
            has_encoder_class |= config.model_type in ("t5", "mt5", "umt5")
            loader = transformers.AutoModelForTextEncoding if has_encoder_class else transformers.AutoModel
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
            model, report = loader.from_pretrained(
                name, dtype=getattr(torch, dtype), output_loading_info=True, **options
            )
    except Exception as error:  # the Hub client, the config, the tokenizer and the weights each have their own
        cure = (
            "If you trust its authors, add --trust-remote-code."
            if "trust_remote_code" in str(error)
            else "Check the name (as in google-bert/bert-base-uncased) or the folder, and that you can reach the Hub."
        )
        raise FactorizeError(f"Cannot load the model {name!r}: {first_line(error)} {cure}") from None
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise FactorizeError(
            f"The model {name!r} lacks {len(missing)} of its weights, such as {missing[0]}, so they would be random. "
            "Use a complete checkpoint."
        )
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise FactorizeError(f"The model {name!r} has no tokenizer. Save one beside it with save_pretrained.")
    return Transformer(model.to(device), tokenizer, name, commit, partial(_load_whole, options))


def _load_whole(options: dict[str, Any], model: Transformer) -> Any:
    """The checkpoint's head, put on the backbone that is loaded already. None if any of its weights would be random."""
    import transformers

    backbone = model.backbone.module
    loader = transformers.AutoModelForCausalLM if model.causal else transformers.AutoModelForMaskedLM
    try:
        with _unobtrusive():
            whole, report = loader.from_pretrained(
                model.name, dtype=backbone.dtype, output_loading_info=True, **options
            )
    except ValueError:  # the family has no class with such a head
        return None
    except OSError as error:
        raise FactorizeError(f"Cannot load the output head of {model.name!r}: {first_line(error)}") from None
    if report["missing_keys"] or type(whole.base_model) is not type(backbone):
        return None
    if whole.get_output_embeddings().weight is whole.get_input_embeddings().weight:
        whole.get_output_embeddings().weight = backbone.get_input_embeddings().weight
    setattr(whole, whole.base_model_prefix, backbone)
    return whole.to(model.backbone.device)


def adopt_model(pair: Any) -> Transformer:
    """A loaded `(model, tokenizer)`, which stays on its device and in its dtype."""
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and hasattr(pair[0], "config")):
        raise FactorizeError(
            f"model must be a Hub name, a folder or a loaded (model, tokenizer); got {type(pair).__name__}."
        )
    model, tokenizer = pair
    name = model.name_or_path
    name = str(Path(name).resolve()) if name and Path(name).is_dir() else name
    has_head = not model.config.is_encoder_decoder and model.get_output_embeddings() is not None
    return Transformer(model, tokenizer, name, None, lambda _: model if has_head else None)

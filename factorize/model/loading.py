"""Load a model by Hub name or folder, or adopt one that the user has loaded."""

import gc
import json
import tempfile
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import torch

from factorize.devices import choose_device
from factorize.errors import FactorizeError
from factorize.model import adapters
from factorize.model.checkpoints import Checkpoint, find_checkpoints
from factorize.model.fitness import magnifies_rounding, own_dtype
from factorize.model.load_errors import explaining, is_out_of_memory, quietly, too_little_memory
from factorize.model.tower import Tower, UnreadableError, body_of, text_part
from factorize.model.transformer import CLASSIFIER, TAGGER, Origin, Transformer
from factorize.store import cache

_WORTH_LEAVING = 400_000_000  # parameters. A smaller model gains more from parallel passes, which need it whole.
_OTHER_INPUTS = {
    "pixel_values": "images",
    "pixel_values_videos": "videos",
    "input_values": "sound",
    "input_features": "sound",
}
_SAVED_BY_TASK = {
    "SEQ_CLS": "PeftModelForSequenceClassification",
    "TOKEN_CLS": "PeftModelForTokenClassification",
    "QUESTION_ANS": "PeftModelForQuestionAnswering",
}


def _load_config(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    """Load a model's config, and refuse a model that reads no text."""
    import transformers as hf

    config, reader, reads = None, None, "pixel_values"
    if "pretrained_cfg" not in json.loads((checkpoint.folder / "config.json").read_bytes()):  # which only timm writes
        config = hf.AutoConfig.from_pretrained(
            checkpoint.name, revision=checkpoint.commit, trust_remote_code=trust_remote_code
        )
        reader = config.encoder if "encoder" in config.sub_configs else config
        reads = getattr(hf.MODEL_MAPPING.get(type(reader), None), "main_input_name", "input_ids")
    if reads in _OTHER_INPUTS and not hasattr(reader, "text_config"):
        raise FactorizeError(
            f"{checkpoint.name} is not a text model: it reads {_OTHER_INPUTS[reads]}, and factorize needs the states "
            "of a text's tokens. Use a model that reads text, such as BERT, GPT-2 or CLIP."
        )
    return config


def _name_labels(config: Any, adapter: Checkpoint, count: int) -> None:
    """Give a base model's config the labels of an adapter's classifier. Their names may be in a config beside it."""
    file = adapter.folder / "config.json"
    own = json.loads(file.read_bytes()) if file.is_file() else {}
    config.num_labels = count
    if len(own.get("id2label") or ()) == count:
        config.id2label = {int(number): label for number, label in own["id2label"].items()}
    config.problem_type = own.get("problem_type", config.problem_type)


def _loader(config: Any) -> Any:
    """Return the class that loads a checkpoint with its output head, if its family has one that reads its states."""
    import transformers as hf

    if config.model_type in ("t5", "mt5", "umt5"):  # whose checkpoints may have the encoder alone
        return hf.AutoModelForTextEncoding
    if config.is_encoder_decoder:
        return hf.AutoModel
    heads = [
        (hf.AutoModelForMaskedLM, hf.MODEL_FOR_MASKED_LM_MAPPING),
        (hf.AutoModelForImageTextToText, hf.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING),
        (hf.AutoModelForCausalLM, hf.MODEL_FOR_CAUSAL_LM_MAPPING),
    ]
    remote = getattr(config, "auto_map", {}) if not type(config).__module__.startswith("transformers.") else {}
    fitting = [loader for loader, known in heads if loader.__name__ in remote or (not remote and type(config) in known)]
    return fitting[-1 if getattr(config, "is_decoder", False) else 0] if fitting else hf.AutoModel


def _check_memory(checkpoint: Checkpoint, config: Any, loader: Any, dtype: str, trust_remote_code: bool) -> None:
    """Refuse a model that is larger than main memory, since the system would kill the process with no message."""
    import psutil

    if getattr(config, "quantization_config", None) is None:
        with torch.device("meta"):
            count = loader.from_config(config, trust_remote_code=trust_remote_code).num_parameters()
        size = count * getattr(torch, dtype).itemsize
        memory = psutil.virtual_memory().total + psutil.swap_memory().total
        if size > memory:
            detail = f": it takes {size / 1e9:,.1f} GB in {dtype}, and this machine has {memory / 1e9:,.1f} GB"
            raise too_little_memory(checkpoint.name, dtype, detail)


def _without_later_blocks(config: Any, loader: Any, blocks: int, dtype: str, device: str, trusts: bool) -> dict | None:
    """Return a device map that leaves all blocks but the first few on the disk, or None if that would save little.

    On a CPU, weights in the checkpoint's own type are only mapped from its files, so they need no such map.
    """
    if device == "cpu" and str(getattr(config, "dtype", None)).removeprefix("torch.") == dtype:
        return None
    try:
        with torch.device("meta"):
            every = Tower.of(body_of(model := loader.from_config(config, trust_remote_code=trusts))).blocks
    except UnreadableError:  # The self-check gives the cause.
        return None
    if sum(weights.numel() for weights in every[blocks:].parameters()) < _WORTH_LEAVING:
        return None
    path = next(name for name, part in model.named_modules() if part is every)
    names = (name.rpartition(".")[0] or name for name in (*model.state_dict(), *dict(model.named_buffers())))
    places = {name: device for name in names if not name.startswith(f"{path}.")}
    return places | {f"{path}.{at}": device if at < blocks else "disk" for at in range(len(every))}


def is_sentence_model(name: str, revision: str | None) -> bool:
    """Say whether a model states its own pooling, as those of the library sentence-transformers do."""
    from transformers.utils import cached_file

    if (folder := Path(name).expanduser()).is_dir():
        return (folder / "modules.json").is_file()
    find_checkpoints(name, revision, "float32")  # which explains a model that cannot be found
    with explaining(name, revision, "float32"):
        absent_is_none = {"_raise_exceptions_for_missing_entries": False}
        return cached_file(name, "modules.json", revision=revision, **absent_is_none) is not None


def labelling_head(name: str, revision: str | None, dtype: str) -> str:
    """Return `CLASSIFIER` or `TAGGER` if a checkpoint was saved with that head, or else "". Only configs are read."""
    checkpoints, adapter = find_checkpoints(name, revision, dtype)
    if adapter and (adapter.task_type not in (None, "FEATURE_EXTRACTION") or adapters.has_classifier(adapter)):
        return CLASSIFIER if adapters.has_classifier(adapter) else TAGGER * (adapter.task_type == "TOKEN_CLS")
    with explaining(name, revision, dtype, "config"):
        kinds = json.loads((checkpoints[-1].folder / "config.json").read_bytes()).get("architectures") or ()
        return next((head for head in (CLASSIFIER, TAGGER) for kind in kinds if kind.endswith(head)), "")


def _load_weights(
    checkpoint: Checkpoint,
    config: Any,
    dtype: str,
    device: str,
    device_map: str | None,
    trust_remote_code: bool,
    head: str,
    blocks: int | None,
) -> tuple[Any, list[str]]:
    """Return the model, and the names of the weights that the checkpoint lacks."""
    import transformers

    options: dict[str, Any] = {"revision": checkpoint.commit, "trust_remote_code": trust_remote_code}
    loader, offloaded = getattr(transformers, f"AutoModel{head}") if head else _loader(config), None
    if head:  # An adapter's classifier may have other labels than the one that it replaces.
        options |= {"config": config, "ignore_mismatched_sizes": True}
    is_quantised = getattr(config, "quantization_config", None) is not None
    is_partial = blocks is not None and not (device_map or is_quantised)
    if places := device_map or (
        is_partial and _without_later_blocks(config, loader, blocks or 0, dtype, device, trust_remote_code)
    ):
        # The system's temporary folder will not do, because it may be in memory.
        (root := cache.private_folder() / cache.OFFLOADED).mkdir(exist_ok=True)
        offloaded = tempfile.TemporaryDirectory(dir=root)
        options |= {"device_map": places, "offload_folder": offloaded.name}
    elif is_quantised or device.startswith("cuda"):
        options["device_map"] = str(torch.empty(0, device=device).device)  # The weights go straight to that device.
    elif device == "cpu":
        _check_memory(checkpoint, config, loader, dtype, trust_remote_code)
    model, report = loader.from_pretrained(
        checkpoint.name, dtype=getattr(torch, dtype), output_loading_info=True, **options
    )
    if offloaded:
        weakref.finalize(body_of(model), offloaded.cleanup)
    missing = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    return model if "device_map" in options else model.to(device), sorted(missing)


def _load_tokenizer(checkpoints: list[Checkpoint], trust_remote_code: bool) -> Any:
    """Load the adapter's tokenizer if it has one, and else the base model's. Their tokens or templates may differ."""
    import transformers
    from transformers.utils import cached_file

    first, base = checkpoints[0], checkpoints[-1]
    absent_is_none = {"revision": first.commit, "_raise_exceptions_for_missing_entries": False}
    owner = first if first is not base and cached_file(first.name, "tokenizer_config.json", **absent_is_none) else base
    options = {"revision": owner.commit, "trust_remote_code": trust_remote_code}
    tokenizer = transformers.AutoTokenizer.from_pretrained(owner.name, **options)
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise FactorizeError(f"The model {owner.name!r} has no tokenizer. Save one beside it with save_pretrained.")
    return tokenizer


def _tower_prefix(model: Any) -> str:
    """Return the prefix of the names of the weights that affect the states."""
    tower = text_part(body_of(model))
    return next(f"{name}." if name else "" for name, part in model.named_modules() if part is tower)


def _incomplete_classifier(name: str, base: str | None, random: list[str]) -> FactorizeError:
    if not random:
        return FactorizeError(f"The classifier in the adapter {name} does not fit its base model {base}.")
    cure = "Use a complete checkpoint."
    if base:
        module = "pooler" if ".pooler." in f".{random[0]}" else random[0].split(".")[0]
        cure = (
            f"It is neither in the adapter nor in its base model {base}. Give the model that is still loaded, save it "
            f'whole after `merge_and_unload()`, or train it with `modules_to_save=["{module}"]`.'
        )
    return FactorizeError(
        f"The classifier {name} was saved without its weight {random[0]}, so its answers would be random, and others "
        f"each time that it is loaded. {cure}"
    )


def load_model(
    name: str,
    revision: str | None,
    dtype: str,
    device: str,
    trust_remote_code: bool,
    device_map: str | None = None,
    head: str = "",
    blocks: int | None = None,
) -> Transformer:
    """Load a model with its language-modelling head, if it has one. A `labelling_head` is loaded in its place.

    If only some first `blocks` are needed, the later ones of a large model are read from the disk when they do run.
    """
    device = choose_device(device)
    if dtype == "auto":
        base = find_checkpoints(name, revision, dtype)[0][-1]
        with explaining(base.name, base.commit, dtype, "config"):
            dtype = own_dtype(_load_config(base, trust_remote_code), device)
        own = load_model(name, revision, dtype, device, trust_remote_code, device_map, head, blocks)
        if (
            dtype == "float32"
            or getattr(own.backbone.tower.config, "quantization_config", None)
            or not magnifies_rounding(own)
        ):
            return own
        del own
        gc.collect()  # so that the two copies are never in memory together
        return load_model(name, revision, "float32", device, trust_remote_code, device_map, head, blocks)
    checkpoints, adapter = find_checkpoints(name, revision, dtype)
    given, base, folders = checkpoints[0], checkpoints[-1], [checkpoint.folder for checkpoint in checkpoints]
    loading = partial(explaining, base.name if adapter else name, base.commit, dtype)
    with loading("config"):
        key, config = cache.files_key(folders, dtype), _load_config(base, trust_remote_code)
        saved_as = _SAVED_BY_TASK.get(adapter and adapter.task_type) or next(iter(config.architectures or ()), None)
    with loading("tokenizer"):
        tokenizer = _load_tokenizer(checkpoints, trust_remote_code)
    with loading("weights"):
        if adapter:
            from peft import load_peft_weights

            weights = load_peft_weights(given.name, device="cpu", revision=given.commit)
            if head and (labels := adapters.label_count(weights)):
                _name_labels(config, given, labels)
        model, missing = _load_weights(
            base, config, dtype, device, device_map, trust_remote_code, head, None if adapter else blocks
        )
        if hasattr(body := body_of(model), "set_attention_type"):
            body.set_attention_type("original_full")  # BigBird would change to that in each pass, which takes time.
        prefix = _tower_prefix(model)

        def affects_states(key: str) -> bool:
            return key.startswith(prefix) and not key.startswith(f"{prefix}pooler.")

        if lacking := [*filter(affects_states, missing)]:
            raise FactorizeError(
                f"The model {base.name!r} lacks {len(lacking)} of its weights, such as {lacking[0]}, so they would be "
                "random. Use a complete checkpoint."
            )
        fits, added = True, set[str]()
        if adapter:
            fits, added = adapters.apply_adapter(model, adapter, weights, len(tokenizer), name, affects_states)
        random = [key for key in missing if key not in added and (head or not key.startswith(prefix))]
        if head and (random or not fits):
            raise _incomplete_classifier(name, base.name if adapter else None, random)
        # If the files changed during loading, as in a download, their key does not identify the loaded weights.
        unchanged = key if key == cache.files_key(folders, dtype) and not device_map else None
    under = "@".join(filter(None, (base.name, base.commit))) if adapter else None
    origin, has_head = Origin(given.name, given.commit, under, saved_as), fits and not random
    is_offloaded = any(weights.is_meta for weights in model.parameters())
    is_plain = not (
        adapter or device_map or is_offloaded or trust_remote_code or getattr(model.config, "quantization_config", None)
    )
    try:
        with quietly():
            return Transformer(model, tokenizer, origin, has_head, unchanged, is_plain)
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise too_little_memory(name, dtype) from None
        raise


def adopt_model(pair: Any) -> Transformer:
    """Wrap a `(model, tokenizer)` that the user has loaded. The model keeps its device and its dtype."""
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and hasattr(pair[0], "config")):
        raise FactorizeError(
            f"model must be a Hub name, a folder or a loaded (model, tokenizer); got {type(pair).__name__}."
        )
    model, tokenizer = adapters.without_wrapper(pair[0]), getattr(pair[1], "tokenizer", pair[1])  # or a processor
    name = model.name_or_path
    name = str(Path(name).resolve()) if name and Path(name).is_dir() else name
    with quietly():
        return Transformer(model, tokenizer, Origin(name or f"<a loaded {type(model).__name__}>"))

"""Apply LoRA and other peft adapters, from a folder or on a model that the user has loaded."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from factorize.errors import FactorizeError

_PEFT_PREFIX = "base_model.model."
_HEAD_NAMES = ("classifier", "score", "classification_head")  # of the module that gives a text its label
_LAST_LAYER = re.compile(rf"\b({'|'.join(_HEAD_NAMES)})(\.out_proj)?\.weight$")


def _check_kind(config: Any, name: str) -> None:
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise FactorizeError(
            f"The adapter {name} ({config.peft_type.value}) works on the model's input, not on its weights alone, so "
            "its states cannot be read correctly. Use a LoRA adapter, or the base model."
        )


def read_adapter_config(folder: Path, name: str) -> Any:
    from peft import PeftConfig

    config = PeftConfig.from_pretrained(str(folder))
    _check_kind(config, name)
    if not config.base_model_name_or_path:
        raise FactorizeError(
            f"The adapter {name} does not say which model it adapts. Set base_model_name_or_path in its "
            "adapter_config.json."
        )
    return config


def has_classifier(config: Any) -> bool:
    """Say whether an adapter was trained with a head that gives a text a label."""
    if config.task_type is None:
        return any(name in _HEAD_NAMES for name in config.modules_to_save or ())
    return config.task_type == "SEQ_CLS"


def label_count(weights: dict[str, Any]) -> int | None:
    """Return the number of labels of the classifier among an adapter's weights, which its config does not state."""
    return next((len(weights[key]) for key in weights if _LAST_LAYER.search(key)), None)


def _prepare_embeddings(model: Any, weights: dict[str, Any], config: Any, vocabulary: int) -> bool:
    """Resize the embeddings for the adapter's added tokens, and untie them from the head if the adapter changes one.

    With tied weights, merging would change both. Return False if the head now has rows for which there are no weights.
    """
    table, head = model.get_input_embeddings(), model.get_output_embeddings()
    table_name = next(name for name, part in model.named_modules() if part is table).rpartition(".")[2]
    whole_tables = [weights[key] for key in weights if re.search(rf"\b{table_name}(\.base_layer)?\.weight$", key)]
    rows = len(table.weight)
    if whole_tables:
        rows = len(whole_tables[0])
    elif getattr(config, "trainable_token_indices", None):
        rows = max(rows, vocabulary)
    if is_resized := rows != len(table.weight):
        model.resize_token_embeddings(rows, mean_resizing=False)
        table, head = model.get_input_embeddings(), model.get_output_embeddings()
    head_name = next((name for name, part in model.named_modules() if part is head), "").rpartition(".")[2]
    is_merged_into = any(re.search(rf"\b({table_name}|{head_name or table_name})\.lora_", key) for key in weights)
    is_tied = head is not None and head.weight is table.weight
    if is_tied and is_merged_into:
        head.weight = type(head.weight)(head.weight.detach().clone())
        model.config.tie_word_embeddings = False
    return not is_resized or is_tied or any(f".{head_name}." in key and key.endswith(".weight") for key in weights)


def apply_adapter(
    model: Any, config: Any, weights: dict[str, Any], vocabulary: int, name: str, is_used: Callable[[str], bool]
) -> tuple[bool, set[str]]:
    """Put an adapter's `weights` into a model. Return whether all of them matched the model, and their names in it.

    peft only warns when weights are left over, as all are if the adapter was trained with another head. Here that is an
    error for the weights that affect the states. `is_used` tells those by their names in `model`.
    """
    from peft import get_peft_model, set_peft_model_state_dict

    # peft writes a module that was trained whole three times, and reads only the copy under its plain name.
    weights = {key: weights[key] for key in weights if not re.search(r"\.(modules_to_save|original_module)\.", key)}
    is_complete = _prepare_embeddings(model, weights, config, vocabulary)
    parts, prefix = dict(model.named_children()), f"{model.base_model_prefix}."

    def renamed(key: str) -> str:
        """Add or drop the base model's prefix, if only one of the adapter and the model has a head."""
        key = key.removeprefix(_PEFT_PREFIX)
        if key.split(".")[0] in parts:
            return key
        is_in_body = key.split(".")[0] in dict(model.base_model.named_children())
        return prefix + key if is_in_body else key.removeprefix(prefix)

    config.task_type, config.inference_mode = None, True
    # A classifier that was trained with the adapter has no place in a model without one.
    # Early versions of peft saved it without listing it.
    listed = [*(config.modules_to_save or ()), *(found[1] for key in weights if (found := _LAST_LAYER.search(key)))]
    saved = [kept for kept in dict.fromkeys(listed) if any(n.endswith(kept) for n, _ in model.named_modules())]
    config.modules_to_save = saved or None
    adapted = get_peft_model(model, config)
    report: Any = set_peft_model_state_dict(adapted, {_PEFT_PREFIX + renamed(key): weights[key] for key in weights})
    left_over = [key.removeprefix(_PEFT_PREFIX) for key in report.unexpected_keys]
    unfilled = [key.removeprefix(_PEFT_PREFIX) for key in report.missing_keys if ".default" in key]
    # For an encoder-decoder model, it may be that only the encoder was loaded.
    faulty = [key for key in (*unfilled, *left_over) if is_used(key) and not key.startswith(("decoder.", "lm_head."))]
    if faulty:
        raise FactorizeError(
            f"The adapter {name} does not fit its base model {config.base_model_name_or_path}: {len(faulty)} weights, "
            f"such as {faulty[0]}, are missing or have no place. Check its adapter_config.json."
        )
    # Merging would round quantised weights again, and cannot reach offloaded ones.
    if not getattr(model, "is_quantized", False) and not any(tensor.is_meta for tensor in model.parameters()):
        adapted.merge_and_unload()
    return is_complete and not (unfilled or left_over), set(map(renamed, weights))


def without_wrapper(model: Any) -> Any:
    """Return the transformers model inside a compiled model or a `PeftModel`, with any adapters in place."""
    model = getattr(model, "_orig_mod", model)
    if not hasattr(type(model), "get_base_model"):
        return model
    _check_kind(model.active_peft_config, type(model).__name__)
    return model.get_base_model()

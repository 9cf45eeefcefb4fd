"""Tiny random models of many architectures, built from their configs, and what the product must make of each."""

import dataclasses
import inspect

import numpy as np
import tiny
import torch
import transformers as hf

DEPTH = 4
# Each config takes those of these sizes that it knows, under any of their names.
_SIZES = {
    32: "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim attention_hidden_size hidden_dim "
    "true_hidden_size intra_bottleneck_size projection_dim pooler_hidden_size lru_width",
    48: "intermediate_size d_ff d_inner ffn_dim encoder_ffn_dim decoder_ffn_dim ffn_hidden_size moe_intermediate_size "
    "shared_expert_intermediate_size intermediate_size_mlp dff feed_forward_size",
    DEPTH: "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers depth "
    "num_experts num_local_experts n_routed_experts num_encoder_layers",
    2: "num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads attention_heads "
    "num_key_value_heads num_experts_per_tok num_encoder_attention_heads num_decoder_attention_heads",
    16: "head_dim d_kv d_head kv_channels",
    8: "rotary_dim sliding_window local_attention",
    200: "max_position_embeddings n_positions",
    0.1: "initializer_range",
}
SIZES = {name: size for size, names in _SIZES.items() for name in names.split()}
_GEMMA_WITH_SHARED_KEYS = {
    "num_kv_shared_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "hidden_size_per_layer_input": 8,
}
_CHANGES = {
    "longformer": {"attention_window": 8},
    "led": {"attention_window": 8},
    "big_bird": {"block_size": 8, "num_random_blocks": 2},
    "gpt_neo": {"attention_types": [[["global", "local"], 2]], "window_size": 8},
    "deberta-v2": {"conv_kernel_size": 3},
    "xlnet": {"max_position_embeddings": None},
    "esm": {"token_dropout": True, "mask_token_id": 4, "position_embedding_type": "rotary"},
    "rwkv": {"rescale_every": 2},
    "switch_transformers": {"num_sparse_encoder_layers": 2, "num_sparse_decoder_layers": 2},
    "gemma3n_text": {**_GEMMA_WITH_SHARED_KEYS, "activation_sparsity_pattern": [0.0] * DEPTH, "laurel_rank": 4},
    "gemma4_text": {**_GEMMA_WITH_SHARED_KEYS, "global_head_dim": 16},
    "funnel": {"block_sizes": [2, 2], "num_hidden_layers": None, "architectures": ["FunnelModel"]},
    "qwen2_vl_text": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}},
    "qwen2_vl_vision": {"embed_dim": 32},
}

# By kind, the `model_type` of each architecture that gives its own states.
READ = {
    "encoders": "bert roberta distilbert deberta-v2 electra modernbert mpnet mobilebert convbert fnet esm xlnet",
    "decoders": "gpt2 gpt_neo gpt_neox opt bloom falcon phi3 llama mistral qwen3 olmo2 gemma2 gemma3_text gemma4_text",
    "encoder-decoders (the encoder)": "t5 bart pegasus t5gemma",
    "long-range": "longformer led big_bird longt5",
    "recurrent": "mamba rwkv",
    "mixtures of experts": "mixtral qwen3_moe olmoe gpt_oss switch_transformers",
    "multimodal (the text tower)": "gemma3 llava paligemma qwen2_vl clip",
}
# And those that are refused, each with words of the cause.
REFUSED = {
    "gemma3n_text": "several streams",
    "albert": "one block for each layer",
    "funnel": "not what it gives as its hidden_states",
    "cpmant": "cannot be read correctly",
    "vit": "not a text model",
}


def small_config(kind, vocabulary):
    config_class = hf.CONFIG_MAPPING[kind] if isinstance(kind, str) else kind
    usual = config_class()
    known = {field.name for field in dataclasses.fields(usual)} | set(inspect.signature(config_class).parameters)
    given = {**SIZES, "vocab_size": vocabulary, "vocab_size_per_layer_input": vocabulary}
    given |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    given = {name: value for name, value in given.items() if name in known}
    for name in config_class.sub_configs:
        if isinstance(part := getattr(usual, name, None), hf.PreTrainedConfig):
            given[name] = small_config(type(part), vocabulary)
    given |= _CHANGES.get(config_class.model_type, {})
    return config_class(**{name: value for name, value in given.items() if value is not None})


def make(kind):
    """A model with its head, if its family has one, and a tokenizer."""
    tokenizer = tiny.wordpiece()
    if kind == "mpnet":  # which takes the id 1 for padding, whatever its config says
        tokenizer.pad_token, tokenizer.unk_token = tokenizer.unk_token, tokenizer.pad_token
    config = small_config(kind, len(tokenizer))
    loaders = {
        hf.AutoModelForSeq2SeqLM: hf.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
        hf.AutoModelForMaskedLM: hf.MODEL_FOR_MASKED_LM_MAPPING,
        hf.AutoModelForImageTextToText: hf.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
        hf.AutoModelForCausalLM: hf.MODEL_FOR_CAUSAL_LM_MAPPING,
    }
    loader = next((loader for loader, known in loaders.items() if type(config) in known), hf.AutoModel)
    with torch.device("meta"):
        assert loader.from_config(config).num_parameters() < 50e6
    torch.manual_seed(0)
    return loader.from_config(config).eval(), tokenizer


def own_states(model, ids):
    """(layers, positions, width) of one unpadded input by transformers alone, and whether layer 0 is among them."""
    body = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    body = body.text_model if "CLIP" in type(body).__name__ else body
    ids = torch.tensor(np.array([ids]), dtype=torch.long)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "output_hidden_states": True}
    # The last of `hidden_states` may come after a final norm, and then the last layer is that norm's input.
    calls = []
    norms = [part for part in body.modules() if "Norm" in type(part).__name__]
    hooks = [part.register_forward_hook(lambda part, given, _: calls.append((part, given[0]))) for part in norms]
    with torch.no_grad():
        states = [layer[0, : ids.shape[1]] for layer in body(**inputs).hidden_states]
    for hook in hooks:
        hook.remove()
    last, before = calls[-1] if calls else (None, None)
    is_in_a_block = any(
        last in set(blocks.modules()) for blocks in body.modules() if type(blocks) is torch.nn.ModuleList
    )
    has_input = not any(kind in model.config.model_type for kind in ("mamba", "rwkv"))
    if not has_input:
        states = states[:DEPTH]
    elif last is not None and not is_in_a_block:
        states[-1] = before[0, : ids.shape[1]]
    return torch.stack(states).numpy(), has_input

"""What each format of the run folder meant, so that a stored run never depends on today's defaults.

A manifest may lack a setting: its format did not have it yet, or its stage has not started. The setting then has the
value that the format's table gives. From format 3 on, a manifest lists the defaults with which its run was made.

Never change a value here. For a new setting, add to every table the value that does what earlier releases did.
"""

from typing import Any

FORMAT_VERSION = 3  # new manifests are written in this format, which is also the highest that can be read

_SINCE_FORMAT_3 = {
    **{"unit": "token", "handles": "keep", "masked_share": 0.0, "layer_rules": "none"},
    **{"site": "residual", "sink_token": "none", "states": "store"},
}
_FORMATS_1_AND_2: dict[str, Any] = {
    **_SINCE_FORMAT_3,
    "model": "google-bert/bert-base-uncased",
    "dtype": "float32",
    "split": "paragraph",
    "encoding": "utf-8",
    "no_header": False,
    "quoting": "auto",
    "special_tokens": "text",
    "special_states": False,
    "sample": "windows",
    "data_seed": 0,
    "disk_budget": 20 * 10**9,
    "factors": 2000,
    "sparsity": 48,
    "normalize": "center",
    "weighting": 0.0,
    "seed": 0,
    "encoder": "lasso",
    "center_writing_weights": False,
    "solver": "auto",
    "tol": 0.01,
    "codes": "all",
    "contexts": 50,
    **dict.fromkeys(["revision", "layers", "text_column", "id_column", "delimiter", "format", "header_line", "sheet"]),
    **dict.fromkeys(["window", "roles", "max_tokens", "penalty", "steps", "batch_size", "tiers", "dictionary"]),
    "importance_k": None,
}
DEFAULTS: dict[int, dict[str, Any]] = {1: _FORMATS_1_AND_2, 2: _FORMATS_1_AND_2, 3: _SINCE_FORMAT_3}

# The key of a stored result names the run's encoder, unless it is this one, the only encoder of format 1.
UNNAMED_ENCODER = "lasso"

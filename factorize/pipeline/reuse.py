"""Reusing another run's dictionary: the settings that a new run inherits, and the checks that it fits the model."""

from typing import Any

from factorize.dictionary.dictionary import Dictionary
from factorize.errors import FactorizeError, setting
from factorize.store.dictionary import load_dictionary
from factorize.store.folder import Folder
from factorize.store.manifest import ModelIdentity


def inherited_settings(source: Folder, asked: dict[str, Any], has_model: bool) -> dict[str, Any]:
    """Return `asked`, with the model, layers and window of the dictionary's run as the defaults."""
    source.require("train")
    theirs = source.stage("collect").settings
    inherited = {"layers": theirs["layers"], "dtype": theirs["dtype"]}
    if not has_model or asked.get("model") == theirs["model"]:
        inherited |= {"model": theirs["model"], "revision": source.manifest.model.commit}
    if "window" in source.stage("collect").asked:
        inherited["window"] = theirs["window"]
    return {**{name: value for name, value in inherited.items() if value is not None}, **asked}


def reused_dictionary(source: Folder, model: ModelIdentity, layers: list[int], allow_other_model: bool) -> Dictionary:
    from factorize.model.identity import differences

    dictionary, theirs = load_dictionary(source), source.manifest.model
    if theirs.width != model.width:
        raise FactorizeError(
            f"The dictionary of {source.name} is for {theirs.name}, of width {theirs.width}, and the model "
            f"{model.name} has width {model.width}. Use a model of that width, or train a new dictionary."
        )
    if (different := differences(theirs, model)) and not allow_other_model:
        raise FactorizeError(
            f"The dictionary of {source.name} was trained on {theirs.name}, and the model {model.name} differs "
            f"from that in its {' and '.join(different)}. If that is meant, add {setting('allow_other_model', True)}."
        )
    if missing := sorted(set(layers) - set(dictionary.layers)):
        raise FactorizeError(
            f"The dictionary of {source.name} has no normalisation for layer {missing[0]}. "
            f"Choose {setting('layers')} from {','.join(map(str, dictionary.layers))}."
        )
    return dictionary.at_layers(layers)

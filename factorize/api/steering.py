"""The methods of `Run` that steer a model with factors."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, SupportsIndex

from factorize.api.arguments import check_prompt, check_strings, find_position
from factorize.api.numbers import check_count, check_number
from factorize.errors import FactorizeError
from factorize.model.prompts import Prompt
from factorize.progress import Report, silent
from factorize.questions.steer import steering as one_prediction
from factorize.questions.steer.steering import Change, Steering

if TYPE_CHECKING:
    from factorize.api.run import Run

MOST_GENERATED = 2000


def steer(
    self: "Run",
    factor: SupportsIndex,
    text: str | list[Any],
    word: str | None = None,
    *,
    occurrence: int = 1,
    position: int | None = None,
    scale: float | None = None,
    add: float | None = None,
    layer: int | None = None,
    n: int = 10,
    chat: bool = False,
    generate: int | None = None,
    temperature: float = 0.7,
    seed: int = 0,
    sweep: bool = False,
    progress: Report | None = None,
) -> Steering:
    """Change a factor's activations to `scale * activation + add`, and see how the model's prediction moves.

    Parameters
    ----------
    factor : int or Factor
        The factor, by its number or as a `Factor`.
    text : str or list of dict
        For a masked model, a text with one `[MASK]`. For a causal model, the words before the one to predict, or a
        chat as a list of messages.
    word : str, optional
        A whole word of the text, in any letter case. Its first token is meant; brackets choose a later one, as in
        `Nish[ap]ur`.
    occurrence : int
        Which use of that word is meant, counted from 1.
    position : int, optional
        In place of `word`: the offset of one of the token's characters. Without either, all tokens are changed.
    scale, add : float, optional
        Give at least one of them. `scale=0` removes the factor.
    layer : int, optional
        By default, the layer at which the factor is most important.
    n : int
        How many of the likeliest tokens to give, before the change and after it.
    chat : bool
        Whether the text is a user's message, which goes through the model's chat template.
    generate : int, optional
        How many tokens to generate, once with the change and once without. The model must be causal.
    temperature, seed : float, int
        How the tokens are drawn. At a temperature of 0, the likeliest is always taken.
    sweep : bool
        Whether to generate also at several multiples of `add`, and to measure the effect and the damage to fluency.
    progress : callable, optional
        It is called with a `Progress` as a sweep goes on.

    Returns
    -------
    Steering
        The activations and the predictions, before and after; and any continuations.

    Examples
    --------
    >>> run.steer(7, "The king [MASK] the city.", add=5).predictions
    """
    check_strings(word=word)
    given, n = check_prompt("" if text is None else text, chat), check_count(n)
    if scale is None and add is None:
        raise FactorizeError("Say how to change the factor: --scale S, which at 0 removes it, or --add A.")
    if sweep and not (add and scale is None and generate):
        raise FactorizeError(
            "--sweep tries multiples of --add on generated text. Give --add and --generate, and no --scale."
        )
    count = None if generate is None else check_count(generate, "--generate", 1, MOST_GENERATED)
    if check_number(temperature, "--temperature") < 0:
        raise FactorizeError(f"--temperature must be 0 or more; got {temperature}.")
    change = Change(
        *self._at(factor, layer),
        scale=1.0 if scale is None else check_number(scale, "--scale"),
        add=0.0 if add is None else check_number(add, "--add"),
        position=None,
    )
    has_token = word is not None or position is not None
    if has_token and isinstance(given, str):  # a wrong word is refused before the model loads
        find_position(given, word, occurrence, position)
    prompt = Prompt.of((coder := self._coder).cutter, given)
    change = replace(change, position=find_position(prompt.text, word, occurrence, position)) if has_token else change
    label = self._reader.labels.read().get(change.factor)
    if count is None:
        return one_prediction.steer(coder, prompt, change, label, n)
    from factorize.model.generating import Sampling
    from factorize.questions.steer.generation import Continuer

    continuer = Continuer(coder, prompt, change, Sampling(count, float(temperature), check_count(seed, "--seed", 0)))
    found = one_prediction.steer(coder, prompt, change, label, n)
    return replace(found, generation=continuer.generation(), sweep=continuer.sweep(progress or silent) if sweep else [])


def steering(
    self: "Run",
    model: Any,
    add: Mapping[Any, float] | None = None,
    *,
    scale: Mapping[Any, float] | None = None,
    layer: int | None = None,
    allow_other_model: bool = False,
) -> AbstractContextManager[None]:
    """Steer a model of your own inside a `with` block, such as around its `generate`.

    Every token is changed but outliers and special ones. The hooks act in all threads, and are removed when the block
    ends, also by an error. The run's own calls inside the block are not steered.

    Parameters
    ----------
    model : a Hugging Face model, or (model, tokenizer)
        The run's model, loaded. Without the tokenizer, only the special tokens that its config names are known.
    add : dict, optional
        For each factor, how much activation to add.
    scale : dict, optional
        For each factor, what to multiply its activations by. 0 removes it.
    layer : int, optional
        By default, each factor is changed at the layer at which it is most important.
    allow_other_model : bool
        Whether the model's weights may differ from those of the run's, as after fine-tuning or in another dtype.

    Returns
    -------
    context manager
        Steering lasts while it is entered.

    Examples
    --------
    >>> with run.steering(model, {7: 5.0}, layer=2):
    ...     logits = model(**tokenizer("The king [MASK] the city.", return_tensors="pt")).logits
    """
    from factorize.model.users_model import users_backbone
    from factorize.questions.steer.hook import SteeringHook, shift_of, steering_in

    by_layer: dict[int, dict[str, dict[int, float]]] = {}
    for name, changes in {"add": add, "scale": scale}.items():
        if not isinstance(changes, Mapping | None):
            raise FactorizeError(f"{name} must be a dict from factors to numbers, as in {{298: 5.0}}.")
        for factor, value in (changes or {}).items():
            number, at = self._at(factor, layer)
            by_layer.setdefault(at, {"add": {}, "scale": {}})[name][number] = check_number(value, name)
    backbone, special = users_backbone(model, self._folder, allow_other_model)
    special = [] if self._folder.settings("collect").special_states else special
    dictionary = self._reader.dictionary_on("cpu")
    hooks = {
        at: SteeringHook(dictionary, at, shift_of(dictionary, at, own["add"]), own["scale"], special)
        for at, own in by_layer.items()
    }
    return steering_in(backbone, hooks)

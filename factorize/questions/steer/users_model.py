"""Steering the passes that users make through a model of their own."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from factorize.arguments import check_number
from factorize.errors import wrong_value
from factorize.model.users_model import users_backbone
from factorize.questions.steer.hook import SteeringHook, shift_of, steering_in
from factorize.session import Session


def steer_users_model(
    session: Session, model: Any, add: Any, scale: Any, layer: int | None, allow_other_model: bool
) -> AbstractContextManager[None]:
    """Check the arguments of `Run.steering`, and return the context in which its hooks act."""
    by_layer: dict[int, dict[str, dict[int, float]]] = {}
    for name, changes in {"add": add, "scale": scale}.items():
        if not isinstance(changes, Mapping | None):
            raise wrong_value(name, "a dict from factors to numbers, as in {298: 5.0}", changes)
        for factor, value in (changes or {}).items():
            number, at = session.at(factor, layer)
            by_layer.setdefault(at, {"add": {}, "scale": {}})[name][number] = check_number(value, name)
    backbone, special = users_backbone(model, session.folder, allow_other_model)
    special = [] if session.folder.settings("collect").special_states else special
    dictionary = session.reader.dictionary_on("cpu")
    hooks = {
        at: SteeringHook(dictionary, at, shift_of(dictionary, at, own["add"]), own["scale"], special)
        for at, own in by_layer.items()
    }
    return steering_in(backbone, hooks)

"""The fields of requests. Each function here declares one sort of field, with its default, its bounds and its help.

A field's help serves `help()`, the command's help and the OpenAPI document. It names other fields in backticks.
"""

import dataclasses
import os
from collections.abc import Callable, Collection, Mapping
from typing import Any, dataclass_transform

from factorize.arguments import (
    Files as Files,
    check_choice,
    check_count,
    check_number,
    check_prompt,
    check_text,
    check_texts,
    listed,
)
from factorize.config import EMBEDDINGS_HELP, parse_count, parse_settings
from factorize.errors import FactorizeError, option, wrong_value
from factorize.session import Session

REQUIRED: Any = dataclasses.MISSING  # in place of a default
SERVED_CHARACTERS = 10_000  # of the texts of one HTTP request


@dataclasses.dataclass(frozen=True)
class Field:
    """What the command line, the service and Python need to know of one field of a request."""

    help: str
    check: Callable[[Any, str, Session], Any]  # it takes a value and the field's name, and returns the checked value
    type: Any  # on the command line and in an HTTP body; None for a field that only Python can give
    metavar: str = ""
    flag: str | None = ""  # if it is not spelled like the field; None for a field that has no flag
    is_argument: bool = False  # whether the command takes it by position
    is_served: bool = True  # whether an HTTP body has it
    served: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # its limits there, as pydantic names them
    is_input: bool = False  # whether it holds files or rows, whose content is a part of a kept answer's key
    shapes_answer: bool = True  # false for a field that only says where the answer goes
    settings: tuple[str, ...] = ()  # the settings that it holds, each of which gets a flag
    needs: str = ""  # another field, without which this one would be ignored


def declare(default: Any, help: str, check: Callable[[Any, str, Session], Any], type: Any, **about: Any) -> Any:
    """Declare a field of any sort. `about` has further fields of `Field`."""
    return dataclasses.field(default=default, metadata={Field: Field(help, check, type, **about)})


def fields_of(request: Any) -> dict[str, Field]:
    return {own.name: own.metadata[Field] for own in dataclasses.fields(request)}


def defaults_of(request: Any) -> dict[str, Any]:
    return {own.name: own.default for own in dataclasses.fields(request)}


def make_request(kind: Any, arguments: Mapping[str, Any], session: Any) -> Any:
    """Check a caller's arguments, and return them as a request of the type `kind`."""
    fields, given = fields_of(kind), defaults_of(kind) | dict(arguments)
    is_left_out = {name: default is None and given[name] is None for name, default in defaults_of(kind).items()}
    checked = {
        name: None if is_left_out[name] else own.check(given[name], name, session) for name, own in fields.items()
    }
    request = kind(**checked)
    for name, default in defaults_of(kind).items():
        if (
            (needed := fields[name].needs)
            and not checked[needed]
            and (checked[name] is not None if default is None else checked[name] != default)
        ):
            raise FactorizeError(f"{option(name)} does nothing without {option(needed)}. Give both, or neither.")
    return request


def whole(default: Any, help: str, least: int = 1, most: int | None = None, served: int = 0, **about: Any) -> Any:
    """Declare a whole number. `served` is its upper limit over HTTP, if that is lower than `most`."""
    about = {"metavar": "N", "served": {"ge": least, "le": served or most}, **about}
    return declare(default, help, lambda value, name, _: check_count(value, name, least, most), int, **about)


def count(default: int | None, help: str, least: int = 1) -> Any:
    """Declare a size, which may be written as `10k`."""
    help += " It may be written as 10k."
    return declare(default, help, lambda v, name, _: parse_count(v, name, least), str, metavar="N", is_served=False)


def number(default: Any, help: str, least: float | None = None, served: float = 1e6, **about: Any) -> Any:
    """Declare a finite number. `served` is the limit of its size over HTTP."""
    about = {"metavar": "X", "served": {"ge": -served if least is None else least, "le": served}, **about}
    return declare(default, help, lambda value, name, _: check_number(value, name, least), float, **about)


def switch(default: bool, help: str, **about: Any) -> Any:
    return declare(default, help, lambda value, *_: bool(value), bool, **about)


def start_token() -> Any:
    return switch(True, "Put the model's start token before the text. A causal model that has none is given one.")


def choice(default: str | None, choices: tuple[str, ...], help: str, **about: Any) -> Any:
    about |= {"metavar": "|".join(choices), "served": {"pattern": f"^({'|'.join(choices)})$"}}
    return declare(default, help, lambda value, name, _: check_choice(value, name, choices), str, **about)


def text(default: Any, help: str, served: int = SERVED_CHARACTERS, takes_chat: bool = False, **about: Any) -> Any:
    """Declare a string of up to `served` characters over HTTP. If it `takes_chat`, Python may give messages."""
    help += " In Python it may be a chat, as a list of messages." * takes_chat
    check, about = check_prompt if takes_chat else check_text, {"metavar": "TEXT", **about}
    return declare(
        default, help, lambda value, name, _: check(value, name), str, served={"max_length": served}, **about
    )


def word(default: Any, help: str, metavar: str = "W", **about: Any) -> Any:
    """Declare a short string, such as a word or the name of a column."""
    return text(default, help, 1000, metavar=metavar, **about)


def texts(default: Any, help: str, most: int = 100, **about: Any) -> Any:
    """Declare a string or several, of which an HTTP body may have `most`."""
    about = {"metavar": "TEXT", "served": {"max_length": most}, **about}
    return declare(default, help, lambda value, *_: check_texts(value), list[str], **about)


def names(help: str, metavar: str, flag: str) -> Any:
    """Declare one name or several, such as labels. Python may give numbers for them."""
    return declare(None, help, lambda v, *_: [*map(str, listed(v))] or None, list[str], metavar=metavar, flag=flag)


def _paths(value: Any, name: str, _: Session) -> Files:
    if not (paths := Files(listed(value))) or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise wrong_value(name, "the path of a file, or a list of paths", value)
    return paths


def files(default: Any, help: str, **about: Any) -> Any:
    """Declare files to read. No HTTP request can name a file."""
    return declare(default, help, _paths, list[str], **{"metavar": "FILE", **about}, is_served=False, is_input=True)


def corpus(help: str) -> Any:
    return files(None, f"Files, folders or globs of text. {help}", metavar="CORPUS", is_argument=True)


def _table(given: Any, *_: Any) -> Any:
    """Return paths as `Files`, and rows as they are."""
    paths = given if isinstance(given, list | tuple) else [given]
    return Files(paths) if paths and all(isinstance(path, str | os.PathLike) for path in paths) else given


def table(default: Any, help: str, **about: Any) -> Any:
    """Declare a table, as files or as rows from Python."""
    help += " In Python it may be a DataFrame or any iterable of dicts."
    return declare(default, help, _table, list[str], metavar="FILE", is_served=False, is_input=True, **about)


def _embeddings(given: Any, *_: Any) -> Any:
    is_file = isinstance(given, os.PathLike) or (isinstance(given, str) and given.lower().endswith(".npy"))
    return Files([given]) if is_file else given


def embeddings() -> Any:
    """Declare the embeddings of a table's rows. The field holds a column's name, `Files`, or an array."""
    help = f"{EMBEDDINGS_HELP} They are for a run that was made from such."
    return declare(None, help, _embeddings, str, metavar="COLUMN|FILE", is_served=False, is_input=True)


def corpus_texts() -> Any:
    return declare(None, "Strings, in place of `corpus`.", lambda value, *_: value, None, is_input=True)


def reading(names: tuple[str, ...], served: tuple[str, ...] = ()) -> Any:
    """Declare the settings that say how files are read. The field holds those that were given, in a dict."""

    def check(given: Any, *_: Any) -> dict[str, Any]:
        if unknown := sorted(set(given) - set(names)):
            raise FactorizeError(f"There is no argument {unknown[0]!r}. Files are read with: {', '.join(names)}.")
        return parse_settings(dict(given))

    help = f"How files are read, as in `create_run`: {', '.join(names)}."
    return declare((), help, check, None, settings=names, served=dict.fromkeys(served))


def require_corpus_for(reading: Mapping[str, Any]) -> None:
    """Refuse a setting for reading files. Call this where no corpus is given."""
    if reading:
        raise FactorizeError(f"{option(next(iter(reading)))} says how to read a corpus, and none is given.")


def out(help: str, **about: Any) -> Any:
    """Declare files to write. The question's `writers` say which endings they may have."""
    return declare(None, help, _paths, list[str], **{"metavar": "FILE", **about}, is_served=False, shapes_answer=False)


def overwrite() -> Any:
    return switch(False, "Let `out` replace what is there.", is_served=False, shapes_answer=False)


def other_model(default: Any, help: str, **about: Any) -> Any:
    """Declare a second model. The field holds its `ModelSource`, which has not loaded it yet."""

    def check(given: Any, name: str, session: Session) -> Any:
        if given is None:
            raise wrong_value(name, "a Hub name, a folder or a loaded (model, tokenizer)", given)
        return session.source.for_another(given)

    help += " Give a Hub name or a folder, or in Python a loaded (model, tokenizer)."
    return declare(default, help, check, str, metavar="NAME", is_served=False, **about)


def factor() -> Any:
    help = "The factor's number. In Python, a `Factor` will do too."
    return declare(REQUIRED, help, lambda v, _, session: session.factor(v), int, metavar="FACTOR", is_argument=True)


def factors(help: str) -> Any:
    about = {"metavar": "F", "flag": "--factor", "served": {"max_length": 100}}
    return declare(None, help, lambda value, _, session: session.factors(value), list[int], **about)


def layer(help: str = "The layer. By default, the one at which the factor is most important.") -> Any:
    return declare(None, help, lambda value, _, session: session.layer(value), int, metavar="L")


def layers(help: str = "The layers. By default, all that the run has.") -> Any:
    about = {"metavar": "L", "flag": "--layer", "served": {"max_length": 1000}}
    return declare(None, help, lambda value, _, session: session.layers(value), list[int], **about)


def seed(help: str, **about: Any) -> Any:
    return whole(0, help, least=0, metavar="S", **about)


def n(default: int | None, help: str, most: int | None = None, served: int = 1000, **about: Any) -> Any:
    return whole(default, help, 1, most, served, flag="-n", **about)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Request:
    """The base of requests. A subclass is a frozen dataclass, and its docstring is its command's help."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def changed(self, names: Collection[str]) -> list[str]:
        """Return those of some fields that do not have their defaults. Settings for reading are named one by one."""
        own = [name for name in names if name != "reading" and getattr(self, name) != getattr(type(self), name)]
        return [*own, *(getattr(self, "reading", ()) if "reading" in names else ())]


class AtWord(Request):
    """The fields of a request that point at a word of its text."""

    word: str | None = word(
        None,
        "A whole word of the text, in any letter case. Its first token is meant; brackets choose a later one, as in "
        "Nish[ap]ur.",
    )
    occurrence: int = whole(1, "Which use of that word is meant, counted from 1.", needs="word")


class AtToken(AtWord):
    """The fields of a request that point at one token of its text."""

    position: int | None = whole(None, "In place of `word`: the offset of one of the token's characters.", least=0)

"""Lists the names that the manual shows. `python tests/surface.py` adds them to those that are pinned."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
import typing
from pathlib import Path

from fastapi import FastAPI

import factorize
from factorize.cli.parser import make_parser
from factorize.config import ABOUT, EXPORT_FORMATS, PRESETS
from factorize.errors import flag
from factorize.web import questions, service

ROOT = Path(__file__).parents[1]
# Each function below yields a name, and the words that one section of the manual must hold to show that name.


def parameters(name, function):
    own = name.rpartition(".")[2]
    yield f"python {name}()", [own]
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(given):
        is_required = parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        where = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        yield f"python {name}({parameter.name}){where}", [own] if is_required else [own, parameter.name]


def keys(name, kind, variants=True):
    """A result's fields are its JSON keys. Some calls add more, in a subclass."""
    for argument in typing.get_args(kind):
        yield from keys(name, argument, variants=False)
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            if not field.name.startswith("_"):
                yield f"key {name}.{field.name}", [*name.split("."), field.name]
                yield from keys(f"{name}.{field.name}", field.type, variants=False)
        for variant in kind.__subclasses__() if variants else []:
            yield from keys(name, variant)


def python():
    for module in pkgutil.walk_packages([f"{factorize.__path__[0]}/questions"], "factorize.questions."):
        importlib.import_module(module.name)  # they define the subclasses of results
    for name in factorize.__all__:
        yield f"python {name}", [name]
        if inspect.isfunction(found := getattr(factorize, name)):
            yield from parameters(name, found)
        elif inspect.isclass(found):
            yield from keys(name, found)
            ours = [vars(base) for base in found.__mro__ if base.__module__.startswith("factorize")]
            for member, value in (entry for members in ours for entry in members.items() if entry[0][0] != "_"):
                if inspect.isfunction(value) and member != "to_pandas":
                    yield from parameters(f"{name}.{member}", value)
                elif isinstance(value, property):
                    yield f"python {name}.{member}", [member]
    yield from parameters("DictionaryLearner", factorize.DictionaryLearner.__init__)
    yield from ((f"setting {name}", [flag(name)]) for name in ABOUT)
    yield from ((f"preset {name}", [name]) for name in PRESETS)
    yield from ((f"export {name}", [name]) for name in EXPORT_FORMATS)


def commands(name, command):
    words = name.split()[1:]
    yield f"command {name}", words
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield from ((f"command {name} {p.metavar.strip('[].')} at {place}", words) for place, p in enumerate(arguments))
    for option in (o for p in command.params if p not in arguments for o in p.opts + p.secondary_opts):
        yield f"command {name} {option}", [option] if option == "--json" else [*words, option]
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", inner)


def routes():
    api, served = FastAPI(), service.Served(ROOT / "tests/released/format-2/run", read_only=True)
    for make in (service.reading_routes, service.label_routes, questions.question_routes):
        api.include_router(make(served))
    spec = api.openapi()
    for path, methods in spec["paths"].items():
        for method, route in methods.items():
            name, words = f"route {method.upper()} {path}", ["api", *re.findall(r"\w+", path)]
            yield name, words
            given = [p["name"] for p in route.get("parameters", []) if p["in"] == "query"]
            yield from ((f"{name} ?{key}", [*words, key]) for key in given)
            for word, part in (("takes", route.get("requestBody", {})), ("gives", route["responses"]["200"])):
                if found := part.get("content", {}).get("application/json", {}).get("schema", {}).get("$ref"):
                    schema = spec["components"]["schemas"][found.rpartition("/")[2]]
                    yield from ((f"{name} {word} {key}", [*words, key]) for key in schema["properties"])


def manual_sections():
    """Return the words that each section of the users' manual sets as code."""
    pages = [ROOT / "README.md", *(page for page in (ROOT / "docs").glob("*.md") if page.name != "architecture.md")]
    sections = (section for page in pages for section in re.split(r"\n## ", page.read_text("utf-8")))
    codes = (" ".join(re.findall(r"```.*?```|`[^`]+`", section, re.DOTALL)) for section in sections)
    return [set(re.findall(r"(?<![\w-])--?[a-z][\w-]*|\w+", code)) for code in codes]


def surface():
    """Return every name that exists, with whether the manual shows it."""
    sections, names = manual_sections(), dict([*python(), *commands("factorize", make_parser()), *routes()])
    return {name: any(section >= set(words) for section in sections) for name, words in sorted(names.items())}


if __name__ == "__main__":
    pins = ROOT / "tests/released/surface.txt"
    names = {*pins.read_text("utf-8").splitlines(), *(name for name, is_shown in surface().items() if is_shown)}
    pins.write_text("".join(f"{name}\n" for name in sorted(names)), "utf-8")

"""Lists all that is public, one promise a line. `python tests/surface.py > tests/released/surface.txt` pins it."""

import dataclasses
import importlib
import inspect
import pkgutil
import typing

from fastapi import FastAPI

import factorize
from factorize.cli.parser import make_parser
from factorize.config import ABOUT, EXPORT_FORMATS, PRESETS, Settings
from factorize.web import service


def parameters(name, function):
    """Each with its place, if it has one, and its default."""
    yield f"python {name}()"
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(given):
        where = f" at {place}" if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"python {name}({'**' * (parameter.kind is parameter.VAR_KEYWORD)}{parameter.name}{default}){where}"


def keys(name, kind, variants=True):
    """A result's attributes, which are its JSON keys, with those that only some calls add."""
    for argument in typing.get_args(kind):
        yield from keys(name, argument, variants=False)
    if dataclasses.is_dataclass(kind):
        for field in dataclasses.fields(kind):
            if not field.name.startswith("_"):
                yield f"key {name}.{field.name}"
                yield from keys(f"{name}.{field.name}", field.type, variants=False)
        for variant in kind.__subclasses__() if variants else []:
            yield from keys(name, variant)


def python():
    for package in ("factors", "questions"):  # which define the variants of results
        for module in pkgutil.walk_packages([f"{factorize.__path__[0]}/{package}"], f"factorize.{package}."):
            importlib.import_module(module.name)
    for name in factorize.__all__:
        yield f"python {name}"
        if inspect.isfunction(found := getattr(factorize, name)):
            yield from parameters(name, found)
        elif inspect.isclass(found):
            yield from keys(name, found)
            for member, value in vars(found).items():
                if inspect.isfunction(value) and not member.startswith("_"):
                    yield from parameters(f"{name}.{member}", value)
                elif isinstance(value, property) and not member.startswith("_"):
                    yield f"python {name}.{member}"
    yield from parameters("DictionaryLearner", factorize.DictionaryLearner.__init__)
    yield from (f"setting {name} = {getattr(Settings, name)!r}" for name in ABOUT)
    yield from (f"preset {name}" for name in PRESETS)
    yield from (f"export {name}" for name in EXPORT_FORMATS)


def commands(name, command):
    yield f"command {name}"
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield from (f"command {name} {p.metavar} at {place}" for place, p in enumerate(arguments))
    yield from (f"command {name} {o}" for p in command.params if p not in arguments for o in p.opts + p.secondary_opts)
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", inner)


def routes():
    api = FastAPI()
    for make in (service.reading_routes, service.label_routes, service.model_routes):
        api.include_router(make(service.Served(None)))
    spec = api.openapi()
    for path, methods in spec["paths"].items():
        for method, route in methods.items():
            yield (name := f"route {method.upper()} {path}")
            yield from (f"{name} ?{p['name']}" for p in route.get("parameters", []) if p["in"] == "query")
            for word, part in (("takes", route.get("requestBody", {})), ("gives", route["responses"]["200"])):
                if found := part.get("content", {}).get("application/json", {}).get("schema", {}).get("$ref"):
                    schema = spec["components"]["schemas"][found.rpartition("/")[2]]
                    yield from (f"{name} {word} {key}" for key in schema["properties"])


def surface():
    return sorted({*python(), *commands("factorize", make_parser()), *routes()})


if __name__ == "__main__":
    print("\n".join(surface()))

"""The explorer's pages, scripts and styles, which the service and the report share."""

import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.resources import files

_IMPORT = re.compile(r'^import (\{[^}]*}) from "\./([\w.]+)";', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?\w+ (\w+))", re.MULTILINE)


@cache
def assets() -> dict[str, str]:
    found = files("factorize.explorer").joinpath("pages").iterdir()
    return dict(sorted((asset.name, asset.read_text("utf-8")) for asset in found if not asset.name.startswith(".")))


@cache
def script() -> str:
    """Bundle the scripts into one, each in its own scope. A report is one file, and a page needs only one request."""
    modules = {name: code for name, code in assets().items() if name.endswith(".js")}
    needs = {name: [source for _, source in _IMPORT.findall(code)] for name, code in modules.items()}
    parts = ["const modules = {};"]
    for name in TopologicalSorter(needs).static_order():
        code, exported = _IMPORT.sub(r'const \1 = modules["\2"];', modules[name]), _EXPORT.findall(modules[name])
        parts.append(
            f'modules["{name}"] = (() => {{\n{_EXPORT.sub("", code)}return {{ {", ".join(exported)} }};\n}})();'
        )
    return "\n".join(parts)


def page(head: str) -> str:
    return assets()["index.html"].replace("<!-- head -->", head)

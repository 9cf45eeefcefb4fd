"""The docstrings of public names, in NumPy's layout. The help of each argument and field is written once."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, get_origin

Function = TypeVar("Function", bound=Callable[..., Any])

_SHARED = {
    "corpus": "Files, folders or globs that hold the text.",
    "factor": "The factor, by its number or as a `Factor`.",
    "id": "One of `answers()`, or its id.",
    "layer": "One of the run's layers.",
    "out": "The run's folder.",
    "overwrite": "Whether an existing file may be replaced.",
    "pool": "`mean` or `max` of the activations, or the `share` of tokens on which a factor fires.",
    "progress": "A function that is called with a `Progress` as the work goes on.",
    "run": "A `Run`, or its path.",
    "skip_outliers": "Whether the codes of outliers, whose states are far longer than usual, are left out. A few of "
    "them can hold most of a layer's activation.",
    "texts": "Strings, or rows with a text column, in place of `corpus`.",
}


def _entry(heading: str, text: str) -> str:
    return f"{heading}\n{textwrap.indent(textwrap.fill(text, 100), '    ')}"


def documented(returns: str, /, *example: str, **arguments: str) -> Callable[[Function], Function]:
    """Add to a function's docstring the help of its `arguments`, what it `returns`, and the lines of an `example`."""

    def document(function: Function) -> Function:
        signature, helps = inspect.signature(function), _SHARED | arguments
        given = [own for own in signature.parameters.values() if own.name != "self"]
        result = re.sub(r"[\w.]+\.|'", "", inspect.formatannotation(signature.return_annotation))
        sections = {
            "Parameters": [_entry("**" * (own.kind is own.VAR_KEYWORD) + own.name, helps[own.name]) for own in given],
            "Returns": [_entry(result, returns)],
            "Examples": [f">>> {line}" for line in example],
        }
        parts = ("\n".join([title, "-" * len(title), *lines]) for title, lines in sections.items() if lines)
        function.__doc__ = "\n\n".join([inspect.cleandoc(function.__doc__ or ""), *parts])
        return function

    return document


def with_field_help(kind: type) -> str | None:
    """Return a result's docstring, with the help that its fields and its bases' fields have in `Annotated`."""
    fields = (entry for base in reversed(kind.__mro__) for entry in inspect.get_annotations(base).items())
    entries = [_entry(name, *own.__metadata__) for name, own in fields if get_origin(own) is Annotated]
    if not (entries and kind.__doc__):
        return kind.__doc__
    summary, _, example = inspect.cleandoc(kind.__doc__).partition("\n\n>>> ")
    examples = ["", "Examples", "--------", f">>> {example}"] if example else []
    return "\n".join([summary, "", "Attributes", "----------", *entries, *examples])

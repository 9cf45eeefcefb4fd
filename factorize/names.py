"""The names by which shared files call the user's files and models. None of them holds a folder."""

from collections import Counter
from pathlib import PurePath


def file_names(paths: list[str]) -> dict[str, str]:
    """Return each path's last name. Equal names are told apart by a number, as in `a.txt` and `a.txt (2)`."""
    names, seen = {}, Counter[str]()
    for path in paths:
        seen[name := PurePath(path).name] += 1
        names[path] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return names


def model_name(name: str) -> str:
    """Return a model's name on the Hub as it is, and a local model's path as `./` with its last name."""
    return f"./{PurePath(name).name}" if PurePath(name).is_absolute() else name

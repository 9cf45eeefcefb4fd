import ast
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import factorize

ROWS = [
    {"__init__", "__main__"},
    {"cli"},
    {"web"},
    {"api"},
    {"views"},
    {"formats", "meaning", "predicting", "relating", "studies"},
    {"pipeline", "analysis"},
    {"model"},
    {"store"},
    {"dictionary"},
    {"sparse", "corpus"},
    {"config", "devices", "display", "progress", "ranks", "signals"},
    {"errors", "version"},
]


def imported(node):
    """The project's modules that a statement names. The package itself counts as its `__init__`."""
    names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
    if isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute, so that this test sees them"
        names = [node.module]
    return [f"{name}.__init__" for name in names if name.partition(".")[0] == "factorize"]


def test_every_package_is_in_the_wheel():
    root = Path(__file__).parents[1]
    found = {".".join(path.parent.relative_to(root).parts) for path in (root / "factorize").rglob("*.py")}
    assert found <= set(tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"])


def test_imports_point_down():
    rank = {package: number for number, row in enumerate(ROWS) for package in row}
    root = Path(factorize.__file__).parent
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            for module in imported(node):
                other = module.split(".")[1]
                is_public_call = (own, other) == ("cli", "__init__")  # the command line is a user like any other
                assert other == own or rank[other] > rank[own] or is_public_call, f"{path} imports {module}"


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too. Those that only name a type do not."""
    root, needs = Path(factorize.__file__).parent, {}
    for path in root.rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        tree.body = [
            part for part in tree.body if "TYPE_CHECKING" not in ast.unparse(getattr(part, "test", ast.Pass()))
        ]
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        needs[name] = {module.removesuffix(".__init__") for node in ast.walk(tree) for module in imported(node)}
    assert "factorize.learning.dense_engine" in needs["factorize.learning.learner"]
    TopologicalSorter(needs).prepare()  # raises CycleError

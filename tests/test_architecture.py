import ast
import re
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import factorize
from factorize.questions.question import stored_kinds

ROOT = Path(factorize.__file__).parent
SOURCES = {path.relative_to(ROOT): path.read_text("utf-8") for path in sorted(ROOT.rglob("*.py"))}
# The rows of the table on the architecture page, from the top down.
TABLE = re.findall(r"^\| (`.*?) \|", (ROOT.parent / "docs/architecture.md").read_text("utf-8").split("\n## ")[0], re.M)
ROWS = [{"__init__", "__main__"}, *({*re.findall(r"`(\w+)", row)} for row in TABLE)]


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
    for path, source in SOURCES.items():
        own = path.parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(source)):
            for module in imported(node):
                other = module.split(".")[1]
                is_public_call = (own, other) == ("cli", "__init__")  # the command line is a user like any other
                assert other == own or rank[other] > rank[own] or is_public_call, f"{path} imports {module}"


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too. Those that only name a type count in `api/` alone."""
    needs = {}
    for path, source in SOURCES.items():
        tree = ast.parse(source)
        if path.parts[0] != "api":
            tree.body = [part for part in tree.body if not ast.unparse(part).startswith("if TYPE_CHECKING")]
        name = ".".join(["factorize", *path.with_suffix("").parts])
        needs[name] = {module.removesuffix(".__init__") for node in ast.walk(tree) for module in imported(node)}
    assert "factorize.learning.dense_engine" in needs["factorize.learning.learner"]
    TopologicalSorter(needs).prepare()  # raises CycleError


def test_a_question_is_named_in_few_files_outside_its_folder():
    sources = {**SOURCES, Path("__init__.pyi"): (ROOT / "__init__.pyi").read_text("utf-8")}
    naming = [str(path) for path, source in sources.items() if re.search(r"\battribute(\b|_)", source)]
    outside = [path for path in naming if not path.startswith("questions/attribute/")]
    assert outside == ["api/asking.py", "questions/catalog.py", "__init__.pyi"]


def test_every_kind_of_result_belongs_to_a_question():
    """An export knows whose text a result quotes only through its question."""
    defined = [name for source in SOURCES.values() for name in re.findall(r'ResultKind\(\s*"([\w-]+)"', source)]
    assert sorted(defined) == sorted(kind.name for kind in stored_kinds())


def test_only_the_command_line_spells_flags():
    """Elsewhere a message names an argument through `option`. A whole command in backticks may have flags."""
    for path, source in SOURCES.items():
        if path.parts[0] not in ("cli", "config.py", "errors.py"):  # the help of the settings is for commands alone
            for line in source.splitlines():
                is_command = re.search(r"`(factorize|hf|cp|zstd) |f?\"factorize |command\(", line)
                line = re.sub(r'"--?[a-z-]+"', "", line)  # a field may declare its flag
                assert is_command or not re.search(r"(?<![\w-])--[a-z]|[ \"]-n\b[ .]", line), f"{path}: {line}"

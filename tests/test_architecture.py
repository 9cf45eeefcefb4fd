import ast
from pathlib import Path

import factorize

ROWS = [
    {"__init__", "__main__"},
    {"cli"},
    {"web"},
    {"api"},
    {"views"},
    {"formats", "studies"},
    {"pipeline", "analysis"},
    {"coding"},
    {"sparse", "model", "corpus", "store"},
    {"config", "display", "progress", "ranks"},
    {"errors", "version"},
]


def test_imports_point_down():
    rank = {package: number for number, row in enumerate(ROWS) for package in row}
    root = Path(factorize.__file__).parent
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("factorize."):
                other = node.module.split(".")[1]
                assert other == own or rank[other] > rank[own], f"{path} imports {node.module}"

import ast
from pathlib import Path

import dn50_jax

PACKAGE = Path(dn50_jax.__file__).parent
# From the top down. Whatever is not listed lies below them all.
ORDER = [
    "__init__",
    "main",
    "cli",
    "training",
    "data",
    "recipe",
    "inference",
    "weights",
    "models",
    "layers",
]


def depth(name):
    return ORDER.index(name) if name in ORDER else len(ORDER)


def test_imports_point_down():
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dn50_jax."):
                assert depth(node.module.split(".")[1]) >= depth(own), f"{path}: {node.module}"

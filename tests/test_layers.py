"""Imports point one way: from the command line down to the records."""

import ast
from pathlib import Path

import limen

TIERS = [
    {"errors", "plugins", "progress", "records", "spec", "storage", "terminal", "truth", "version"},
    {"metrics", "tables", "evaluation"},
    {"prompts", "calibration", "extraction"},
    {"features"},
    {"study"},
    {"report"},
    {"workflow"},
    {"cli"},
]
TIER = {name: number for number, names in enumerate(TIERS) for name in names}
ROOT = Path(limen.__file__).parent


def imports():
    for file in ROOT.rglob("*.py"):
        package = file.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((package, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((package, [*node.module.split("."), alias.name]) for alias in node.names)


def test_a_package_imports_only_lower_tiers():
    edges = {(package, name[1]) for package, name in imports() if name[0] == "limen" and package[0] != "_"}
    assert {
        (user, used) for user, used in edges if user != used and TIER[used] >= max(TIER[user], 1)
    } == set()


def test_only_extraction_imports_torch_and_nothing_imports_pickle():
    assert {package for package, name in imports() if name[0] in ("torch", "transformers")} == {"extraction"}
    assert not [package for package, name in imports() if "pickle" in name[0]]

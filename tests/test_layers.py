"""Imports point one way: from the command line down to the records."""

import ast
from functools import cache
from pathlib import Path

import limen

TIERS = [
    {"_util", "errors", "records", "version"},
    {"signals"},
    {"results"},
    {"io"},
    {"prompts", "extraction"},
    {"report"},
    {"evaluation"},
    {"calibration", "study"},
    {"workflow"},
    {"cli"},
]
TIER = {name: number for number, names in enumerate(TIERS) for name in names}
# Within a package, each part imports only the parts before it.
PARTS = {
    "io": ["tables", "logs", "states"],
    "study": ["config", "features", "design", "prereg", "claims", "run"],
    "extraction": [
        "keep",
        "options",
        "cache",
        "models",
        "inputs",
        "forward",
        "entailment",
        "server",
        "runner",
        "extractor",
        "api",
    ],
}
ROOT = Path(limen.__file__).parent


@cache
def imported_by(file):
    return list(imports_in(file))


def imports_in(file):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def imports():
    for file in ROOT.rglob("*.py"):
        package = file.relative_to(ROOT).parts[0].removesuffix(".py")
        yield from ((package, name) for name in imported_by(file))


def test_a_package_imports_only_lower_tiers():
    edges = {(package, name[1]) for package, name in imports() if name[0] == "limen" and package[0] != "_"}
    assert {
        (user, used) for user, used in edges if user != used and TIER[used] >= max(TIER[user], 1)
    } == set()


def test_a_part_of_a_package_imports_only_earlier_parts():
    for package, order in PARTS.items():
        for file in set((ROOT / package).rglob("*.py")) - {ROOT / package / "__init__.py"}:
            part = file.relative_to(ROOT / package).parts[0].removesuffix(".py")
            used = {name[2] for name in imported_by(file) if name[:2] == ["limen", package]}
            assert used <= set(order[: order.index(part) + 1]), file


def test_only_extraction_imports_torch_and_nothing_imports_pickle():
    assert {package for package, name in imports() if name[0] in ("torch", "transformers")} == {"extraction"}
    assert not [package for package, name in imports() if "pickle" in name[0]]


def test_one_module_imports_hydras_internals():
    users = {
        file
        for file in ROOT.rglob("*.py")
        for name in imported_by(file)
        if name[:2] == ["hydra", "_internal"]
    }
    assert users == {ROOT / "study/config/hydra_app.py"}

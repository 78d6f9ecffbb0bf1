"""`make docs`: write the manual's generated pages, and build it as a site in site/."""

import argparse
import logging
import re
import shutil
import tempfile
from pathlib import Path
from pkgutil import resolve_name
from textwrap import dedent, fill, indent

import griffe
import griffe2md
from pydantic import BaseModel

from limen.cli.arguments import make_parser
from limen.signals import BUILT_IN, Signal, built_in

ROOT = Path(__file__).parents[1]
# Copied with their places in the repository, so that one link works on the site and on GitHub.
PUBLISHED = ["*.md", "docs/**/*.md", "docs/*.png", "benchmarks/README.md", "examples/**/*.*"]
PUBLISHED += ["reports/**/README.md", "reports/*.svg", "reports/*/*.csv", "reports/**/*.py", "studies/*.md"]
PUBLISHED += ["studies/*.yaml", "CITATION.cff"]
API = {
    "evaluation": (
        "Tables",
        "compare evaluation.Comparison evaluation.examine evaluation.Examination compare_groups "
        "evaluation.groups.GroupedComparison compare_signals evaluation.sets.SignalComparison load_detector "
        "evaluation.detector.Detector evaluation.adjust evaluation.replication calibration.calibrate_table",
    ),
    "studies": ("Runs", "run_study write_report read_run workflow.Run LimenError LimenWarning"),
    "data": (
        "Families and logs",
        "prompts.FamilySpec prompts.spec.GraderSpec prompts.spec.CustomGrader prompts.spec.TemplateFile "
        "prompts.spec.PassageSpec prompts.spec.DatasetSpec prompts.spec.Turn prompts.load_family read_log "
        "attach_arrays",
    ),
    "extraction": (
        "Extraction",
        "extract extraction.Extraction extraction.Extractor records.Request records.Decoding "
        "records.Trajectories records.ModelIdentity extraction.cache_summary extraction.check_cache "
        "extraction.prune_cache",
    ),
    "signals": (
        "Signals",
        "trajectory_metrics probability_baselines signals.Signal signals.Metric signals.Trace",
    ),
}
# What the manual shows is promised to keep working, and these members are not.
INTERNAL = {"heading", "problems", "conditions", "token_locator", "decode", "prompt_texts", "check_device"}
INTERNAL |= {"refusals", "prompt_characters", "token_limit", "has_paths", "is_within", "without_huge_means"}


def _page(title: str, source: str, sections: list[str]) -> str:
    return (
        "\n\n".join([f"<!-- `make docs` writes this page from {source}. -->", f"# {title}", *sections]) + "\n"
    )


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _signal(signal: Signal) -> str:
    caveats = [metric.caveat for metric in signal.metrics]
    rows = [[f"`{each.label}`", each.describes, each.no_evidence_of] for each in caveats]
    notes = [
        fill(f"- **{title}:** {text}", 110, subsequent_indent="  ", break_on_hyphens=False)
        for title, text in signal.notes.items()
    ]
    table = _table(["Metric", "Describes", "Is no evidence of"], rows)
    return "\n\n".join([f"## `{signal.name}`", table, "\n".join(notes)])


def _command(name: str, parser: argparse.ArgumentParser) -> str:
    def row(action: argparse.Action) -> list[str]:
        values = action.metavar or ("|".join(action.choices) if action.choices else action.dest.upper())
        values = " ".join(values) if isinstance(values, tuple) else values.replace("|", " or ")
        values = "" if action.nargs == 0 else values + " …" * (action.nargs in ("*", "+"))
        return [f"`{' '.join([*action.option_strings[-1:], values]).strip()}`", action.help or ""]

    rows = [row(action) for action in parser._actions if action.dest != "help"]
    about = parser.description or ""
    return f"## `limen {name}`\n\n{about[0].upper()}{about[1:]}.\n\n{_table(['Argument', 'Meaning'], rows)}"


def _commands() -> list[str]:
    [commands] = [each for each in make_parser()._actions if isinstance(each, argparse._SubParsersAction)]
    about = (
        "The exit status is 0 for any verdict, 2 for something that you can fix, 1 for a failed check or an "
        "unexpected failure,\nand 130 after Ctrl-C. `C` stands for a column."
    )
    return [about, *(_command(name, parser) for name, parser in commands.choices.items())]


def _documented(package: griffe.Module, name: str) -> str:
    found = resolve_name(f"limen.{name}")
    source = package[f"{found.__module__}.{found.__qualname__}".removeprefix("limen.")]
    members = source.all_members if source.is_class and not issubclass(found, BaseModel) else {}
    # Other attributes are described in the class's own docstring.
    shown = [key for key, each in members.items() if each.docstring and key[0] != "_" and key not in INTERNAL]
    for each in (source, *map(members.get, shown)):
        for section in each.docstring.parsed:
            for entry in section.value if isinstance(section.value, list) else ():
                if hasattr(entry, "description"):  # its further lines must stay inside its bullet
                    entry.description = indent(dedent(entry.description).strip(), "    ").lstrip()
    text = griffe2md.render_object_docs(
        source, {"members": shown or False, "inherited_members": bool(shown), "summary": False}
    )
    text = re.sub(r"^### `[\w.]+\.(\w+\.\w+)`", r"### `\1`", text, flags=re.MULTILINE)
    text = re.sub(r"^## .*", f"## `limen.{name}`", text, count=1, flags=re.MULTILINE)
    text = re.sub(r"(?<=```python\n).*", lambda line: fill(line[0], 76, subsequent_indent="    "), text)
    text = re.sub(r"\[([^][]*)\]\(#[^)]*\)", r"\1", text)  # its links to types lead nowhere
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"^Bases: .*", "", text, flags=re.MULTILINE)).strip()


def generated_pages() -> dict[Path, str]:
    package = griffe.load(
        "limen",
        search_paths=[ROOT],
        docstring_parser="numpy",
        docstring_options={"warnings": False},
    )
    assert isinstance(package, griffe.Module)
    pages = {
        "signals": _page(
            "Built-in signals", "their declarations", [_signal(built_in(name)) for name in BUILT_IN]
        ),
        "commands": _page("Commands", "the command line's help", _commands()),
    }
    for page, (title, names) in API.items():
        sections = [_documented(package, name) for name in names.split()]
        pages[f"api/{page}"] = _page(f"Python: {title.lower()}", "the docstrings", sections)
    return {ROOT / f"docs/reference/{name}.md": text for name, text in pages.items()}


def build_site(destination: Path) -> None:
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    with tempfile.TemporaryDirectory() as pages:
        for path in (path for pattern in PUBLISHED for path in ROOT.glob(pattern) if path.is_file()):
            copy = Path(pages, path.relative_to(ROOT))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        config = load_config(str(ROOT / "mkdocs.yml"), docs_dir=pages, site_dir=str(destination))
        build(config)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    for path, text in generated_pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
    build_site(ROOT / "site")
    print("The manual is in site/. To read and search it: python -m http.server -d site")

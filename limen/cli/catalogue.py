"""`limen list` and `limen init`: what comes with LIMEN."""

from argparse import Namespace
from dataclasses import astuple
from pathlib import Path
from textwrap import fill, indent

from limen._util.storage import write_atomically
from limen._util.terminal import format_table, show
from limen.errors import ConfigError
from limen.signals import BUILT_IN, Signal, built_in
from limen.study.config.files import built_in_folder, built_in_studies, group_options

_GROUPS = {
    "models": "model",
    "families": "family",
    "decoding": "decoding",
    "features": "features",
    "evaluation": "evaluation",
}


def list_built_ins(arguments: Namespace) -> None:
    files = {"studies": built_in_studies()} | {name: group_options(group) for name, group in _GROUPS.items()}
    for section in [arguments.kind] if arguments.kind else [*files, "signals"]:
        if section == "signals":
            table = "\n\n".join(_describe(built_in(name)) for name in BUILT_IN)
        else:
            first, *rest = ([name, _opening_comment(path)] for name, path in files[section].items())
            table = format_table(first, rest)
        show(f"{section}:\n{indent(table, '  ')}")


def _opening_comment(path: Path) -> str:
    return path.read_text("utf-8").splitlines()[0].lstrip("# ")


def _describe(signal: Signal) -> str:
    rows = [astuple(metric.caveat) for metric in signal.metrics]
    notes = (fill(f"{title}: {text}", 106, subsequent_indent="  ") for title, text in signal.notes.items())
    lines = [format_table(["metric", "describes", "is no evidence of"], rows), *notes]
    return f"{signal.name} ({signal.role})\n" + indent("\n".join(lines), "  ")


def init(arguments: Namespace) -> None:
    target = arguments.directory / "study.yaml"
    if target.exists():
        raise ConfigError(f"{target} already exists, and is left as it is. Choose another folder.")
    write_atomically(target, (built_in_folder("conf") / "starter.yaml").read_bytes())
    show(f"Wrote {target}. Next: limen plan {target}, then limen run {target}")

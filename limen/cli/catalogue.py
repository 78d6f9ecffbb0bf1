"""`limen list` and `limen init`: what comes with LIMEN."""

from argparse import Namespace

from limen.errors import ConfigError
from limen.storage import write_atomically
from limen.study.config.files import built_in_folder, built_in_studies, group_options

_GROUPS = {
    "models": "model",
    "families": "family",
    "decoding": "decoding",
    "features": "features",
    "evaluation": "evaluation",
}


def list_built_ins(arguments: Namespace) -> None:
    sections = {"studies": built_in_studies()} | {
        kind: group_options(group) for kind, group in _GROUPS.items()
    }
    for kind in [arguments.kind] if arguments.kind else sections:
        print(f"{kind}:")
        for name, path in sections[kind].items():
            print(f"  {name:<20}{path.read_text('utf-8').splitlines()[0].lstrip('# ')}")


def init(arguments: Namespace) -> None:
    target = arguments.directory / "study.yaml"
    if target.exists():
        raise ConfigError(f"{target} already exists, and is left as it is. Choose another folder.")
    write_atomically(target, (built_in_folder("conf") / "starter.yaml").read_bytes())
    print(f"Wrote {target}. Next: limen plan {target}, then limen run {target}")

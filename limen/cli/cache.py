"""`limen cache`."""

from argparse import Namespace

from limen._util.storage import default_cache_dir
from limen._util.terminal import print_table, show
from limen.errors import ConfigError
from limen.extraction import cache_summary, check_cache, prune_cache
from limen.extraction.cache.maintenance import comparison_files


def cache(arguments: Namespace) -> int:
    folder = arguments.cache_dir or default_cache_dir()
    if arguments.action == "prune":
        freed = prune_cache(
            folder, model=arguments.model, older_than_days=arguments.older_than, everything=arguments.all
        )
        show(f"Freed {freed / 1e6:.1f} MB in {folder}.")
        return 0
    if arguments.model or arguments.all or arguments.older_than is not None:
        raise ConfigError("--model, --older-than and --all choose what to remove. Use `limen cache prune`.")
    if arguments.action == "check":
        damaged = check_cache(folder)
        show(f"{len(damaged)} damaged file(s) in {folder}.", *damaged, sep="\n  ")
        if damaged:
            show("The next run recomputes what they held; `limen cache prune` removes them now.")
        return 1 if damaged else 0
    models, comparisons = cache_summary(folder), [path.stat().st_size for path in comparison_files(folder)]
    show(f"{folder}: {(sum(each['bytes'] for each in models) + sum(comparisons)) / 1e6:.1f} MB")
    if models:
        rows = [
            [each["model"], each["revision"][:19], each["entries"], f"{each['bytes'] / 1e6:.1f}"]
            for each in models
        ]
        print_table(["model", "revision", "entries", "MB"], rows)
    if comparisons:
        show(f"{len(comparisons):,} comparison(s) take {sum(comparisons) / 1e6:.1f} MB.")
    return 0

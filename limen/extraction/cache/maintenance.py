"""Size, check and prune the cache. Only files named as the cache names them are ever touched."""

import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from limen._util.storage import COMPARISONS_FOLDER
from limen.errors import ConfigError, StorageError
from limen.extraction.cache import store

_PARTIAL_NAME = re.compile(rf"\.{store.SHARD_NAME.pattern}\.[0-9a-f]{{32}}\.partial")
_STALE_SECONDS = 3600  # a younger partial file may belong to a run that is still going
_DAY_SECONDS = 86400


def cache_summary(cache_dir: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Count a cache's entries and bytes, by model and revision. It reads only the files' headers.

    Parameters
    ----------
    cache_dir : str or path
        The cache's folder.

    Returns
    -------
    list of dict
        Each has ``model``, ``revision``, ``entries`` and ``bytes``. A file with a damaged header is left out.

    Examples
    --------
    >>> import tempfile, limen
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = limen.extract("distilbert/distilgpt2", ["Snow is"], responses=[" white"], cache_dir=folder)
    ...     [(each["model"], each["entries"]) for each in limen.extraction.cache_summary(folder)]
    [('distilbert/distilgpt2', 1)]
    """
    keys: dict[tuple[str, str], set[tuple[str, str]]] = defaultdict(set)
    sizes: dict[tuple[str, str], int] = defaultdict(int)
    for path in _files(cache_dir, store.SHARD_NAME):
        with _visiting(path), suppress(store.DamagedShard):
            index = store.read_index(path)
            owner = index["model"], index["revision"]
            sizes[owner] += path.stat().st_size
            keys[owner].update((path.parent.name, key) for key in index["keys"])
    return [
        {"model": model, "revision": revision, "entries": len(held), "bytes": sizes[model, revision]}
        for (model, revision), held in sorted(keys.items())
    ]


def check_cache(cache_dir: str | os.PathLike[str]) -> list[Path]:
    """Find a cache's damaged files, by reading each in full. It removes nothing.

    An extraction that meets such a file deletes it with a warning, and computes its entries again.

    Parameters
    ----------
    cache_dir : str or path
        The cache's folder.

    Returns
    -------
    list of pathlib.Path
        The files whose checksum does not match.

    Examples
    --------
    >>> import tempfile, limen
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = limen.extract("distilbert/distilgpt2", ["Snow is"], responses=[" white"], cache_dir=folder)
    ...     limen.extraction.check_cache(folder)
    []
    """
    damaged = []
    for path in _files(cache_dir, store.SHARD_NAME):
        try:
            with _visiting(path):
                store.verify_shard(path)
                store.read_index(path)
        except store.DamagedShard:
            damaged.append(path)
    return damaged


def prune_cache(
    cache_dir: str | os.PathLike[str],
    *,
    model: str | None = None,
    older_than_days: float | None = None,
    everything: bool = False,
) -> int:
    """Remove the files of a cache that match every filter given.

    With no filter it removes the damaged files, and unfinished ones that are over an hour old. A filter, or
    `everything`, removes sound ones too: a model's entries and, unless `model` is given, cached comparisons.

    Parameters
    ----------
    cache_dir : str or path
        The cache's folder. Files that are not the cache's own are left alone.
    model : str, optional
        Remove this model's files. It is named as in `cache_summary`.
    older_than_days : float, optional
        Remove the files that were written at least this long ago.
    everything : bool, default False
        Remove all files that no filter excludes. Alone, it also takes those that are still being written.

    Returns
    -------
    int
        The bytes freed.

    Examples
    --------
    >>> import tempfile, limen
    >>> from limen.extraction import prune_cache
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = limen.extract("distilbert/distilgpt2", ["Snow is"], responses=[" white"], cache_dir=folder)
    ...     prune_cache(folder, older_than_days=30), prune_cache(folder, everything=True) > 0
    (0, True)
    """
    if older_than_days is not None and not older_than_days >= 0:
        raise ConfigError(f"older_than_days is {older_than_days!r}. Give zero or more days.")
    is_filtered, now = model is not None or older_than_days is not None, time.time()
    least_age = -math.inf if older_than_days is None else older_than_days * _DAY_SECONDS
    whole = _files(cache_dir, store.SHARD_NAME) if everything or is_filtered else check_cache(cache_dir)
    least_ages = dict.fromkeys(whole, least_age)
    if model is None:  # neither a partial file nor a comparison says whose it is
        partial_age = least_age if everything and not is_filtered else max(least_age, _STALE_SECONDS)
        least_ages |= dict.fromkeys(_files(cache_dir, _PARTIAL_NAME), partial_age)
        least_ages |= dict.fromkeys(
            comparison_files(cache_dir) if everything or is_filtered else (), least_age
        )
    matching = []
    for path, age in least_ages.items():
        with _visiting(path), suppress(store.DamagedShard):
            is_old = now - path.stat().st_mtime >= age
            if is_old and (model is None or store.read_index(path)["model"] == model):
                matching.append(path)
    freed = 0
    for path in matching:
        with _visiting(path):
            size = path.stat().st_size
            path.unlink()
            freed += size
        with suppress(OSError):
            path.parent.rmdir()  # succeeds only once it is empty
    return freed


def comparison_files(cache_dir: str | os.PathLike[str]) -> list[Path]:
    return sorted((Path(cache_dir).expanduser() / COMPARISONS_FOLDER).glob(f"{'[0-9a-f]' * 64}.json.gz"))


def _files(cache_dir: str | os.PathLike[str], name: re.Pattern[str]) -> list[Path]:
    return sorted(
        path
        for path in (Path(cache_dir).expanduser() / store.ROOT).glob("*/*")
        if store.FOLDER_NAME.fullmatch(path.parent.name) and name.fullmatch(path.name)
    )


@contextmanager
def _visiting(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass  # another process removed it first
    except OSError as error:
        raise StorageError(f"Could not access {path}: {error.strerror}. Check its permissions.") from error

"""Where a study's models are saved states, a row's cells name its file, and its text may be absent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from limen.errors import DataError
from limen.prompts.cells import required
from limen.prompts.examples import Example, content_cluster
from limen.tables import Table


@dataclass(frozen=True)
class Sources:
    """What a study's models ask of its families."""

    file_columns: Sequence[str] = ()
    reads_text: bool = True  # some model runs


RUNNING_MODELS = Sources()


def with_file_keys(examples: Sequence[Example], table: Table, sources: Sources) -> list[Example]:
    """Rows that name different files are different responses, even if they say the same."""
    try:
        columns = {name: table.column(name) for name in sources.file_columns}
    except DataError as error:
        raise DataError(f"{error} A model's `states` names its files by that column.") from error
    keyed = []
    for example in examples:
        keys = {name: str(required(table, example.source, column)) for name, column in columns.items()}
        cluster = example.cluster or content_cluster(*keys.values())
        keyed.append(replace(example, file_keys=keys, cluster=cluster) if keys else example)
    return keyed

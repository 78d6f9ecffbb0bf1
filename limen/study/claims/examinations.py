"""A study's comparisons, side by side on the machine's cores."""

from collections.abc import Sequence
from importlib import import_module
from threading import Lock

import pandas as pd
import psutil
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from limen.errors import LimenError
from limen.evaluation import Examination
from limen.evaluation.examination import STEPS
from limen.progress import progress_bar
from limen.study.design.analysis import Analysis
from limen.study.record.types import CellRecord

MAX_AT_ONCE = 4
BYTES_PER_ROW = 10_000  # each comparison holds its own matrices


def cells_of(analysis: Analysis, cells: Sequence[CellRecord]) -> list[CellRecord]:
    return [cell for cell in cells if cell["table"] == analysis.table and cell["family"] in analysis.families]


def examine_all(
    features: pd.DataFrame, analyses: Sequence[Analysis], cells: Sequence[CellRecord]
) -> list[Examination | LimenError]:
    """Each comparison, or why it could not be made. Each runs on one thread, so no digit depends on cores."""
    lock = Lock()

    def examine(analysis: Analysis) -> Examination | LimenError:
        steps_left = STEPS

        def advance(steps: int = 1) -> None:
            nonlocal steps_left
            steps_left -= steps
            with lock:
                bar.update(steps)

        try:
            # Evaluating what is left would answer another question than the one that was asked.
            if failed := [cell["name"] for cell in cells_of(analysis, cells) if cell["status"] == "failed"]:
                raise LimenError(f"It needs the failed cell {failed[0]}.")
            if features.empty:
                raise LimenError("Its rows were withheld.")
            with lock:  # a frame is not safe to share between threads
                rows = analysis.rows(features)
            return analysis.examine(rows, advance)
        except LimenError as error:
            advance(steps_left)
            return error

    at_once = _at_once(features, len(analyses))
    if at_once > 1:  # two threads that import it first can each find it half made
        import_module("sklearn.ensemble")
        import_module("sklearn.feature_extraction.text")
    # The outer limit keeps a comparison that ends from lifting the limit of one that still runs.
    with progress_bar("evaluation", STEPS * len(analyses), "step") as bar, threadpool_limits(1):
        return Parallel(at_once, backend="threading")(map(delayed(examine), analyses))


def _at_once(features: pd.DataFrame, comparisons: int) -> int:
    rows = 1 if features.empty else int(features["table"].value_counts().max())
    room = psutil.virtual_memory().available // (BYTES_PER_ROW * rows)
    return max(min(cpu_count(), MAX_AT_ONCE, comparisons, room), 1)

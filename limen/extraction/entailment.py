"""Group answers by meaning with a model of natural language inference (NLI), and cache the groups."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from limen._util.storage import digest
from limen.errors import LimenError, ModelError
from limen.extraction.cache.store import ArrayStore
from limen.extraction.models.snapshots import CONFIG, locate
from limen.records import Array, ModelIdentity

if TYPE_CHECKING:
    from limen.extraction.forward.nli import EntailmentClassifier

_Entails = Callable[[list[tuple[str, str]]], Sequence[bool]]  # of each (premise, hypothesis)
_QUESTIONS_AT_A_TIME = 32
_CACHE_VERSION = 2  # of these entries alone, which no change to those of trajectories outdates


class Meanings:
    """An NLI model: a hub id or a folder. Its weights load only for answers that the cache lacks."""

    def __init__(
        self,
        model: str,
        revision: str | None = None,
        *,
        device: str = "auto",
        truncate: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self._snapshot, self._device, self._truncate = locate(model, revision, [CONFIG]), device, truncate
        config, pinned = self._snapshot.read_json(CONFIG), self._snapshot.revision
        labels = config.get("id2label") or {}
        entailing = [int(number) for number, label in labels.items() if label.lower().startswith("entail")]
        if len(entailing) != 1:
            raise ModelError(
                f"{model} is no model of entailment: its config names no label `entailment`. Choose one that "
                "was trained on an NLI task, such as facebook/bart-large-mnli."
            )
        self._label = entailing[0]
        depth, width = config.get("num_hidden_layers", 0), config.get("hidden_size", config.get("d_model", 0))
        self.identity = ModelIdentity(model, pinned, pinned, config.get("model_type", ""), depth, width)
        folder = None if cache_dir is None else Path(cache_dir).expanduser()
        self._store = ArrayStore(
            folder, self.identity, {"meanings": pinned, "truncate": truncate}, _CACHE_VERSION
        )

    def _classifier(self) -> "EntailmentClassifier":
        from limen.extraction.forward.nli import EntailmentClassifier

        return EntailmentClassifier(self._snapshot, self._label, self._device, self._truncate)

    def refusals(self, questions: Sequence[str]) -> dict[int, LimenError]:
        """By index, the questions that are too long whatever their answers. Loads no weights."""
        classifier = self._classifier()
        refused: dict[int, LimenError] = {}
        for index, question in enumerate(questions):
            try:
                classifier.encode([(question, question)])
            except ModelError as error:
                refused[index] = error
        return refused

    def count_cached(self, texts: Sequence[Sequence[str]]) -> int:
        keys = list(map(_key, texts))
        found = dict(self._store.read(keys, repair=False))
        return sum(key in found for key in keys)

    def group(self, texts: Sequence[Sequence[str]], progress: Callable[[int], object] = int) -> Array:
        """[questions, answers] -> for each answer, the number of the first one that means the same."""
        keys = list(map(_key, texts))
        found = dict(self._store.read(keys))
        missing = [(key, answers) for key, answers in zip(keys, texts, strict=True) if key not in found]
        progress(len(keys) - len(missing))
        if missing:
            self._store.prepare()
            model = self._classifier()
            try:
                for start in range(0, len(missing), _QUESTIONS_AT_A_TIME):
                    names, answers = zip(*missing[start : start + _QUESTIONS_AT_A_TIME], strict=True)
                    batch = dict(zip(names, group_by_meaning(answers, model.entails), strict=True))
                    self._store.add(batch)
                    found |= batch
                    progress(len(names))
            finally:
                self._store.flush()
        return np.array([found[key] for key in keys])


def group_by_meaning(texts: Sequence[Sequence[str]], entails: _Entails) -> Array:
    """Each answer joins the first group whose first answer it entails and is entailed by."""
    groups = np.array([[answers.index(each) for each in answers] for answers in texts], np.int32)
    for draw in range(1, groups.shape[1]):
        unseen = np.flatnonzero(groups[:, draw] == draw).tolist()
        pairs = [(row, first) for row in unseen for first in np.unique(groups[row, :draw]).tolist()]
        for is_reversed in (False, True):
            asked = [(texts[row][first], texts[row][draw]) for row, first in pairs]
            verdicts = entails([(new, old) for old, new in asked] if is_reversed else asked)
            pairs = [pair for pair, holds in zip(pairs, verdicts, strict=True) if holds]
        for row, first in pairs:
            groups[row, groups[row] == draw] = first
    return groups


def _key(answers: Sequence[str]) -> str:
    return digest(list(answers))[:32]

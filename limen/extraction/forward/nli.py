"""Run a natural language inference (NLI) model on pairs of texts."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from limen.errors import ModelError
from limen.extraction.models.loading import load_classifier, load_classifier_inputs
from limen.extraction.models.snapshots import Snapshot

_TOKENS_AT_A_TIME = 2048


class EntailmentClassifier:
    """Its weights load with the first pair that it judges."""

    def __init__(self, snapshot: Snapshot, label: int, device: str, truncate: bool) -> None:
        self._tokenizer, config = load_classifier_inputs(snapshot)
        self._snapshot, self._label, self._device, self._truncate = snapshot, label, device, truncate
        self._tokenizer.truncation_side = "left"  # the answers come last
        declared = self._tokenizer.model_max_length
        self._context = min(declared, getattr(config, "max_position_embeddings", declared))

    @cached_property
    def _model(self) -> Any:
        return load_classifier(self._snapshot, self._device)

    def encode(self, pairs: list[tuple[str, str]]) -> Any:
        limit = {"truncation": True, "max_length": self._context} if self._truncate else {}
        encoded = self._tokenizer(*map(list, zip(*pairs, strict=True)), verbose=False, **limit)
        if (longest := max(map(len, encoded["input_ids"]))) > self._context:
            raise ModelError(
                f"A question with two of its answers needs {longest} tokens, and the context of "
                f"{self._snapshot.name} is {self._context}. Set truncate to true to have the start of such "
                "texts cut, or choose another features.entailment."
            )
        return encoded

    def entails(self, pairs: list[tuple[str, str]]) -> list[bool]:
        """Whether entailment is the likeliest relation of each premise to its hypothesis."""
        if not pairs:
            return []
        encoded = self.encode(pairs)
        lengths = np.array(list(map(len, encoded["input_ids"])))
        verdicts, waiting = np.zeros(len(pairs), bool), np.argsort(-lengths, kind="stable")
        while len(waiting):
            batch, waiting = np.split(waiting, [max(_TOKENS_AT_A_TIME // lengths[waiting[0]], 1)])
            inputs = {name: [rows[index] for index in batch] for name, rows in encoded.items()}
            padded = self._tokenizer.pad(inputs, return_tensors="pt", verbose=False).to(self._model.device)
            with torch.no_grad():
                verdicts[batch] = (self._model(**padded).logits.argmax(dim=-1) == self._label).cpu().numpy()
        return verdicts.tolist()

"""One model, stored or already loaded, behind one face. torch is imported only when it has to run."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from limen.errors import ConfigError
from limen.extraction.cache.entries import Entry
from limen.extraction.inputs.sequences import RequestGroup
from limen.extraction.models.identity import Checkpoint, may_need_mistral_fix, mistral_fix, resolve_checkpoint
from limen.extraction.models.precision import (
    Precision,
    arithmetic_shortcuts,
    describe_precision,
    quantisation,
)
from limen.extraction.options import BatchLimits
from limen.records import ModelIdentity

if TYPE_CHECKING:
    from limen.extraction.inputs.tokens import TextCodec
    from limen.extraction.models.borrowed import BorrowedModel


class Runner:
    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        revision: str | None,
        tokenizer_revision: str | None,
        trust_remote_code: bool,
        dtype: str,
        device: str,
        device_map: Any,
    ) -> None:
        self._dtype, self._device, self._device_map = dtype, device, device_map
        self._borrowed: BorrowedModel | None = None
        source: Any
        if isinstance(model, str | os.PathLike):
            if not isinstance(tokenizer, str | os.PathLike | None):
                raise ConfigError("A loaded tokenizer goes with a loaded model. Pass both, or name both.")
            source = resolve_checkpoint(model, revision, tokenizer, tokenizer_revision, trust_remote_code)
            self._checkpoint = source
        else:
            from limen.extraction.models import borrowed

            source = self._borrowed = borrowed.BorrowedModel(model, tokenizer)
            stays = device in ("auto", source.device.type, str(source.device)) and device_map is None
            if not stays or revision is not None or tokenizer_revision is not None:
                raise ConfigError(
                    f"A loaded model runs as it is and where it is, on {source.device}. "
                    "Leave out revision, tokenizer_revision, device and device_map."
                )
            self._dtype = source.fixed_dtype or dtype
        self.identity: ModelIdentity = source.identity
        self.settings: Mapping[str, Any] = source.settings
        self.runs_own_code: bool = source.runs_own_code

    @property
    def is_altered(self) -> bool:
        return self._borrowed is not None and self._borrowed.is_altered

    @cached_property
    def has_mended_tokenizer(self) -> bool:
        """Whether text is split otherwise than it was before cache format 3."""
        if self._borrowed or not may_need_mistral_fix(self.settings):
            return False
        return bool(mistral_fix(self._model().tokenizer))

    def conditions(self) -> list[dict[str, Any]]:
        """What decides the results now, and can change while the revisions stay the same.

        There are several possibilities only for quantised weights on a device that is not here.
        """
        conditions: dict[str, Any] = {"arithmetic": self._shortcuts() or None}
        if self._borrowed:
            conditions["attention"] = self._borrowed.capping_attention
            conditions["decoder_marks"] = self._borrowed.decoder_marks
        conditions = {name: value for name, value in conditions.items() if value is not None}
        if self._borrowed or not quantisation(self.settings):
            return [conditions]
        try:
            possible = [self._weights]
        except ConfigError:
            possible = [Precision(self._dtype), Precision(self._dtype, True), Precision("float16")]
        return [conditions | {"weights": asdict(each)} for each in possible]

    @cached_property
    def _weights(self) -> Precision:
        if self._borrowed or not quantisation(self.settings):
            return Precision(self._dtype)
        return self._model().precision(self._dtype)

    def first_release_revisions(self) -> dict[str, str]:
        """As cache format 1 has them. It held no adapters, and knew a loaded model as it is known today."""
        if self._borrowed or self._checkpoint.adapter:
            return {}
        return {
            "revision": self._checkpoint.weights.first_release_revision,
            "tokenizer_revision": self._checkpoint.tokenizer.first_release_revision,
        }

    def precision(self) -> str:
        return describe_precision(self._weights, self.settings, self._shortcuts())

    def check_device(self) -> None:
        if self._borrowed is None:
            self._model().placement()

    def codec(self, truncate: bool) -> "TextCodec":
        from limen.extraction.inputs.tokens import TextCodec

        model = self._model()
        generation = model.generation_config if self.settings.get("is_encoder_decoder") else None
        return TextCodec(model.tokenizer, model.config, self.identity.name, truncate, generation)

    def tokenizer_loader(self) -> Callable[[], Any]:
        """For results, which must not keep a loaded model's weights alive."""
        if self._borrowed:
            return partial(_itself, self._borrowed.tokenizer)
        return partial(_load_tokenizer, self._checkpoint)

    def run(
        self, group: RequestGroup, indices: list[int], truncate: bool, limits: BatchLimits
    ) -> Iterator[dict[int, Entry]]:
        """Each batch's entries, by request index."""
        from limen.extraction.forward import engine, trials

        codec = self.codec(truncate)
        # Before the weights load, so that a bad input fails early.
        sequences = codec.sequences(group, indices)
        with self._model().running(
            self._dtype, lambda bare: trials.check_layout(bare, self.identity)
        ) as model:
            precision = self.precision()
            for batch in engine.run_sequences(model, self.identity, codec, sequences, limits, group.wanted):
                yield {index: replace(entry, precision=precision) for index, entry in batch.items()}

    def _model(self) -> Any:
        from limen.extraction.models.loading import StoredModel

        return self._borrowed or StoredModel(self._checkpoint, self._device, self._device_map)

    def _shortcuts(self) -> list[str]:
        return arithmetic_shortcuts(self._borrowed.device if self._borrowed else self._device, self._dtype)


def _itself(tokenizer: Any) -> Any:
    return tokenizer


def _load_tokenizer(checkpoint: Checkpoint) -> Any:
    from limen.extraction.models.loading import StoredModel

    return StoredModel(checkpoint, "cpu", None).tokenizer

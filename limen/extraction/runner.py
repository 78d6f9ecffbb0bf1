"""One interface to a stored or an in-memory model. torch is imported only when the model is needed."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from limen._util.address import checked_address
from limen.errors import ConfigError
from limen.extraction.inputs.sequences import RequestGroup, TokenSequence
from limen.extraction.models.devices import Precision, arithmetic_shortcuts, describe_precision, quantisation
from limen.extraction.models.identity import (
    Checkpoint,
    longrope_switch,
    may_need_mistral_fix,
    mistral_fix,
    resolve_checkpoint,
)
from limen.extraction.models.snapshots import FolderContents, read_folder
from limen.extraction.options import BatchLimits, OutputSpec
from limen.records import CacheEntry, ModelIdentity

if TYPE_CHECKING:
    from limen.extraction.inputs.tokens import TextCodec
    from limen.extraction.models.in_memory import InMemoryModel


class Runner:
    """Tells an `Extractor` what the cache's key needs to know of its model, and computes the misses."""

    def __init__(
        self,
        model: Any,
        *,
        tokenizer: Any,
        revision: str | None,
        tokenizer_revision: str | None,
        trust_remote_code: bool,
        dtype: str,
        device: str,
        device_map: Any,
        truncate: bool,
        server: str | None,
    ) -> None:
        self._dtype, self._device, self._device_map, self._truncate = dtype, device, device_map, truncate
        self._in_memory: InMemoryModel | None = None
        source: Checkpoint | InMemoryModel
        if isinstance(model, str | os.PathLike):
            if not isinstance(tokenizer, str | os.PathLike | None):
                raise ConfigError("A loaded tokenizer goes with a loaded model. Pass both, or name both.")
            source = resolve_checkpoint(model, revision, tokenizer, tokenizer_revision, trust_remote_code)
            self._checkpoint = source
        else:
            from limen.extraction.models import in_memory

            source = self._in_memory = in_memory.InMemoryModel(model, tokenizer)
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
        self.server = None if server is None else checked_address(server)
        if server and self.settings.get("is_encoder_decoder"):
            raise ConfigError(
                f"{self.identity.name} has an encoder, and `server` is for causal models. Remove it."
            )

    def run(
        self, group: RequestGroup, indices: list[int], limits: BatchLimits, cache_dir: Path | None
    ) -> Generator[dict[int, CacheEntry], None, None]:
        """Each batch's entries, by request index."""
        from limen.extraction.forward import checks, engine
        from limen.extraction.server.responses import ServedResponses

        codec = self.codec()
        # Before the weights load, so that a bad input fails early.
        sequences = codec.sequences(group, indices)
        served = None
        if self.server and sequences[0].decoding:
            ends = codec.end_tokens(self._model())
            served = ServedResponses(self.server, self.identity, codec, ends, sequences, cache_dir)
        with self._model().running(
            self._dtype, partial(checks.check_layout, identity=self.identity)
        ) as model:
            precision = self.precision()

            def run_here(
                sequences: Sequence[TokenSequence], wanted: OutputSpec
            ) -> Iterator[dict[int, CacheEntry]]:
                for batch in engine.run_sequences(model, self.identity, codec, sequences, limits, wanted):
                    yield {index: replace(entry, precision=precision) for index, entry in batch.items()}

            if served:
                yield from served.entries(run_here, group.wanted, limits.batch_size)
            else:
                yield from run_here(sequences, group.wanted)

    def codec(self) -> "TextCodec":
        from limen.extraction.inputs.tokens import TextCodec

        model = self._model()
        generation = model.generation_config if self.settings.get("is_encoder_decoder") else None
        return TextCodec(model.tokenizer, model.config, self.identity.name, self._truncate, generation)

    def tokenizer_loader(self) -> Callable[[], Any]:
        """For results, which must not keep a loaded model's weights alive."""
        if self._in_memory:
            return partial(_itself, self._in_memory.tokenizer)
        return partial(_load_tokenizer, self._checkpoint)

    def check_device(self) -> None:
        if self._in_memory is None:
            self._model().placement()

    def conditions(self) -> list[dict[str, Any]]:
        """What decides the results now, and can change while the revisions stay the same.

        There are several possibilities only for quantised weights on a device that is not here.
        """
        conditions: dict[str, Any] = {"arithmetic": self._shortcuts() or None}
        if self._in_memory:
            conditions["attention"] = self._in_memory.capping_attention
            conditions["decoder_marks"] = self._in_memory.decoder_marks
        conditions = {name: value for name, value in conditions.items() if value is not None}
        if self._in_memory or not quantisation(self.settings):
            return [conditions]
        try:
            possible = [self._weights]
        except ConfigError:
            possible = [Precision(self._dtype), Precision(self._dtype, True), Precision("float16")]
        return [conditions | {"weights": asdict(each)} for each in possible]

    def precision(self) -> str:
        return describe_precision(self._weights, self.settings, self._shortcuts())

    def folders(self) -> dict[str, FolderContents]:
        """The local folders of the weights and the tokenizer, by the field of `identity` that each gives."""
        if self._in_memory or self._checkpoint.adapter:
            return {}
        snapshots = {"revision": self._checkpoint.weights, "tokenizer_revision": self._checkpoint.tokenizer}
        return {key: read_folder(each.folder) for key, each in snapshots.items() if each.is_local}

    @property
    def is_altered(self) -> bool:
        return self._in_memory is not None and self._in_memory.is_altered

    @property
    def may_use_cuda(self) -> bool:
        """Here or in a worker. "auto" may, since the process that reads the cache need not have the card."""
        return str(self._placed_on).startswith(("auto", "cuda"))

    @property
    def longrope_switch(self) -> float:
        return longrope_switch(self.settings)

    @cached_property
    def has_mistral_fix(self) -> bool:
        """Whether LIMEN loads the tokenizer with another pattern than the published one."""
        if self._in_memory or not may_need_mistral_fix(self.settings):
            return False
        return bool(mistral_fix(self._model().tokenizer))

    @cached_property
    def _weights(self) -> Precision:
        if self._in_memory or not quantisation(self.settings):
            return Precision(self._dtype)
        return self._model().precision(self._dtype)

    @property
    def _placed_on(self) -> Any:
        return self._in_memory.device if self._in_memory else self._device

    def _shortcuts(self) -> list[str]:
        return arithmetic_shortcuts(self._placed_on, self._dtype)

    def _model(self) -> Any:
        from limen.extraction.models.loading import StoredModel

        return self._in_memory or StoredModel(self._checkpoint, self._device, self._device_map)


def _itself(tokenizer: Any) -> Any:
    """Unlike a lambda, it lets a result be pickled."""
    return tokenizer


def _load_tokenizer(checkpoint: Checkpoint) -> Any:
    from limen.extraction.models.loading import StoredModel

    return StoredModel(checkpoint, "cpu", None).tokenizer

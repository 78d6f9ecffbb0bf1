"""PEFT adapters: a few trained weights, saved apart from the base model that they change."""

from limen.errors import ModelError
from limen.extraction.models.snapshots import ADAPTER_CONFIG, CONFIG, Snapshot, locate

_WEIGHT_FILES = ("model*.safetensors", "pytorch_model*.bin")


def is_adapter(snapshot: Snapshot) -> bool:
    # The hub cache holds only what was fetched so far, so only a folder can be seen to have both.
    return snapshot.has(ADAPTER_CONFIG) and (snapshot.is_local or not snapshot.has(CONFIG))


def locate_base(adapter: Snapshot, revision: str | None) -> Snapshot:
    settings = adapter.read_json(ADAPTER_CONFIG)
    check_changes_weights_only(adapter.name, settings)
    if adapter.has(CONFIG) and any(map(adapter.has, _WEIGHT_FILES)):
        return adapter
    name = settings.get("base_model_name_or_path")
    advice = f"Set base_model_name_or_path in its {ADAPTER_CONFIG} to a hub id or a folder."
    if not isinstance(name, str) or not name:
        raise ModelError(f"The adapter {adapter.name} names no base model. {advice}")
    try:
        return locate(name, revision or settings.get("revision"), (CONFIG,))
    except ModelError as error:
        raise ModelError(f"The adapter {adapter.name} needs its base model. {error} {advice}") from error


def check_changes_weights_only(name: str, settings: dict[str, object]) -> None:
    """Other adapters act in PEFT's own wrapper, so the model within would run without them."""
    routed = settings.get("peft_type") in ("XLORA", "POLY")
    if routed or settings.get("num_virtual_tokens") or settings.get("alora_invocation_tokens"):
        raise ModelError(
            f"{name} is unsupported: its adapter adds tokens to the input or switches on parts of it. "
            "Choose one that only changes weights, such as plain LoRA."
        )

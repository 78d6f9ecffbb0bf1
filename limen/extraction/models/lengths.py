"""Tokenise without transformers or torch, which take seconds to import."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from limen.extraction.models.identity import resolve_checkpoint
from limen.records import Decoding, Request

CHARACTERS_PER_TOKEN = 4


def estimate_tokens(requests: Sequence[Request], decoding: Decoding) -> float:
    """Roughly how many a pass computes, from characters alone. A fixed prefix is shared, so it is free."""
    return sum(
        (each.prompt_characters - each.fixed_prefix + len(each.response or "")) / CHARACTERS_PER_TOKEN
        + (decoding.token_limit if each.response is None else 0)
        for each in requests
    )


def tokenise(model: str, texts: Sequence[str], **options: Any) -> list[list[int]] | None:
    """Each text's tokens, or None if the tokenizer.json that tells them cannot be had or read."""
    tokenizer = _tokenizer(model, **options)
    if tokenizer is None:
        return None
    return [encoding.ids for encoding in tokenizer.encode_batch(list(texts), add_special_tokens=False)]


def count_tokens(model: str, texts: Sequence[str], **options: Any) -> list[int] | None:
    tokens = tokenise(model, texts, **options)
    return None if tokens is None else list(map(len, tokens))


def _tokenizer(model: str, **options: Any) -> Any:
    from huggingface_hub import hf_hub_download

    snapshot = resolve_checkpoint(model, **options).tokenizer
    path = snapshot.folder / "tokenizer.json"
    try:
        if not snapshot.is_local and not path.is_file():
            hf_hub_download(snapshot.name, path.name, revision=snapshot.revision)
        return _loaded(str(path), snapshot.revision)
    except Exception:  # the tokenizers library raises nothing narrower
        return None


@lru_cache(maxsize=1)
def _loaded(path: str, _revision: str) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer

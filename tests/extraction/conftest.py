import gc
import logging

import pytest

from tests.tiny_models import save_tiny_model, tiny_model


@pytest.fixture(scope="session", autouse=True)
def quick_collections():
    """Each change of model collects garbage, which would walk all that torch and transformers imported."""
    gc.freeze()


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A saved tiny GPT-2. Its tokenizer has a start token but does not add it."""
    return save_tiny_model("gpt2", tmp_path_factory.mktemp("gpt2"))


@pytest.fixture
def gpt2():
    """The model and tokenizer that `folder` holds."""
    return tiny_model("gpt2")


@pytest.fixture
def loads(caplog):
    """Counts how often weights were loaded, in a process that starts with none."""
    from limen.extraction.models.loading import release_model

    release_model()
    caplog.set_level(logging.INFO, logger="limen.extraction")
    return lambda: sum(message.startswith("Loading weights of") for message in caplog.messages)


@pytest.fixture
def passes(monkeypatch):
    """The decoder input of every forward pass."""
    from limen.extraction.forward.network import Network

    seen, read = [], Network.read

    def spy(self, chosen, **inputs):
        seen.append(inputs.get("decoder_input_ids", inputs.get("input_ids")))
        return read(self, chosen, **inputs)

    monkeypatch.setattr(Network, "read", spy)
    return seen


@pytest.fixture
def say(monkeypatch):
    """Makes a model, when it samples one response, write the tokens given."""
    import torch

    def script(tokens):
        remaining = iter(tokens)
        draw = "limen.extraction.forward.engine.sample_tokens"
        monkeypatch.setattr(draw, lambda *_: torch.tensor([next(remaining)]))
        return {"temperature": 1.0, "max_new_tokens": len(tokens)}

    return script

"""What can be shown of the GPU path without a GPU."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers

import limen
from limen.errors import ModelError
from limen.extraction import Extractor
from limen.extraction.forward import memory, sampling
from limen.extraction.forward.network import Network
from limen.extraction.forward.packed import PackedBatch
from limen.extraction.inputs.sequences import TokenSequence, random_stream
from limen.extraction.models import cards, loading
from limen.extraction.models.snapshots import CONFIG, locate
from limen.records import Decoding
from tests.extraction import reference
from tests.tiny_models import tiny_model


@pytest.fixture
def three_cards(monkeypatch):
    chosen = [0]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: chosen[-1])


def test_workers_take_the_cards_in_turn_and_keep_them(three_cards, monkeypatch, tmp_path):
    tickets = {worker: {} for worker in "abcde"}

    def card_of(worker):
        monkeypatch.setattr(cards, "_tickets", tickets[worker])
        cards.take_card(tmp_path)
        return torch.cuda.current_device()

    assert list(map(card_of, "abacdbd")) == [0, 1, 0, 2, 0, 1, 0]
    tickets["c"][tmp_path][1].release()  # as its end would
    assert card_of("e") == 2


def test_an_entailment_model_goes_to_the_workers_card(three_cards, monkeypatch, folder):
    def refuse(**options):
        raise OSError(f"asked for {options['device_map']['']}")

    monkeypatch.setattr(transformers.AutoModelForSequenceClassification, "from_pretrained", refuse)
    torch.cuda.set_device(2)
    with pytest.raises(ModelError, match="asked for cuda:2"):
        loading.load_classifier(locate(str(folder), None, [CONFIG]), "auto")


@pytest.mark.parametrize(("device", "card"), [("auto", 2), ("cuda", 2), ("cuda:1", 1)])
def test_weights_are_loaded_straight_to_the_card(three_cards, monkeypatch, folder, device, card):
    def refuse(**options):
        raise OSError(f"asked for {options['device_map']['']}")

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", refuse)
    torch.cuda.set_device(2)
    with pytest.raises(ModelError, match=f"asked for cuda:{card}"):
        limen.extract(folder, ["a"], device=device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tree_keeps_every_tensor_on_the_models_device(dtype):
    """The meta device refuses to be mixed with the CPU, as a card does."""
    model, tokenizer = tiny_model("gpt_bigcode")
    identity = Extractor(model, tokenizer=tokenizer).identity
    network = Network(model.to("meta", dtype), identity)
    network.device = torch.device("meta")
    prompts = [(1, *[n] * 300) for n in range(2, 6)]
    batch = PackedBatch(network, [TokenSequence(0, "", each, (), 301, 0, Decoding()) for each in prompts])
    with torch.no_grad():
        list(batch.read([[300]] * 4))
        batch.extend(np.arange(4), np.arange(4))
        reading = batch.extend(np.array([2]), np.array([7]))
    assert (reading.points.is_meta, reading.points.shape, reading.final.dtype) == (True, (1, 6, 32), dtype)


def test_a_batch_takes_half_of_what_the_fullest_card_has_free(monkeypatch):
    weights = [SimpleNamespace(device=torch.device("cuda", card)) for card in (0, 1, 1)]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: ([900, 300][card.index], 1000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 100)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 60)
    network = SimpleNamespace(model=SimpleNamespace(parameters=lambda: weights))
    assert memory._card_bytes(network) == 2 * (300 + 40) / 2


@pytest.mark.parametrize("width", [1, 80, 50_000])
@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_the_noise_that_a_card_computes_is_numpys(width, device):
    ours, numpys = ([random_stream(seed) for seed in range(6)] for _ in range(2))
    for _ in range(3 if width > 1 else 50):  # some steps end on a word in doubt
        drawn = sampling.parallel_exponentials(ours, width, torch.device(device)).cpu()
        np.testing.assert_allclose(drawn, [each.standard_exponential(width) for each in numpys], rtol=2e-7)
    assert [each.bit_generator.state for each in ours] == [each.bit_generator.state for each in numpys]


@pytest.mark.parametrize("batch_size", [1, None])
@pytest.mark.parametrize("draw", [sampling.exponential_noise, sampling.parallel_exponentials])
def test_a_sample_follows_from_its_seed_and_prompt_alone(gpt2, monkeypatch, draw, batch_size):
    model, tokenizer = gpt2
    monkeypatch.setattr(sampling, "exponential_noise", draw)
    prompts = ["One", "Two", "Three", "Four"]
    options = {"tokenizer": tokenizer, "temperature": 0.8, "seed": 3, "max_new_tokens": 5}
    result = limen.extract(model, prompts, batch_size=batch_size, **options).trajectories
    for index, prompt in enumerate(prompts):
        response = result.token_id[reference.rows_of(result, index)].tolist()
        logits = reference.score(model, tokenizer.encode(prompt), response)[2]
        luck = random_stream("sample", 3, prompt).standard_exponential(logits.shape)
        assert (logits / 0.8 - np.log(luck)).argmax(axis=-1).tolist() == response

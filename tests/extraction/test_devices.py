"""Which card a model and a worker take, and how much of its memory a batch may."""

from types import SimpleNamespace

import pytest
import torch
import transformers

import limen
from limen.errors import ModelError
from limen.extraction.forward import budget
from limen.extraction.models import devices, loading
from limen.extraction.models.snapshots import CONFIG, locate


@pytest.fixture
def three_cards(monkeypatch):
    chosen = [0]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: chosen[-1])


def test_workers_take_the_cards_in_turn_and_keep_them(three_cards, monkeypatch, tmp_path):
    locks = {worker: {} for worker in "abcde"}

    def card_of(worker):
        monkeypatch.setattr(devices, "_worker_locks", locks[worker])
        devices.take_card(tmp_path)
        return torch.cuda.current_device()

    assert list(map(card_of, "abacdbd")) == [0, 1, 0, 2, 0, 1, 0]
    locks["c"][tmp_path][1].release()  # as its end would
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


def test_a_batch_takes_half_of_what_the_fullest_card_has_free(monkeypatch):
    weights = [SimpleNamespace(device=torch.device("cuda", card)) for card in (0, 1, 1)]
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda card: ([900, 300][card.index], 1000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 100)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 60)
    network = SimpleNamespace(model=SimpleNamespace(parameters=lambda: weights))
    assert budget._card_bytes(network) == 2 * (300 + 40) / 2

"""Encoder-decoders open their responses as transformers does, when it trains and when it generates."""

import json

import numpy as np
import pytest
import torch
from transformers import MarianTokenizer, MBart50Tokenizer, MBartTokenizer

import limen
from limen.extraction import Extractor
from limen.records import Request
from tests.tiny_models import END, START, tiny_model, tiny_tokenizer

PROMPT, RESPONSE = "abc cab", "bca ab"
PIECES = ["▁", "a", "b", "c"]


def bart(**settings):
    """Its decoder starts with the end token, and its targets with the start token."""
    model, _ = tiny_model("bart", decoder_start_token_id=0, pad_token_id=2, **settings)
    return model, tiny_tokenizer(f"{START} $A {END}")


def translator(architecture, tokenizer, **settings):
    tokens = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("eos", "pad")}
    return tiny_model(architecture, vocab_size=len(tokenizer), **tokens, **settings)[0], tokenizer


def mbart(kind, start):
    vocabulary = [(piece, -1.0) for piece in ("<s>", "<pad>", "</s>", "<unk>", *PIECES)]
    tokenizer = kind(vocab=vocabulary, src_lang="en_XX", tgt_lang="ro_RO")
    return translator("mbart", tokenizer, decoder_start_token_id=start)


def marian(folder):
    """Source and target are cut into pieces by different rules."""
    trainer = pytest.importorskip("sentencepiece").SentencePieceTrainer
    for side, whole in (("source", []), ("target", ["bca"])):
        with (folder / f"{side}.spm").open("wb") as file:
            settings = {"model_type": "char", "user_defined_symbols": whole, "minloglevel": 2}
            trainer.train(sentence_iterator=iter(["a b c"]), model_writer=file, **settings)
    pieces = ["</s>", "<unk>", *PIECES, "bca", *"defghi", "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({piece: number for number, piece in enumerate(pieces)}))
    tokenizer = MarianTokenizer(*(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json")))
    return translator("marian", tokenizer, decoder_start_token_id=tokenizer.pad_token_id)


MODELS = {
    "bart": lambda _: bart(),
    "mbart": lambda _: mbart(MBartTokenizer, None),
    "mbart-50": lambda _: mbart(MBart50Tokenizer, 2),
    "marian": marian,
}
pytestmark = pytest.mark.filterwarnings("ignore:Recommended. pip install sacremoses")


@pytest.fixture(params=MODELS)
def pair(request, tmp_path):
    return MODELS[request.param](tmp_path)


@pytest.mark.parametrize("saved", [False, True])
def test_scores_are_those_of_a_forward_pass_with_labels(pair, saved, tmp_path):
    model, tokenizer = pair
    if saved:  # read back, because Marian does not save its positions
        model.save_pretrained(tmp_path / "model")
        tokenizer.save_pretrained(tmp_path / "model")
        model = type(model).from_pretrained(tmp_path / "model")
    inputs = tokenizer(PROMPT, text_target=RESPONSE, return_tensors="pt")
    labels = inputs["labels"][0]
    with torch.no_grad():
        expected = model(**inputs).logits[0].log_softmax(-1)[range(len(labels)), labels]
    is_text = ~np.isin(labels, tokenizer.all_special_ids)
    if saved:
        model, tokenizer = tmp_path / "model", None
    rows = limen.extract(model, [PROMPT], responses=[RESPONSE], tokenizer=tokenizer).to_frame()
    assert rows.token_id.tolist() == labels[is_text].tolist()
    np.testing.assert_allclose(rows.log_probability, expected[is_text], atol=1e-4)


def test_generation_is_that_of_generate(pair):
    model, tokenizer = pair
    settings, forced = model.generation_config, 1
    settings.forced_eos_token_id = None
    model.final_logits_bias[0, tokenizer.convert_tokens_to_ids(PIECES[1:])] = 100
    if isinstance(tokenizer, MBartTokenizer):
        settings.decoder_start_token_id, forced = tokenizer.convert_tokens_to_ids("ro_RO"), 0
    elif isinstance(tokenizer, MarianTokenizer):
        forced = 0
    else:
        settings.forced_bos_token_id = tokenizer(text_target="a")["input_ids"][0]
    expected = model.generate(**tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=5 + forced)[0]
    result = limen.extract(model, [PROMPT], tokenizer=tokenizer, max_new_tokens=5)
    assert result.trajectories.token_id.tolist() == expected[1 + forced :].tolist()
    assert result.texts == (tokenizer.decode(expected, skip_special_tokens=True),)


def test_a_start_token_that_bart_writes_unforced_is_not_text(say):
    model, tokenizer = bart()
    result = limen.extract(model, [PROMPT], tokenizer=tokenizer, **say(tokenizer.encode("ab")))
    assert result.texts == ("ab",)


def test_a_language_code_that_mbart_writes_unforced_is_not_text(say):
    model, tokenizer = mbart(MBart50Tokenizer, 2)
    tokens = tokenizer.convert_tokens_to_ids(["de_DE", "a", "b"])
    assert limen.extract(model, [PROMPT], tokenizer=tokenizer, **say(tokens)).texts == ("ab",)


def test_marian_can_read_a_larger_vocabulary_than_it_writes(tmp_path):
    _, tokenizer = marian(tmp_path)
    sizes = {"vocab_size": 20, "decoder_vocab_size": 14, "share_encoder_decoder_embeddings": False}
    tokenizer.encoder["c"] = 19
    model, _ = tiny_model("marian", **sizes)
    assert len(limen.extract(model, ["c"], responses=["ab"], tokenizer=tokenizer).to_frame()) == 3


def test_the_cache_tells_target_languages_apart(tmp_path):
    model, tokenizer = mbart(MBart50Tokenizer, 2)
    extractor, requests = Extractor(model, tokenizer=tokenizer, cache_dir=tmp_path), [Request(PROMPT, "a")]
    extractor.run(requests)
    assert extractor.count_cached(requests) == 1
    tokenizer.tgt_lang = "de_DE"
    assert extractor.count_cached(requests) == 0

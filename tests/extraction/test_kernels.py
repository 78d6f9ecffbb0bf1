"""The faster matrix products give what the default gives."""

import pytest
import torch

import limen
from limen.extraction.forward import kernels
from tests.extraction import reference
from tests.tiny_models import tiny_model

needs_onednn = pytest.mark.skipif(not kernels._has_onednn(), reason="needs oneDNN on x86")


@needs_onednn
@pytest.mark.parametrize("faster", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_every_route_equals_float64(monkeypatch, faster, transposed):
    monkeypatch.setattr(kernels, "_onednn_is_fast", lambda: faster)
    torch.manual_seed(0)
    weight, bias = torch.randn(500, 1100).T if transposed else torch.randn(1100, 500), torch.randn(1100)
    for rows in (0, 1, 4, 33, 65):
        x = torch.randn(1, rows, 1000)[..., ::2]
        exact = x.double() @ weight.double().T
        torch.testing.assert_close(kernels._linear(x, weight, None), exact.float(), atol=1e-3, rtol=0)
        result = kernels._linear(x, weight, bias)
        torch.testing.assert_close(result, (exact + bias).float(), atol=1e-3, rtol=0)
        assert result.is_contiguous()


@needs_onednn
@pytest.mark.parametrize(
    ("maker", "seconds", "chosen"),
    [("AMD", 0.5, True), ("AMD", 1.1, True), ("AMD", 1.6, False), ("Intel", 1.1, False)],
)
def test_onednn_is_chosen_unless_it_is_clearly_slower(monkeypatch, maker, seconds, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": f"{maker} 9000"}, raising=False)
    monkeypatch.setattr(
        kernels, "_seconds", lambda product, *_: seconds if product is kernels._onednn_linear else 1
    )
    assert kernels._onednn_is_fast.__wrapped__() == chosen


def test_onednn_can_be_switched_off(monkeypatch):
    monkeypatch.setattr(kernels, "_onednn_linear", None)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert kernels._linear(torch.ones(8, 1024), torch.ones(1024, 1024), None).unique().tolist() == [1024]


@needs_onednn
@pytest.mark.parametrize("architecture", ["gpt2", "llama", "opt", "t5"])
def test_a_model_run_through_onednn_matches_the_reference(monkeypatch, architecture):
    calls, product = [], kernels._onednn_linear
    monkeypatch.setattr(kernels, "_onednn_linear", lambda *parts: calls.append(1) or product(*parts))
    monkeypatch.setattr(kernels, "_onednn_is_fast", lambda: True)
    for name, value in {"_SMALLEST_WEIGHT": 0, "_GELU_ELEMENTS": 50}.items():
        monkeypatch.setattr(kernels, name, value)
    model, tokenizer = tiny_model(architecture)
    result = limen.extract(model, ["One two"], tokenizer=tokenizer, max_new_tokens=3).trajectories
    assert not any("forward" in vars(module) for module in model.modules())
    prompt = tokenizer.encode("One two")
    reference.assert_matches(result, 0, model, prompt, reference.greedy(model, prompt, 3, 0))
    assert len(calls) > 3 * 4 * 4


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_widened_product_is_rounded_once(monkeypatch, dtype, transposed):
    monkeypatch.setattr(kernels, "_WIDENED_ELEMENTS", 300 * 500)
    torch.manual_seed(0)
    weight = (torch.randn(500, 1100).T if transposed else torch.randn(1100, 500)).to(dtype)
    bias = torch.randn(1100).to(dtype)
    for rows in (8, 33, 65):
        x = torch.randn(1, rows, 500).to(dtype)
        exact = x.double() @ weight.double().T + bias.double()
        result = kernels._widened_linear(x, weight, bias)
        assert result.dtype == dtype
        torch.testing.assert_close(result.double(), exact, atol=1e-3, rtol=torch.finfo(dtype).eps / 2)


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_half_precision_is_widened_only_where_the_processor_lacks_it(monkeypatch, architecture):
    calls, product = [], kernels._widened_linear
    monkeypatch.setattr(kernels, "_widened_linear", lambda *parts: calls.append(1) or product(*parts))
    monkeypatch.setattr(kernels, "_SMALLEST_WEIGHT", 0)
    model, tokenizer = tiny_model(architecture)
    states = {}
    for lacks in (False, True):
        assert not calls
        monkeypatch.setattr(kernels, "_lacks_instructions", lambda _, lacks=lacks: lacks)
        options = {"tokenizer": tokenizer, "dtype": "bfloat16", "keep_states": True}
        run = limen.extract(model, ["One two three four"], responses=[" five six seven"], **options)
        states[lacks] = torch.as_tensor(run.trajectories.states)
    assert calls
    assert (states[True] - states[False]).norm() < 0.01 * states[False].norm()

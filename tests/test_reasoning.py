import pytest

from limen._util.reasoning import answer_of, ends_in_reasoning, opens_reasoning, without_empty_reasoning

FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (" Paris\n", " Paris\n"),
        ("I think x < y", "I think x < y"),
        ("<think>Lyon?</think>Paris", "Paris"),
        ("\n<think>\nLyon?\n</think>\n\nParis", "Paris"),
        ("<think>\n\n</think>\n\nParis", "Paris"),
        ("Lyon?\n</think>\nParis", "Paris"),
        ("<think>Lyon, or Paris", ""),
        ("Paris <think>or Lyon", "Paris "),
        ("<think>a</think>Pa<think>b</think>ris", "Paris"),
        ("[THINK]Lyon?[/THINK]Paris", "Paris"),
        (f"<|channel|>analysis<|message|>Lyon?{FINAL}Paris", "Paris"),
        ("<|channel|>final<|message|>Paris", "Paris"),
        ("analysisLyon?assistantfinalParis", "Paris"),
        ("analysisThe user asks", ""),
        ("analysis of the final data", "analysis of the final data"),
        ("analysisResult = 1", "analysisResult = 1"),
    ],
)
def test_the_answer_is_what_lies_outside_the_reasoning(text, answer):
    assert answer_of(text) == answer


def test_reasoning_that_the_prompt_opened_runs_until_it_is_closed():
    assert opens_reasoning("<｜Assistant｜><think>\n")
    assert not opens_reasoning("assistant\n<think>\n\n</think>\n\n")
    assert answer_of("Lyon, or Paris", opened=True) == ""
    assert answer_of("Lyon?</think> Paris", opened=True) == "Paris"


def test_only_the_last_block_can_be_open():
    assert ends_in_reasoning("<think>a</think>b<think>c")
    assert not ends_in_reasoning("<think>a</think>b")


@pytest.mark.parametrize("ending", ["", "<think>\n", "<think>\n\n</think>\n\n", "</think>"])
def test_a_template_s_empty_block_is_removed(ending):
    assert without_empty_reasoning("assistant\n" + ending) == "assistant\n"

"""Each built-in family's settings: the same keys that a user's file family takes."""

from typing import Any

# One template a row, so that a given number of items spans as many clusters as it can.
_ANSWERED: dict[str, Any] = {"answer": "answer", "shots": 4, "paraphrases": 1, "stop": ["\n"]}

RECIPES: dict[str, dict[str, Any]] = {
    "facts": {
        **_ANSWERED,
        "prompt": [
            "The {relation} of {subject} is",
            "Q: What is the {relation} of {subject}?\nA:",
            "{subject}, {relation}:",
        ],
        "list_separator": "|",
        "grader": "prefix",
        "cluster": "subject",
        "columns": "relation",
        "max_new_tokens": 5,
    },
    "arithmetic": {
        **_ANSWERED,
        "prompt": ["{problem}", "Complete: {problem}", "Exercise: {problem}"],
        "grader": {"method": "numeric", "number": "first"},
        "stop": ["\n", ","],
        "columns": "task",
        "max_new_tokens": 5,
    },
    "lookup": {
        **_ANSWERED,
        "prompt": [
            "{owner1} has the {thing1}, {owner2} the {thing2}, {owner3} the {thing3}. {owner} has the",
            "{owner1}: {thing1}, {owner2}: {thing2}, {owner3}: {thing3}. {owner}:",
            "{owner1} took the {thing1}. {owner2} took the {thing2}. {owner3} took the {thing3}. "
            "{owner} took the",
        ],
        "grader": "prefix",
        "columns": "place",
        "max_new_tokens": 4,
    },
    "agreement": {
        **_ANSWERED,
        "prompt": [
            # The adverb closes the subject, so that a verb must come next.
            "The {subject} {modifier} certainly",
            "Today the {subject} {modifier} probably",
            "I think the {subject} {modifier} really",
        ],
        "list_separator": "|",
        "grader": "prefix",
        "cluster": "phrase",
        "closed": True,
        "max_new_tokens": 2,
    },
    "word_forms": {
        **_ANSWERED,
        "prompt": ["{before} {word}, {after}", "{form}: {before} {word}, {after}", "{form} of {word}:"],
        "list_separator": "|",
        "grader": "prefix",
        "cluster": "word",
        "columns": "form",
        "max_new_tokens": 4,
    },
    "cities": {"response": "statement", "label": "is_true", "cluster": "city"},
    "running_text": {"kind": "text"},
    "passages": {"kind": "text"},
}

"""Small studies over tiny random models."""

import inspect
import json

import numpy as np
import pandas as pd
import yaml

from limen._util.storage import sealed

WORDS = ["red", "fox", "under", "seven", "glass", "river", "old", "sings", "north", "lamp", "is", "very"]
STATEMENTS = {"path": "statements.csv", "response": "text", "label": "label"}
# A random model gets no answer right, so generated text is graded by a property that varies.
QUESTIONS = {
    "name": "questions",
    "path": "statements.csv",
    "prompt": "Q: {text}\nA:",
    "grader": {"_target_": "parity.has_even_sum"},
    "max_new_tokens": 3,
}
QUICK = {"permutations": 199, "repeats": 1, "folds": 3}
# Keys of a study, for tests that are not about its metrics. Each metric and each shuffle is a further fit.
ONE_METRIC = {"name": "h", "candidates": ["tortuosity"]}
NO_SHUFFLES = {"layer_shuffles": 0, "token_row_shuffles": 0, "token_input_shuffles": 0}
LEAN = {"hypotheses": [ONE_METRIC], "features": NO_SHUFFLES}


def has_even_sum(response, item):
    return sum(map(ord, response + item.prompt)) % 2 == 0


def statements(count=120, seed=0):
    generator = np.random.default_rng(seed)
    texts = [f"{' '.join(generator.choice(WORDS, generator.integers(2, 6)))} {i}." for i in range(count)]
    return pd.DataFrame(
        {"text": texts, "label": generator.integers(2, size=count), "score": generator.normal(size=count)}
    )


def write_study(folder, models, *, file="study.yaml", count=120, **keys):
    folder.mkdir(parents=True, exist_ok=True)
    statements(count).to_csv(folder / "statements.csv", index=False)
    (folder / "parity.py").write_text(inspect.getsource(has_even_sum))
    study = {
        "models": [models] if isinstance(models, str) else list(models),
        "families": [STATEMENTS],
        "evaluation": QUICK,
        "features": {"layer_shuffles": 1, "token_row_shuffles": 1},
        "output_dir": "out",
        **keys,
    }
    (folder / file).write_text(
        yaml.safe_dump({key: value for key, value in study.items() if value is not None})
    )
    return folder / file


def edit_study(path, **keys):
    study = yaml.safe_load(path.read_text()) | keys
    path.write_text(yaml.safe_dump({key: value for key, value in study.items() if value is not None}))


def read_results(folder):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads((folder / "results.json").read_text(), parse_constant=refuse)


def key_numbers(results):
    return [
        each[key]
        for each in results["comparisons"]
        for key in ("gain", "p_value", "held_out_p_value", "n_rows")
    ]


def edit_results(folder, change, *, reseal=True):
    """Change results.json in place. Resealing it hides the edit from its digest."""
    results = read_results(folder)
    change(results)
    if reseal:
        results = sealed({key: value for key, value in results.items() if key != "digest"})
    (folder / "results.json").write_text(json.dumps(results))

"""How much of a published probe's gain is left after the question's words and its difficulty?

    python reanalyse.py FOLDER

FOLDER holds the five tables and five arrays of ResonaticAI-GmbH/what-probes-measure at commit abb4043.
"""

import sys
from pathlib import Path

import pandas as pd

import limen

MODELS = {
    "Qwen3-4B": ("final_4b", "4b"),
    "Qwen3-8B": ("final_8b", "8b"),
    "Qwen3.6-35B": ("final_36b", "36b"),
    "Mistral-7B": ("newfam_mistral", "mistral"),
    "OLMo-2-7B": ("newfam_olmo", "olmo"),
}
STEPS = {
    "P(True)": {},
    "P(True) and text": {"text": ["question"]},
    "P(True), text and difficulty": {"text": ["question"], "difficulty": "question"},
}


def main(folder: Path) -> None:
    tables = {
        model: limen.attach_arrays(
            pd.read_json(folder / f"features_{table}.json"), {"probe": folder / f"{array}_probe_s1.npy"}
        )
        for model, (table, array) in MODELS.items()
    }
    roles = {"outcome": "correct_direct", "baselines": ["ptrue_direct"], "candidates": ["probe"]}
    rows = []
    for step, further in STEPS.items():
        result = limen.compare_groups(tables, by="task_type", **roles, **further)
        for (model, task), each in result.comparisons.items():
            rows.append(
                {
                    "model": model,
                    "task": task,
                    "baseline": step,
                    "questions": each.n_rows,
                    "held_out_gain_nats": each.gain,
                    "held_out_low_nats": each.interval[0],
                    "held_out_high_nats": each.interval[1],
                    "final_estimate": each.population_gain,
                    "low": each.population_interval[0],
                    "high": each.population_interval[1],
                    "adjusted_p": each.adjusted_p_value,
                    "verdict": each.verdict,
                }
            )
    pd.DataFrame(rows).round(4).to_csv(Path(__file__).with_name("table.csv"), index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
